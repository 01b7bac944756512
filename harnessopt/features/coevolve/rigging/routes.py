"""An episode's calls, as the actions of a Setup that would replay them."""

import re
import shlex
from collections.abc import Iterator, Mapping, Sequence
from itertools import islice
from typing import Any

from harnessopt.core.nouns import Rollout, as_text
from harnessopt.envs.workspace.tools import TOOLS
from harnessopt.features.coevolve.rigging.case import Case, from_the_start
from harnessopt.propose.procedures import Move, direct_route, moves

Route = tuple[tuple[str, str | dict[str, str]], ...]
Call = tuple[str, dict[str, str]]
_LONGEST = 30
_OLD_WORKSPACE = re.compile(r"(?:/[\w.@+-]+){0,12}/harnessopt-\w+/workspace\b")
_CLIPPED = " [...] "
# Claude Code's, Codex's and OpenCode's names for the arguments of a workspace's tools.
_ARGUMENTS = {
    "cmd": "command",
    **dict.fromkeys(("file_path", "filePath"), "path"),
    **dict.fromkeys(("old_string", "oldString"), "old"),
    **dict.fromkeys(("new_string", "newString"), "new"),
}
_CHANGES_FILES = re.compile(r"(?i)patch|file_change|edit|^write")


def route_of(rollout: Rollout, case: Case) -> Route:
    """The rollout's valid calls from the task's own start, as the environment's tools take them."""
    whole = from_the_start(rollout)
    if all(tool in TOOLS for tool in case.tools):
        # In a workspace, a result that was seen before is no sign of a detour: most are empty.
        made = [move for move in moves(whole) if not move.invalid]
    else:
        made = direct_route(whole)
    calls = _translated(made) if case.setup_only else ((m.name, _texts(m.arguments)) for m in made)
    first = {tool.name: list(tool.parameters)[:1] for tool in case.tools}
    route = (
        (name, given[first[name][0]] if given and list(given) == first[name] else given)
        for name, given in calls
        if name in first
    )
    return tuple(islice(route, _LONGEST))


def _texts(arguments: Mapping[str, Any]) -> dict[str, str]:
    """Each rollout has a workspace of its own, so a full path into one is made relative."""
    given = ((name, as_text(value)) for name, value in arguments.items() if value is not None)
    return {name: _OLD_WORKSPACE.sub(".", text) for name, text in given}


def _translated(made: Sequence[Move]) -> Iterator[Call]:
    """An outside agent's calls, up to the first change that cannot be made again."""
    for move in made:
        given = {_ARGUMENTS.get(name, name): value for name, value in move.arguments.items()}
        if isinstance(argv := given.get("command"), list):
            given["command"] = shlex.join(map(as_text, argv))
        texts = _texts(given)
        if "command" in texts and texts.get("workdir", ".") != ".":
            texts["command"] = f"cd {shlex.quote(texts['workdir'])} && {texts['command']}"
        fitting = (tool for tool in TOOLS if tool.parameters.keys() <= texts.keys())
        if tool := next((one for one in fitting if one.name != "read_file"), None):
            arguments = {name: texts[name] for name in tool.parameters}
            if any(_CLIPPED in text or "*** Begin Patch" in text for text in arguments.values()):
                return
            yield tool.name, arguments
        elif _CHANGES_FILES.search(move.name):
            return
