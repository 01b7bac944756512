"""Comparing two editors by whole searches, on suites that neither was trained on."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from statistics import fmean
from typing import Any

from harnessopt.core import stats
from harnessopt.core.errors import Unscored
from harnessopt.core.journal.event import Stored
from harnessopt.engine.search.scratch import Bench, small_search
from harnessopt.evaluate.evaluator import Evaluator
from harnessopt.models.base import Model
from harnessopt.propose.base import Proposer, ProviderDown


@dataclass(frozen=True)
class Search:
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
    name: str
    proposer: Proposer
    model: Model | None

    def search(self, bench: Bench, own: Evaluator, seed: int, rounds: int, scope: str) -> Search:
        faults: list[Stored] = []

        def count(event: Stored) -> None:
            faults.extend([event] * (event.kind == "malformed"))

        own = replace(
            own, models={**own.models, **({"proposer": self.model} if self.model else {})}
        )
        alone, listeners = replace(bench, proposers=[self.proposer]), own.budget.journal.listeners
        listeners.append(count)
        try:
            found = small_search(
                alone, own, seed, rounds, f"{scope}/{self.name}/{bench.name}/{seed}/"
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
        return Search(found.gain, found.rollouts, len(edits), len(faults), kept, predictions)


def figures(searches: Sequence[Search]) -> dict[str, Any]:
    """A share is None where there was nothing to count."""

    def share(part: float, whole: float) -> float | None:
        return part / whole if whole else None

    edits, malformed = sum(one.edits for one in searches), sum(one.malformed for one in searches)
    predictions = [pair for one in searches for pair in one.predictions]
    commonest = max(Counter(measured for _, measured in predictions).values(), default=0)
    return {
        "searches": len(searches),
        "replies": edits + malformed,
        "edits": edits,
        "well_formed": share(edits, edits + malformed),
        "kept": share(sum(one.kept for one in searches), edits),
        "gain": fmean(one.gain for one in searches),
        "rollouts": fmean(one.rollouts for one in searches),
        "gain_per_rollout": fmean(one.rate for one in searches),
        "reflections": len(predictions),
        "reflector_accuracy": share(sum(a == b for a, b in predictions), len(predictions)),
        "commonest_verdict": share(commonest, len(predictions)),
    }


def compared(old: Sequence[Search], new: Sequence[Search], alpha: float) -> dict[str, Any]:
    """The search is the unit. An editor may not win by giving up early."""
    before, after = figures(old), figures(new)
    p = stats.p_value([b.rate - a.rate for a, b in zip(old, new, strict=True)])
    if p > alpha:
        reason = "its gain per rollout is not clearly higher"
    elif after["gain"] <= stats.TIE:  # a loss spread over more rollouts is a higher rate
        reason = "it gains nothing"
    elif after["gain"] < before["gain"] - stats.TIE:
        reason = "it gains less, though in fewer rollouts"
    else:
        reason = ""
    verdict = {"promoted": not reason, "reason": reason or "it gains more per rollout"}
    return {**verdict, "p": p, "alpha": alpha, "old": before, "new": after}
