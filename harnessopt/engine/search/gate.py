"""The sequential paired test that decides whether an edit is kept.

If an edit is useless, the sign of each paired difference is a coin toss. So we follow the real
running sum beside thousands of shadows that have the same differences with random signs. At each
look, all face the same two rules: the hopeless stop, and the leaders are accepted, but only as
many as `alpha` allows so far. A useless edit is just one more shadow, so it is accepted at most
`alpha` of the time, however often we look and whatever the scores' scale.
"""

import math
from bisect import bisect_left
from collections.abc import Callable, Sequence
from statistics import NormalDist
from typing import TypeVar

from harnessopt.core import stats
from harnessopt.core.nouns import Task, Verdict, groups_of
from harnessopt.core.stats import TIE, Pair
from harnessopt.core.text import fair_share

T = TypeVar("T")
MAX_TASKS = 400
_SHADOWS = 2000
_LOOK_EVERY = 10
_SOON = 0.2  # spends three fifths of alpha on the first twelfth of the tasks
# A sum is hopeless below a z-score that rises in a line between these two. They trade power
# for rollouts, and cannot affect the error rate. benchmarks/gate.py measures all three.
_HOPELESS_AT_START, _HOPELESS_AT_END = -1.4, 1.5
# Among the first tasks, one that is lost, and none won, says little even against a large gain.
_PATIENT_TASKS, _ONE_LOSS = 20, -1 - TIE
POWER = 0.8
_STEPS = 1000
_CONTINUITY = 0.75  # tasks; a count of wins is whole, and the normal curve is not


def gate_groups(
    tasks: Sequence[Task],
    measure: Callable[[Sequence[Task]], list[Pair]],
    alpha: float,
    seed: int,
    large: bool = False,
) -> Verdict:
    """The gate, with each group measured together and counted once.

    Of large groups it takes the first tasks only, so that it reads at most `MAX_TASKS` in all.
    """
    groups = groups_of(tasks)
    each = max(fair_share([len(group) for group in groups], MAX_TASKS), 1)

    def measured(batch: Sequence[list[Task]]) -> list[Pair]:
        some = [task for group in batch for task in group[:each]]
        return stats.by_group(some, measure(some))

    return gate(groups, measured, alpha, seed, large)


def gate(
    tasks: Sequence[T],
    measure: Callable[[Sequence[T]], list[Pair]],
    alpha: float,
    seed: int,
    large: bool = False,
) -> Verdict:
    """Measure tasks in batches until the edit is accepted, hopeless or out of tasks.

    Where a `large` gain is expected, most of `alpha` is spent on the first tasks.
    """
    import numpy as np  # `eval` loads this module, and has no use for it

    random = np.random.default_rng(seed)
    order = [tasks[n] for n in random.permutation(len(tasks))[:MAX_TASKS]]
    step = _LOOK_EVERY if len(order) >= 40 else _LOOK_EVERY // 2
    sums, running = np.zeros(_SHADOWS), np.ones(_SHADOWS, bool)  # the real sum is the first
    pairs: list[Pair] = []
    squares, accepted = 0.0, 0
    for start in range(0, len(order), step):
        pairs += (batch := measure(order[start : start + step]))
        gains, share = np.array(stats.differences(batch)), len(pairs) / len(order)
        signs = random.choice((-1.0, 1.0), (_SHADOWS, len(gains)))
        signs[0] = 1
        sums += signs @ gains
        squares += float(gains @ gains)

        allowed = int(alpha * share ** (_SOON if large else 1) * _SHADOWS) - accepted
        ranked = np.sort(sums[running])[::-1]
        bar = max(ranked[allowed] if allowed < len(ranked) else 0, 0) + TIE
        # It must lead even if every task that it left unscored had been a failure.
        if sums[0] + sum(stats.dropped_out(pairs)) > bar and not stats.too_many_unscored(pairs):
            return Verdict("accepted", "gate", "better on validation", stats.effect_of(pairs))
        leaders = running & (sums > bar)
        leaders[0] = False
        accepted += int(leaders.sum())
        hopeless = _HOPELESS_AT_START + (_HOPELESS_AT_END - _HOPELESS_AT_START) * share
        if hopeless < 0 and step == _LOOK_EVERY and start < _PATIENT_TASKS:
            hopeless = min(hopeless, _ONE_LOSS)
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


def gain_found_by_test(tasks: int, alpha: float, trials: int = 1) -> float | None:
    """The smallest gain that one paired test finds four times in five, if it finds any."""
    return _smallest_gain(tasks, alpha, trials, NormalDist().inv_cdf(1 - alpha))


def gain_found_by_gate(tasks: int, alpha: float, trials: int = 1) -> float | None:
    """The smallest gain that the gate finds four times in five, if any.

    The gate looks often and may give up early, which costs it more the more tasks it has.
    """
    # Fitted to simulations of the gate on 8 to 400 tasks, with alpha from 0.01 to 0.2.
    bar = 0.16 + 0.785 * NormalDist().inv_cdf(1 - alpha) + 0.038 * math.sqrt(tasks)
    return _smallest_gain(tasks, alpha, trials, bar)


def _smallest_gain(tasks: int, alpha: float, trials: int, bar: float) -> float | None:
    """Solve for the gain that passes the z-score `bar`.

    The tasks are taken to be pass or fail, with two runs of one harness disagreeing on a quarter of
    them. A gain turns some share of the failures into passes. benchmarks/gate.py checks this.
    """
    if 0.5**tasks > alpha:
        return None

    def found(step: int) -> bool:
        gain = step / _STEPS
        changed = max(0.25 + gain / 2, gain)
        lasting = min(1.5 * gain**2, changed)  # of the mean square; trials average out the rest
        square = lasting + (changed - lasting) / trials
        spread = bar * math.sqrt(square) + NormalDist().inv_cdf(POWER) * math.sqrt(square - gain**2)
        return tasks * gain >= _CONTINUITY / trials + math.sqrt(tasks) * spread

    return bisect_left(range(_STEPS), True, key=found) / _STEPS
