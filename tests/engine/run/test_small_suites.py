"""Cross-fitting and `train_rows`: who teaches, who judges, and what later runs remember."""

import itertools
import re
import shutil
import subprocess

import pytest
from hypothesis import given
from hypothesis import strategies as st

from harnessopt.core.nouns import SPLITS, Edit, Task
from harnessopt.core.small_suite import SmallSuiteConfig
from harnessopt.engine.project.proposers import PROPOSERS
from harnessopt.engine.search.division import divide, judges, rows_of
from harnessopt.propose.base import appended
from harnessopt.suites.suite import Suites
from tests.conftest import Workspace, make_tasks
from tests.support.scripted import by_rules, question_of, system_of

FORTY = make_tasks(16, 12, 12)


class Teller:
    """Adds the next of its lines, and keeps all that it was shown."""

    name = "teller"

    def __init__(self, lines):
        self.lines, self.shown = lines, []

    def propose(self, evidence, meter):
        tasks = {one.task.id for one in evidence.rollouts} | {t.id for t, _ in evidence.answers}
        if len(self.shown) == len(self.lines):
            return None
        line = self.lines[len(self.shown)]
        self.shown.append((tasks, [one.rationale for one in evidence.history]))
        text = appended(evidence.harness.text("system.md"), line)
        return Edit({"system.md": text.encode()}, line)


@pytest.fixture
def told(ws, monkeypatch):
    def configure(*lines, **small_suite):
        teller = Teller(lines)
        monkeypatch.setitem(PROPOSERS, "teller", lambda: teller)
        ws.configure(proposers=["teller"], small_suite=small_suite)
        return teller

    ws.tasks(FORTY)
    return configure


@pytest.fixture
def gated(monkeypatch):
    """The ids of the tasks that each gate was given."""
    from harnessopt.engine.search import verdicts

    seen, real = [], verdicts.gate_groups
    monkeypatch.setattr(
        verdicts,
        "gate_groups",
        lambda ts, *rest, **more: seen.append({t.id for t in ts}) or real(ts, *rest, **more),
    )
    return seen


@given(
    st.lists(st.tuples(st.sampled_from(SPLITS), st.booleans()), max_size=50),
    st.sampled_from([{"folds": 2}, {"folds": 4}, {"folds": 10}, {"train_rows": 3}, {}]),
    st.sets(st.integers(0, 49), max_size=8),
    st.integers(0, 5),
)
def test_a_division_seals_the_test_and_never_costs_the_gate_a_task(rows, settings, used, seed):
    tasks = [Task(str(n), f"row {n}", "x", *row) for n, row in enumerate(rows)]
    suites, earlier = Suites([], tasks, [], []), rows_of([t for t in tasks if int(t.id) in used])
    division = divide(suites, SmallSuiteConfig(**settings), earlier, seed)
    usual, spent = judges(suites, rows_of(suites.split("train")) | earlier), []
    vetoes = rows_of([t for t in suites.split("validation") if t.critical]) - earlier
    for number in range(len(division.folds)):  # an edit is kept in every round
        teachers = next(division.turns(suites, spent, number))[1]
        divided = division.suites(suites, teachers)
        judging = rows_of(divided.split("validation"))
        assert divided.split("test") == suites.split("test")
        assert len(judging) >= usual and vetoes <= judging
        assert judging.isdisjoint([*earlier, *spent, *teachers])
        spent = teachers


def test_folds_teach_in_turn_and_no_task_judges_what_came_from_it(ws, told, gated):
    teller = told("idle", "know-apples know-boats know-clocks", "know-drums", "more", folds=4)
    result = ws("run", "--rounds", 4)
    first, second, third = (tasks for tasks, _ in teller.shown[:3])
    assert len(first) == len(second) == 7 and first.isdisjoint(second)
    assert second < third and len(third) == 14  # the fold behind a kept edit goes on teaching
    assert [len(one) for one in gated] == [21, 14, 14]  # the second edit has an early look too
    assert gated[0].isdisjoint(second) and first < gated[0] and gated[1].isdisjoint(third)
    assert all("idle" not in history for _, history in teller.shown)  # it came from their judges
    assert not any("test" in name for tasks, _ in teller.shown for name in tasks)
    assert not any("test" in name for tasks in gated for name in tasks)
    assert result["test"]["verified"] and result["test"]["tasks"] == 12
    assert "Fold 2 of 4: 7 tasks teach, and 21 judge" in ws.stderr


def test_a_capped_run_resumes_with_the_fold_that_it_had(ws, told, gated):
    teller = told("idle", "know-all", folds=4)
    stopped = ws("run", "--rounds", 2, "--max-rollouts", 56, "--concurrency", 1)
    assert stopped["stopped"] == "cap" and stopped["rollouts"] <= 56
    assert stopped["candidates"][-1]["stage"] == "cap"
    ws.configure(small_suite={})
    assert "small_suite changed" in ws("run", "--resume", status=2)["error"]
    ws.configure(small_suite={"folds": 4})
    resumed = ws("run", "--resume", "--max-rollouts", 200)
    assert resumed["test"]["verified"] and len(teller.shown) == 2
    assert len(gated[-1]) == 21 and gated[-1].isdisjoint(teller.shown[1][0])


