"""Finds the steps of a trace in which the agent used the lines that an edit changed."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from difflib import SequenceMatcher
from pathlib import PurePosixPath
from typing import Any

from harnessopt.core.nouns import Rollout, as_text
from harnessopt.core.text import words
from harnessopt.harness import content
from harnessopt.harness.snapshot import Harness
from harnessopt.propose.briefing import text_of

_CALLED = ("skills", "subagents", "scripts")  # an agent may never open these


@dataclass(frozen=True)
class Hunk:
    """Lines of the new file that were added, or of the old one that were removed."""

    path: str
    first: int
    last: int
    added: bool
    text: str

    @property
    def place(self) -> str:
        return f"{self.path}:{self.first}" + f"-{self.last}" * (self.last > self.first)


def hunks(before: Harness, after: Harness) -> list[Hunk]:
    """The runs of lines that differ between two harnesses."""
    found: list[Hunk] = []
    for path in after.changed_from(before):
        old, new = (_lines(one, path) for one in (before, after))
        own = [
            Hunk(path, start + 1, end, added, "\n".join(lines[start:end]))
            for kind, *ends in SequenceMatcher(None, old, new).get_opcodes()
            for lines, (start, end), added in ((old, ends[:2], False), (new, ends[2:], True))
            if kind != "equal" and end > start
        ]
        found += own or [Hunk(path, 1, 1, path in after.files, "")]  # binary, or its mode
    return found


def _lines(harness: Harness, path: str) -> list[str]:
    return harness.text(path).rstrip().split("\n") if text_of(harness, path) else []


def where_used(
    changes: list[Hunk], harness: Harness, before: Rollout, after: Rollout
) -> dict[str, str]:
    """Map the id of each step that used a changed line to that line's place.

    Added lines are looked for in the rollout `after` the edit, and removed ones in that `before`.
    """
    found: dict[str, str] = {}
    for hunk in changes:
        mine, other = (after, before) if hunk.added else (before, after)
        for event in _meeting(hunk, harness.layout.component_of(hunk.path), mine, other):
            found.setdefault(event["id"], hunk.place)
    return found


def _sources(rollout: Rollout) -> list[Mapping[str, Any]]:
    return [source for event in rollout.trace for source in event.get("sources", ())]


def _meeting(
    hunk: Hunk, component: str | None, rollout: Rollout, other: Rollout
) -> Iterator[Mapping[str, Any]]:
    """The steps of `rollout` that read the hunk, or called the skill or script that holds it."""
    path, native = PurePosixPath(hunk.path), any("sources" in event for event in rollout.trace)
    folder = path.parts[path.parts.index("skills") + 1 :][:1] if "skills" in path.parts else ()
    name = " ".join(words((folder[0] if folder else path.stem).replace("_", " ")))
    for event in rollout.trace:
        kind = event.get("kind")
        if "sources" in event:
            spans = (one["lines"] for one in event["sources"] if one["file"] == hunk.path)
            met = any(first <= hunk.last and hunk.first <= last for first, last in spans)
            met |= path.name == content.RETRIEVAL and _sources(rollout) != _sources(other)
        elif kind == "tool" and component in _CALLED:
            call = f"{event.get('name')} {as_text(event.get('arguments'))}".replace("_", " ")
            met = f" {name} " in f" {' '.join(words(call))} "
        elif native:
            denies = kind == "denied" or bool(event.get("denied"))
            met = (component == "plugins" and kind == "plugin") or (
                component == "guardrails" and denies
            )
        else:  # an outside agent does not say what it loaded, and loads these for every task
            met = kind == "input" and component not in _CALLED
        if met:
            yield event
