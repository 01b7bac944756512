"""Where Claude Code, Codex and OpenCode keep the files of each of our eight components."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from harnessopt.core.nouns import COMPONENTS

# Bytes. A component here is a whole tree of files, of which the agent loads a few at a time.
SIZE_LIMITS = dict.fromkeys(COMPONENTS, 512_000) | {
    "system_prompt": 256_000,
    "guardrails": 64_000,
    "memory": 256_000,
    "tool_guidance": 64_000,
    "skills": 2_000_000,
}


@dataclass(frozen=True)
class Convention:
    """One coding agent's places for instructions, settings, skills and the rest."""

    model: str  # the one that `init` writes
    instructions: tuple[str, ...]  # names that are read at any depth
    first_hides_rest: bool  # whether a folder's first instruction file is the only one read
    settings: tuple[str, ...]
    skills: tuple[str, ...]
    commands: tuple[str, ...]
    subagents: tuple[str, ...]
    others: Mapping[str, tuple[str, ...]]
    places: Mapping[str, str]  # where a new file is read; a folder ends with a slash
    signs: Mapping[str, int]  # how strongly each path says that a project uses this agent

    @property
    def paths(self) -> dict[str, list[str]]:
        listed = {
            **self.others,
            "system_prompt": self.instructions,
            "skills": self.skills + self.commands,
            "subagents": self.subagents,
        }
        return {name: list(listed.get(name, ())) for name in COMPONENTS}


def _either_number(*names: str) -> tuple[str, ...]:
    return tuple(f".opencode/{name}{ending}/" for name in names for ending in ("s", ""))


_CLAUDE_SETTINGS = (".claude/settings.json", ".claude/settings.local.json")
_OPENCODE_SETTINGS = tuple(
    f"{folder}opencode.{suffix}" for folder in ("", ".opencode/") for suffix in ("json", "jsonc")
)
CONVENTIONS = {
    "claude-code": Convention(
        model="anthropic/claude-sonnet-4-6",
        instructions=("CLAUDE.md", "CLAUDE.local.md"),
        first_hides_rest=False,
        settings=(*_CLAUDE_SETTINGS, ".mcp.json"),
        skills=(".claude/skills/",),
        commands=(".claude/commands/",),
        subagents=(".claude/agents/",),
        others={
            "guardrails": (".claude/rules/guardrails.md", *_CLAUDE_SETTINGS),
            "memory": (".claude/rules/",),
            "tool_guidance": (".claude/rules/tools.md", ".mcp.json"),
            "scripts": (".claude/scripts/",),
            "plugins": (".claude/hooks/",),
        },
        places={
            "system_prompt": "CLAUDE.md",
            "guardrails": ".claude/rules/guardrails.md",
            "memory": ".claude/rules/",
            "tool_guidance": ".claude/rules/tools.md",
            "skills": ".claude/skills/",
            "subagents": ".claude/agents/",
            "scripts": ".claude/scripts/",
            "plugins": ".claude/hooks/",
        },
        signs={"CLAUDE.md": 2, ".mcp.json": 2, ".claude/*": 4},
    ),
    "codex": Convention(
        model="openai/gpt-5.4",
        instructions=("AGENTS.override.md", "AGENTS.md"),
        first_hides_rest=True,
        settings=(".codex/config.toml", ".codex/hooks.json"),
        skills=(".agents/skills/", ".codex/skills/"),
        commands=(),
        subagents=(".codex/agents/",),
        others={
            "guardrails": (".codex/config.toml", ".codex/rules/"),
            "scripts": (".codex/scripts/",),
            "plugins": (".codex/hooks.json", ".codex/hooks/"),
        },
        places={
            "system_prompt": "AGENTS.md",
            "skills": ".agents/skills/",
            "subagents": ".codex/agents/",
            "scripts": ".codex/scripts/",
            "plugins": ".codex/hooks/",
        },
        signs={"AGENTS.md": 1, "AGENTS.override.md": 4, ".agents/skills": 2, ".codex/*": 4},
    ),
    "opencode": Convention(
        model="anthropic/claude-sonnet-4-6",
        instructions=("AGENTS.md", "CLAUDE.md"),
        first_hides_rest=True,
        settings=_OPENCODE_SETTINGS,
        skills=(*_either_number("skill"), ".agents/skills/", ".claude/skills/"),
        commands=_either_number("command"),
        subagents=_either_number("agent"),
        others={
            "guardrails": _OPENCODE_SETTINGS,
            "scripts": _either_number("tool"),
            "plugins": _either_number("plugin"),
        },
        places={
            "system_prompt": "AGENTS.md",
            "skills": ".opencode/skills/",
            "subagents": ".opencode/agents/",
            "scripts": ".opencode/tools/",
            "plugins": ".opencode/plugins/",
        },
        signs={"opencode.json": 5, "opencode.jsonc": 5, ".opencode/*": 4},
    ),
}


def detect_runtimes(root: Path) -> list[str]:
    """The runtimes that a project has files for, the best equipped first."""

    def weight(name: str) -> int:
        signs = CONVENTIONS[name].signs.items()
        return sum(each * _how_many(root, sign) for sign, each in signs)

    found = sorted(filter(weight, CONVENTIONS), key=weight, reverse=True)
    return ["native", *found] if os.path.lexists(root / "system.md") else found


def _how_many(root: Path, sign: str) -> int:
    if not sign.endswith("*"):
        return os.path.lexists(root / sign)
    return sum(not path.name.startswith(".") for path in root.glob(sign))
