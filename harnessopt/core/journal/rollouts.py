"""Rollouts as the journal recorded them, read back without the suite that they came from."""

import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

from harnessopt.core.journal.event import Stored
from harnessopt.core.journal.store import Journal
from harnessopt.core.nouns import Message, as_messages, digest, input_text
from harnessopt.core.secrets import redacted

PLAYED = ("rollout", "executed")  # the kinds of event that were paid for where they stand
EVALUATED = "evaluated"
_VERSION = 1


@dataclass(frozen=True)
class Record:
    """One rollout, with no secret in it."""

    trace: int  # the id of its event
    time: float  # when it ended
    run: str  # the run or measurement that paid for it
    candidate: str  # or `baseline`, or a side of a comparison; empty if the harness has no name
    harness: str
    model: str  # empty if it is not known
    task: str
    split: str
    trial: int
    score: float | None
    output: str
    feedback: str
    error: str | None
    cost: float
    reused: bool
    events: list[dict[str, Any]]

    @property
    def name(self) -> str:
        return f"{self.run}-{self.trace}"

    @property
    def fingerprint(self) -> str:
        """32 hex digits, the same in every export and unlike those of any other journal."""
        return digest(self.run, self.trace, self.time)

    @property
    def ended(self) -> str:
        return datetime.fromtimestamp(self.time, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")

    @property
    def messages(self) -> list[Message]:
        return next((one["messages"] for one in self.events if one["kind"] == "input"), [])

    @property
    def input(self) -> str:
        return input_text(self.messages)

    @property
    def facts(self) -> dict[str, Any]:
        """What says which rollout this is, and how it went."""
        apart = ("events", "time", "output", "model")
        return {k: v for k, v in vars(self).items() if k not in apart and v not in (None, "")}


def holds_trace(event: Stored) -> bool:
    """A failure that `learn` found in a log can be cited like a rollout, so it counts as one."""
    return event.kind in (*PLAYED, "spared") or {"request", "calls"} <= event.data.keys()


def record_of(
    event: Stored, candidate: str, model: str, reused: bool, outline: bool = False
) -> Record:
    """In an `outline`, only the input event has text: masking the rest is most of the work."""
    data = event.data
    said: dict[str, Any] = {name: data.get(name) or "" for name in ("task", "output", "feedback")}
    said |= {"error": data.get("error"), "events": data["trace"] if "trace" in data else _log(data)}
    if outline:
        said["events"] = list(map(_outlined, said["events"]))
    said = json.loads(json.dumps(said), parse_constant=str)  # a model may call a tool with NaN
    said = redacted(said)
    events = [{"kind": "event", **one} for one in said.pop("events")]
    return Record(
        trace=event.id,
        time=event.time,
        run=event.run,
        candidate=candidate,
        harness=data.get("harness", ""),
        model=model,
        split=data.get("split", ""),
        trial=data.get("trial", 0) + 1,
        score=data.get("score"),
        cost=data.get("cost", 0),
        reused=reused,
        events=[{**one, "id": f"{event.id}.{n}"} for n, one in enumerate(events, 1)],
        **said,
    )


def _outlined(event: dict[str, Any]) -> dict[str, Any]:
    if event.get("kind") == "input":
        return event
    return {k: v for k, v in event.items() if k == "kind" or isinstance(v, int | float)}


def _log(failure: Mapping[str, Any]) -> list[dict[str, Any]]:
    asked = {"kind": "input", "messages": as_messages(failure["request"])}
    return [asked, *({"kind": "tool", **call} for call in failure["calls"])]


def note_evaluated(journal: Journal, run: str, sides: Mapping[str, Iterable[int]]) -> None:
    """List a measurement's rollouts, since those that it reused are filed under earlier ones."""
    listed = {side: list(ids) for side, ids in sides.items()}
    journal.append(run, EVALUATED, {"version": _VERSION, "sides": listed})


def model_of(journal: Journal, run: str) -> str:
    """The agent's model, if the run used only one: a rollout does not name its own."""
    calls = (event.data for event in journal.stream("reserved", run=run))
    names = {call["model"] for call in calls if call["role"] == "agent"}
    return names.pop() if len(names) == 1 else ""
