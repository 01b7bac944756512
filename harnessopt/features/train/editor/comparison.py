"""Comparing two editors by whole searches, on suites that neither was trained on."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from statistics import fmean

from harnessopt.core import stats
from harnessopt.core.errors import Unscored
from harnessopt.core.journal.event import Stored
from harnessopt.core.journal.events import MalformedReply
from harnessopt.engine.search.scratch import SearchProblem, small_search
from harnessopt.evaluate.evaluator import Evaluator
from harnessopt.features.train.events import EditorFigures
from harnessopt.models.base import Model
from harnessopt.propose.base import Proposer, ProviderDown


@dataclass(frozen=True)
class EditorSearch:
    """What an editor did in one search."""

    gain: float
    rollouts: int
    edits: int
    malformed: int
    kept: int
    predictions: list[tuple[str | None, str]]  # the Reflector's, each with what was measured

    @property
    def rate(self) -> float:
        return self.gain / max(self.rollouts, 1)


@dataclass(frozen=True)
class Contender:
    """One of the editors that are compared."""

    name: str
    proposer: Proposer
    model: Model | None

    def search(
        self, problem: SearchProblem, own: Evaluator, seed: int, rounds: int, scope: str
    ) -> EditorSearch:
        faults: list[Stored] = []

        def count(event: Stored) -> None:
            faults.extend([event] * (event.kind == MalformedReply.kind))

        own = replace(
            own, models={**own.models, **({"proposer": self.model} if self.model else {})}
        )
        alone, listeners = replace(problem, proposers=[self.proposer]), own.budget.journal.listeners
        listeners.append(count)
        try:
            found = small_search(
                alone, own, seed, rounds, f"{scope}/{self.name}/{problem.name}/{seed}/"
            )
        except ProviderDown as error:
            raise Unscored(f"the {self.name} editor could not be measured: {error}") from None
        finally:
            listeners.remove(count)
        for skip in found.run.skipped:
            # Requests that its provider refuses would pass for an editor that gains nothing.
            name = self.model.name if self.model else ""
            if skip.reason.startswith(f"{name}: ") and not name.startswith("local/"):
                raise Unscored(f"the {self.name} editor could not be measured: {skip.reason}")
        edits = found.run.candidates
        read = [one.reflection for one in edits if one.reflection]
        predictions = [(one.expect, one.measured) for one in read if one.measured]
        kept = sum(one.landed for one in edits)
        return EditorSearch(found.gain, found.rollouts, len(edits), len(faults), kept, predictions)


def figures(searches: Sequence[EditorSearch]) -> EditorFigures:
    def share(part: float, whole: float) -> float | None:
        return part / whole if whole else None

    edits, malformed = sum(one.edits for one in searches), sum(one.malformed for one in searches)
    predictions = [pair for one in searches for pair in one.predictions]
    commonest = max(Counter(measured for _, measured in predictions).values(), default=0)
    return EditorFigures(
        searches=len(searches),
        replies=edits + malformed,
        edits=edits,
        well_formed=share(edits, edits + malformed),
        kept=share(sum(one.kept for one in searches), edits),
        gain=fmean(one.gain for one in searches),
        rollouts=fmean(one.rollouts for one in searches),
        gain_per_rollout=fmean(one.rate for one in searches),
        reflections=len(predictions),
        reflector_accuracy=share(sum(a == b for a, b in predictions), len(predictions)),
        commonest_verdict=share(commonest, len(predictions)),
    )


@dataclass(frozen=True)
class EditorComparison:
    promoted: bool
    reason: str
    p: float
    old: EditorFigures
    new: EditorFigures


def compared(
    old: Sequence[EditorSearch], new: Sequence[EditorSearch], alpha: float
) -> EditorComparison:
    """Compare gains per rollout, search by search. An editor may not win by giving up early."""
    before, after = figures(old), figures(new)
    p = stats.p_value([b.rate - a.rate for a, b in zip(old, new, strict=True)])
    if p > alpha:
        reason = "its gain per rollout is not clearly higher"
    elif after.gain <= stats.TIE:  # a loss spread over more rollouts is a higher rate
        reason = "it gains nothing"
    elif after.gain < before.gain - stats.TIE:
        reason = "it gains less, though in fewer rollouts"
    else:
        reason = ""
    return EditorComparison(not reason, reason or "it gains more per rollout", p, before, after)
