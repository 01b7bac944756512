"""Instruction files that are there, but that the agent would not read to the end."""

import posixpath
from contextlib import suppress

from harnessopt.core.errors import InputError
from harnessopt.harness.layout import lineage
from harnessopt.harness.settings import parse_structured, table
from harnessopt.harness.snapshot import Harness

CODEX_MAX_BYTES = 32 * 1024


def _chosen(harness: Harness) -> dict[str, str]:
    """The real file that Codex or OpenCode reads in each folder."""
    chosen = {}
    for name in reversed(harness.layout.nested_names):
        for path in harness.files:
            folder, base = posixpath.split(path)
            if base == name and (real := harness.real(path)) in harness.files:
                chosen[folder] = real or path
    if (fallback := harness.layout.file_for("system_prompt", "system.md")) in harness.files:
        chosen.setdefault("", fallback or "")
    return chosen


def hidden_instructions(harness: Harness) -> list[str]:
    """The files that another keeps from being read, as AGENTS.override.md does AGENTS.md."""
    layout = harness.layout
    if not (layout.convention and layout.convention.first_hides_rest):
        return []
    named = (p for p in harness.paths("system_prompt") if p.endswith(layout.nested_names))
    return sorted({*named} - {*_chosen(harness).values()})


def codex_limit(harness: Harness) -> int:
    """How many bytes of instructions Codex reads."""
    with suppress(InputError):
        settings = parse_structured(harness.text(".codex/config.toml"), "config.toml")
        if isinstance(limit := table(settings).get("project_doc_max_bytes"), int):
            return limit
    return CODEX_MAX_BYTES


def cut_off(harness: Harness) -> dict[str, bytes]:
    """What Codex drops of each file. It joins one a folder from the root down, up to its limit."""
    if harness.layout.runtime != "codex":
        return {}
    chosen, limit, lost = _chosen(harness), codex_limit(harness), {}
    for folder, path in chosen.items():
        above = [chosen[one] for one in {"", *lineage(folder)} - {folder} if one in chosen]
        room = limit - sum(len(harness.files[one].data) for one in above)
        if tail := harness.files[path].data[max(room, 0) :]:
            lost[path] = tail
    return lost
