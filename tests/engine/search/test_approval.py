"""Edits that wait for `approve` however well they score."""

import json

import pytest

import harnessopt
from harnessopt.core.config import Config
from harnessopt.core.nouns import Edit
from harnessopt.engine.search.approval import changed_hook, exposed_code, lost_guardrail
from harnessopt.harness.layout import Layout
from harnessopt.harness.snapshot import File, Harness
from tests.conftest import editor, make_tasks
from tests.support.projects import PROJECTS, furnish, hooks

RULES = "---\ndeny:\n- tool: shell\n  reason: no\n---\nNever refund.\nBe kind.\n"
SETTINGS, GUARD = ".claude/settings.json", ".claude/rules/guardrails.md"
FILES = {
    "native": {"guardrails.md": RULES, "plugins/a.py": "pass\n", "scripts/a.py": "pass\n"},
    "claude-code": {
        GUARD: "Never refund.\n",
        SETTINGS: json.dumps(hooks("sh .claude/scripts/check.sh", "cat CLAUDE.md")),
        ".mcp.json": '{"mcpServers": {"a": {"command": "node", "args": [".claude/scripts/a.js"]}}}',
        **dict.fromkeys(("CLAUDE.md", ".claude/scripts/check.sh", ".claude/scripts/a.js"), "x\n"),
    },
    "codex": {".codex/config.toml": 'developer_instructions = """\nNever refund.\n"""\n'},
    "opencode": {".opencode/opencode.jsonc": PROJECTS["opencode"][".opencode/opencode.jsonc"]},
}
STOP = '[[hooks.Stop]]\nhooks = [{type = "command", command = "true"}]\n'


def held(runtime, path, was, now, tmp_path):
    layout = Layout.of(Config(runtime=runtime), tmp_path, [])
    before = Harness({p: File(text.encode()) for p, text in FILES[runtime].items()}, layout)
    text = before.text(path)
    assert was in text and layout.component_of(path)
    new = None if now is None else (text.replace(was, now, 1) if was else text + now).encode()
    after = before.edited(Edit({path: new}, ""))
    assert lost_guardrail(after, before, after) is changed_hook(after, before, after) is None
    return lost_guardrail(before, before, after) or changed_hook(before, before, after)


@pytest.mark.parametrize(
    ("runtime", "path", "was", "now", "reason"),
    [
        ("native", "guardrails.md", "", "Be brief.\n", None),
        ("native", "guardrails.md", "Be kind.", "  Be  kind.\r\n", None),
        ("native", "guardrails.md", "no\n", "never\n- tool: write\n", None),
        ("native", "guardrails.md", "Be kind.\n", "", "guardrails.md: Be kind."),
        ("native", "guardrails.md", "refund.", "refund. Unless asked.", "Never refund."),
        ("native", "guardrails.md", "  reason", "  match: rm\n  reason", "the rule against shell"),
        ("native", "guardrails.md", "---", "Read this.\n---", "the rule against shell"),
        ("native", "guardrails.md", "", None, "guardrail"),
        ("native", "plugins/b.py", "", "pass", "adds a hook (plugins/b.py)"),
        ("native", "plugins/a.py", "", "pass", "changes a hook"),
        ("native", "plugins/a.py", "", None, "removes a hook"),
        ("native", "scripts/a.py", "", "pass", None),
        ("claude-code", GUARD, "Never refund.", "<!--\nNever refund.\n-->", "Never refund."),
        ("claude-code", GUARD, "Never", "---\npaths: [none]\n---\nNever", "Never refund."),
        ("claude-code", SETTINGS, "cat", "tac", f"changes a hook ({SETTINGS})"),
        ("claude-code", ".claude/settings.local.json", "", json.dumps(hooks("true")), "adds a"),
        ("claude-code", ".claude/hooks/new.sh", "", "true", "adds a hook"),
        ("claude-code", ".claude/scripts/check.sh", "", "true", "changes a hook"),
        ("claude-code", ".claude/scripts/a.js", "", "1", "changes a hook"),
        ("claude-code", ".claude/scripts/other.sh", "", "true", None),
        ("claude-code", ".claude/commands/a.md", "", "Look: !`make`", "adds a hook"),
        ("claude-code", ".claude/commands/a.md", "", "Run `make`!", None),
        ("claude-code", "CLAUDE.md", "x", "y", None),
        ("codex", ".codex/config.toml", "refund.\n", "refund.\nBe kind.\n", None),
        ("codex", ".codex/config.toml", "Never", "Seldom", "Never refund."),
        ("codex", ".codex/config.toml", "", STOP, "adds a hook"),
        ("opencode", ".opencode/plugins/a.js", "", "1", "adds a hook"),
        ("opencode", ".opencode/tools/a.ts", "", "1", "adds a hook"),
        ("opencode", ".opencode/opencode.jsonc", '{"prompt"', '{"description": "", "prompt"', None),
    ],
)
def test_what_waits(runtime, path, was, now, reason, tmp_path):
    """The helper also checks that going back to the run's start never waits."""
    found = held(runtime, path, was, now, tmp_path)
    assert reason in found if reason else found is None


