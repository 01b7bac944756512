"""Model-written cases, and when one may join the train tasks. None ever judges."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

from harnessopt.core.nouns import Task, digest
from harnessopt.core.text import canonical
from harnessopt.engine.search.leaks import LeakCheck
from harnessopt.runtimes.retrieval import Index
from harnessopt.suites.scorers import targets
from harnessopt.suites.suite import Suites

_NEAR = 0.75  # a cosine over rare words, so a template's wording counts for little
NO_SOURCE = "its source is not a train task"
REPEATED = "it repeats a task or another draft"
NEAR_COPY = "it is a near-copy of a held-out task"


def fingerprint(task: Task) -> str:
    """Of its input, so it outlasts a new id, file or split, and its duplicates share it."""
    return digest(canonical(task.text))[:12]


@dataclass(frozen=True)
class Draft:
    task: Task
    source: str  # the fingerprint of the one task that its writer saw


class Admission:
    """Lets drafts in one at a time, under one division of the user's own tasks."""

    def __init__(self, suites: Suites) -> None:
        self._suites, self._leaks = suites, LeakCheck.of(suites)
        self._train = set(map(fingerprint, suites.split("train")))
        self._known = set(self._train)

    @cached_property
    def _index(self) -> Index:
        """The held-out tasks come first."""
        return Index([t.text for t in (*self._suites.held_out, *self._suites.split("train"))])

    def refusal(self, draft: Draft) -> str | None:
        """None admits it. It names no task."""
        task = draft.task
        if draft.source not in self._train:
            return NO_SOURCE
        if fingerprint(task) in self._known:
            return REPEATED
        likeness = self._index.similarities(task.text)[: len(self._suites.held_out)]
        quotes = any(map(self._leaks.quotes_held_out, [task.text, *targets(task)]))
        if quotes or max(likeness, default=0) >= _NEAR or fingerprint(task) in self._held_out:
            return NEAR_COPY
        self._known.add(fingerprint(task))
        return None

    @cached_property
    def _held_out(self) -> set[str]:
        """An input of symbols alone has no words to be alike by."""
        return set(map(fingerprint, self._suites.held_out))

    def admitted(self, drafts: Iterable[Draft]) -> list[Draft]:
        return [draft for draft in drafts if not self.refusal(draft)]
