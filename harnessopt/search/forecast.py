"""The meta-evaluator: a candidate's chance of being kept, from the journal and with no rollout.

Each trait of a candidate moves the odds by how edits with that trait have fared. It is scored on
the journal in order, each verdict forecast from the earlier ones alone.
"""

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from statistics import fmean
from typing import Any

from harnessopt.journal.runs import Candidate

_PRIOR = 3  # verdicts' worth of doubt about each trait
_ENOUGH, _SKILL = 12, 1.64  # verdicts, and standard errors above chance, before it is trusted
_BINS = (0.1, 0.3, 0.6, 1.0)
_DECIDED = ("checks", "screen", "gate", "regression")


def traits(proposer: str, strategy: str, components: Sequence[str], size_change: int) -> list[str]:
    size = round(math.copysign(math.log10(abs(size_change) + 1), size_change))
    found = [f"by {proposer}", f"size {size}", *(f"in {name}" for name in components)]
    return found + [f"as {strategy}"] * bool(strategy)


def traits_of(one: Candidate) -> list[str]:
    return traits(one.proposer, one.strategy, one.own_components, one.size_change)


def _logit(chance: float) -> float:
    return math.log(chance / (1 - chance))


class Forecaster:
    def __init__(self, history: Iterable[Candidate]) -> None:
        self._tried: Counter[str] = Counter()
        self._kept: Counter[str] = Counter()
        self._record: list[tuple[float, float, bool]] = []  # forecast, base rate, outcome
        for one in history:
            if one.stage in _DECIDED and not one.prunes:
                seen, kept = traits_of(one), one.verdict == "accepted"
                self._record.append((self.chance(seen), self._base_rate(), kept))
                self._tried.update(["", *seen])
                self._kept.update(["", *seen] * kept)

    def _base_rate(self) -> float:
        return (self._kept[""] + 0.5) / (self._tried[""] + 2)

    def chance(self, seen: Sequence[str]) -> float:
        base = self._base_rate()
        rates = ((self._kept[t] + _PRIOR * base) / (self._tried[t] + _PRIOR) for t in seen)
        # Traits go together, so their plain sum would count one fact several times.
        lift = sum(_logit(rate) - _logit(base) for rate in rates) / math.sqrt(len(seen))
        return 1 / (1 + math.exp(-_logit(base) - lift))

    def calibration(self) -> dict[str, Any]:
        """`auc` is how often a kept edit was ranked above another; chance gives 0.5."""
        record, auc, active = self._record, None, False
        # Without the base rate, which drifts and orders nothing.
        lifts = [(_logit(chance) - _logit(base), kept) for chance, base, kept in record]
        good, bad = ([lift for lift, kept in lifts if kept == side] for side in (True, False))
        if good and bad:
            auc = fmean((a > b) + (a == b) / 2 for a in good for b in bad)
            error = math.sqrt((len(record) + 1) / (12 * len(good) * len(bad)))
            active = len(record) >= _ENOUGH and auc - 0.5 > _SKILL * error
        bins = (
            [(chance, kept) for chance, _, kept in record if low < chance <= high]
            for low, high in zip((0, *_BINS), _BINS, strict=False)
        )
        return {
            "verdicts": len(record),
            "active": active,
            "auc": auc,
            "brier": fmean((c - kept) ** 2 for c, _, kept in record) if record else None,
            "chance_brier": fmean((b - kept) ** 2 for _, b, kept in record) if record else None,
            "bins": [
                {
                    "edits": len(rows),
                    "forecast": fmean(chance for chance, _ in rows),
                    "kept": fmean(kept for _, kept in rows),
                }
                for rows in bins
                if rows
            ],
        }
