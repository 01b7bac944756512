"""Stratified splits, twins and groups, and what stored runs hold in place."""

import json
import random
import sqlite3
from collections import Counter
from contextlib import closing
from itertools import product

import pytest

from harnessopt.core import stats
from harnessopt.core.config import Config
from harnessopt.core.errors import InputError
from harnessopt.core.nouns import SPLITS, Task, groups_of
from harnessopt.core.small_suite import SmallSuiteConfig
from harnessopt.engine.project import Project
from harnessopt.engine.search.division import divide
from harnessopt.engine.search.gate import MAX_TASKS, gate_groups
from harnessopt.suites.suite import load_suites
from harnessopt.suites.tasks import fingerprint, split_at
from tests.conftest import make_tasks

THINGS = ["lamp", "desk", "sofa", "rug", "clock", "vase", "stool", "shelf", "mirror", "bench"]
COLOURS = ["red", "blue", "green", "black", "white", "brown"]
QUESTIONS = [f"where is the {colour} {thing} kept?" for colour, thing in product(COLOURS, THINGS)]
GREETINGS = ["{}", "Hi, {}", "Hello there! {}", "Good morning. {} Thanks!", "hey {}"]


def greeted(forms=GREETINGS):
    return [
        {"id": f"{n}-{k}", "input": form.format(question), "target": f"aisle {n % 7}"}
        for n, question in enumerate(QUESTIONS)
        for k, form in enumerate(forms)
    ]


def payments(size, start=0):
    labels = ["fraud", *["ok"] * 11]
    return [{"input": f"Payment {n}", "target": labels[n % 12]} for n in range(start, start + size)]


@pytest.fixture
def load(tmp_path):
    def loaded(rows, **settings):
        (tmp_path / "t.jsonl").write_text("\n".join(map(json.dumps, rows)), encoding="utf-8")
        return load_suites(Config(suites=[{"path": "t.jsonl", **settings}]), tmp_path)

    return loaded


def forget_splits(ws):
    """Make the stored runs like those of 0.3.0."""
    with closing(sqlite3.connect(Project(ws.root).journal_path)) as journal, journal:
        journal.execute("UPDATE events SET data = json_remove(data, '$.splits')")


def splits_of(suites):
    return {task.text: task.split for task in suites.tasks}


@pytest.mark.parametrize("start", range(0, 600, 60))
def test_a_rare_label_is_in_every_split_in_any_order(load, start):
    suites = load(rows := payments(36, start))
    assert sorted(t.split for t in suites.tasks if t.target == "fraud") == sorted(SPLITS)
    assert splits_of(load(rows[::-1])) == splits_of(suites)


@pytest.mark.parametrize(
    "forms",
    [
        GREETINGS,
        ["Moin! {}", "Sorry to bother you, but {}", "Servus, {} Bis bald.", "{} Any idea?"],
        ["yo {}", "ahoy matey {}", "um so like {}", "{}"],
        ["Dear Anna, {}", "Hi Bob - {}", "你好\uff0c{}"],
    ],
)
def test_one_question_under_many_greetings_has_one_split_and_counts_once(load, forms):
    suites = load(rows := greeted(forms))
    groups = groups_of(suites.tasks)
    assert Counter(map(len, groups)) == {len(forms): 60}
    assert all(len({(t.split, t.id.split("-")[0]) for t in group}) == 1 for group in groups)
    assert sum(map(suites.size, SPLITS)) == 60
    random.Random(0).shuffle(rows)
    assert splits_of(load(rows)) == splits_of(suites)


def test_a_typo_makes_a_twin_and_another_target_does_not(load):
    rows = greeted(["{}"])
    rows += [{"id": "typo", "input": "Where is the red mirorr kept", "target": rows[8]["target"]}]
    rows += [{"id": "other", "input": "Hi, " + rows[0]["input"], "target": "gone"}]
    assert {task.id for task in load(rows).tasks if task.group} == {"8-0", "typo"}


@pytest.mark.parametrize(
    "rows",
    [
        make_tasks(40, 40, 40),
        payments(60),
        [{"input": f"Say what this is, in one word: {t}", "target": "furniture"} for t in THINGS],
        [{"input": text, "target": "greet"} for text in ("hi", "hello", "hey there", "hi all")],
        [{"input": f"What is 2 {sign} 2?", "target": "4"} for sign in "+*^"],
        [{"input": f"{verb} my new card", "target": "card"} for verb in ("lock", "send", "end")],
        [
            {"input": f"Is it for sale? It is a {thing} of oak, in {colour}", "target": colour}
            for thing, colour in product([*THINGS, *(f"big {t}" for t in THINGS)], COLOURS)
        ],
    ],
)
def test_rows_that_share_only_a_template_are_no_twins(load, rows):
    assert not any(task.group for task in load(rows).tasks)


