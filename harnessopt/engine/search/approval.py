"""Which edits wait for `approve` however well they score, since a suite seldom shows their risk.

Each is compared with the run's start as well, so a run may freely take back what it added itself.
"""

import os
import posixpath
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from harnessopt.core.config import CONFIG_NAME, Config
from harnessopt.core.errors import InputError
from harnessopt.core.files import read_text
from harnessopt.core.journal.candidate import MERGER, Candidate
from harnessopt.core.journal.run_events import Held
from harnessopt.core.journal.runs import Run
from harnessopt.core.limits import MEGABYTE
from harnessopt.core.text import one_line
from harnessopt.engine.search.context import Context
from harnessopt.engine.search.user_text import lost_text
from harnessopt.harness.content import split_frontmatter
from harnessopt.harness.discovery import PROSE
from harnessopt.harness.locked import is_agent_settings
from harnessopt.harness.settings import STRUCTURED, parse_structured, table
from harnessopt.harness.snapshot import Harness
from harnessopt.propose.briefing import text_of
from harnessopt.propose.mined import Mined
from harnessopt.propose.mined.steps import is_recipe
from harnessopt.runtimes.native.rules import read_rules, without_rules

_COMMENT = re.compile(r"<!--.*?(?:-->|\Z)", re.DOTALL)  # Claude Code leaves these out
_INLINE_COMMAND = re.compile(r"!`[^`]+`|```![^`]+")  # run as a skill or a command is loaded
_LABELS = ("name", "description", "deny")  # frontmatter that does not limit where a file applies
_DATA = (*PROSE, *STRUCTURED, ".jsonl", ".csv", ".tsv", ".xlsx", ".parquet")
_ROOT = re.compile(r"[\"']|\$\{?HARNESSOPT_ROOT\}?\"?/")
_IMPORT = re.compile(r"^[ \t]*(?:from|import)[ \t].*", re.MULTILINE)


def holds(context: Context, parent: Harness, edited: Harness) -> dict[str, str]:
    """Why an edit must wait, by kind. `parent` is the current harness, or is built on it."""
    config, start = context.config, context.harness(context.run.baseline)
    found = {
        "guardrails": lost_guardrail(start, parent, edited),
        "user_text": lost_text(context.authorship, context.incumbent, parent, edited),
        "plugins": changed_hook(start, parent, edited),
        "unsandboxed": exposed_code(context.repository.root, config, parent, edited),
    }
    return {kind: why for kind, why in found.items() if why and kind not in config.auto_approve}


def why_held(context: Context, candidate: Candidate) -> dict[str, str]:
    """As `holds`, less the mined plugins that the user has allowed."""
    states = context.harness(candidate.parent_commit), context.harness(candidate.commit)
    held = holds(context, *states)
    allowed = "mined_plugins" in context.config.auto_approve
    if allowed and _only_recipes(context.run, candidate, *states):
        held.pop("plugins", None)
    return held


def note_hold(context: Context, candidate: Candidate) -> list[str]:
    """Record why an edit needs `approve`, if it does. Returns the kinds of hold."""
    held = why_held(context, candidate)
    if held and candidate.held != (reason := "it " + ", and ".join(held.values())):
        context.record(Held(id=candidate.id, reason=reason))
    return list(held)


def must_wait(context: Context, candidate: Candidate) -> bool:
    """Whether an accepted edit is left for `approve`, with all that the gate measured it with."""
    run, waits = context.run, context.run.settings.review
    for edit in map(run.candidate, candidate.line or [candidate.id]):
        if not edit.landed and (kinds := ", ".join(note_hold(context, edit))):
            waits = True
            context.note(
                f"{edit.id} waits for `harnessopt approve`: {edit.held}. In {CONFIG_NAME}, "
                f"`frozen` rules such edits out, and `auto_approve: [{kinds}]` lets them in "
                "unattended."
            )
    return waits


def lost_guardrail(start: Harness, before: Harness, after: Harness) -> str | None:
    """Name a guardrail of the user's that the edit removes or changes, if there is one.

    No code can tell a rewording from a weakening, so only added lines and rules pass.
    """
    own, left = {*_guardrails(start)}, {*_guardrails(after)}
    for guardrail in _guardrails(before):
        if guardrail in own and guardrail not in left:
            return f"removes or changes a guardrail ({one_line(guardrail[0], 100)})"
    return None


def _guardrails(harness: Harness) -> Iterator[tuple[str, str]]:
    """Each guardrail's name for people, with whatever else says where it applies."""
    native = harness.layout.runtime == "native"
    for rule in read_rules(harness) if native else ():
        yield f"the rule against {rule.tool} {rule.match}".strip(), rule.match
    for path in _files_of(harness, "guardrails"):
        scope, text = split_frontmatter(text_of(harness, path))
        if is_agent_settings(harness, path):  # the rest of it is locked, or a hook
            text = str(_settings(harness, path).get("developer_instructions", ""))
        elif native:
            text = without_rules(text)
        limits = repr({key: value for key, value in scope.items() if key not in _LABELS})
        lines = (" ".join(line.split()) for line in _COMMENT.sub("", text).split("\n"))
        yield from ((f"{path}: {line}", limits) for line in lines if line)


