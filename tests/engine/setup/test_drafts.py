"""`suite draft`: cases that a model writes, which teach and never judge."""

import itertools
import json

import pytest
from typer.testing import CliRunner

from harnessopt.cli import app as cli
from harnessopt.engine.search.division import NEAR_COPY, REPEATED
from tests.conftest import make_tasks
from tests.engine.run.test_small_suites import FORTY, gated, told  # noqa: F401 (fixtures)
from tests.runtimes.test_command_runtime import app, output_of  # noqa: F401 (a fixture)
from tests.support.scripted import TOPICS, Response, by_rules, question_of, system_of


def writing(reply):
    """A script whose drafts come from `reply`, given the prompt and a number."""
    numbers = itertools.count()

    def script(request):
        if not system_of(request).startswith("You write"):
            return by_rules(request)
        return reply(question_of(request), next(numbers))

    return script


def reworded(shown, number):
    topic = next(one for one in TOPICS if one in shown)
    return f"Message: Kindly sort note n{number}x, on {topic}"


def draft(ws, *flags, status=0):
    line = ["suite", "draft", str(ws.root), *map(str, flags), "--json"]
    result = CliRunner().invoke(cli.app, line, catch_exceptions=False)
    assert result.exit_code == status, result.output
    return json.loads(result.stdout)


def rows(ws):
    return [json.loads(line) for line in ws.read("drafts.jsonl").splitlines()]


@pytest.fixture
def few(bare):
    bare.tasks(make_tasks(8, 4, 4))
    bare.server.script = writing(reworded)
    return bare


def test_drafts_come_from_train_rows_under_the_cap_and_the_command_resumes(few):
    capped = draft(few, "--max-calls", 5)
    assert (capped["stopped"], capped["calls"], capped["drafts"]) == ("cap", 5, 5)
    few.write("drafts.jsonl", few.read("drafts.jsonl").replace("Kindly", "Reviewed:", 1))
    done = draft(few)
    assert (done["stopped"], done["calls"], done["drafts"]) == ("done", 11, 16)
    first = rows(few)[0]
    assert first["draft"] == {"input": "Reviewed: sort note n0x, on apples", "target": "APPLES"}
    assert (first["version"], first["source"]) == (1, "train-0")
    assert first["written_by"] == "model openai/m"
    sent = json.dumps([request["messages"] for request in few.server.requests])
    assert "validation set" not in sent and "test set" not in sent
    assert draft(few)["calls"] == 0


def test_copies_and_broken_replies_are_dropped(few):
    tasks = make_tasks(1, 2, 2)
    tasks[-1] |= {"input": "My blue kettle arrived yesterday with a cracked lid", "target": "K"}
    few.tasks(tasks)
    replies = [
        {"input": tasks[1]["input"].upper(), "target": "X"},
        {"input": "my blue kettle arrived today with a cracked lid", "target": "X"},
        {"input": tasks[0]["input"], "target": "X"},
        {"input": "No target here"},
        Response('{"input": "Cut off", "target": "X"}', finish="length"),
        {"input": "Something on drums", "target": "DRUMS", "split": "test", "critical": True},
    ]
    few.server.script = writing(
        lambda _, n: replies[n] if isinstance(replies[n], Response) else json.dumps(replies[n])
    )
    result = draft(few, "--per-row", 3)
    assert [result["dropped"][why] for why in (NEAR_COPY, REPEATED)] == [2, 1]
    assert [row["draft"] for row in rows(few)] == [
        {"input": "Something on drums", "target": "DRUMS"}
    ]


def test_a_draft_never_judges_and_pulls_no_held_out_task_into_train(few):
    draft(few, "--per-row", 1)
    edited = rows(few)
    edited[0]["draft"]["input"] = "Question 0 of the test set is about apples"
    edited[1] |= {"split": "test"}
    edited[2]["source_fingerprint"] = "gone"
    text = "".join(json.dumps(row) + "\r\n\r\n" for row in edited)
    few.write("drafts.jsonl", text.encode("utf-16"))
    plan = few("run", "--dry-run")
    assert plan["tasks"] == {"train": 14, "validation": 4, "test": 4, "regression": 0}
    assert "6 model-written case(s) join the train tasks. 2 are left out" in plan["notes"][-1]
    assert few("eval")["tasks"] == 16
    few.configure(small_suite={"drafts": "off"})
    assert few("run", "--dry-run")["tasks"]["train"] == 8
    few.configure(small_suite={}, regression_suites=["drafts.jsonl"])
    assert "drafts.jsonl" in few("run", "--dry-run", status=2)["error"]


def test_a_draft_teaches_only_while_its_row_does(ws, told, gated):  # noqa: F811
    teller = told("idle", "know-all", folds=4)
    ws.server.script = writing(reworded)
    sources = {case["id"]: case["source"] for case in draft(ws, "--per-row", 1)["added"]}
    assert ws("run", "--rounds", 2)["test"]["verified"]
    for tasks, _ in teller.shown:
        assert {sources[name] for name in tasks & sources.keys()} == {
            name for name in tasks if name.startswith("train")
        }
    assert len(gated[0]) == 21 and gated[0] <= {row["id"] for row in FORTY}


def test_drafts_are_not_counted_as_judges_in_the_advice(few):
    few.tasks(FORTY)
    draft(few, "--per-row", 1)
    assert "up to 21 tasks" in few("run", "--dry-run")["advice"][0]


def test_an_outside_agent_cannot_read_the_drafts(app):  # noqa: F811
    app.write("drafts.jsonl", '{"version": 1, "draft": {}, "source_fingerprint": ""}\n')
    listed = output_of(app, "ls").split()
    assert "agent.py" in listed and "drafts.jsonl" not in listed


def test_a_letter_is_no_category_so_its_target_is_written_anew(few):
    few.tasks([row | {"target": "AB"[n % 2]} for n, row in enumerate(make_tasks(4, 1, 1))])
    few.server.script = writing(lambda _, n: json.dumps({"input": f"Is {n} odd?", "target": "B"}))
    assert [case["target"] for case in draft(few, "--per-row", 1)["added"]] == ["B"] * 4


def test_train_rows_keeps_the_other_rows_from_the_writer(few):
    few.configure(small_suite={"train_rows": 3})
    assert draft(few, "--per-row", 1)["sources"] == len(few.server.requests) == 3


def test_what_is_not_ours_is_refused_and_left_alone(few):
    few.write("drafts.jsonl", mine := '{"title": "My blog post"}\n')
    assert "drafts.jsonl:1: not a draft" in draft(few, status=2)["error"]
    assert few.read("drafts.jsonl") == mine and few("run", "--dry-run")["tasks"]["train"] == 8
    few.write("drafts.jsonl", '{"version": 2, "draft": {}, "source_fingerprint": ""}\n')
    assert "needs a newer" in few("run", "--dry-run", status=2)["error"]
    few.configure(small_suite={"drafts": "memory/more.jsonl"})
    assert "the agent would read it" in draft(few, status=2)["error"]
    few.configure(small_suite={}, suites=[{"path": "tasks.jsonl", "scorer": {"command": "true"}}])
    (few.root / "drafts.jsonl").unlink()
    assert "your own code" in draft(few, status=2)["error"]
    assert not few.server.requests


def test_an_outage_fails_and_keeps_what_was_written(few):
    few.configure(model={"retries": 0})
    few.server.script = writing(lambda s, n: reworded(s, n) if n < 2 else Response(status=500))
    assert "openai/m" in draft(few, status=1)["error"]
    assert len(rows(few)) == 2
