"""What the simulation assumes of tasks, edits and proposers.

A task belongs to one of 12 topics, and passes if its ability, the sum of what the edits add on that
topic, is above its difficulty plus some luck. A noisy model draws that luck anew in each rollout. A
deterministic one draws it from the edits that the task sees, so any edit may flip a close task.
"""

import math
import random
from dataclasses import dataclass
from statistics import NormalDist, fmean

from harnessopt.core.nouns import Edit
from harnessopt.propose.base import SIBLINGS, appended

TOPICS = 12
LUCK, START = 0.3, -0.2  # in standard deviations of difficulty: two runs differ on 13% of tasks
PROBE_ERROR = 0.6  # how far the probe model's sense of a task's difficulty is from the agent's
# Each component's file, and its odds of a helpful edit as a multiple of the proposer's own.
COMPONENTS = {
    "system_prompt": ("system.md", 1.0),
    "guardrails": ("guardrails.md", 0.3),
    "memory": ("memory/notes.md", 1.5),
    "skills": ("skills/tips/SKILL.md", 1.0),
}
NARROW = "skills"  # only the tasks on its topics see such an edit
HARMFUL = 0.3
SHIFT = 0.7  # the mean of an edit that is not idle, on 1 to 6 topics: about 7 points in all
_NORMAL = NormalDist()


@dataclass(frozen=True)
class Change:
    name: str
    topics: frozenset[int]
    shift: float
    narrow: bool


class Agent:
    def __init__(self, world, changes):
        self._world = world
        self._seen = [
            tuple(sorted(c.name for c in changes if not c.narrow or topic in c.topics))
            for topic in range(TOPICS)
        ]
        self._ability = [
            START + sum(c.shift for c in changes if topic in c.topics) for topic in range(TOPICS)
        ]

    @property
    def true_score(self):
        return fmean(_NORMAL.cdf(ability / math.hypot(1, LUCK)) for ability in self._ability)

    def play(self, task, probing):
        world = self._world
        topic, difficulty, misjudged = world.tasks[task.input]
        steady = not world.noisy
        luck = random.Random(f"{self._seen[topic]}{task.id}").gauss() if steady else world.gauss()
        return float(self._ability[topic] > difficulty + LUCK * luck + misjudged * probing)

    def acts_like(self, other, given, trace):
        topic = self._world.tasks[given][0]
        return self._seen[topic] == other._seen[topic]


class World:
    """The runtime, and the model too, as far as the search looks at one."""

    paid = False

    def __init__(self, seed, tasks, noisy):
        chance = random.Random(f"tasks {seed}")
        self.seed, self.noisy, self.gauss = seed, noisy, random.Random(seed).gauss
        self.tasks = {
            task.input: (chance.randrange(TOPICS), chance.gauss(), chance.gauss(0, PROBE_ERROR))
            for task in tasks
        }
        self.changes, self._agents = {}, {}

    def reads(self, harness):
        return list(harness.files)

    def load(self, harness):
        if harness.hash not in self._agents:
            names = {name for file in harness.files.values() for name in file.data.decode().split()}
            changes = [self.changes[name] for name in sorted(names & self.changes.keys())]
            self._agents[harness.hash] = Agent(self, changes)
        return self._agents[harness.hash]


class Proposer:
    """It follows the search's advice on the component and the size. A smaller edit does less."""

    siblings = SIBLINGS

    def __init__(self, name, helpful, price, world, harmful=HARMFUL):
        self.name, self._helpful, self._price, self._world = name, helpful, price, world
        self._harmful, self._count = harmful, 0

    def propose(self, evidence, meter):
        meter.budget.pay(self._price)
        self._count += 1
        name = f"{self.name}-{self._world.seed}-{self._count}"
        chance = random.Random(name)
        free_choice, kind = chance.choice(list(COMPONENTS)), chance.random()
        component = evidence.focus or free_choice
        path, odds = COMPONENTS[component]
        sign = 1 if kind < self._helpful * odds else -1 if kind > 1 - self._harmful else 0
        scale = math.sqrt(min((evidence.largest_edit or 4000) / 4000, 1))
        topics = frozenset(chance.sample(range(TOPICS), chance.randint(1, 6)))
        shift = sign * chance.expovariate(1 / SHIFT) * scale
        self._world.changes[name] = Change(name, topics, shift, component == NARROW)
        return Edit({path: appended(evidence.harness.text(path), name).encode()}, name)