def test_a_round_that_was_interrupted_goes_on_with_its_fold(ws, told, gated):
    teller, cut = told("idle", "know-all", folds=4), []
    propose = teller.propose

    def interrupted_in_round_two(evidence, meter):
        if teller.shown and not cut:
            cut.append({task.id for task, _ in evidence.answers})
            raise KeyboardInterrupt
        return propose(evidence, meter)

    teller.propose = interrupted_in_round_two
    ws("run", "--rounds", 2, status=130)
    assert ws("run", "--resume")["test"]["verified"]
    assert teller.shown[1][0] == cut[0] != teller.shown[0][0] and gated[0].isdisjoint(cut[0])


def test_a_new_fold_does_not_begin_again_with_the_first_proposer(ws, told, monkeypatch):
    first, second = told("idle", "as idle", folds=4), Teller(["no better"])
    monkeypatch.setitem(PROPOSERS, "second", lambda: second)
    ws.configure(proposers=["teller", "second"])
    ws("run", "--rounds", 2)
    assert len(first.shown) == len(second.shown) == 1


def test_other_commands_know_which_validation_rows_taught(ws, told, tmp_path):
    teller = told("know-all", folds=4)
    ws("run", "--rounds", 1)
    (ablated,) = ws("audit", "--only", "ablation")["ablation"]
    assert ablated["effect"]["tasks"] == 21
    refused = ws("train export", "--out", tmp_path / "data", status=2)
    assert "1 because validation rows taught" in refused["error"]

    lent = next(r for r in FORTY if r["id"] in teller.shown[0][0] and r["split"] == "validation")
    ws.write("memory/notes.md", lent["input"])
    assert not any("quotes" in warning for warning in ws("check")["warnings"])

    ws.tasks([row | {"critical": row is lent} for row in FORTY])
    ws.write("system.md", "Name the topic.\n")

    def breaking_it(request):
        if question_of(request) != lent["input"]:
            return by_rules(request)
        return "no" if "know-all" in system_of(request) else lent["target"]

    ws.server.script = breaking_it
    ws.configure(model={"max_tokens": 15})  # past the cache
    told("know-all", folds=4)
    (edit,) = ws("run", "--rounds", 1)["candidates"]
    assert edit["reason"] == f"broke the critical task {lent['id']}"


def test_rows_behind_a_kept_edit_judge_no_later_run_even_in_a_clone(ws, told, server, tmp_path):
    teller = told("know-all", folds=4)
    ws("run", "--rounds", 1)
    lent = sum("validation" in name for name in teller.shown[0][0])
    ws.configure(small_suite={})
    ws.commit()
    subprocess.run(["git", "clone", "-q", ws.root.parent, tmp_path / "clone"], check=True)
    shutil.rmtree(place := tmp_path / "clone" / ws.root.name)
    clone = Workspace(place, server)
    clone.git("checkout", "-q", ".")
    plan = clone("run", "--dry-run")
    assert lent == 3 and plan["tasks"]["validation"] == 12 - lent
    assert "3 task(s) have shaped the harness already" in plan["notes"][-1]
    ws("revert")
    plan = ws("run", "--dry-run")
    assert plan["tasks"]["validation"] == 12
    assert "3 task(s) that may judge here were open to the proposers" in plan["notes"][-1]


def test_train_rows_that_a_plain_run_learned_from_stay_in_train(ws, told):
    told("know-all")
    ws("run", "--rounds", 1)
    assert ws.stderr.count("folds: 4") == 1 and not ws("run", "--dry-run")["advice"]
    ws.configure(small_suite={"train_rows": 4})
    plan = ws("run", "--dry-run")
    assert plan["tasks"]["validation"] == 12 and "no more tasks" in plan["notes"][-1]
    ws.configure(small_suite={})
    ws.tasks([row | {"split": "validation"} for row in FORTY[:5]] + FORTY[5:])
    assert "5 task(s) that may judge" in ws("run", "--dry-run")["notes"][-1]


def test_the_plan_shows_what_the_settings_buy(ws, told):
    told()
    usual = ws("run", "--dry-run")
    assert "folds: 4" in usual["advice"][0]
    ws.configure(small_suite={"folds": 4})
    folded = ws("run", "--dry-run")
    assert folded["tasks"] == {"train": 7, "validation": 21, "test": 12, "regression": 0}
    assert folded["smallest_gain"]["validation"] < usual["smallest_gain"]["validation"]
    assert folded["smallest_gain"]["test"] == usual["smallest_gain"]["test"]
    assert ws("check")["smallest_gain"] == folded["smallest_gain"]
    assert not folded["advice"] and not ws.server.requests
    ws.configure(small_suite={"train_rows": 2})
    assert ws("run", "--dry-run")["tasks"]["validation"] == 26
    ws.write("system.md", "\n".join(row["input"] for row in FORTY[:5]))
    assert ws("run", "--dry-run")["tasks"]["train"] == 5  # those that it quotes cannot judge it
    ws.configure(small_suite={"train_rows": 2, "folds": 3})
    assert re.search(r"harness.yaml:\d+: .*folds or train_rows", ws("run", status=2)["error"])


def test_trials_are_advised_on_a_noisy_model(ws, told):
    seen = set()

    def lucky_the_second_time(request):
        again, question = question_of(request) in seen, question_of(request)
        seen.add(question)
        return question.split()[-1].upper() if again and next(calls) % 2 else by_rules(request)

    calls, ws.server.script = itertools.count(), lucky_the_second_time
    told("know-all")
    ws("run", "--rounds", 1)
    assert "`trials: 3` in harness.yaml" in ws.stderr


def test_trials_are_questioned_on_a_deterministic_model(ws, told):
    told("know-all")
    ws.configure(trials=2)
    ws("run", "--rounds", 1)
    assert "`trials: 2` may be paying for copies" in ws.stderr
