"""Whether an edit can reach a rollout of the native agent. In doubt, it can."""

from collections.abc import Mapping, Sequence
from typing import Any

from harnessopt.runtimes.native.toolbox import LOAD_SKILL, Toolbox, script_name, subagent_tool

Trace = Sequence[Mapping[str, Any]]


def is_unaffected(old: Toolbox, new: Toolbox, trace: Trace | None) -> bool:
    """Whether this rollout would go the same way with `new`, if both open with the same messages.

    With no trace, the answer holds for every rollout.
    """
    changed = new.harness.changed_from(old.harness)
    components = {*new.harness.layout.components_of(changed)}
    if old.plugins or not components <= {"memory", "skills", "subagents", "scripts"}:
        return False  # a plugin can read the whole harness
    if _offered(old) != _offered(new):
        return False
    if trace is None:  # scripts, and the shell once a skill is loaded, can read it too
        return components == {"memory"} and not (old.scripts or old.skills)
    if any(event.get("kind") == "failure" for event in trace):
        return False  # the call that it died in is not in the trace
    tools = [event.get("tools", ()) for event in trace if event.get("kind") == "context"]
    if "skills" in components and any(LOAD_SKILL.name not in listed for listed in tools):
        return False  # they are in the prompt
    return not _reached(old, changed, [event for event in trace if event.get("kind") == "tool"])


def _offered(toolbox: Toolbox) -> list[object]:
    """All that the model is told before it asks for more."""
    listed = (*toolbox.skills, *toolbox.subagents)
    return [*((one.path, one.name, one.description) for one in listed), *toolbox.scripts]


def _reached(toolbox: Toolbox, changed: Sequence[str], calls: Trace) -> bool:
    """Whether any of these tool calls could have read a changed file."""
    scripts = {script_name(script).rstrip("_") for script in toolbox.scripts}
    edited = {subagent_tool(s).name.rstrip("_") for s in toolbox.subagents if s.path in changed}
    folders = {skill.name: skill.path.rpartition("/")[0] + "/" for skill in toolbox.skills}
    exposed = False
    for call in calls:
        name = call["name"].rstrip("_")  # added when two tools share a name
        if name == LOAD_SKILL.name:
            folder = folders.get(str(call["arguments"].get("name")).strip(), "")
            if any(path.startswith(folder) for path in changed):
                return True
            exposed = True
        elif exposed or name in scripts:
            return True
        if name in edited:
            return True
    return False
