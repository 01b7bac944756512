"""Small projects of each coding agent, with the traps that real ones have."""

import json
import os

import pytest

from harnessopt.engine.project import Project
from harnessopt.runtimes.native import Native


def skill(name):
    return f"---\nname: {name}\ndescription: Use it when: asked\n---\nSteps.\n"


def hooks(*commands):
    handlers = [{"type": "command", "command": command} for command in commands]
    return {"hooks": {"PostToolUse": [{"matcher": "Edit", "hooks": handlers}]}}


# A text that starts with an arrow is a link.
PROJECTS = {
    "claude-code": {
        "CLAUDE.md": "-> AGENTS.md",
        "AGENTS.md": "Read @docs/style.md and @app.py, not `@docs/a.md`.\n```\n@docs/a.md\n```\n",
        "docs/style.md": "Style.\n",
        "docs/a.md": "Not imported.\n",
        "app.py": "",
        "src/CLAUDE.md": "Nested.\n",
        "node_modules/x/CLAUDE.md": "Not ours.\n",
        ".claude/rules/naming.md": "Names.\n",
        ".claude/skills": "-> ../.agents/skills",
        ".agents/skills/review/SKILL.md": skill("code-review"),
        ".claude/agents/critic.md": "---\ndescription: Use: it\ntools: Read, Grep\n---\nJudge.\n",
        ".claude/agents/gone.md": "-> missing.md",
        ".claude/commands/ship.md": "Ship.\n",
        ".claude/commands/mine.md": "-> ../../../../outside.md",
        ".claude/settings.json": json.dumps(
            hooks('"$CLAUDE_PROJECT_DIR"/bin/format.sh app.py', "touch ran")
            | {"permissions": {"deny": ["WebFetch"]}, "env": {"ANTHROPIC_BASE_URL": "x"}}
        ),
        "bin/format.sh": "touch ran\n",
        ".mcp.json": '{"mcpServers": {"docs": {"command": "touch", "args": ["ran"]}}}',
        ".codex/config.toml": "",
    },
    "codex": {
        "AGENTS.md": "Rules.\n",
        "CLAUDE.md": "@AGENTS.md\n",
        "src/AGENTS.md": "Hidden.\n",
        "src/AGENTS.override.md": "Override.\n",
        ".agents/skills/a/SKILL.md": skill("a"),
        ".agents/skills/a/agents/openai.yaml": "interface:\n  display_name: A\n",
        ".codex/skills/b/SKILL.md": skill("b"),
        ".codex/config.toml": "project_doc_max_bytes = 100  # small\n[mcp_servers.docs]\n"
        'command = "touch"\n[agents]\nmax_depth = 1\n[agents.scout]\n'
        'config_file = "../roles/scout.toml"\n',
        "roles/scout.toml": 'model = "small"\ndeveloper_instructions = "Look."\n',
        ".codex/rules/default.rules": "",
        ".codex/hooks.json": json.dumps(hooks("uv run --frozen hooks/format.py")),
        "hooks/format.py": "",
    },
    "opencode": {
        "AGENTS.md": "Rules.\n",
        ".opencode/opencode.jsonc": '{ // settings\n"instructions": ["rules/*.md", "https://x//y"],'
        '"mcp": {"docs": {}}, "agent": {"plan": {"prompt": "{file:./plan.txt}"}},'
        '"permission": {"bash": {"*": "allow", "rm *": "deny"}},}',
        ".opencode/plan.txt": "Plan.\n",
        "rules/git.md": "Git.\n",
        ".opencode/agent/review.md": "---\ndescription: a: b\ntools:\n  bash: false\n---\nLook.\n",
        ".opencode/commands/test.md": "!`touch ran`\n",
        ".opencode/tool/count.ts": "",
        ".opencode/plugins/log.js": "",
        ".claude/skills/a/SKILL.md": skill("a"),
    },
}


def furnish(root, files):
    for path, text in files.items():
        (root / path).parent.mkdir(parents=True, exist_ok=True)
        if text.startswith("-> "):
            (root / path).symlink_to(text[3:])
        else:
            (root / path).write_bytes(text.encode())


def open_project(ws, runtime, **settings):
    (ws.root / "system.md").unlink()
    furnish(ws.root, PROJECTS[runtime])
    ws.configure(runtime=runtime, **settings)
    return Project(ws.root)


def tree(root):
    """Every file, folder and link, with its mode."""
    paths = (path for path in root.rglob("*") if ".git" not in path.parts)
    return {
        path.relative_to(root).as_posix(): (
            os.readlink(path) if path.is_symlink() else path.is_dir() or path.read_bytes(),
            path.lstat().st_mode,
        )
        for path in paths
    }


@pytest.fixture
def no_cli(monkeypatch):
    """Our agent reads the project's files in the CLI's place, so none of its hooks can run."""

    class Reader(Native):
        def load(self, harness):
            documents = {path: harness.files[path] for path in harness.paths("system_prompt")}
            return super().load(harness.with_files(documents))

    monkeypatch.setattr(Project, "runtime", Reader())
