"""`metrics`, `slices`, `require`, a metric as the objective, and the veto on harm."""

import json
import random
from pathlib import Path

import pytest

from harnessopt.core import stats
from harnessopt.core.config import Config, SuiteConfig
from harnessopt.core.nouns import Rollout, Task
from harnessopt.engine.search.aim import Aim
from harnessopt.engine.search.harm import Guard
from harnessopt.evaluate.metrics import Metrics, values
from harnessopt.suites.suite import Suite, Suites
from tests.conftest import editor
from tests.support.scripted import question_of, system_of

EDIT = editor("echo edited >> system.md")


def payments(label_of=lambda n: "ok" if n % 12 else "fraud", train=24, validation=48, test=24):
    sizes = {"train": train, "validation": validation, "test": test}
    return [
        {"id": f"{split}-{n}", "input": f"Payment {split} {n}", "target": label_of(n)}
        | {"split": split, "language": "en" if n % 6 else "de"}
        for split, size in sizes.items()
        for n in range(size)
    ]


def prepare(ws, rows, before, after, suite=None, **settings):
    """The agent replies `before(target, n)`, and `after(target, n)` once it is edited."""
    targets = {row["input"]: row["target"] for row in rows}

    def script(request):
        question, reply = question_of(request), after if "edited" in system_of(request) else before
        return reply(targets[question], int(question.split()[-1]))

    ws.server.script = script
    ws.tasks(rows)
    ws.configure(suites=[{"path": "tasks.jsonl", **(suite or {})}], proposers=EDIT, **settings)


def jumpy(target, n):
    return "fraud" if n % 4 else target


def right(target, n):
    return target


def only(result):
    (edit,) = result["candidates"]
    return edit


def test_answering_ok_to_everything_is_not_committed_though_accuracy_rises(ws):
    prepare(ws, payments(), jumpy, lambda *_: "ok")
    edit = only(ws("run"))
    assert not edit["landed"] and ws.read("system.md") == "Name the topic.\n"
    assert (edit["stage"], edit["reason"]) == ("regression", "it answers 'ok' to every task")
    assert edit["train"]["gain"] > 0.5


def test_labels_in_brackets_are_guarded_too(ws):
    rows = payments(lambda n: "[ok]" if n % 12 else "[fraud]", 12, 24, 0)
    prepare(ws, rows, lambda *_: "[fraud]", lambda *_: "[ok]")
    assert only(ws("run"))["reason"] == "it answers '[ok]' to every task"


def test_dropping_one_rare_label_of_three_is_vetoed_after_an_early_gate(ws):
    rows = payments(lambda n: ("ok", "refund")[n % 2] if n % 12 else "fraud")
    prepare(ws, rows, jumpy, lambda target, _: target.replace("fraud", "ok"))
    result = ws("run")
    assert only(result)["reason"] == "recall.fraud fell from 100% to 0%, on 6 tasks"
    assert not only(result)["landed"] and result["offer"] is None


def test_harm_to_a_slice_is_vetoed_and_is_a_regression_in_compare(ws):
    def english_only(target, n):
        return target if n % 6 else "?"

    rows = payments(lambda n: f"answer {n}")
    prepare(ws, rows, lambda t, n: "?" if n % 6 else t, english_only, {"slices": "Language"})
    assert only(ws("run"))["reason"].startswith("slice.Language=de fell from 100% to 0%")
    ws.write("system.md", "edited\n")
    compared = ws("compare", "HEAD", "--markdown", ws.root / "out.md", status=3)
    assert compared["gain"] > 0.5 and compared["metrics"]["slice.Language=de"]["after"] == 0
    assert "    " + "  Language=de" in ws.read("out.md")


def test_only_the_edit_that_harms_a_slice_leaves_its_line(ws):
    def script(request):
        n, system = int(question_of(request).split()[-1]), system_of(request)
        if n % 6 == 0:  # these are in validation alone, so train cannot show the harm
            return "?" if "rule-2" in system else f"answer {n}"
        return f"answer {n}" if n % 6 > 3 or f"rule-{n % 6}" in system else "?"

    rows = payments(lambda n: f"answer {n}", 18, 48, 0)
    rows = [row for row in rows if row["language"] == "en" or row["split"] != "train"]
    prepare(ws, rows, right, right, {"slices": "language"})
    ws.server.script = script
    ws.configure(proposers=editor(*(f"echo rule-{n} >> system.md" for n in (1, 2, 3))))
    first, second, third = ws("run", "--rounds", 3)["candidates"]
    assert first["landed"] and third["landed"] and second["stage"] == "regression"