def changed_hook(start: Harness, before: Harness, after: Harness) -> str | None:
    """Name a hook that the edit adds, changes or removes. A hook may be a guardrail itself."""
    own, old, new = map(_hooks, (start, before, after))
    for path in sorted({*old, *new}):
        if new.get(path) not in (old.get(path), own.get(path)):
            verb = "adds" if path not in old else "changes" if path in new else "removes"
            return f"{verb} a hook ({path})"
    return None


def _hooks(harness: Harness) -> dict[str, object]:
    """By file, the code that runs without the agent choosing to run it."""
    layout = harness.layout
    code = _files_of(harness, "plugins")
    code += harness.paths("scripts") * (layout.runtime == "opencode")  # imported as it starts
    settings = {p: _settings(harness, p) for p in harness.files if is_agent_settings(harness, p)}
    documents = harness.paths("skills") + harness.paths("subagents") if layout.convention else []
    texts = {path: text_of(harness, path) for path in documents if path.endswith(".md")}
    inline = {path: _INLINE_COMMAND.findall(text) for path, text in texts.items()}
    # A hook, an MCP server or a status line may run a file of any component.
    in_frontmatter = [split_frontmatter(text)[0].get("hooks") for text in texts.values()]
    commands = repr([*map(_commands, settings.values()), in_frontmatter, inline.values()])
    named = set(re.findall(r"[\w.+-]+", commands))
    code += [p for p in harness.files if posixpath.basename(p) in named and not p.endswith(PROSE)]
    found: dict[str, object] = {path: harness.files[path] for path in code if path not in settings}
    found |= {path: one["hooks"] for path, one in settings.items() if one.get("hooks")}
    return found | {path: listed for path, listed in inline.items() if listed}


def _commands(data: Any, key: str = "") -> list[Any]:
    if re.search(r"command|args|notify|helper", key, re.IGNORECASE):
        return [data]
    if isinstance(data, list):
        return [one for item in data for one in _commands(item)]
    return [one for name, item in table(data).items() for one in _commands(item, str(name))]


def _files_of(harness: Harness, component: str) -> list[str]:
    """A component's files, with those of other components that its links lead to."""
    owner, real = harness.layout.component_of, sorted(harness.files.keys() - harness.links.keys())
    return [path for path in real if component in map(owner, harness.names(path))]


def _settings(harness: Harness, path: str) -> dict[str, Any]:
    with suppress(InputError):  # the checks refuse an edit that leaves it unreadable
        return table(parse_structured(harness.text(path), path))
    return {}


def _only_recipes(run: Run, candidate: Candidate, before: Harness, after: Harness) -> bool:
    """Whether all its plugins are the ones that we ship, with rules mined from passed episodes."""
    changed = (p for p in after.changed_from(before) if after.layout.component_of(p) == "plugins")
    recipes = all(path in after.files and is_recipe(after, path) for path in changed)
    return after.layout.runtime == "native" and recipes and _mined(run, candidate)


def _mined(run: Run, candidate: Candidate) -> bool:
    own = candidate.proposer in (Mined.name, MERGER) or "plugins" not in candidate.own_components
    return own and all(_mined(run, run.candidate(name)) for name in candidate.builds_on)


def exposed_code(root: Path, config: Config, before: Harness, after: Harness) -> str | None:
    """Name an edited file that the user's own unsandboxed code could run, once it had landed.

    That code is `setup`, `teardown`, scorers and environments. It is only read here, and never run.
    """
    written = (path for path in after.changed_from(before) if path in after.on_disk)
    if not (code := [path for path in written if not path.endswith(_DATA)]):
        return None
    suites = [*config.suites, *config.regression_suites]
    scorers = [one for suite in suites for one in (*suite.scorers, suite.held_out_scorer) if one]
    lines = [config.setup, config.teardown, *(one.command for one in scorers)]
    commands = "\n".join(filter(None, lines))
    named = map(posixpath.normpath, re.findall(r"[\w./+-]+", _ROOT.sub("", commands)))
    own = {*named, *before.layout.protected}
    own = {path for path in own if os.path.isfile(root / path) and not path.endswith(_DATA)}
    text = "\n".join([commands, *(_text(root / path) for path in own)])
    names = set(re.findall(r"[\w.+-]+", text))
    names |= {f"{name}.py" for name in re.findall(r"\w+", "\n".join(_IMPORT.findall(text)))}
    # Python looks beside a script first, so a new file there could stand in for any module.
    searched = {posixpath.dirname(path) for path in own if path.endswith(".py")}
    for path in code:
        folder, name = posixpath.split(path)
        folder = posixpath.dirname(folder) if name.startswith("__init__.") else folder
        importable = name.endswith((".py", ".pyc", ".so")) and folder in searched
        if name in names or (importable and path not in before.files):
            return f"changes code that your own scorer or commands may run unsandboxed ({path})"
    return None


def _text(path: Path) -> str:
    with suppress(InputError):  # a compiled program names nothing
        return read_text(path, MEGABYTE)
    return ""
