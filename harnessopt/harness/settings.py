"""Reading the coding agents' settings files. Nothing in them is expanded or run."""

import json
import re
from collections.abc import Iterator
from typing import Any

from harnessopt.core.errors import InputError
from harnessopt.core.files import YamlFile, nests_too_deep
from harnessopt.core.limits import parse_toml, too_deep
from harnessopt.harness.parts.in_json import plain_json

STRUCTURED = (".json", ".jsonc", ".toml", ".yaml", ".yml")


def parse_structured(text: str, path: str) -> Any:
    """Parse JSON, JSONC, TOML or YAML, by the path's ending. Errors name the line."""
    if path.endswith((".yaml", ".yml")):
        return YamlFile(text, path).data
    kind = "TOML" if path.endswith(".toml") else "JSON"
    lenient = path.endswith((".jsonc", "opencode.json"))  # Claude Code and Codex take plain JSON
    try:
        if kind == "TOML":
            data = parse_toml(text)
        else:
            data = json.loads((plain_json(text) if lenient else text).rstrip() or "{}")
        if nests_too_deep(data):
            raise RecursionError
    except RecursionError:
        raise too_deep(path) from None
    except ValueError as error:
        line = re.search(r"line (\d+)", str(error))
        raise InputError(f"{path}:{line[1] if line else 1}: not valid {kind} ({error})") from None
    return data


def table(data: Any, *keys: str) -> dict[str, Any]:
    """The mapping under these keys; empty if something else is there."""
    for key in keys:
        data = data.get(key) if isinstance(data, dict) else None
    return data if isinstance(data, dict) else {}


def items(data: Any, key: str) -> list[Any]:
    listed = table(data).get(key)
    return listed if isinstance(listed, list) else []


def hook_handlers(settings: Any) -> Iterator[dict[str, Any]]:
    for event in table(settings, "hooks"):
        for group in items(table(settings, "hooks"), event):
            yield from map(table, items(group, "hooks"))


def roles(settings: Any) -> dict[str, dict[str, Any]]:
    """The subagents that a settings file declares, by name.

    Codex's `[agents]` mixes them with numeric limits, and OpenCode calls the table `agent`.
    """
    listed = table(settings, "agents") | table(settings, "agent")
    return {name: role for name, role in listed.items() if isinstance(role, dict)}
