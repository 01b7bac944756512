"""`transfer`: to other models and suites, and to other runtimes."""

import json
import tomllib

import pytest
from typer.testing import CliRunner

from harnessopt.cli.app import app
from tests.conftest import make_tasks
from tests.support.scripted import by_rules


def test_each_model_and_suite_is_measured_before_and_after_under_one_cap(ws):
    ws.server.script = lambda request: "unsure" if request["model"] == "deaf" else by_rules(request)
    assert "no run has changed" in ws("transfer", status=2)["error"]
    ws("run", "--rounds", 1)
    ws.configure(models=[ws.model | {"name": "openai/deaf"}])
    ws.tasks(
        [t | {"id": f"b{t['id']}", "input": f"Also {t['input']}"} for t in make_tasks(4, 4, 4)],
        "b.jsonl",
    )
    flags = ["--model", "openai/m", "--model", "openai/deaf"]
    flags += ["--suite", "tasks.jsonl", "--suite", "b.jsonl"]
    capped = ws("transfer", *flags, "--max-rollouts", 60)
    assert (capped["stopped"], capped["rollouts"]) == ("cap", 60)
    rows = ws("transfer", *flags)["results"]
    assert [(row["model"], row["suite"], row["tasks"], row["gain"]) for row in rows] == [
        ("openai/m", "tasks.jsonl", 36, 1),
        ("openai/m", "b.jsonl", 8, 1),
        ("openai/deaf", "tasks.jsonl", 36, 0),
        ("openai/deaf", "b.jsonl", 8, 0),
    ]
    assert all(row["low"] < row["gain"] <= row["high"] for row in rows)
    assert not ws.events("looked")
    ws("transfer", "--split", "test", "--limit", 4, "--model", "openai/m")
    assert len(ws.events("looked")[0].data["fingerprints"]) == 4
    spent = ws.server.spent
    assert "no price" in ws("transfer", *flags, "--model", "groq/unknown", status=2)["error"]
    assert ws.server.spent == spent


@pytest.mark.parametrize("runtime", ["claude-code", "codex", "opencode"])
def test_an_export_is_that_runtimes_project_and_comes_back(ws, tmp_path, runtime):
    ws.write("guardrails.md", "---\ndeny: [shell]\n---\nDo no harm.\n")
    ws.write("memory/examples.jsonl", '{"input": "hello", "output": "hi"}\n')
    ws.write("skills/s/SKILL.md", "---\nname: s\ndescription: A skill.\n---\nSteps.\n")
    ws.write("skills/s/picture.png", b"\x89PNG\0")
    ws.write("skills/s/data/table.yaml", "a: 1\n")
    ws.write("subagents/helper.md", '---\ndescription: "Says: \\"é\\""\n---\nHelp with """it""".\n')
    ws.write("plugins/p.py", "def after_tool(event): pass\n")
    out, back = tmp_path / "out", tmp_path / "back"

    def perform(*line):
        return json.loads(CliRunner().invoke(app, [*map(str, line), "--json"]).stdout)

    lost = {one["path"] for one in ws("transfer", "--to", runtime, "--out", out)["not_carried"]}
    assert lost == {"guardrails.md", "memory/examples.jsonl", "plugins/p.py"}
    checked = perform("check", out)
    assert (checked["runtime"], checked["counts"]["skills"], checked["counts"]["subagents"]) == (
        runtime,
        1,
        1,
    )
    for role in out.rglob("*.toml"):
        assert tomllib.loads(role.read_text("utf-8"))["description"] == 'Says: "é"'
    assert "already exists" in ws("transfer", "--to", runtime, "--out", out, status=2)["error"]

    assert perform("transfer", out, "--to", "native", "--out", back)["not_carried"] == []
    text = "".join(path.read_text("utf-8") for path in back.rglob("*.md"))
    assert all(part in text for part in ("Name the topic.", "Do no harm.", "hello", '"""it"""'))
    assert (back / "skills/s/data/table.yaml").exists()
    assert (back / "skills/s/picture.png").read_bytes() == b"\x89PNG\0"
