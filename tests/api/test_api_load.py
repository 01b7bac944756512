"""`load` and `connect`: the harness and its model in production."""

import shutil

import pytest

from harnessopt import InputError, ModelError, connect, load
from tests.conftest import make_tasks
from tests.support.scripted import Response


@pytest.mark.parametrize("policy", ["all", "nearest", "likeliest"])
def test_a_deployed_copy_gives_the_messages_that_were_measured(ws, policy, tmp_path, monkeypatch):
    turns = [{"role": "system", "content": "Be kind."}, {"role": "user", "content": "Or boats"}]
    tasks = [*make_tasks(0, 4, 0), {"input": turns, "target": "x"}, {"input": " é\n", "target": 1}]
    ws.tasks(tasks, "memory/tasks.jsonl")
    ws.configure(suites=["memory/tasks.jsonl"])
    ws.tasks(make_tasks(8, 0, 0), "memory/examples.jsonl")
    ws.write("memory/retrieval.yaml", f"policy: {policy}\nk: 2\n")
    ws.write("memory/notes.md", "A note.\r\nMore.\r\n".encode("utf-16"))
    ws.write("memory/private.md", "Ignored.\n")
    ws.write(".gitignore", "private.md\n")
    ws.write("guardrails.md", "---\ndeny: [{tool: shell}]\n---\nStay polite.\n")
    ws.write("skills/sort/SKILL.md", "---\ndescription: Sorting.\n---\nSort it.\n")
    ws("eval", "--concurrency", 1)
    sent, measured = [r["messages"] for r in ws.server.requests], ws.events("rollout")[0].data
    in_git = load(ws.root)

    left_out = shutil.ignore_patterns("tasks.jsonl", "private.md")
    shutil.copytree(ws.root, tmp_path / "deployed", ignore=left_out)
    monkeypatch.setenv("PATH", "")
    for harness in (in_git, load(tmp_path / "deployed")):
        harness.messages("first")[0]["content"] = "changed by the caller"
        assert [harness.messages(task["input"]) for task in tasks] == sent
        assert (harness.hash, harness.system) == (measured["harness"], sent[0][0]["content"])
        assert harness.skills["sort"].body == "Sort it."
        assert harness.text("memory/notes.md") == "A note.\nMore.\n"
    assert len(sent[0]) == (18 if policy == "all" else 6)


def test_load_reads_parts_runs_no_code_and_writes_nothing(bare, tmp_path):
    bare.write("prompts.py", "raise SystemExit\nSYSTEM = 'From Python.'\n")
    bare.configure(components={"system_prompt": "prompts.py::SYSTEM"})
    before, harness = sorted(tmp_path.rglob("*")), load(bare.root)
    assert harness.system == harness.text("prompts.py::SYSTEM") == "From Python."
    assert sorted(tmp_path.rglob("*")) == before
    with pytest.raises(InputError, match=r"no file 'prompts\.py'"):
        harness.text("prompts.py")


def test_load_names_what_is_missing(ws, tmp_path):
    for place, said in [
        ((tmp_path / "nowhere",), "not a directory"),
        ((tmp_path,), "holds no harness"),
        ((ws.root, "verified"), "no journal of runs"),
    ]:
        with pytest.raises(InputError, match=said):
            load(*place)
    assert load(ws.root, "main").hash == load(ws.root).hash


def test_connect_retries_and_keeps_the_models_settings(bare):
    replies = iter([Response(status=500), "hello"])
    bare.server.script = lambda request: next(replies, Response(status=401))
    model = connect(bare.root)
    assert model.complete("hi") == "hello" and model.name == "m"
    assert bare.server.requests[1]["max_tokens"] == 16
    assert model.openai["base_url"] == bare.server.url
    with pytest.raises(ModelError):
        model.complete("again")
    with pytest.raises(InputError, match="not served by anthropic"):
        _ = model.anthropic


def test_a_call_in_production_writes_no_file(bare, monkeypatch):
    monkeypatch.chdir(bare.root)
    before = bare.files()
    assert connect().complete("hi") == "unsure" and bare.files() == before
