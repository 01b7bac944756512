"""Racing siblings on train tasks: who goes on, who stops, and who meets the gate.

Nothing here claims a gain, so the thresholds trade only rollouts against missed edits.
benchmarks/search.py measures that trade.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean

from harnessopt.core.stats import TIE

RUNGS = (6, 12, 24)  # tasks that a sibling has run after each stage
# In standard errors: a lead that ends the race, one that is worth the gate at the finish, and a
# deficit that ends a sibling's race at the first rung.
CLEAR, PROMISING, HARMFUL = 2.0, 0.5, -1.0


@dataclass(frozen=True)
class Standing:
    gain: float = 0  # over the incumbent, on the whole train split
    error: float = 0
    floor: float = 0  # the gain of the edits that it builds on, which it must add to
    blind: bool = False  # no task could have shown a gain, so it need only do no harm
    out: bool = False  # for a reason other than its gain

    def leads_by(self, errors: float) -> bool:
        if self.out:
            return False
        lead = self.gain - self.floor
        return lead > errors * self.error + TIE or (abs(lead) <= TIE and errors < 0)

    @property
    def promising(self) -> bool:
        return self.leads_by(PROMISING) or (self.blind and not self.out and self.gain > -TIE)


def estimate(
    on_failed: Sequence[float], on_passed: Sequence[float], failing: float
) -> tuple[float, float]:
    """The mean gain and its standard error, when a share `failing` of all tasks fail.

    A race dwells on failures, and a noisy model passes some of those by luck alone. Weighing each
    kind of task by its real share takes that luck out.
    """
    strata = [(w, gains) for w, gains in ((failing, on_failed), (1 - failing, on_passed)) if gains]
    unseen = max((gain**2 for _, gains in strata for gain in gains), default=0) / 2
    mean = variance = 0.0
    for weight, gains in strata:
        centre = fmean(gains)
        mean += weight * centre
        variance += (weight / len(gains)) ** 2 * (sum((g - centre) ** 2 for g in gains) + unseen)
    return mean, math.sqrt(variance)


def race(
    queue: Sequence[str], measure: Callable[[Sequence[str], int], Mapping[str, Standing]]
) -> tuple[str | None, dict[str, Standing]]:
    """The finalist, if any, and the last standing of each that ran.

    `measure` runs some siblings on their first so many tasks. The head of the queue goes first,
    and if it is clearly good the others cost nothing.
    """
    standings = dict(measure(queue[:1], RUNGS[0]))
    if standings[queue[0]].leads_by(CLEAR):
        return queue[0], standings
    alive = list(queue)
    for size in RUNGS:
        standings |= measure(alive, size)
        alive = [name for name in alive if _goes_on(standings[name], size)]
        alive.sort(key=lambda name: -standings[name].gain)
        if not alive or standings[alive[0]].leads_by(CLEAR):
            break
        if RUNGS[0] < size < RUNGS[-1]:
            alive = alive[: math.ceil(len(alive) / 2)]
    return next((name for name in alive if standings[name].promising), None), standings


def _goes_on(standing: Standing, size: int) -> bool:
    if size == RUNGS[0] != RUNGS[-1]:  # too few tasks to show a modest gain
        return standing.leads_by(HARMFUL)
    return standing.leads_by(0) or standing.promising
