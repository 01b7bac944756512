"""Simulation: the gate's error rate, power and cost, beside two simpler rules on the same draws.

Each task's pass chance p is drawn from Beta(0.5, 0.5). A useless edit leaves p alone. A true gain
of g moves it to p + 2g(1 - p), which raises the mean by g. No model is involved.
"""

import argparse

import numpy as np

from harnessopt.core import stats
from harnessopt.engine.search.gate import gain_found_by_gate, gain_found_by_test, gate
from harnessopt.engine.search.sealed import THRESHOLD

ALPHA = 0.10


def draw(random, chances):
    return (random.random(len(chances)) < chances).astype(float).tolist()


def pairs_with(random, tasks, gain):
    chances = random.beta(0.5, 0.5, tasks)
    return list(
        zip(draw(random, chances), draw(random, chances + 2 * gain * (1 - chances)), strict=True)
    )


def one_edit(random, tasks, gain):
    """Whether each rule keeps it, and how many tasks the gate used."""
    pairs = pairs_with(random, tasks, gain)
    verdict = gate(pairs, list, ALPHA, int(random.integers(2**32)))
    gains = np.array(stats.differences(pairs))
    error = gains.std(ddof=1) / tasks**0.5
    return (
        verdict.outcome == "accepted",
        verdict.effect.tasks,
        gains.mean() > 0,
        gains.mean() > error,
    )


def useless_run(random, rounds, tasks):
    """Whether a run of useless edits keeps any, and whether it claims a verified gain.

    Every edit reaches the gate, and the incumbent's draw is shared until it is replaced, as in
    a real run. A real run's screen only lowers these rates.
    """
    chances, kept = random.beta(0.5, 0.5, tasks), False
    incumbent = draw(random, chances)
    for _ in range(rounds):
        pairs = list(zip(incumbent, draw(random, chances), strict=True))
        if gate(pairs, list, ALPHA, int(random.integers(2**32))).outcome == "accepted":
            kept, incumbent = True, draw(random, chances)
    sealed = random.beta(0.5, 0.5, tasks)
    gains = stats.differences(list(zip(draw(random, sealed), draw(random, sealed), strict=True)))
    return kept, kept and stats.p_value(gains) <= THRESHOLD


def share(outcomes):
    low, high = stats.mean_interval(outcomes)
    return f"{np.mean(outcomes):.1%} ({low:.1%} to {high:.1%})"


def stated(random, repeats):
    """How often the gate and the test find the smallest gain that a plan states."""
    print("| Tasks | At the gate, points | On the test, points |\n|---|---|---|")
    for tasks in (15, 20, 40, 100, 200, 400):
        gated, tested = gain_found_by_gate(tasks, ALPHA), gain_found_by_test(tasks, THRESHOLD)
        kept = np.mean([one_edit(random, tasks, gated)[0] for _ in range(repeats)])
        shown = (stats.p_of_gain(pairs_with(random, tasks, tested)) for _ in range(repeats))
        found = np.mean([p <= THRESHOLD for p in shown])
        print(f"| {tasks} | {gated * 100:.0f} ({kept:.0%}) | {tested * 100:.0f} ({found:.0%}) |")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=10_000)
    parser.add_argument("--stated", action="store_true", help="check the plan's smallest gains")
    arguments = parser.parse_args()
    repeats, random = arguments.repeats, np.random.default_rng(2026)
    if arguments.stated:
        stated(random, repeats // 5)
        return
    print("| Tasks | True gain | Gate keeps | Tasks used | Score rose | Rose by one SE |")
    for tasks in (40, 100, 400):
        for gain in (0, 0.1):
            kept, used, rose, clearly = np.array(
                [one_edit(random, tasks, gain) for _ in range(repeats)]
            ).T
            print(
                f"| {tasks} | {gain * 100:.0f} | {share(kept)} | {used.mean():.1f} "
                f"| {rose.mean():.0%} | {clearly.mean():.0%} |",
                flush=True,
            )
    for rounds in (8, 40):
        runs = [useless_run(random, rounds, 100) for _ in range(repeats // 10)]
        kept, claimed = np.array(runs, float).T
        print(f"{rounds} useless edits: keeps one {share(kept)}, verified {share(claimed)}")


if __name__ == "__main__":
    main()
