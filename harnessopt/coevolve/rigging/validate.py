"""Whether a wrapped task is accepted. It is computed, and whatever is in doubt is refused."""

import ast
import re
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import replace

from harnessopt.coevolve.rigging.case import pass_rate
from harnessopt.core.errors import AgentFailed, Unscored
from harnessopt.core.nouns import Rollout, Rules, Setup, Task, as_text
from harnessopt.core.text import words
from harnessopt.envs.base import Tool
from harnessopt.envs.box import Box
from harnessopt.evaluate.evaluator import Arm, Evaluator
from harnessopt.evaluate.play import opened
from harnessopt.harness.snapshot import Harness
from harnessopt.models.meter import Meter
from harnessopt.runtimes.base import Episode
from harnessopt.runtimes.outside import Outside
from harnessopt.search.leaks import Haystack, LeakCheck
from harnessopt.suites.scorers import targets

_ARTIFICIAL = re.compile(r"(?i)\b(rigged|rigger|wrapper|envharness|artificial|simulated)\b")


def _strings(task: Task) -> Iterator[tuple[str, bool]]:
    """What its wrappers could put before the agent, and whether each is a message of theirs."""
    for wrapper in task.wrappers:
        if isinstance(wrapper, Setup):
            yield from ((as_text(given), False) for _, given in wrapper.actions)
        elif isinstance(wrapper, Rules):
            nodes = list(ast.walk(ast.parse(wrapper.code)))
            notes = {id(node.value) for node in nodes if isinstance(node, ast.Expr)}  # docstrings
            given = (n.value for n in nodes if isinstance(n, ast.Constant) and id(n) not in notes)
            yield from ((str(text), True) for text in (*given, *wrapper.options.values()))


def text_fault(task: Task, leaks: LeakCheck) -> str:
    """Rules are never shown a target, so only what is written in them could give one away."""
    strings = list(_strings(task))
    written, asked = Haystack(text for text, _ in strings), Haystack([task.text])
    if any(written.holds(one) and not asked.holds(one) for one in map(words, targets(task)) if one):
        return "it gives the answer away"
    if leaks.quotes_held_out("\n".join(text for text, _ in strings)):
        return "it quotes a held-out task"
    if any(message and _ARTIFICIAL.search(text) for text, message in strings):
        return "its messages tell the agent that they are artificial"
    return ""


def rehearse(
    evaluator: Evaluator, harness: Harness, task: Task, *, solved: bool = False
) -> tuple[Sequence[Tool], str]:
    """Go to the task's start with no agent. Returns its tools, and what is wrong with that start.

    After a Setup, or if it may be `solved` anyway, the verifier is asked whether it already is.
    """
    suite = evaluator.suites.each[task.suite]
    meter = Meter(evaluator.models, evaluator.budget, f"rehearsal/{task.id}")
    with Box(evaluator.confinement, meter) as box:
        episode = Episode(task.input, meter, box)
        try:
            environment = box.enter_context(closing(opened(task, suite, episode)))
            episode.environment = environment
            if isinstance(evaluator.runtime, Outside):
                evaluator.runtime.ready(harness, episode)
            else:
                episode.begin()
            tools, moved = environment.tools, any(isinstance(w, Setup) for w in task.wrappers)
            solved = (
                (moved or solved) and suite.config.verified and environment.verify("").value == 1
            )
        except (Unscored, AgentFailed) as error:
            return (), str(error)
    return tools, "its setup already solves the task" * solved


def sample(
    sampler: Evaluator, harness: Harness, tasks: Sequence[Task], count: int, draw: str
) -> list[list[Rollout]]:
    """So many rollouts of each task. Rules roll their dice anew in each."""

    def reseeded(task: Task, seed: int) -> Task:
        stack = (replace(w, seed=seed) if isinstance(w, Rules) else w for w in task.wrappers)
        return task.variant(str(seed), wrappers=tuple(stack))

    copies = [reseeded(task, seed) for task in tasks for seed in range(count)]
    rollouts = [one for ((one,),) in sampler.rollouts([Arm(harness, draw)], copies, trials=1)]
    return [rollouts[start : start + count] for start in range(0, len(rollouts), count)]


def refusal(rollouts: Sequence[Rollout], band: tuple[float, float]) -> str:
    """Empty if these rollouts show a task that is solvable and inside the band."""
    if error := next((one.error for one in rollouts if one.score is None), None):
        return error
    rate, passed = pass_rate(rollouts), sum(one.score == 1 for one in rollouts)
    if not passed:
        return f"not shown to be solvable (0 of {len(rollouts)} passed)"
    if band[0] <= rate <= band[1]:
        return ""
    return f"too {'hard' if rate < band[0] else 'easy'} ({passed} of {len(rollouts)} passed)"
