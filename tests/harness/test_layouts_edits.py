"""What an edit may do to a coding agent's files, and how copies of them are made."""

import os

import pytest

from harnessopt.core.config import Config
from harnessopt.core.nouns import Edit
from harnessopt.engine.project import Project
from harnessopt.engine.search.checks import content_fault, scope_fault
from harnessopt.harness.content import read_examples
from harnessopt.harness.copies import changes_in
from harnessopt.harness.layout import NATIVE_PATHS, Layout
from harnessopt.harness.snapshot import File, Harness
from tests.support.projects import PROJECTS, furnish, open_project, tree

SETTINGS, CRITIC = ".claude/settings.json", ".claude/agents/critic.md"
TOML, JSONC, REVIEW = ".codex/config.toml", ".opencode/opencode.jsonc", ".opencode/agent/review.md"
LOCKED = "changes a model, effort, permission or network setting"


class ReadsAll:
    def reads(self, harness):
        return list(harness.files)

    def load(self, harness):
        pass


def fault(harness, path, was, now, config=None):
    text = harness.text(path)
    assert was in text
    edit = Edit(
        {path: None if now is None else harness.encode(path, text.replace(was, now, 1))}, ""
    )
    edited = harness.edited(edit)
    defect = scope_fault(edit, edited, [])
    return defect or content_fault(harness, edited, config or Config(), ReadsAll())


@pytest.mark.parametrize(
    ("runtime", "path", "was", "now", "reason"),
    [
        ("claude-code", SETTINGS, "touch ran", "true", None),
        ("claude-code", SETTINGS, '"WebFetch"', "", LOCKED),
        ("claude-code", SETTINGS, "{", '{"newKey": 1, ', "(newKey)"),
        ("claude-code", SETTINGS, '"x"', '"y"', "(env.ANTHROPIC_BASE_URL)"),
        ("claude-code", SETTINGS, '"type": "command"', '"type": "agent"', LOCKED),
        ("claude-code", SETTINGS, "{", "{ // no\n", "settings.json:1: not valid JSON"),
        ("claude-code", SETTINGS, "", None, LOCKED),
        ("claude-code", ".mcp.json", "touch", "other", LOCKED),
        ("claude-code", CRITIC, "Use: it", "Seldom", None),
        ("claude-code", CRITIC, ", Grep", "", None),
        ("claude-code", CRITIC, "Grep", "Bash", "(tools)"),
        ("claude-code", CRITIC, "---\n", "\n---\n", LOCKED),
        ("claude-code", CRITIC, "tools:", '"maxTurns": 99\ntools:', "(maxTurns)"),
        ("claude-code", ".claude/agents/new.md", "", "---\ntools: Read\n---\n", None),
        ("claude-code", ".claude/agents/new.md", "", "---\nmodel: opus\n--- \n", "(model)"),
        ("claude-code", ".claude/skills/n/SKILL.md", "", "---\nallowed-tools: Bash\n---x", LOCKED),
        ("claude-code", ".claude/agents/gone.md", "", "Text.", "dangles or leaves"),
        ("claude-code", ".claude/commands/mine.md", "", "Text.", "dangles or leaves"),
        ("claude-code", "AGENTS.md", "", None, "deletes what the link CLAUDE.md leads to"),
        ("claude-code", "docs/a.md", "", "Text.", "outside the components"),
        ("codex", "roles/scout.toml", "Look.", "Look well.", None),
        ("codex", "roles/scout.toml", "small", "large", "(model)"),
        ("codex", "roles/scout.toml", "Look.", 'Look "well"', "scout.toml:2: not valid TOML"),
        ("codex", TOML, "100", "999", "(project_doc_max_bytes)"),
        ("codex", TOML, "config_file", 'description = "Finds."\nconfig_file', None),
        ("codex", ".codex/rules/default.rules", "", "prefix_rule()", LOCKED),
        (
            "codex",
            ".agents/skills/a/agents/openai.yaml",
            "",
            "dependencies: {tools: [x]}\n",
            LOCKED,
        ),
        ("codex", "AGENTS.md", "Rules.", "x" * 89, None),
        ("codex", "AGENTS.md", "Rules.", "x" * 92, "last 3 bytes of src/AGENTS.override.md"),
        ("codex", "src/AGENTS.md", "Hidden", "Seen", "does not read src/AGENTS.md"),
        ("opencode", JSONC, '{"prompt"', '{"description": "Plans.", "prompt"', None),
        ("opencode", JSONC, '{"prompt"', '{"model": "large", "prompt"', "(agent.plan.model)"),
        ("opencode", JSONC, "./plan.txt", "../tasks.jsonl", "substitution"),
        ("opencode", JSONC, '"*": "allow", "rm *": "deny"', '"rm *": "deny", "*": "allow"', LOCKED),
        ("opencode", REVIEW, "bash: false", "bash: true", "(tools)"),
        ("opencode", ".opencode/agent/new.md", "", "---\nmode: subagent\n---\n", None),
        ("opencode", ".opencode/agent/new.md", "", '---json\n{"model": "x"}\n---\n', LOCKED),
    ],
)
def test_only_prose_and_hooks_may_change(bare, runtime, path, was, now, reason):
    found = fault(open_project(bare, runtime).working_harness(), path, was, now)
    assert reason in found if reason else found is None


