"""Seeded simulations of the gate. benchmarks/gate.py gives the precise figures."""

import numpy as np
import pytest

from harnessopt.core import stats
from harnessopt.engine.search.gate import gain_found_by_gate, gate


def simulate(make_pairs, repeats=1000, alpha=0.1):
    random = np.random.default_rng(1)
    verdicts = [gate(make_pairs(random), list, alpha, seed) for seed in range(repeats)]
    kept = np.mean([verdict.outcome == "accepted" for verdict in verdicts])
    return kept, np.mean([verdict.effect.tasks for verdict in verdicts])


def passes(gain):
    def make_pairs(random):
        chance = random.beta(0.5, 0.5, 100)
        sides = (chance, chance + 2 * gain * (1 - chance))
        return list(zip(*((random.random(100) < side) * 1.0 for side in sides), strict=True))

    return make_pairs


def test_error_rate_power_and_cost_on_100_tasks():
    # The margins are two standard errors of these 1,000 repeats.
    kept, used = simulate(passes(0))
    assert kept <= 0.10 + 0.019 and used <= 60
    kept, used = simulate(passes(0.1))
    assert kept >= 0.60 - 0.03 and used <= 60 + 2


def test_the_error_rate_holds_for_graded_scores_and_another_alpha():
    kept, _ = simulate(lambda random: random.beta(1, 8, (30, 2)).tolist(), alpha=0.02)
    assert kept <= 0.02 + 0.009


def test_a_candidate_does_not_win_because_its_hard_tasks_dropped_out():
    wins, ties = [(0, 1)] * 10, [(1, 1)] * 80
    assert simulate(lambda _: wins + ties + [(1, 1)] * 10, 50)[0] > 0.8
    assert simulate(lambda _: wins + ties + [(1, None)] * 10, 50)[0] < 0.2


@pytest.mark.parametrize(
    ("tasks", "outcome"), [(0, "inconclusive"), (3, "inconclusive"), (4, "accepted")]
)
def test_the_fewest_tasks_that_can_show_a_gain(tasks, outcome):
    assert gate([(0, 1)] * tasks, list, 0.1, 0).outcome == outcome
    assert (gain_found_by_gate(tasks, 0.1) is None) == (outcome == "inconclusive")


def test_p_values():
    assert stats.p_value([1] * 8 + [-1] * 2 + [0] * 5) == pytest.approx(56 / 1024)
    assert stats.p_value([0.1, 0.2, 0.4]) == pytest.approx(1 / 8, abs=0.01)
    assert stats.p_value([0, 0]) == 1


def test_the_interval_covers_the_true_gain():
    random = np.random.default_rng(2)
    effects = [stats.effect_of(passes(0.1)(random)) for _ in range(500)]
    assert np.mean([effect.low <= 0.1 <= effect.high for effect in effects]) >= 0.93


def test_one_early_loss_does_not_end_a_large_gain():
    results = iter([(1, 0), *[(1, 1)] * 9, *[(0, 1), (1, 1)] * 20])
    verdict = gate(range(50), lambda tasks: [next(results) for _ in tasks], 0.1, 0)
    assert verdict.outcome == "accepted"
