"""What a run says beforehand, and the margin that it keeps to."""

import numpy as np
import pytest

from harnessopt.core import stats
from harnessopt.engine.search.gate import gate
from tests.conftest import editor, make_tasks
from tests.engine.search.test_objectives import PADDING
from tests.support.scripted import by_rules, question_of, system_of, topic_of


@pytest.mark.parametrize("tasks", [20, 100])
def test_the_stated_smallest_gain_is_found_four_times_in_five(bare, tasks):
    bare.tasks(make_tasks(4, tasks, tasks))
    stated, random = bare("run", "--dry-run")["smallest_gain"], np.random.default_rng(3)

    def draws(gain, repeats):
        for _ in range(repeats):
            chance = random.beta(0.5, 0.5, tasks)
            sides = (chance, chance + 2 * gain * (1 - chance))
            yield list(zip(*((random.random(tasks) < side) * 1.0 for side in sides), strict=True))

    gated = enumerate(draws(stated["validation"], 400))
    kept = np.mean([gate(pairs, list, 0.1, seed).outcome == "accepted" for seed, pairs in gated])
    verified = np.mean([stats.p_of_gain(pairs) <= 0.05 for pairs in draws(stated["test"], 800)])
    assert 0.76 <= kept <= 0.89 and 0.77 <= verified <= 0.87


@pytest.fixture
def saving(ws):
    ws.write("system.md", "know-all\n")
    ws.write("memory/notes.md", PADDING)
    ws.configure(proposers=editor("rm memory/notes.md"), objective="cost")
    ws.configure(auto_approve=["user_text"])
    return ws


def test_a_small_suite_does_not_widen_the_margin_and_is_told_what_it_takes(saving):
    saving.tasks(make_tasks(8, 12, 12))
    result = saving("run")
    (edit,) = result["candidates"]
    assert edit["verdict"] == "inconclusive" and saving.read("memory/notes.md") == PADDING
    assert "the margin is 5.0; that takes about 51 validation tasks" in edit["reason"]
    assert "it takes 51 validation tasks to rule out a loss of 5 points" in saving.stderr
    assert stats.largest_loss([0] * 51, 0.1) <= 0.05 < stats.largest_loss([0] * 50, 0.1)


def test_a_quarter_lost_on_a_small_test_split_is_rolled_back(saving):
    def script(request):
        lost = "Rule" not in system_of(request) and "test set" in question_of(request)
        return "unsure" if lost and topic_of(request) == "boats" else by_rules(request)

    saving.server.script = script
    saving.tasks(make_tasks(8, 52, 8))
    result = saving("run")
    assert (result["test"]["after"], result["test"]["objective"]["margin"]) == (0.75, 0.05)
    assert result["rolled_back"] and saving.read("memory/notes.md") == PADDING


def test_a_dry_run_gives_a_range_and_then_an_estimate_from_measured_rollouts(ws):
    ws.write("scripts/unused.sh", "echo\n")  # so the agent could take many steps, and takes one
    guess = ws("run", "--dry-run", "--rounds", 1)["estimate"]
    assert guess["measured"] == 0 and " to $" in ws.text("run", "--dry-run")
    paid = ws("eval", "--split", "train")
    estimate = ws("run", "--dry-run", "--rounds", 1)["estimate"]
    assert (estimate["measured"], estimate["steps"]) == (16, 1)
    assert estimate["cost"] / estimate["rollouts"] == pytest.approx(paid["cost"] / 16, rel=0.02)
    cost = ws("run", "--rounds", 1)["cost"]
    assert guess["low"] <= cost <= guess["high"] and estimate["low"] <= cost <= estimate["high"]
    assert cost / 2 < estimate["cost"] < cost * 2 < guess["cost"]
    ws.configure(model={"name": "openai/other"})
    assert ws("run", "--dry-run")["estimate"]["measured"] == 0
