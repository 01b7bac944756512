"""Edits to the team of subagents. They change the harness, so each faces the gate."""

import json
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from pathlib import PurePosixPath

from harnessopt.core.nouns import Edit, Rollout, as_text
from harnessopt.core.text import one_line
from harnessopt.features.coevolve.side import SearchInputs, Side, SideMove, Toolkit
from harnessopt.models.base import tool_name
from harnessopt.models.meter import Meter
from harnessopt.propose.base import SIBLINGS, Evidence, citing
from harnessopt.propose.procedures import moves
from harnessopt.propose.reflective import Reflective

_APPROACH = """\
Change only the team of subagents. Add one for the work that the agent does worst, sharpen the \
description or the instructions of one that is used badly, or delete one that does harm."""
_SPECIALIST = (
    "Do the one step that you are given, which needs `{tool}`. First make sure of what it needs: "
    "it has often been refused with {said}. Reply with what happened."
)
_CHECKER = (
    "Checks a draft against its task. Give it both before you answer.",
    "You are given a task and a draft. Find what is wrong, missing or in the wrong form, and reply "
    "with the corrected draft alone.",
)


class Team(Side):
    name, spends = "team", False

    def move(self, toolkit: Toolkit) -> SideMove:
        return SideMove("Offer edits to the subagents")

    def prepare(self, toolkit: Toolkit, inputs: SearchInputs, awake: bool) -> None:
        inputs.proposers.append(_TeamProposer(awake, toolkit.writes))


class _TeamProposer:
    name, siblings = "team", SIBLINGS

    def __init__(self, awake: bool, writes: bool) -> None:
        self._awake, self._writes = awake, writes

    def propose(self, evidence: Evidence, meter: Meter) -> Edit | None:
        if not (self._awake and evidence.failures and "subagents" in evidence.room):
            return None
        tried = {one.strategy for one in evidence.history if one.current}
        if edit := next((one for one in _mined(evidence) if one.strategy not in tried), None):
            return edit
        if not self._writes or "written_team" in tried:
            return None
        alone = replace(evidence, room={"subagents": evidence.room["subagents"]})
        if not (edit := Reflective(_APPROACH).propose(alone, meter)):
            return None
        outside = [p for p in edit.files if evidence.harness.layout.component_of(p) != "subagents"]
        return replace(
            edit, strategy="written_team", defect=f"{outside[0]} is no subagent" if outside else ""
        )


def _mined(evidence: Evidence) -> Iterator[Edit]:
    for path in evidence.harness.paths("subagents"):
        name = tool_name(PurePosixPath(path).stem)
        used = [one for one in evidence.rollouts if _delegates(one, name)]
        if len(failed := [one for one in used if one.score != 1]) > max(len(used) / 2, 1):
            reason = f"Dismiss the subagent {name}. {len(failed)} of its {len(used)} tasks failed."
            yield replace(
                citing({}, reason, failed), files={path: None}, strategy=f"dismiss {name}"
            )
    refused = [move for one in evidence.failures for move in moves(one) if move.invalid]
    events = (event for one in evidence.failures for event in one.trace)
    if offered := {tool for event in events for tool in event.get("tools") or ()}:
        refused = [move for move in refused if move.name in offered]  # it may have made others up
    for tool, _ in Counter(move.name for move in refused).most_common(1):
        ((said, _),) = Counter(m.observation for m in refused if m.name == tool).most_common(1)
        body = _SPECIALIST.format(tool=tool, said=json.dumps(one_line(said, 120)))
        yield from _hired(evidence, f"{tool}-specialist", f"Does a step that needs `{tool}`.", body)
    yield from _hired(evidence, "checker", *_CHECKER)


def _delegates(rollout: Rollout, name: str) -> bool:
    """By a tool of that name, or, as the coding agents do, by naming it to one."""
    return any(
        move.name == name or as_text(move.arguments.get("subagent_type")) == name
        for move in moves(rollout)
    )


def _hired(evidence: Evidence, title: str, description: str, body: str) -> Iterator[Edit]:
    harness, name = evidence.harness, re.sub(r"[^a-z0-9]+", "-", title.lower()).strip("-")
    if not (path := harness.layout.file_for("subagents", f"{name}.md")) or path in harness.files:
        return
    text = f"---\nname: {name}\ndescription: {json.dumps(description)}\n---\n\n{body}\n"
    if path.endswith(".toml"):
        fields = {"name": name, "description": description, "developer_instructions": body}
        text = "".join(
            f"{key} = {json.dumps(value, ensure_ascii=False)}\n" for key, value in fields.items()
        )
    files, reason = {path: harness.encode(path, text)}, f"Add the subagent {name}. {description}"
    yield replace(citing(files, reason, evidence.failures), strategy=f"hire {name}")
