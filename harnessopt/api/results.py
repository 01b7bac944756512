"""What `evaluate` and `optimize` return. The fields are named as in the commands' JSON."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields
from typing import TYPE_CHECKING, Any, Literal, Self, TypeVar

from harnessopt.api.harness import Harness
from harnessopt.core.nouns import Effect, Split

if TYPE_CHECKING:  # an application that only calls `load` needs neither
    from harnessopt.engine.history.summary import RunResult
    from harnessopt.engine.measure.evaluate import EvalResult

T = TypeVar("T")


def _made(kind: type[T], source: object, **given: Any) -> T:
    """Make a dataclass. Each field that is not given is the attribute of that name in `source`."""
    names = (one.name for one in fields(kind))  # type: ignore[arg-type]
    return kind(**{name: getattr(source, name) for name in names if name not in given}, **given)


@dataclass(frozen=True)
class TaskResult:
    """One trial of one task. It has a score or an error, never both."""

    id: str
    split: Split
    score: float | None
    output: str
    feedback: str
    error: str | None
    reused: bool


@dataclass(frozen=True)
class Evaluation:
    score: float  # from 0 to 1, over the tasks that were scored
    interval: tuple[float, float]  # 95%
    metrics: Mapping[str, float] = field(repr=False)
    tasks: int
    scored: int
    errors: int
    reused: int
    stopped: Literal["cap"] | None
    cost: float
    calls: int
    rollouts: int
    results: tuple[TaskResult, ...] = field(repr=False)
    notes: tuple[str, ...] = field(repr=False)
    json: Mapping[str, Any] = field(repr=False)  # all that `eval --json` prints

    @classmethod
    def of(cls, result: "EvalResult", notes: Sequence[str]) -> Self:
        rows = tuple(_made(TaskResult, row) for row in result.results)
        return _made(cls, result, results=rows, notes=tuple(notes), json=result.as_json())


@dataclass(frozen=True)
class SealedTest(Effect):
    """The run's start against its end, on tasks that the search never saw."""

    p: float
    verified: bool


@dataclass(frozen=True)
class Candidate:
    id: str
    parent: str
    components: tuple[str, ...]
    rationale: str  # why it was proposed
    verdict: Literal["accepted", "rejected", "inconclusive"]
    reason: str  # for the verdict
    effect: Effect | None
    commit: str
    landed: bool


@dataclass(frozen=True)
class Optimization:
    run: str
    stopped: Literal["rounds", "cap", "exhausted", "edited", "review"]
    test: SealedTest | None  # None if nothing was kept, or it was not opened
    rolled_back: bool
    offer: str | None  # the candidate that waits for `harnessopt approve`
    cost: float
    calls: int
    rollouts: int
    harness: Harness  # as the run left it
    candidates: tuple[Candidate, ...] = field(repr=False)
    notes: tuple[str, ...] = field(repr=False)
    json: Mapping[str, Any] = field(repr=False)  # all that `run --json` prints

    @property
    def verified(self) -> bool:
        """Whether the sealed test showed a gain."""
        return bool(self.test and self.test.verified)

    @classmethod
    def of(cls, result: "RunResult", notes: Sequence[str], harness: Harness) -> Self:
        test, tried = result.test, result.candidates
        return _made(
            cls,
            result,
            test=test and _made(SealedTest, test.effect, p=test.p, verified=test.verified),
            harness=harness,
            candidates=tuple(_made(Candidate, one, components=(*one.components,)) for one in tried),
            notes=tuple(notes),
            json=result.as_json(),
        )