def test_a_label_that_was_given_to_everything_may_lose_recall(ws):
    rows = payments(lambda n: "abcd"[n % 4] + "-label")
    prepare(ws, rows, lambda *_: "a-label", lambda t, n: t if n % 8 else "?")
    result = ws("run")
    recall = result["test"]["metrics"]["recall.a-label"]
    assert result["test"]["verified"] and (recall["before"], recall["after"]) == (1, 0.5)


def test_macro_f1_keeps_an_edit_that_lowers_accuracy_and_every_view_shows_it(ws, tmp_path):
    def wary(target, n):
        return "fraud" if n % 48 in range(1, 8) else target

    rows = payments(lambda n: "ok" if n % 8 else "fraud", 48, 96, 96)
    prepare(ws, rows, lambda *_: "ok", wary, objective="macro_f1")
    test = ws("run")["test"]
    assert test["verified"] and test["metric"] == "macro_f1"
    assert test["low"] < test["gain"] == pytest.approx(0.3037, abs=1e-3)
    assert test["metrics"]["score"]["after"] < test["metrics"]["score"]["before"]
    assert test["confusion"]["after"] == {"fraud": {"fraud": 12}, "ok": {"fraud": 14, "ok": 70}}
    assert "0.0% -> 46.2%" in ws.text("diff") and "the gate ran" in ws.text("diff", "c1")
    ws.text("report", "--out", tmp_path / "page.html")
    assert "Confusion after" in (tmp_path / "page.html").read_text()
    assert ws("compare", "HEAD~")["verdict"] == "accepted"


@pytest.fixture
def named(ws):
    ws.write("tone.py", "def score(output, task):\n    return 'please' in output, 'say please'\n")
    return {"scorer": "contains", "metrics": {"polite": {"python": "tone.py"}}}


@pytest.mark.parametrize("answers", [True, False])
def test_a_named_scorer_is_raised_only_while_the_score_holds(ws, named, answers):
    rows = payments(lambda n: f"answer {n}.", 8, 12, 8)
    prepare(ws, rows, right, lambda target, _: f"please {target * answers}", named)
    shown = "grep -q 'say please' $HARNESSOPT_EVIDENCE/trace-*.json && echo edited >> system.md"
    ws.configure(proposers=editor(shown))
    result = ws("run", "--objective", "polite")
    assert only(result)["landed"] == answers
    assert result["test"]["verified"] if answers else "score fell" in only(result)["reason"]


@pytest.mark.parametrize(
    ("require", "reason"),
    [
        ({"polite": "90%"}, "polite is 0.0%, and must be at least 90.0%"),
        ({"steps": {"max": 1}, "score": 1}, "better on validation"),
        ({"score": "<= 0.5"}, "score is 100.0%, and must be at most 50.0%"),
    ],
)
def test_no_kept_edit_breaks_a_limit(ws, named, require, reason):
    rows = payments(lambda n: f"answer {n}.", 8, 12, 8)
    prepare(ws, rows, lambda *_: "please", right, named, require=require)
    edit = only(ws("run"))
    assert (edit["reason"], edit["landed"]) == (reason, "must" not in reason)


def test_a_limit_that_only_the_test_breaks_leaves_the_run_unverified(ws, named):
    rows = payments(lambda n: f"answer {n}.", 8, 12, 14)
    prepare(ws, rows, lambda *_: "please", lambda t, n: t + " please" * (n < 13), named)
    ws.configure(require={"polite": 1})
    assert "Not verified: polite is 92.9%, and must be at least 100.0%" in ws.text("run")


def test_a_limit_that_the_start_misses_bars_no_edit_that_does_no_worse(ws, named):
    rows = payments(lambda n: f"answer {n}.", 8, 12, 8)
    prepare(ws, rows, lambda *_: "?", right, named, require={"polite": 0.5})
    output = ws.text("run")
    assert "Verified" in output and "As at the start, polite is not at least 50.0%." in output


def test_proposers_see_the_metrics_of_train_alone(ws):
    rows = payments(train=12, validation=12, test=12)
    rows = [row | {"language": row["split"]} for row in rows]
    prepare(ws, rows, jumpy, right, {"slices": "language"}, require={"recall.fraud": 0.5})
    ws.configure(proposers=editor("cat $HARNESSOPT_EVIDENCE/metrics.json >> system.md"))
    ws("run")
    seen = json.loads(ws("diff", "c1")["changes"][0]["patch"].rsplit("\n+", 1)[1])
    assert [name for name in seen["metrics"] if "slice" in name] == ["slice.language=train"]
    assert seen["require"] == {"recall.fraud": "at least 50.0%"}
    assert sum(sum(row.values()) for row in seen["confusion"].values()) <= 12


