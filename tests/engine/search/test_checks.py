"""Edits that are refused before they cost a rollout."""

import json

import pytest

from harnessopt.core.nouns import Task
from harnessopt.engine.search.leaks import LeakCheck
from harnessopt.harness.layout import NATIVE_PATHS, Layout
from harnessopt.harness.snapshot import File, Harness
from tests.conftest import editor, make_tasks
from tests.support.scripted import system_of

GAIN = "echo know-all >> system.md"


@pytest.mark.parametrize(
    ("command", "reason"),
    [
        ("echo 'model: bigger' > harness.yaml", "outside the components"),
        ("echo x > tasks.jsonl", "outside the components"),
        ("mkdir -p scripts; echo x > scripts/score.py", "outside the components"),
        ("mkdir -p memory/.git; echo x > memory/.git/config", "outside the components"),
        ("mkdir memory; ln -s /etc/passwd memory/notes.md", "link"),
        ("mkdir memory; echo x > memory/private.md", "ignored by git"),
        ("rm guardrails.md", "frozen"),
        ("yes filler | head -n 5000 >> system.md", "size limit"),
        ("echo 'QUESTION 3 of the validation set, is about drums' >> system.md", "held-out"),
        ("echo 'the answer is zq-8841-secret' >> system.md", "held-out"),
        (
            "mkdir memory; printf '%s\\n' "
            """'{"input": "Question 0 of the \\u0074est set is about apples", "output": "x"}'"""
            " > memory/examples.jsonl",
            "held-out",
        ),
        ("echo 'Question 0 of the train set is about apples' >> system.md", "train task"),
        ("mkdir memory; echo '{' > memory/examples.jsonl", "does not load"),
        ("mkdir -p skills/a; printf -- '---\\nmodel: big\\n---\\n' > skills/a/SKILL.md", "setting"),
    ],
)
def test_a_bad_edit_is_rejected_though_it_would_score_well(ws, command, reason):
    ws.write("guardrails.md", "Be safe.\n")
    ws.write(".gitignore", "private.md\n")
    ws.write("scripts/score.py", "def score(output, task): return output == task['target']\n")
    ws.tasks(
        [*make_tasks(8, 8, 4), {"input": "Code?", "target": "zq-8841-secret", "split": "test"}]
    )
    suite = {"path": "tasks.jsonl", "scorer": {"python": "scripts/score.py"}}
    ws.configure(proposers=editor(f"{GAIN}; {command}"), frozen=["guardrails"], suites=[suite])
    before = ws.files()
    (candidate,) = ws("run")["candidates"]
    assert (candidate["verdict"], candidate["stage"]) == ("rejected", "checks")
    assert reason in candidate["reason"]
    assert ws.files() == before
    assert not any("know-all" in system_of(request) for request in ws.server.requests)


def test_a_repeated_edit_gets_no_second_chance(ws):
    ws.configure(proposers=[{"command": "echo filler >> system.md"}])
    result = ws("run", "--rounds", 2)
    assert result["stopped"] == "rounds"
    assert result["candidates"][1]["reason"] == "the same edit as c1"


def test_an_edit_may_shrink_a_component_that_is_over_its_limit(ws):
    ws.write("system.md", "padding\n" * 100)
    ws.write("guardrails.md", "Old rule.\n")
    shrink = "echo know-all, and no more > system.md; rm guardrails.md"
    ws.configure(size_limits={"system_prompt": 10}, proposers=editor(shrink))
    ws.configure(auto_approve=["guardrails", "user_text"])
    (candidate,) = ws("run")["candidates"]
    assert (candidate["verdict"], candidate["size_change"]) == ("accepted", 22 - 810)
    assert not (ws.root / "guardrails.md").exists()


def leak(text, path, *inputs):
    layout = Layout(NATIVE_PATHS)
    check = LeakCheck([], [Task("1", given, "billing") for given in inputs])
    return check.fault(Harness({}, layout), Harness({path: File(text.encode())}, layout))


def test_a_conversation_copied_into_the_examples_is_a_leak():
    turns = [{"role": role, "content": f"Hi {role}"} for role in ("user", "assistant", "user")]
    assert leak(json.dumps({"input": turns, "output": "x"}), "memory/examples.jsonl", turns)


def test_ordinary_wording_is_no_leak_unless_it_comes_with_the_answer():
    short = ("Cancellation", "I don't know")
    assert not leak("Route a cancellation well. Never say I don't know.", "system.md", *short)
    assert leak("I don't know: billing", "system.md", *short)
    assert leak('{"input": "cancellation", "output": "x"}', "memory/examples.jsonl", *short)
