"""Keys are planted wherever they could come in, and every byte that is stored is searched."""

import json

import pytest

from harnessopt.core.secrets import MASK, OwnKeys, without_new_keys
from tests.conftest import editor, make_tasks
from tests.support.scripted import Response, by_rules, question_of

# Put together here, so that no scanner takes this file for a leak.
MODELS, GRANTED, FROM_FILE = (f"{name}-7Qp2-Lx9v-canary" for name in ("model", "tool", "file"))
FOREIGN = "ghp_" + "a1B2c3D4e5F6g7H8i9J0k1L2m3N4o5P6q7R8"
OURS = (MODELS, GRANTED, FROM_FILE)


def git_objects(ws):
    return ws.git("cat-file", "--batch-all-objects", "--batch-check=%(objecttype) %(objectname)")


def stored_in_git(ws):
    listed = (row.split() for row in git_objects(ws).splitlines())
    return ws.git("show", "-s", *(name for kind, name in listed if kind != "tree"))


def test_no_key_is_stored_anywhere(ws, tmp_path, monkeypatch):
    monkeypatch.setenv("ODDLY_NAMED", MODELS)
    monkeypatch.setenv("TOOL_TOKEN", GRANTED)
    monkeypatch.setenv("OTHER_API_KEY", "")  # so that what .env loads is undone afterwards
    monkeypatch.delenv("OTHER_API_KEY")
    ws.write(".env", f"OTHER_API_KEY={FROM_FILE}\n")
    tasks = make_tasks(4, 8, 6)
    for task in tasks[1::4]:
        task["input"] = f"With {FROM_FILE}: {task['input']}"
    ws.tasks(tasks)
    written = f"echo know-all $TOOL_TOKEN {FOREIGN[:9]}''{FOREIGN[9:]} | tee -a system.md"
    ws.configure({"api_key_env": "ODDLY_NAMED"}, sandbox={"env": ["TOOL_TOKEN"]})
    ws.configure(proposers=editor(written))

    def echoing(request):
        if "Question 0 of the train" in question_of(request):
            return Response(f"Bad request for {request['key']}", 400)
        return by_rules(request).replace("unsure", f"{request['key']} {question_of(request)}")

    ws.server.script, out = echoing, tmp_path / "out"
    out.mkdir()
    said = ws.text("run", "--rounds", 1)
    assert ws.server.requests[0]["key"] == f"Bearer {MODELS}"
    assert ws.read("system.md").endswith(f"know-all {MASK} {MASK}\n")
    ws("report", "--out", out / "report.html")
    for form, name in (("csv", "a.csv"), ("atif", "a.jsonl"), ("otel", "a.json")):
        ws("export", "--format", form, "--out", out / name)
    ws("train export", "--out", out / "datasets")
    said += ws.text("show", "c1", "--full") + ws.text("log", "--verify")

    planted = (ws.root / ".env", ws.root / "tasks.jsonl")
    files = [path for path in tmp_path.rglob("*") if path.is_file() and path not in planted]
    places = {str(path): path.read_bytes() for path in files}
    places |= {"git's objects": stored_in_git(ws).encode(), "the terminal": said.encode()}
    assert MASK.encode() in next(data for name, data in places.items() if name.endswith(".db"))
    assert b"Name the topic." in places["git's objects"]
    keys = [key.encode() for key in (*OURS, FOREIGN)]
    assert [(name, key) for name, data in places.items() for key in keys if key in data] == []


def test_an_uncommitted_key_is_not_made_a_baseline(ws):
    ws.write("tools.md", f"Tools.\nSign in with {FOREIGN}.\n")
    assert "tools.md:2: this looks like a key" in ws("run", status=2)["error"]
    assert FOREIGN not in stored_in_git(ws)
    ws.commit()
    assert ws("run", "--rounds", 0)["stopped"] == "rounds"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_an_edit_loses_only_the_keys_that_it_adds(encoding):
    sample = "sk-" + "x" * 30
    before, after = (text.encode(encoding) for text in (FOREIGN, f"{FOREIGN} {sample} é"))
    assert without_new_keys(after, before) == after
    assert without_new_keys(after, b"").decode(encoding) == f"{MASK} {sample} é"


def test_the_journal_masks_keys_and_not_the_words_that_some_passwords_are(monkeypatch):
    monkeypatch.setenv("DB_PASSWORD", "postgres")
    monkeypatch.setenv("A_SECRET", odd := 'with "quotes" é 1')
    masked, text = OwnKeys().masked_json({"said": ["postgres", {odd: f"<{odd}>"}], "n": 1})
    assert masked == json.loads(text) == {"said": ["postgres", {MASK: f"<{MASK}>"}], "n": 1}
