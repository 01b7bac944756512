"""The pure parts of the search: race, front, bandit and forecasts."""

import random
import sys
from pathlib import Path
from statistics import fmean

import pytest
from hypothesis import given
from hypothesis import strategies as st

from harnessopt.core.config import SearchConfig
from harnessopt.journal.runs import Candidate
from harnessopt.search.bandit import ranked
from harnessopt.search.forecast import Forecaster, traits
from harnessopt.search.race import Standing, estimate, race
from harnessopt.search.tree import front_weights


def run_race(gains):
    """The finalist, and how many tasks each sibling ran."""
    ran = {}

    def measure(names, size):
        ran.update(dict.fromkeys(names, size))
        return {name: Standing(*estimate([], gains[name][:size], 0)) for name in names}

    return race(list(gains), measure)[0], ran


def test_a_clear_head_of_the_queue_spares_its_siblings():
    assert run_race({"a": [1] * 24, "b": [1] * 24}) == ("a", {"a": 6})


def test_the_harmful_stop_first_then_the_idle_and_the_best_goes_on():
    gains = {"idle": [0] * 24, "bad": [-1, 0] * 12, "fair": [1, 0, 0, 0, 0, 0] * 4}
    gains["weak"] = [1] + [0] * 23
    assert run_race(gains) == ("fair", {"bad": 6, "idle": 12, "weak": 12, "fair": 24})


def test_no_finalist_comes_of_idle_siblings():
    assert run_race({"a": [0] * 24, "b": [1, -1] * 12})[0] is None


def test_failures_that_pass_by_luck_are_no_gain():
    """A useless edit on a noisy model, raced on twice as many failures as successes."""
    chance, estimates = random.Random(0), []
    for _ in range(2000):
        on_failed = [float(chance.random() < 0.8) for _ in range(8)]
        on_passed = [-float(chance.random() < 0.2) for _ in range(4)]
        estimates.append(estimate(on_failed, on_passed, failing=0.2)[0])
    assert abs(fmean(estimates)) < 0.02


def test_the_front_holds_whoever_is_best_at_something():
    incumbent, broad, narrow, special = {}, {"a": 1, "b": 1}, {"a": 1}, {"c": 1, "a": -1}
    assert front_weights([incumbent, broad, narrow, special]) == [0, 2, 0, 1]


@given(st.lists(st.dictionaries(st.sampled_from("abcd"), st.sampled_from([-1, 1])), min_size=1))
def test_each_task_gives_the_front_one_share(nodes):
    assert sum(front_weights(nodes)) == pytest.approx(len({task for n in nodes for task in n}))


def test_the_bandit_tries_each_arm_then_favours_the_better_and_forgets_none():
    pulls = []
    for _ in range(40):
        arm = ranked(["poor", "good"], pulls)[0]
        pulls.append((arm, 0.4 * (arm == "good")))
    arms = [arm for arm, _ in pulls]
    assert arms[:2] == ["poor", "good"] and 1 < arms.count("poor") < 10


def judged(component, kept):
    one = Candidate("c", "r", 1, "p", "p", "c", "h", "mined", "", "", [component], 9, [], [], "")
    one.stage, one.verdict = "gate", "accepted" if kept else "rejected"
    return one


def history(chance, odds, size=80):
    components = [chance.choice(list(odds)) for _ in range(size)]
    return [judged(name, chance.random() < odds[name]) for name in components]


def test_forecasts_learn_what_is_kept_and_show_their_calibration():
    forecaster = Forecaster(history(random.Random(0), {"memory": 0.7, "skills": 0.05}))
    good, poor = (forecaster.chance(traits("mined", "", [c], 9)) for c in ("memory", "skills"))
    record = forecaster.calibration()
    assert good > 0.45 > 0.25 > poor and record["active"]
    assert record["brier"] < record["chance_brier"]
    assert sum(one["edits"] for one in record["bins"]) == record["verdicts"] == 80


def test_forecasts_step_aside_when_verdicts_are_chance_or_few():
    chance, odds = random.Random(0), {"memory": 0.3, "skills": 0.3}
    assert (
        fmean(Forecaster(history(chance, odds)).calibration()["active"] for _ in range(100)) < 0.1
    )
    assert not Forecaster(history(chance, {"memory": 1, "skills": 0}, 10)).calibration()["active"]
    assert Forecaster([]).calibration()["auc"] is None


def test_racing_useless_edits_leaves_the_gates_error_rate_as_stated(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[1] / "benchmarks")
    import search as benchmark

    del sys.modules["search"]
    search = SearchConfig(siblings=4, parents=True, merges=True)
    runs = [benchmark.useless_run(search, seed, noisy=True) for seed in range(40)]
    kept = [one.landed for run in runs for one in run.candidates if one.stage == "gate"]
    assert len(kept) > 100 and fmean(kept) <= 0.12
