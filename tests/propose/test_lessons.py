"""Lessons: what runs keep, and what later runs do with it."""

import json
import subprocess

import pytest

from tests.conftest import Workspace, editor, make_tasks
from tests.support.scripted import by_rules, question_of, system_of, topic_of


@pytest.fixture
def other(ws):
    """A second harness in the same repository."""
    return Workspace(ws.root.with_name("other"), ws.server)


def history(ws):
    """All that the library has ever held."""
    line = ["git", "log", "-p", "--all"]
    return subprocess.check_output(line, cwd=ws("lessons")["library"]).decode()


def needs_examples(request):
    """Wordy, so that a format rule looks promising, though only examples help."""
    topic = topic_of(request).upper()
    return topic if len(request["messages"]) > 2 else f"It is {topic}, I think"


def test_a_second_harness_tries_first_what_worked_and_spends_less(ws, other):
    ws.server.script = needs_examples
    for one in (ws, other):
        one.configure(proposers=["mined"], search={"siblings": 1})
    cold = ws("run", "--rounds", 2)
    assert [one["verdict"] for one in cold["candidates"]] == ["rejected", "accepted"]
    lessons = {one["strategy"]: one for one in ws("lessons")["lessons"]}
    assert lessons["failure_examples"]["standing"] > 0.5 > lessons["format_rule"]["standing"]
    assert lessons["failure_examples"]["evidence"][0]["source"] == f"{cold['run']}/c2"

    warm = other("run", "--rounds", 2)
    assert [one["verdict"] for one in warm["candidates"]] == ["accepted"]
    assert warm["rollouts"] < cold["rollouts"] and warm["test"]["after"] == cold["test"]["after"]
    merged = {one["strategy"]: one["helped"] for one in ws("lessons")["lessons"]}
    assert merged == {"failure_examples": 2, "format_rule": 0}
    assert "validation set" not in history(ws) and "test set" not in history(ws)


@pytest.mark.slow
def test_an_edit_that_helped_is_tried_elsewhere_until_it_is_retired(ws, other):
    ws("run", "--rounds", 1)
    (lesson,) = ws("lessons")["lessons"]
    other.configure(proposers=["mined"], search={"siblings": 1})
    (adopted,) = other("run", "--rounds", 1)["candidates"]
    assert (adopted["verdict"], adopted["lessons"]) == ("accepted", [lesson["id"]])
    assert other.read("system.md").endswith("know-all\n")
    other("revert")
    assert not other("run", "--rounds", 1)["candidates"][0]["lessons"]

    reply = {"edits": [{"file": "system.md", "new": "Idle."}], "lessons": [lesson["id"]]}
    asked = lambda request: "improve" in system_of(request)  # noqa: E731
    ws.server.script = lambda request: json.dumps(reply) if asked(request) else by_rules(request)
    other.configure(proposers=["reflective"])
    for _ in range(6):
        other("run", "--rounds", 1)
    shown = [lesson["id"] in question_of(one) for one in ws.server.requests if asked(one)]
    assert shown == [True] * 5 + [False]
    assert ws("lessons", "show", lesson["id"])["retired"]


def test_neither_secrets_nor_held_out_tasks_get_in_or_out(ws, other, tmp_path):
    key, held_out = "sk-proj-" + "a1B2" * 12, make_tasks()[-1]["input"]
    ws.write("memory/old.md", f"I remember: {held_out}\n")
    ws.write("memory/key.md", f"Use the key {key}\n")
    ws.configure(proposers=editor("echo know-all >> system.md"))
    ws("run", "--rounds", 1)
    assert "Use the key" in history(ws) and key not in history(ws) and held_out not in history(ws)

    ws("lessons", "export", file := tmp_path / "lessons.json")
    bundle = json.loads(file.read_bytes())
    bundle["lessons"].append({"id": "leaky", "text": f"Remember that {held_out}"})
    next(iter(bundle["harnesses"].values()))["../../../escaped.md"] = "text"
    file.write_text(json.dumps(bundle), "utf-8")
    other.configure(lessons=str(tmp_path / "library"))
    assert other("lessons", "import", file) == {"imported": 1, "read": 2, "refused": ["leaky"]}
    assert other("lessons", "import", file)["imported"] == 0
    assert not list(tmp_path.rglob("escaped.md"))
    (lesson,) = other("lessons")["lessons"]
    assert "know-all" in other.text("lessons", "show", lesson["id"])
    other("lessons", "remove", lesson["id"])
    assert other("lessons")["lessons"] == [] and lesson["id"] in history(other)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "bad.json:1: the file is empty"),
        ('{"version": 1, "lessons": []}\n' * 2, "bad.json:2: a second JSON value"),
        ('{"version": 2}', "needs a newer harnessopt"),
        ('\n{"version": 1, "lessons": [{"id": "../x", "text": "t"}]}', "bad.json:2: lessons.0.id"),
        ('{"version": 1, "lessons": [', "bad.json:1: not valid JSON"),
    ],
)
def test_a_bad_file_is_neither_imported_nor_overwritten(ws, text, cause):
    ws.write("bad.json", text)
    assert cause in ws("lessons", "import", ws.root / "bad.json", status=2)["error"]
    assert "already exists" in ws("lessons", "export", ws.root / "bad.json", status=2)["error"]


def test_lessons_can_be_turned_off(ws):
    ws.configure(lessons="off")
    ws("run", "--rounds", 1)
    assert not list((ws.root.parent / ".git").rglob("lessons"))


@pytest.mark.parametrize("path", ["library/lessons/bad.json", "library", "library/notes.txt"])
def test_a_damaged_library_costs_a_run_nothing(ws, path):
    ws.write(path, "{")
    ws.configure(lessons="library")
    assert ws("run", "--rounds", 1)["test"]["verified"]
    assert "lessons were not kept" in ws.stderr and ws.read(path) == "{"


def test_a_library_never_touches_the_users_files_or_repository(ws, other):
    ws.write("../library/harnesses/mine/system.md", "Mine.\n")
    for one in (ws, other):
        one.configure(lessons="../library")
    ws("run", "--rounds", 1)
    assert ws.read("../library/harnesses/mine/system.md") == "Mine.\n"
    (ws.root / "../library/.git/HEAD").unlink()
    other("run", "--rounds", 1)
    assert "lessons were not kept" in other.stderr and "Learn from" not in ws.git("log")
    ws.configure(lessons="..")
    assert "holds the harness" in ws("run", status=2)["error"]


def test_an_export_leaves_out_what_has_since_been_held_out(ws, tmp_path):
    ws("run", "--rounds", 1)
    assert ws("lessons", "export", tmp_path / "all.json")["exported"] == 1
    swapped = {"train": "test", "test": "train", "validation": "validation"}
    ws.tasks([task | {"split": swapped[task["split"]]} for task in make_tasks()])
    assert ws("lessons", "export", tmp_path / "all.json")["exported"] == 0
