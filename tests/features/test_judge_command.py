"""`judge`: agreement with a person's labels, and the rubric as a harness of its own."""

import json

import pytest

from tests.conftest import Workspace, editor
from tests.support.scripted import Response, question_of, system_of


def lenient(request):
    """Passes a rude output, unless the rubric speaks of rudeness."""
    rude = "Go away" in question_of(request) and "rude" in system_of(request)
    return json.dumps({"feedback": "[red]fine", "score": int(not rude)})


def labelled(ws, count):
    rows = [
        {"input": f"Order {n**5}?", "output": "Go away." if n % 2 else "Gladly.", "why": "Manners."}
        | {"label": "fail" if n % 2 else "pass"}
        for n in range(count)
    ]
    ws.tasks([*rows, {"task": "test-0", "output": "Sealed.", "label": "pass"}], "labels.jsonl")
    ws.configure(suites=[{"path": "tasks.jsonl", "scorer": {"judge": "It helps."}}])
    ws.server.script = lenient


def test_it_gives_agreement_and_lists_the_disagreements(bare):
    labelled(bare, 4)
    result = bare("judge", "labels.jsonl")
    assert (result["agreement"], result["wrongly_passed"], result["wrongly_failed"]) == (0.6, 2, 0)
    assert result["interval"] == pytest.approx([0.23, 0.88], abs=0.01)
    assert [one["line"] for one in result["disagreements"]] == [2, 4]
    assert result["cost"] == pytest.approx(bare.server.spent)
    text = bare.text("judge", "labels.jsonl")
    assert "line 2 you said fail" in text and "[red]fine" in text and "60.0%" in text
    assert bare("judge", "labels.jsonl", "--rubric", "It is not rude.")["agreement"] == 1


def test_a_judge_among_the_metrics_needs_no_target_for_the_main_scorer(bare):
    labelled(bare, 4)
    bare.configure(suites=[{"path": "tasks.jsonl", "metrics": {"polite": {"judge": "Not rude."}}}])
    assert bare("judge", "labels.jsonl")["agreement"] == 1


def test_no_grade_counts_against_the_judge_and_the_cap_holds(bare):
    labelled(bare, 4)
    capped = bare("judge", "labels.jsonl", "--max-calls", 2)
    assert (capped["compared"], capped["stopped"]) == (2, "cap")
    bare.server.script = lambda one: "Hmm" if "Go away" in question_of(one) else lenient(one)
    result = bare("judge", "labels.jsonl")
    assert (result["agreement"], result["ungraded"]) == (0.6, 2)
    bare.server.script = lambda _: Response("down", status=503)
    assert "could not be graded" in bare("judge", "labels.jsonl", status=1)["error"]


def test_bad_input_is_named(bare):
    bare.tasks([{"input": "q", "target": "a", "output": "a", "label": "so-so"}], "labels.jsonl")
    assert "faithfulness" in bare("judge", "labels.jsonl", status=2)["error"]
    error = bare("judge", "labels.jsonl", "--rubric", "relevance", status=2)["error"]
    assert "labels.jsonl:1" in error


def test_run_improves_the_rubric_and_the_suite_then_uses_it(ws):
    labelled(ws, 70)
    own = Workspace(ws.root / "judge", ws.server)
    for file in own.root.iterdir():
        file.unlink()
    assert ws("judge", "labels.jsonl", "--out", own.root)["tasks"] == 70
    assert "Sealed." not in own.read("tasks.jsonl")
    assert "exists" in ws("judge", "labels.jsonl", "--out", own.root, status=2)["error"]
    proposers = json.dumps(editor("echo It is not rude. >> rubric.md")[0])
    own.write("harness.yaml", own.read("harness.yaml").replace("- reflective", f"- {proposers}"))
    ws.commit()
    assert own("run", "--rounds", 1, "--sandbox", "none")["test"]["after"] == 1
    ws.configure(suites=[{"path": "tasks.jsonl", "scorer": {"judge": "judge/rubric.md"}}])
    assert ws("judge", "labels.jsonl")["agreement"] == 1
