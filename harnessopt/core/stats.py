"""Paired statistics. The unit is the task, or the group of tasks that count as one."""

import math
from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from itertools import accumulate
from statistics import NormalDist, fmean, stdev

from harnessopt.core.nouns import Effect, Task

# One task's mean score before and after; None where that side was unscored.
Pair = tuple[float | None, float | None]
_Z95 = NormalDist().inv_cdf(0.975)
_FLIPS = 20_000
_MOST_TASKS = 1_000_000
TIE = 1e-9
MAX_UNSCORED = 0.2


def by_group(tasks: Sequence[Task], pairs: Sequence[Pair]) -> list[Pair]:
    """One pair for each group, from one for each task. Twins are no new evidence."""
    groups = defaultdict[str | int, list[Pair]](list)
    for place, (task, pair) in enumerate(zip(tasks, pairs, strict=True)):
        groups[task.group or place].append(pair)
    return [own[0] if len(own) == 1 else _mean_pair(own) for own in groups.values()]


def _mean_pair(pairs: Sequence[Pair]) -> Pair:
    """As in `dropped_out`, a task that only the candidate left unscored counts as its failure."""
    known = [(a, b or 0) for a, b in pairs if a is not None]
    before, after = (fmean(one[side] for one in known) if known else 0 for side in (0, 1))
    if not too_many_unscored(pairs):
        return before, after
    lost = [sum(pair[side] is None for pair in pairs) for side in (0, 1)]
    return (before, None) if lost[1] > lost[0] else (None, after if lost[0] > lost[1] else None)


def differences(pairs: Sequence[Pair]) -> list[float]:
    return [after - before for before, after in pairs if before is not None and after is not None]


def dropped_out(pairs: Sequence[Pair]) -> list[float]:
    """The differences if each task that only the candidate left unscored had scored 0."""
    return [-before for before, after in pairs if before is not None and after is None]


def unscored(pairs: Sequence[Pair]) -> int:
    return sum(None in pair for pair in pairs)


def too_many_unscored(pairs: Sequence[Pair]) -> bool:
    return unscored(pairs) > MAX_UNSCORED * len(pairs)


def effect_of(pairs: Sequence[Pair]) -> Effect | None:
    """The mean gain and its interval, or None if no task was scored on both sides."""
    scored = [(a, b) for a, b in pairs if a is not None and b is not None]
    if not scored:
        return None
    before, after = fmean(a for a, _ in scored), fmean(b for _, b in scored)
    gains = differences(pairs)
    # Agresti and Min: two pseudo-tasks keep the interval honest when few tasks differ.
    size = len(gains) + 2
    centre = sum(gains) / size
    half = _Z95 * math.sqrt(((sum(g * g for g in gains) + 1) / size - centre**2) / size)
    low, high = max(centre - half, -1.0), min(centre + half, 1.0)
    return Effect(len(scored), len(pairs) - len(scored), before, after, after - before, low, high)


def mean_interval(scores: Sequence[float], tasks: Sequence[Task] = ()) -> tuple[float, float]:
    """Wilson's 95% interval. Scores between 0 and 1 vary less, so it is safe for them too.

    Given the scores' `tasks`, a group counts once, by Kish's effective size.
    """
    groups = Counter(task.group or place for place, task in enumerate(tasks)).values()
    size = len(tasks) ** 2 / sum(count**2 for count in groups) if tasks else len(scores)
    mean = fmean(scores)
    centre = mean + _Z95**2 / (2 * size)
    half = _Z95 * math.sqrt(mean * (1 - mean) / size + _Z95**2 / (4 * size**2))
    scale = 1 + _Z95**2 / size
    return max((centre - half) / scale, 0.0), min((centre + half) / scale, 1.0)


def p_value(gains: Sequence[float]) -> float:
    """How often random signs on these differences sum to as much: a one-sided paired test."""
    changed = [gain for gain in gains if abs(gain) > TIE]
    if not changed:
        return 1.0
    if max(map(abs, changed)) - min(map(abs, changed)) < TIE:  # pass or fail: the exact sign test
        size, wins = len(changed), sum(gain > 0 for gain in changed)
        # Each binomial from the last: `math.comb` would take minutes on a large test split.
        ways = accumulate(range(size - wins), lambda n, k: n * (size - k) // (k + 1), initial=1)
        return float(sum(ways) / 2**size)
    import numpy as np

    random, sums = np.random.default_rng(0), np.zeros(_FLIPS)
    for gain in changed:
        sums += gain * random.choice((-1, 1), _FLIPS)
    return float((np.sum(sums >= sum(changed) - TIE) + 1) / (_FLIPS + 1))


def p_of_gain(pairs: Sequence[Pair]) -> float:
    """The p-value that the candidate is better. It cannot win by leaving hard tasks unscored."""
    return p_value(differences(pairs) + dropped_out(pairs))


def largest_loss(gains: Sequence[float], alpha: float) -> float:
    """A one-sided bound: the mean gain is above minus this, except `alpha` of the time.

    It inverts a score test with a continuity correction, so it holds even if no task changed.
    """
    shown, low, high = _loss_test(gains, alpha), 0.0, 1.0
    for _ in range(30):
        middle = (low + high) / 2
        low, high = (low, middle) if shown(middle, len(gains)) else (middle, high)
    return high


def _loss_test(gains: Sequence[float], alpha: float) -> Callable[[float, int], bool]:
    """Whether a loss is ruled out by so many tasks that change as these did."""
    z, total = NormalDist().inv_cdf(1 - alpha), sum(gains)
    squares, wins = sum(g * g for g in gains), sum(g * g for g in gains if g > 0)

    def shown(loss: float, tasks: int) -> bool:
        scale, lost = tasks / (len(gains) or 1), tasks * loss
        spread = max(squares * scale, 2 * wins * scale + lost)
        return total * scale + lost - 0.5 >= z * math.sqrt(spread)

    return shown


def tasks_to_rule_out(loss: float, alpha: float, pairs: Sequence[Pair] = ()) -> int | None:
    """The fewest tasks that rule out this loss, if they change as these pairs did, or not at all.

    None if no number would.
    """
    shown = _loss_test(differences(pairs) + dropped_out(pairs), alpha)
    needed = bisect_left(range(_MOST_TASKS), True, key=lambda tasks: shown(loss, tasks))
    return needed if needed < _MOST_TASKS else None


def loss_at_most(pairs: Sequence[Pair], alpha: float) -> float:
    """`largest_loss` of a candidate, which cannot hide one by leaving tasks unscored."""
    return largest_loss(differences(pairs) + dropped_out(pairs), alpha)


def difference_interval(differences: Sequence[float]) -> tuple[float, float]:
    """A 95% interval for a mean that is not a score, such as a change in cost."""
    size, mean = len(differences), fmean(differences)
    t = _Z95 + (_Z95**3 + _Z95) / (4 * max(size - 1, 1))  # Student's, to first order
    half = t * stdev(differences) / math.sqrt(size) if size > 1 else abs(mean)
    return mean - half, mean + half
