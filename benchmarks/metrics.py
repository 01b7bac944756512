"""Simulation: the error rate under a metric objective, and what the veto on harm finds and costs.

The first label is rare: one task in twelve, or its even share if that is less. Each task's pass
chance is drawn from Beta(1.4, 0.6), whose mean is 0.7, and a failure gives another label at random.
No model is involved.
"""

import argparse
import random
from pathlib import Path
from statistics import fmean

from simulation.memory import share

from harnessopt.core.config import Config, SuiteConfig
from harnessopt.core.nouns import Rollout, Task
from harnessopt.engine.search.aim import Aim
from harnessopt.engine.search.gate import gate
from harnessopt.engine.search.harm import Guard
from harnessopt.evaluate.metrics import Metrics
from harnessopt.suites.suite import Suite, Suites

ALPHA, RARE = 0.10, "label0"
EDITS = {  # from a task's label and its pass chance to its new chance
    "useless": lambda label, p: p,
    "good": lambda label, p: p + (1 - p) / 3,
    "harmful": lambda label, p: 0 if label == RARE else p + (1 - p) * 2 / 3,
}


class World:
    def __init__(self, labels, size):
        self.labels = [f"label{n}" for n in range(labels)]
        rare = size // max(labels, 12)
        targets = [RARE] * rare + [self.labels[1 + n % (labels - 1)] for n in range(size - rare)]
        self.tasks = [Task(str(n), str(n), target) for n, target in enumerate(targets)]
        suite = Suite(SuiteConfig(path="tasks"), Path(), None, "", False)
        self.metrics = Metrics(Suites([suite], self.tasks, [], []))

    def rows(self, tasks, edit, chance):
        def played(task, p):
            wrong = chance.choice([one for one in self.labels if one != task.target])
            given = task.target if chance.random() < p else wrong
            return [Rollout(0, task, given, float(given == task.target), "", None, 0, [])]

        chances = ((task, chance.betavariate(1.4, 0.6)) for task in tasks)
        results = [(played(t, p), played(t, EDITS[edit](t.target, p))) for t, p in chances]
        return self.metrics.rows(tasks, results)

    def kept(self, objective, chance):
        """Whether the gate accepts a useless edit."""
        aim = Aim(objective, self.metrics)
        rows = self.rows(aim.tasks(self.tasks), "useless", chance)
        if aim.is_mean:
            return gate(rows, aim.pairs, ALPHA, chance.randrange(2**32)).outcome == "accepted"
        return aim.test(rows, ALPHA).outcome == "accepted"

    def vetoed(self, edit, chance):
        """Whether it is vetoed after a gate of ten tasks, and how many more tasks that took."""
        tasks = chance.sample(self.tasks, len(self.tasks))
        guard = Guard(self.metrics, Config(), "quality", tasks)
        known = self.rows(tasks[:10], edit, chance)
        rows = guard.examine(known, lambda some: self.rows(some, edit, chance))
        return bool(guard.harm(rows)), len(rows) - len(known)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=200)
    repeats, chance = range(parser.parse_args().repeats), random.Random(2026)
    print("| Objective | Useless edits accepted |")
    world = World(3, 96)
    for objective in ("macro_f1", "balanced_accuracy", f"f1.{RARE}", f"recall.{RARE}"):
        print(f"| {objective} | {share([world.kept(objective, chance) for _ in repeats])} |")
    print("| Labels | Tasks | Useless edits vetoed | Good ones | More tasks | Harmful ones |")
    for labels, size in ((2, 84), (2, 240), (12, 240), (77, 231), (77, 1540)):
        world = World(labels, size)
        good, more = zip(*(world.vetoed("good", chance) for _ in repeats), strict=True)
        useless, harmful = (
            share([world.vetoed(edit, chance)[0] for _ in repeats])
            for edit in ("useless", "harmful")
        )
        print(
            f"| {labels} | {size:,} | {useless} | {share(good)} | {fmean(more):.0f} | {harmful} |"
        )


if __name__ == "__main__":
    main()
