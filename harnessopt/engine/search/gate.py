"""The sequential paired test that decides whether an edit is kept.

If an edit is useless, the sign of each paired difference is a coin toss. So we follow the real
running sum beside thousands of twins that have the same differences with random signs. At each
look, all face the same two rules: the hopeless stop, and the leaders are accepted, but only as
many as `alpha` allows so far. A useless edit is just one more twin, so it is accepted at most
`alpha` of the time, however often we look and whatever the scores' scale.
"""

import math
from collections.abc import Callable, Sequence
from typing import TypeVar

from harnessopt.core import stats
from harnessopt.core.nouns import Verdict
from harnessopt.core.stats import TIE, Pair
from harnessopt.engine.search.power import gain_found_by_gate

T = TypeVar("T")
MAX_TASKS = 400
_TWINS = 2000
_LOOK_EVERY = 10
_SOON = 0.2  # spends three fifths of alpha on the first twelfth of the tasks
# A sum is hopeless below a z-score that rises in a line between these two. They trade power
# for rollouts, and cannot affect the error rate. benchmarks/gate.py measures all three.
_HOPELESS_AT_START, _HOPELESS_AT_END = -1.4, 1.5


def gate(
    tasks: Sequence[T],
    measure: Callable[[Sequence[T]], list[Pair]],
    alpha: float,
    seed: int,
    large: bool = False,
) -> Verdict:
    """Where a `large` gain is expected, most of `alpha` is spent on the first tasks."""
    import numpy as np  # `eval` loads this module, and has no use for it

    random = np.random.default_rng(seed)
    order = [tasks[n] for n in random.permutation(len(tasks))[:MAX_TASKS]]
    step = _LOOK_EVERY if len(order) >= 40 else _LOOK_EVERY // 2
    sums, running = np.zeros(_TWINS), np.ones(_TWINS, bool)  # the real sum is the first
    pairs: list[Pair] = []
    squares, accepted = 0.0, 0
    for start in range(0, len(order), step):
        pairs += (batch := measure(order[start : start + step]))
        gains, share = np.array(stats.differences(batch)), len(pairs) / len(order)
        signs = random.choice((-1.0, 1.0), (_TWINS, len(gains)))
        signs[0] = 1
        sums += signs @ gains
        squares += float(gains @ gains)

        allowed = int(alpha * share ** (_SOON if large else 1) * _TWINS) - accepted
        ranked = np.sort(sums[running])[::-1]
        bar = max(ranked[allowed] if allowed < len(ranked) else 0, 0) + TIE
        # It must lead even if every task that it left unscored had been a failure.
        if sums[0] + sum(stats.dropped_out(pairs)) > bar and not stats.too_many_unscored(pairs):
            return Verdict("accepted", "gate", "better on validation", stats.effect_of(pairs))
        leaders = running & (sums > bar)
        leaders[0] = False
        accepted += int(leaders.sum())
        hopeless = _HOPELESS_AT_START + (_HOPELESS_AT_END - _HOPELESS_AT_START) * share
        running &= ~leaders & (sums >= hopeless * math.sqrt(squares or 1))
        if not running[0] or stats.unscored(pairs) > max(step, len(order) * stats.MAX_UNSCORED):
            break
    return _not_kept(pairs, len(order), alpha)


def _not_kept(pairs: list[Pair], available: int, alpha: float) -> Verdict:
    effect = stats.effect_of(pairs)
    if stats.too_many_unscored(pairs):
        reason = f"{stats.unscored(pairs)} of {len(pairs)} validation tasks could not be scored"
        return Verdict("inconclusive", "unscored", reason, effect)
    if effect and effect.gain < -TIE:
        return Verdict("rejected", "gate", "worse on validation", effect)
    if gain_found_by_gate(available, alpha) is None:
        reason = f"{available} validation task(s) are too few to show any gain"
        return Verdict("inconclusive", "gate", reason, effect)
    if effect and effect.gain > TIE:
        return Verdict("inconclusive", "gate", "ahead on validation, but within chance", effect)
    return Verdict("rejected", "gate", "no gain on validation", effect)
