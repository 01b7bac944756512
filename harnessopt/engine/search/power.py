"""The smallest gain that the gate, or the sealed test, finds four times in five.

The tasks are taken to be pass or fail, with two runs of one harness disagreeing on a quarter of
them. A gain turns some share of the failures into passes. benchmarks/gate.py checks the figures.
"""

import math
from bisect import bisect_left
from statistics import NormalDist

POWER = 0.8
_STEPS = 1000
_CONTINUITY = 0.75  # tasks; a count of wins is whole, and the normal curve is not


def gain_found_by_test(tasks: int, alpha: float, trials: int = 1) -> float | None:
    """For one paired test of all the tasks. None if they are too few to show any gain."""
    return _smallest_gain(tasks, alpha, trials, NormalDist().inv_cdf(1 - alpha))


def gain_found_by_gate(tasks: int, alpha: float, trials: int = 1) -> float | None:
    """The gate looks often and may give up early, which costs it more the more tasks it has."""
    # Fitted to simulations of the gate on 8 to 400 tasks, with alpha from 0.01 to 0.2.
    bar = 0.16 + 0.785 * NormalDist().inv_cdf(1 - alpha) + 0.038 * math.sqrt(tasks)
    return _smallest_gain(tasks, alpha, trials, bar)


def _smallest_gain(tasks: int, alpha: float, trials: int, bar: float) -> float | None:
    """`bar` is the z-score that a gain must pass."""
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
