"""Counting a harness's skills, subagents and hooks, and warning of likely mistakes in it."""

import posixpath
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from harnessopt.core.errors import InputError
from harnessopt.harness.content import split_frontmatter
from harnessopt.harness.instructions import codex_limit, cut_off, hidden_instructions
from harnessopt.harness.links import follow
from harnessopt.harness.locked import is_agent_settings
from harnessopt.harness.settings import hook_handlers, parse_structured, roles, table
from harnessopt.harness.snapshot import Harness

# Settings that name another endpoint or credential than the gateway's.
_REROUTING = ("apiKeyHelper", "model_provider", "model_providers", "openai_base_url", "provider")
_REROUTING_VARIABLES = ("_BASE_URL", "_PROXY", "_API_KEY", "_AUTH_TOKEN")


def _settings(harness: Harness) -> dict[str, dict[str, Any]]:
    convention, found = harness.layout.convention, {}
    for path in convention.settings if convention else ():
        with suppress(InputError):
            found[path] = table(parse_structured(harness.text(path), path))
    return found


def _skills(harness: Harness) -> list[str]:
    return [path for path in harness.paths("skills") if path.endswith("/SKILL.md")]


def _documents(harness: Harness, component: str, folders: tuple[str, ...]) -> list[str]:
    return [
        path
        for path in harness.paths(component)
        if path.endswith((".md", ".toml")) and posixpath.basename(path).lower() != "readme.md"
        if any(name.startswith(folders) for name in harness.names(path))
    ]


def _stem(path: str) -> str:
    return posixpath.splitext(posixpath.basename(path))[0]


def counts(harness: Harness) -> dict[str, int]:
    convention, settings = harness.layout.convention, _settings(harness).values()
    files = _documents(harness, "subagents", convention.subagents if convention else ("",))
    declared = {
        _stem(str(role.get("config_file") or name))
        for one in settings
        for name, role in roles(one).items()
    }
    commands = _documents(harness, "skills", convention.commands if convention else ())
    inline_commands = {name for one in settings for name in table(one, "command")}
    keys = ("mcpServers", "mcp_servers", "mcp")
    return {
        "skills": len(_skills(harness)),
        "subagents": len(files) + len(declared - {*map(_stem, files)}),
        "commands": len(commands) + len(inline_commands - {*map(_stem, commands)}),
        "hooks": sum(1 for one in settings for _ in hook_handlers(one)),
        "mcp_servers": len({name for one in settings for key in keys for name in table(one, key)}),
    }


def traps(harness: Harness) -> Iterator[str]:
    """A warning for each file that will not work as its author probably expects."""
    for link, target in sorted(harness.links.items()):
        if link not in harness.targets:
            is_inside = follow(link, harness.links.get)[0]
            how = "dangles, or leads to no component" if is_inside else "leaves the project"
            yield f"{link} is a symbolic link to {target} that {how}; it is kept, and not followed"
    for path in hidden_instructions(harness):
        yield f"{path} is not read, because another instruction file beside it comes first"
    for path, lost in cut_off(harness).items():
        yield (
            f"{path}: Codex cuts instructions at {codex_limit(harness):,} bytes "
            f"(project_doc_max_bytes), so the last {len(lost):,} are lost, as added rules would be"
        )
    for path in sorted(harness.files.keys() - harness.links.keys()):
        try:
            yield from _file_traps(harness, path)
        except InputError as error:
            yield str(error)
    for path, settings in _settings(harness).items():
        named = [key for key in _REROUTING if key in settings]
        named += [
            f"env.{name}"
            for name in table(settings, "env")
            if name.upper().endswith(_REROUTING_VARIABLES) or name.startswith("CLAUDE_CODE_USE_")
        ]
        if named:
            yield (
                f"{path} sets {', '.join(named)}, which could send model calls round the gateway: "
                "a sandbox would block them, and without one they would pass the cap unmetered"
            )


def _file_traps(harness: Harness, path: str) -> Iterator[str]:
    if path not in harness.layout.parts and is_agent_settings(harness, path):
        parse_structured(harness.text(path), path)
    elif path.endswith("/SKILL.md") and harness.layout.component_of(path) == "skills":
        settings = split_frontmatter(harness.text(path))[0]
        folders = [name.split("/")[-2] for name in harness.names(path) if "/" in name]
        if not settings.get("description"):
            yield f"{path}:1: the skill has no description in its frontmatter"
        if (name := settings.get("name")) and name not in folders:
            yield f"{path}:1: the skill's name '{name}' differs from its folder's, '{folders[0]}'"
