"""Failures from logs as the journal keeps them: redacted, grouped, and pending until used."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from harnessopt.core.errors import HarnessoptError
from harnessopt.core.journal.event import Stored
from harnessopt.core.journal.runs import read_runs
from harnessopt.core.journal.store import Journal
from harnessopt.core.nouns import as_text, digest
from harnessopt.core.secrets import redact, redacted
from harnessopt.core.text import clip, encodable, one_line, words
from harnessopt.features.learn.importers.base import Step, dig
from harnessopt.features.learn.importers.failures import Failure

VERSION = 1
OWNER, FAILURE = "logs", "log_failure"  # stand where an event has its run and its kind
_MARGIN = 30_000  # characters around an excerpt, in which a secret that reaches into it may begin
_ALIKE = 0.5
_TELLING = re.compile(r"error|fatal|fail|not found|no such|denied|cannot|invalid|exception", re.I)
_WRAPPING = re.compile(r"^Exit code \d+$|</?tool_use_error>|\x1b\[[\d;]*m", re.MULTILINE)
_PARTICULAR = re.compile(r"(?<!\S)\S*[/\\\d]\S*")
_FILLER = {*words("a an the i you it is this that to of in for we and no please again here s t")}


def excerpt(value: Any, limit: int) -> str:
    """Redacted before it is cut, since half of a secret is no longer recognized."""
    text = value if isinstance(value, str) else as_text(redacted(value))
    return encodable(clip(redact(clip(text, limit + _MARGIN)), limit))


def stored(failure: Failure, log: str) -> dict[str, Any]:
    """It has a rollout's `task`, `output`, `score` and `feedback`, so an edit can cite it."""
    calls = [_call(step) for step in failure.calls]
    complaint = excerpt(failure.complaint, 4000 if failure.kind == "error" else 600)
    if failure.kind == "error":
        complaint = _telling_line(complaint)
    culprit = f"`{one_line(calls[-1]['action'], 100)}`" if calls else ""
    feedback = {
        "error": f"{culprit} failed: {complaint}",
        "loop": f"the agent repeated {culprit}, with the same result each time",
        "correction": f"the user corrected the agent: {complaint}",
        "score": complaint,
    }
    return {
        "version": VERSION,
        "task": f"log-{failure.key[:8]}",
        "kind": failure.kind,
        "log": excerpt(log, 200),
        "request": excerpt(failure.request, 2000),
        "calls": calls,
        "output": excerpt(failure.reply, 1000),
        "score": 0,
        "feedback": one_line(feedback[failure.kind], 640),
        "complaint": one_line(complaint, 600),
        "remedy": failure.remedy and _call(failure.remedy)["action"],
        "target": None if failure.target is None else excerpt(failure.target, 2000),
    }


def _call(step: Step) -> dict[str, str]:
    given, name = step.arguments, excerpt(step.name, 80)
    commands = (dig(given, key) for key in ("command", "cmd", "keystrokes"))
    command = (
        given if name == "bash" and isinstance(given, str) else next(filter(None, commands), "")
    )
    if isinstance(command, list):  # as in ["bash", "-lc", LINE]
        line = command[2:] if command[1:2] in (["-lc"], ["-c"]) else command
        command = " ".join(map(as_text, line))
    return {
        "name": name,
        "action": excerpt(command, 200).strip() or name,
        "arguments": excerpt(given, 300),
        "observation": excerpt(step.text, 400),
    }


def _telling_line(output: str) -> str:
    lines = [line.strip() for line in _WRAPPING.sub("", output).splitlines() if line.strip()]
    telling = list(filter(_TELLING.search, lines)) or lines or ["no output"]
    return one_line(telling[-1 if "Traceback (most" in output else 0], 160)


@dataclass
class Group:
    """Failures that look alike. Those before `new` have already had their turn."""

    key: str
    kind: str
    count: int = 0
    new: list[Stored] = field(default_factory=list)

    @property
    def summary(self) -> str:
        return str(self.new[0].data["feedback"])


def stored_failures(journal: Journal) -> list[Stored]:
    events = journal.events(FAILURE)
    if any(event.data["version"] > VERSION for event in events):
        raise HarnessoptError(f"{journal.path}: what it holds of logs needs a newer harnessopt")
    return events


def used_up_to(journal: Journal) -> int:
    """The last failure that a run has dealt with. One that was capped or failed used none."""
    finished = (
        run.settings.learned[1]
        for run in read_runs(journal)
        if run.settings.learned and run.searched in ("rounds", "exhausted")
        if run.candidates or (run.searched == "exhausted" and not run.skipped)
    )
    return max(finished, default=0)


def grouped(failures: Iterable[Stored], after: int) -> list[Group]:
    """The groups with a failure later than `after`, the largest first."""
    groups: dict[str, Group] = {}
    corrections: dict[str, set[str]] = {}
    for event in failures:
        key = _signature(event.data, corrections)
        group = groups.setdefault(key, Group(key, event.data["kind"]))
        group.count += 1
        group.new += [event] * (event.id > after)
    waiting = (group for group in groups.values() if group.new)
    return sorted(waiting, key=lambda group: (-group.count, group.kind))


def _signature(failure: dict[str, Any], corrections: dict[str, set[str]]) -> str:
    kind, complaint = failure["kind"], failure["complaint"]
    if kind == "correction":
        said = {*words(complaint)} - _FILLER
        alike = (k for k, old in corrections.items() if len(said & old) >= _ALIKE * len(said | old))
        key = next(alike, digest(kind, sorted(said))[:8])
        corrections.setdefault(key, said)
        return key
    program = failure["calls"][-1]["action"].split()[:1] if kind != "score" else ""
    return digest(kind, program, kind != "loop" and words(_PARTICULAR.sub("", complaint)))[:8]