def test_eval_gives_labels_expenses_and_unmet_limits(bare):
    def chatty(target, n):
        return "No idea" if n == 11 else f"It is {jumpy(target, n)}."

    prepare(bare, payments(train=12, validation=12, test=0), chatty, right, {"scorer": "choice"})
    bare.configure(require={"precision.fraud": 0.5}, trials=2)
    result = bare("eval")
    assert result["confusion"] == {
        "fraud": {"fraud": 2},
        "ok": {"(other)": 2, "fraud": 16, "ok": 4},
    }
    expected = {"precision.fraud": 1 / 9, "recall.ok": 2 / 11, "f1.fraud": 0.2, "score": 0.25}
    assert {name: result["metrics"][name] for name in expected} == pytest.approx(expected)
    assert result["metrics"]["cost"] == pytest.approx(result["cost"] / 48)
    assert result["metrics"]["latency"] == bare("eval")["metrics"]["latency"] > 0
    assert "precision.fraud is 11.1%, and must be at least 50.0%" in bare.text("eval")


def test_eval_gives_accuracy_by_field(bare):
    rows = payments(lambda n: {"total": n, "to": {"city": "Oslo"}}, 4, 0, 0)
    reply = '```json\n{"total": 1, "to": {"city": "Oslo"}}\n```'
    prepare(bare, rows, lambda _, n: reply if n else "Sorry", right, {"scorer": "json"})
    found = bare("eval")["metrics"]
    assert (found["field.total"], found["field.to.city"]) == (0.25, 0.75)


@pytest.mark.parametrize(
    ("suite", "settings", "error"),
    [
        ({}, {"objective": "f1.frod"}, "objective: the suites have no metric 'f1.frod'"),
        ({}, {"require": {"recal.ok": 0.5}}, "'recall.ok'"),
        ({}, {"require": {"recall.ok": 90}}, "runs from 0 to 1"),
        ({}, {"require": {"cost": "cheap"}}, "write the limit on cost"),
        ({}, {"require": {"cost": {"min": 2, "max": 1}}}, "min is above max"),
        ({"slices": ["langage"]}, {}, "no row has a value for 'langage'"),
        ({"metrics": {"cost": "exact"}}, {}, "built-in metric"),
    ],
)
def test_a_wrong_setting_is_named_before_any_call(bare, suite, settings, error):
    prepare(bare, payments(), right, right, suite, **settings)
    assert error in " ".join(bare.text("eval", status=2).split())


@pytest.mark.parametrize(("every", "objective"), [(12, "macro_f1"), (2, None)])
def test_init_picks_a_measure_that_a_constant_answer_cannot_win(bare, every, objective):
    (bare.root / "harness.yaml").unlink()
    bare.tasks(payments(lambda n: "ok" if n % every else "fraud"))
    assert bare("init", "--cases", "tasks.jsonl")["cases"].get("objective") == objective
    assert ("objective: macro_f1" in bare.read("harness.yaml")) == bool(objective)


def labelled(labels):
    tasks = [Task(str(n), str(n), label) for n, label in enumerate(labels)]
    suite = Suite(SuiteConfig(path="tasks"), Path(), None, "", False)
    return tasks, Metrics(Suites([suite], tasks, [], []))


def played(task, given):
    return [Rollout(0, task, given, float(given == task.target), "", None, 0, [])]


@pytest.mark.parametrize("name", ["macro_f1", "f1.rare", "precision.rare", "balanced_accuracy"])
def test_swapping_a_task_flips_only_its_own_difference_so_the_test_is_exact(name):
    chance, labels = random.Random(0), ["rare", "usual", "usual", "other"]
    tasks, metrics = labelled(labels * 10)
    results = [[played(task, chance.choice([*labels, "?"])) for _ in "ab"] for task in tasks]
    aim, rows = Aim(name, metrics), metrics.rows(tasks, results)
    gains = stats.differences(aim.pairs(rows))
    swapped = [pair[::-1] if n % 3 else pair for n, pair in enumerate(results)]
    flipped = stats.differences(aim.pairs(metrics.rows(tasks, swapped)))
    assert flipped == pytest.approx([-gain if n % 3 else gain for n, gain in enumerate(gains)])
    change = values(row.after for row in rows)[name] - values(row.before for row in rows)[name]
    assert sum(gains) / len(gains) == pytest.approx(change, abs=0.02)


def test_many_labels_bring_few_false_vetoes_and_few_rollouts():
    chance = random.Random(0)
    tasks, metrics = labelled([f"label {n}" for n in range(60)] * 12)
    guard, vetoes, sizes = Guard(metrics, Config(), "quality", tasks), 0, []

    def measure(some):
        noisy = [[played(t, t.target * (chance.random() < 0.7)) for _ in "ab"] for t in some]
        return metrics.rows(some, noisy)

    for _ in range(20):
        sizes.append(len(rows := guard.examine([], measure)))
        vetoes += bool(guard.harm(rows))
    assert vetoes <= 1 and max(sizes) < 100
