import json

import pytest

from harnessopt.harness.layout import NATIVE_PATHS, Layout
from harnessopt.harness.snapshot import File, Harness
from harnessopt.propose.reply import Malformed, parse_edit
from tests.conftest import editor, make_tasks
from tests.support.scripted import Response, by_rules, question_of, system_of, topic_of

HARNESS = Harness({"system.md": File(b"One.\r\nTwo\r\nlines.\r\n")}, Layout(NATIVE_PATHS))


def reply(new, old="", file="system.md"):
    return json.dumps(
        {"reason": "Why.", "edits": [{"file": file, "old": old, "new": new}], "fixes": [1]}
    )


def reflect(ws, *replies):
    """Returns the requests that the proposer's model will have received."""
    waiting, asked = list(replies), []

    def script(request):
        if request["model"] != "editor":
            return by_rules(request)
        asked.append(request)
        return waiting.pop(0)

    ws.server.script = script
    ws.configure(proposers=["reflective"], proposer_model={**ws.model, "name": "openai/editor"})
    return asked


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (reply("{x} %s"), "One.\nTwo\nlines.\n{x} %s\n"),
        (
            f"Here:\n```json\n{reply('```py' + chr(10) + 'a' + chr(10) + '```')}\n```",
            "One.\nTwo\nlines.\n```py\na\n```\n",
        ),
        (reply("Three.", "Two lines."), "One.\nThree.\n"),
        (reply("", "One.\n"), "Two\nlines.\n"),
        ('{"edits": [{"file": "./system.md", "new": "a,]\nb",},],}', "One.\nTwo\nlines.\na,]\nb\n"),
    ],
)
def test_replies_are_repaired_and_line_ends_kept(text, expected):
    assert parse_edit(text, HARNESS, []).files == {
        "system.md": expected.replace("\n", "\r\n").encode()
    }


@pytest.mark.parametrize(
    "text", ["", "{}", reply("x")[:-20], reply("x", "absent"), reply("One."), reply(None)]
)
def test_an_unusable_reply_is_malformed(text):
    with pytest.raises(Malformed):
        parse_edit(text, HARNESS, [])


def test_reflective_sees_train_feedback_and_rejections_and_nothing_held_out(ws):
    asked = reflect(ws, reply("Try harder."), "not JSON", reply("know-all"))
    result = ws("run")
    assert [one["verdict"] for one in result["candidates"]] == ["rejected", "accepted"]
    assert result["candidates"][1]["predicted"][0].startswith("train-")
    assert "expected exactly APPLES" in question_of(asked[0])
    assert "Try harder." in question_of(asked[1]) and "no valid JSON" in question_of(asked[2])
    assert "validation set" not in str(asked) and "test set" not in str(asked)


@pytest.mark.parametrize(
    "response",
    [
        Response(reply("know-all"), finish="length"),
        Response(None, extra={"reasoning_content": reply("know-all")}),
    ],
)
def test_a_cut_off_reply_or_mere_reasoning_is_charged_retried_and_never_adopted(ws, response):
    asked = reflect(ws, *[response] * 3)
    result = ws("run", "--rounds", 1)
    assert (result["candidates"], len(result["skipped"]), len(asked)) == ([], 1, 3)
    assert result["cost"] == pytest.approx(ws.server.spent)


def test_a_path_out_of_the_harness_is_rejected(ws):
    asked = reflect(ws, *[reply("know-all", file="memory/../../app.py")] * 2)
    assert "outside" in ws("run", "--rounds", 1)["candidates"][0]["reason"]
    assert "outside the components" in question_of(asked[1])
    assert ws.git("status", "-s", "../app.py") == ""


def test_the_proposer_does_not_inherit_the_agents_output_limit(ws):
    ws.configure(proposers=["reflective"])
    ws("run", "--rounds", 1)
    assert {request["max_tokens"] for request in ws.server.requests} == {16, 4096}


def by_examples(request):
    shown = [
        message["content"] for message in request["messages"] if message["role"] == "assistant"
    ]
    return topic_of(request).upper() if topic_of(request).upper() in shown else "unsure"


@pytest.mark.parametrize(("train", "policy"), [(16, False), (60, True)])
def test_mined_adds_train_examples_and_retrieves_them_when_there_are_many(ws, train, policy):
    ws.server.script = by_examples
    ws.tasks(make_tasks(train))
    ws.configure(proposers=["mined"])
    assert ws("run")["test"]["verified"]
    examples = [json.loads(row) for row in ws.read("memory/examples.jsonl").splitlines()]
    assert all("train set" in example["input"] for example in examples)
    assert (ws.root / "memory/retrieval.yaml").exists() == policy
    for request in ws.server.requests:  # a quoted task never counts in the screen
        assert question_of(request) not in [
            message["content"] for message in request["messages"][:-1]
        ]


def test_mined_writes_a_format_rule_when_answers_are_right_but_wordy(ws):
    ws.server.script = lambda r: (
        topic_of(r).upper() + ("" if "Reply with" in system_of(r) else ", I think.")
    )
    ws.configure(proposers=["mined"])
    assert ws("run")["test"]["after"] == 1
    assert "APPLES, BOATS, CLOCKS, DRUMS" in ws.read("system.md")


def test_mined_notes_a_confusion(ws):
    def script(request):
        confused = topic_of(request) in ("boats", "drums") and "BOATS, not APPLES" not in system_of(
            request
        )
        return "APPLES" if confused else topic_of(request).upper()

    ws.server.script = script
    ws.configure(proposers=["mined"])
    assert ws("run")["test"]["after"] == 1
    assert "about: boats" in ws.read("memory/confusions.md")


def test_a_command_sees_only_components_and_scored_train_traces(ws, monkeypatch):
    monkeypatch.setenv("MY_SECRET", "made-up")
    monkeypatch.setenv("GRANTED", "shown")
    ws.write("edit.sh", "echo granted-file")
    ws.server.script = lambda r: Response(status=400) if topic_of(r) == "boats" else by_rules(r)
    look = f"""(find . -type f; env; cat $HARNESSOPT_EVIDENCE/*; cd '{ws.root}' && sh edit.sh
    cat tasks.jsonl; grep -r . ../.git) > $TMPDIR/seen 2>/dev/null; cp $TMPDIR/seen tools.md"""
    ws.configure(proposers=editor(look), sandbox={"read": [".."], "env": ["GRANTED"]})
    ws("run")
    seen = ws("diff", "c1")["changes"][0]["patch"]
    for visible in (
        "./system.md",
        "GRANTED=shown",
        "granted-file",
        "train set",
        "expected exactly",
    ):
        assert visible in seen
    for hidden in (
        "made-up",
        "validation set",
        "test set",
        "about boats",
        "refs/heads",
        "./harness.yaml",
    ):
        assert hidden not in seen


def test_a_failing_command_costs_its_round_and_says_why(ws):
    ws.configure(proposers=[{"command": "echo broken >&2; exit 7"}])
    (skipped,) = ws("run", "--rounds", 1, status=1)["skipped"]
    assert "status 7: broken" in skipped["reason"]