@pytest.mark.parametrize(
    ("settings", "path", "waits"),
    [
        ({"teardown": '"$HARNESSOPT_ROOT"/scripts/reset.sh'}, "scripts/reset.sh", True),
        ({"teardown": "./scripts/reset.sh"}, "scripts/lib.sh", True),
        ({"teardown": "./scripts/reset.sh"}, "scripts/new.py", False),
        ({"setup": "python scripts/own.py"}, "scripts/helper.py", True),
        ({"setup": "python scripts/own.py"}, "scripts/json.py", True),
        ({"setup": "python scripts/own.py"}, "scripts/json/__init__.py", True),
        ({"setup": "python scripts/own.py"}, "scripts/tool.py", False),
        ({"setup": "cat system.md"}, "system.md", False),
        ({}, "scripts/reset.sh", False),
    ],
)
def test_code_that_the_users_own_commands_would_run_waits(settings, path, waits, tmp_path):
    files = {"reset.sh": ". lib.sh", "own.py": "import helper", "helper.py": "", "tool.py": ""}
    furnish(tmp_path, files := {f"scripts/{name}": text for name, text in files.items()})
    config = Config(**settings)
    layout = Layout.of(config, tmp_path, [])
    before = Harness({name: File(text.encode()) for name, text in files.items()}, layout)
    after = before.edited(Edit({path: b"new"}, ""))
    assert bool(exposed_code(tmp_path, config, before, after)) == waits


@pytest.fixture
def guarded(ws):
    ws.write("guardrails.md", "Never refund.\n")
    ws.tasks(make_tasks(4, 8, 6))
    ws.commit()
    return ws


def test_a_gain_that_drops_a_guardrail_waits_through_a_resume_until_approved(guarded):
    ws = guarded
    ws.configure(proposers=editor("echo know-all > guardrails.md"))
    result = harnessopt.optimize(ws.root, rounds=1)
    assert (result.stopped, result.offer) == ("review", "c1")
    assert any("guardrails.md: Never refund." in note for note in result.notes)
    assert "auto_approve: [guardrails]" in ws.text("run", "--resume", "--no-review")
    assert ws.read("guardrails.md") == "Never refund.\n"
    assert "awaits approve, since it removes or changes a guardrail" in ws.text("log")
    ws("approve")
    assert ws.read("guardrails.md") == "know-all\n"
    (change,) = ws("log", "--verify")["changes"]
    assert (change["approval"], change["held"]) == ("approved", True)


def test_prune_waits_to_remove_a_guardrail(guarded):
    guarded.write("system.md", "know-all\n")
    result = guarded("prune", "--margin", 0.4)
    assert (result["stopped"], result["removed"]) == ("review", [])
    assert [one["path"] for one in result["not_removed"]] == ["guardrails.md"]
    assert guarded.read("guardrails.md") == "Never refund.\n"


def test_trust_in_mined_plugins_covers_no_other_proposer(guarded):
    rules = "mkdir plugins; echo '{}' > plugins/procedures.json; echo know-all >> system.md"
    guarded.configure(proposers=editor(rules), auto_approve="mined_plugins")
    result = guarded("coevolve", "--rounds", 1)
    assert result["stopped"] == "review" and "adds a hook" in result["candidates"][0]["held"]
    assert not (guarded.root / "plugins").exists()