def test_rows_of_one_group_share_a_split_and_a_fold(load):
    rows = [row | {"Customer": n // 4 if n < 112 else ""} for n, row in enumerate(payments(120))]
    suites = load(rows, group="customer")
    groups = groups_of(suites.tasks)
    assert Counter(map(len, groups)) == {4: 28, 1: 8}
    assert all(len({task.split for task in group}) == 1 for group in groups)
    spent = fingerprint(next(task for task in suites.split("validation") if task.group))
    folds = divide(suites, SmallSuiteConfig(folds=4), [spent], 0).folds
    assert len(folds) == 4
    assert all(len({fingerprint(t) in fold for t in g}) == 1 for fold in folds for g in groups)
    with pytest.raises(InputError, match=r"t\.jsonl: group: .*'custmer'.*Customer"):
        load(rows, group="custmer")


def test_the_gate_counts_a_group_once_and_reads_no_more_for_large_ones():
    def verdict(groups, size):
        def measure(tasks):
            played.extend(tasks)
            return [(0, 1)] * len(tasks)

        tasks = [Task(str(n), "", group=f"g{n % groups}") for n in range(groups * size)]
        return gate_groups(tasks, measure, 0.05, 0)

    played = []
    assert verdict(3, 500).outcome == "inconclusive"
    assert len(played) <= MAX_TASKS
    assert verdict(20, 3).outcome == "accepted"


def test_a_group_cannot_win_by_leaving_its_hard_rows_unscored():
    tasks = [Task(str(n), "", group="g") for n in range(5)]
    assert stats.by_group(tasks, [(1, None), (0, 1), *[(0, 0)] * 3]) == [(0.2, 0.2)]
    assert stats.by_group(tasks, [(1, None)] * 3 + [(0, 1)] * 2) == [(0.6, None)]


def test_a_given_split_stays_and_check_names_its_twins(bare):
    rows = greeted()
    rows[0]["split"], rows[1]["split"] = "test", "train"
    bare.tasks(rows)
    result = bare("check")
    assert result["twins"][0]["ids"] == [f"0-{k}" for k in range(5)]
    assert result["twins"][0]["splits"] == ["test", *["train"] * 4]
    assert any("5 task(s) are given another split" in text for text in result["warnings"])
    assert "0-0 (test), 0-1 (train)" in " ".join(bare.text("check").split())


def test_twins_cannot_verify_a_gain_or_narrow_an_interval(ws):
    rows = make_tasks(8, 20, 4)
    twins = [
        row | {"id": f"{row['id']}-{n}", "input": form.format(row["input"])}
        for row in rows[-4:]
        for n, form in enumerate(GREETINGS[1:])
    ]
    ws.tasks(rows)
    alone = ws("eval", "--split", "test")["interval"]
    ws.tasks(rows + twins)
    assert ws("eval", "--split", "test")["interval"] == pytest.approx(alone)
    test = ws("run", "--rounds", 1, status=None)["test"]
    assert (test["tasks"], test["verified"]) == (4, False)
    assert test["gain"] > 0


def test_rows_that_are_added_after_a_run_move_no_other(ws, load):
    ws.tasks(rows := payments(36))
    ws("run", "--rounds", 0, status=None)
    before = splits_of(Project(ws.root).suites)
    ws.tasks(rows := rows + payments(360, 36))
    assert not before.items() <= splits_of(load(rows)).items()  # as it would without the run
    assert before.items() <= splits_of(Project(ws.root).suites).items()


def test_a_run_that_split_by_hash_resumes_and_its_train_tasks_stay_out_of_the_test(ws):
    def hashed(text):
        return split_at(fingerprint(Task("", text)))

    rows = greeted()[:100]
    ws.tasks([row | {"split": hashed(row["input"])} for row in rows])
    first = ws("run", "--rounds", 0, status=None)["run"]
    forget_splits(ws)
    ws.tasks(rows)
    assert ws("run", "--resume", "--rounds", 1, status=None)["run"] == first
    for _ in range(2):  # before a new run records its splits, and after
        groups = groups_of(Project(ws.root).suites.tasks)
        seen = [group for group in groups if any(hashed(t.text) == "train" for t in group)]
        assert {task.split for group in seen for task in group} == {"train"}
        ws("run", "--rounds", 0, status=None)


def test_a_train_task_stays_there_when_its_choices_come_to_be_shown(ws):
    rows = [{"input": question, "target": "A", "choices": ["x", "y"]} for question in QUESTIONS]
    ws.tasks(rows)
    ws.configure(suites=[{"path": "tasks.jsonl", "choices": False}])
    ws("run", "--rounds", 0, status=None)
    forget_splits(ws)
    before = Project(ws.root).suites.tasks
    ws.configure(suites=["tasks.jsonl"])
    pairs = list(zip(before, Project(ws.root).suites.tasks, strict=True))
    assert all(old.input != new.input for old, new in pairs)
    assert {new.split for old, new in pairs if old.split == "train"} == {"train"}
