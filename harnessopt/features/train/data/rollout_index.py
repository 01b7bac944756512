"""A journal's rollouts by harness and task, as they stood at any moment."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from statistics import fmean
from typing import NamedTuple

from harnessopt.core.journal.events import Played, Spared
from harnessopt.core.nouns import Rollout, Task, as_messages
from harnessopt.core.stats import TIE
from harnessopt.core.text import canonical
from harnessopt.engine.search.leaks import LeakCheck
from harnessopt.evaluate.evaluator import Evaluator


class _Entry(NamedTuple):
    event: int
    run: str
    score: float
    split: str


class RolloutIndex:
    def __init__(self, evaluator: Evaluator, leaks: LeakCheck) -> None:
        self._evaluator, self._leaks, suites = evaluator, leaks, evaluator.suites
        self._suite = {task.id: task.suite for task in suites.tasks + suites.regression}
        self._entries: dict[str, dict[str, list[_Entry]]] = defaultdict(lambda: defaultdict(list))
        for stored in evaluator.journal.stream(Played, Spared):
            one = stored.event
            if not one.probe and one.score is not None and one.split != "test":
                entry = _Entry(stored.id, stored.run, one.score, one.split)
                self._entries[one.harness][one.task].append(entry)

    def rollouts(self, harness: str, tasks: Iterable[Task], until: int) -> Iterator[Rollout]:
        """A rollout of each task that was a train task at `until`, and still has the same input."""
        for task in tasks:
            entries = self._last(harness, task.id, until)
            if entries and entries[0].split == "train":
                rollout = self._evaluator.stored(entries[0].event, task)
                given = [event["messages"] for event in rollout.trace if event["kind"] == "input"]
                if given and _same(given[0], as_messages(task.input)):
                    yield self._leaks.shown(rollout)

    def score(self, harness: str) -> float | None:
        """The harness's mean score on train tasks."""
        last = (entries[-1] for entries in self._entries[harness].values())
        scores = [entry.score for entry in last if entry.split == "train"]
        return fmean(scores) if scores else None

    def regressed(self, before: str, after: str, until: int) -> bool:
        """Whether any suite's total fell, by however little."""
        totals: dict[tuple[int | None, str], float] = defaultdict(float)
        for task in list(self._entries[after]):
            old, new = (self._last(harness, task, until) for harness in (before, after))
            if old and new:
                gain = fmean(one.score for one in new) - fmean(one.score for one in old)
                totals[self._suite.get(task), new[0].split] += gain
        return any(total < -TIE for total in totals.values())

    def _last(self, harness: str, task: str, until: int) -> list[_Entry]:
        """The trials of the last run that had any: an earlier one may have had another model."""
        entries = [one for one in self._entries[harness].get(task, ()) if one.event < until]
        return [one for one in entries if one.run == entries[-1].run]


def _same(one: object, other: object) -> bool:
    return canonical(str(one)) == canonical(str(other))