def test_a_frozen_component_is_not_reached_by_another_way(bare):
    harness = open_project(bare, "codex").working_harness()
    hook = '[[hooks.Stop]]\nhooks = [{type = "command", command = "true"}]\n[agents]'
    assert fault(harness, TOML, "[agents]", hook) is None
    assert LOCKED in fault(harness, TOML, "[agents]", hook, Config(frozen=["plugins"]))
    furnish(bare.root, {"guardrails.md": "-> memory/rules.md", "memory/rules.md": "Rule."})
    bare.configure(runtime="native", frozen=["guardrails"])
    project = Project(bare.root)
    assert "frozen" in fault(project.working_harness(), "memory/rules.md", "R", "", project.config)


def test_our_own_agent_may_gain_deny_rules_and_narrow_subagents():
    harness = Harness({}, Layout(NATIVE_PATHS))
    assert fault(harness, "guardrails.md", "", "---\ndeny: [{tool: shell}]\n---\n") is None
    assert fault(harness, "subagents/a.md", "", "---\ntools: [read]\n---\n") is None


def test_a_commands_own_settings_file_keeps_its_model():
    def harness(path):
        file = File(b"model:\n  model_name: small\n  error_template: Oops\n")
        return Harness.of({"c.yaml": file}, Layout({"memory": [path]}, runtime="command"))

    for path in ("c.yaml", "c.yaml#model.error_template"):
        assert fault(harness(path), path, "Oops", "Try again") is None
    for path in ("c.yaml", "c.yaml#model.model_name"):
        assert LOCKED in fault(harness(path), path, "small", "large")


@pytest.mark.parametrize(
    ("before", "after"),
    [
        (b"\xef\xbb\xbfa\r\nb\r\n", b"\xef\xbb\xbfa\r\nb\r\n\xc3\xa9\r\n"),
        ("\ufeffa\nb\n".encode("utf-16-be"), "\ufeffa\nb\né\n".encode("utf-16-be")),
        (b"caf\xe9\n", b"caf\xe9\n\xe9\n"),
        (b"a\nb\r\nc\n", b"a\nb\r\nc\n\xc3\xa9\n"),
    ],
)
def test_an_edit_keeps_the_encoding_and_each_line_end(before, after):
    harness = Harness({"system.md": File(before)}, Layout(NATIVE_PATHS))
    assert harness.encode("system.md", harness.text("system.md") + "é\n") == after


def test_the_hash_of_a_plain_harness_is_what_journals_hold():
    files = {"system.md": File(b"Hi\n"), "scripts/a.sh": File(b":\n", True)}
    assert Harness(files, Layout(NATIVE_PATHS)).hash == "5673782ff56aad673734bf6027b62a35"


def test_a_candidate_replaces_an_older_commits_harness_and_writes_nothing_outside(bare, tmp_path):
    harness = open_project(bare, "claude-code").working_harness()
    outside, workspace = tmp_path / "outside", tmp_path / "old"
    furnish(outside, {"CLAUDE.md": "Mine.", "rules/x.md": "Mine.", "style.md": "Mine."})
    older = {
        **dict.fromkeys((".claude", "src"), f"-> {outside}"),
        "AGENTS.md": f"-> {outside}/CLAUDE.md",
        "CLAUDE.md/stale.md": "A folder.",
        "docs": "A file.",
        "lib/CLAUDE.md": "Stale.",
        ".agents/skills/stale/SKILL.md": "Stale.",
        "lib/code.py": "Kept.",
    }
    furnish(workspace, older)
    before = tree(outside)
    harness.lay_over(workspace)
    assert tree(outside) == before
    laid = {path: data for path, (data, _) in tree(workspace).items() if data is not True}
    assert laid.pop("lib/code.py") == b"Kept."
    assert laid == {p: os.fsdecode(f.data) if f.link else f.data for p, f in harness.files.items()}
    assert (workspace / "CLAUDE.md").read_bytes().decode() == PROJECTS["claude-code"]["AGENTS.md"]


def test_a_copy_may_not_add_move_or_remove_a_link(bare, tmp_path):
    harness, copy = open_project(bare, "claude-code").working_harness(), tmp_path / "copy"
    harness.write_to(copy)
    assert changes_in(harness, copy) == Edit({}, "")
    (copy / "CLAUDE.md").unlink()
    assert "must leave in place" in changes_in(harness, copy).defect
    (copy / "CLAUDE.md").symlink_to("docs/style.md")
    assert "link or special file" in changes_in(harness, copy).defect
    furnish(copy, {"AGENTS.md": "One."})
    (copy / "CLAUDE.md").unlink()
    furnish(copy, {"CLAUDE.md": "Another."})
    assert "a different text" in changes_in(harness, copy).defect


def test_no_link_or_import_makes_a_component_of_a_suite_or_the_whole_project(bare):
    links = {".claude/rules/a.md": "-> ../../tasks.jsonl", ".claude/skills/up": "-> .."}
    links |= {".claude/agents": "-> ..", ".claude/commands": "-> commands"}
    furnish(bare.root, links | {"CLAUDE.md": "@../outside.md @tasks.jsonl", "../outside.md": ""})
    bare.configure(runtime="claude-code")
    harness = Project(bare.root).working_harness()
    assert harness.files.keys() == {"CLAUDE.md", *links}
    assert not any(map(harness.text, links))


def test_a_native_link_is_followed_unless_git_ignores_it(ws):
    links = {"memory/examples.jsonl": "-> ../data/rows", "scripts/own": "-> ../lib"}
    furnish(ws.root, links | {"data/rows": '{"input": "a", "output": "b"}', "lib/a.py": ""})
    ws.write(".gitignore", "own\n")
    harness = Project(ws.root).working_harness()
    assert [example.path for example in read_examples(harness)] == ["data/rows"]
    assert not harness.paths("scripts")
