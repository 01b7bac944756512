"""A simulation: how often three rounds raise `partner_overfitting`, on 20 pass-or-fail tasks.

The harness passes 30% of tasks with its familiar partner at the start, and 50, 70 and 90% after
each round. Every rollout is drawn anew.
"""

import random

from harnessopt.features.coevolve.alarms import overfits

RUNS, TASKS, RATES = 600, 20, (0.3, 0.5, 0.7, 0.9)
# The pass rate with the stranger, from that with the familiar partner.
STRANGERS = {
    "no harder": lambda rate: rate,
    "passed three quarters as often": lambda rate: rate * 0.75,
    "no gain with it": lambda rate: RATES[0],
}


def is_flagged(stranger, dice):
    start, *rounds = (
        [(float(dice.random() < stranger(rate)), float(dice.random() < rate)) for _ in range(TASKS)]
        for rate in RATES
    )
    return any(overfits(start, end) for end in rounds)


if __name__ == "__main__":
    for name, stranger in STRANGERS.items():
        dice = random.Random(0)
        print(f"{name}: {sum(is_flagged(stranger, dice) for _ in range(RUNS)) / RUNS:.1%}")
