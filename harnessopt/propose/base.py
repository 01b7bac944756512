"""What a proposer is, and all that it may know."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol

from harnessopt.core.nouns import Edit, Rollout, Task
from harnessopt.harness.snapshot import Harness
from harnessopt.lessons.lesson import Lesson
from harnessopt.models.meter import Meter
from harnessopt.propose.lab import Lab


@dataclass(frozen=True)
class Attempt:
    """An earlier candidate of this run. From held-out tasks it carries only totals."""

    rationale: str
    strategy: str
    verdict: str
    reason: str
    added: str
    current: bool  # whether it was tried on the harness as it is now


@dataclass(frozen=True)
class Evidence:
    harness: Harness
    rollouts: Sequence[Rollout]  # scored, on train tasks
    answers: Sequence[tuple[Task, str]]  # the train tasks whose right output is known
    history: Sequence[Attempt]
    room: Mapping[str, int]  # the bytes that each editable component may still grow by
    runtime: str = "native"
    lessons: Sequence[Lesson] = ()  # the most fitting first
    lab: Lab | None = None

    @property
    def failures(self) -> list[Rollout]:
        return [rollout for rollout in self.rollouts if rollout.score != 1]

    @property
    def successes(self) -> list[Rollout]:
        return [rollout for rollout in self.rollouts if rollout.score == 1]


class ProposalFailed(Exception):
    """The proposer tried and produced no usable edit. The round is spent."""


class Proposer(Protocol):
    name: str

    def propose(self, evidence: Evidence, meter: Meter) -> Edit | None:
        """One edit, or None when it has nothing more to offer for this evidence."""


def appended(text: str, addition: str) -> str:
    gap = "\n" if text and not text.endswith("\n") else ""
    return f"{text}{gap}{addition.rstrip()}\n"


def citing(files: dict[str, bytes], reason: str, failures: Iterable[Rollout]) -> Edit:
    cited = list(failures)
    return Edit(files, reason, tuple(one.id for one in cited), tuple(one.task.id for one in cited))
