"""Rollouts as the journal recorded them, read back without the suite that they came from."""

import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

from harnessopt.core.journal.event import Event, Stored
from harnessopt.core.journal.events import Evaluated, Executed, Played, Reserved, Spared
from harnessopt.core.journal.store import Journal
from harnessopt.core.nouns import Message, as_messages, digest, input_text
from harnessopt.core.secrets import redacted

PAID = (Played, Executed)  # the rollouts that were paid for where they stand


class Traced(Event):
    """What can be read of any event that holds a trace, whatever its kind."""

    harness: str = ""
    task: str | None = None
    split: str = ""
    trial: int = 0
    role: str = "agent"
    probe: bool = False
    score: float | None = None
    output: str | None = None
    feedback: str | None = None
    error: str | None = None
    cost: float = 0
    trace: list[dict[str, Any]] | None = None
    # A failure that was found in a log has these two in place of a trace.
    request: str | list[Message] = ""
    calls: list[dict[str, Any]] | int | None = None  # a rollout keeps a count under this name

    @property
    def steps(self) -> list[dict[str, Any]]:
        if self.trace is not None:
            return self.trace
        calls = self.calls if isinstance(self.calls, list) else []
        asked = {"kind": "input", "messages": as_messages(self.request)}
        return [asked, *({"kind": "tool", **call} for call in calls)]


@dataclass(frozen=True)
class RolloutRecord:
    """One rollout as `show` and `export` give it, with no secret in it."""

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
        """The fields that say which rollout this is, and how it went."""
        apart = ("events", "time", "output", "model")
        return {k: v for k, v in vars(self).items() if k not in apart and v not in (None, "")}


def holds_trace(stored: Stored) -> bool:
    """Whether it is a rollout, or a failure from a log, which can be cited like one."""
    kinds = (one.kind for one in (*PAID, Spared))
    return stored.kind in kinds or {"request", "calls"} <= stored.data.keys()


def record_of(
    stored: Stored, candidate: str, model: str, reused: bool, outline: bool = False
) -> RolloutRecord:
    """In an `outline`, only the input event has text: masking the rest is most of the work."""
    traced = stored.read(Traced)
    said: dict[str, Any] = {
        "task": traced.task or "",
        "output": traced.output or "",
        "feedback": traced.feedback or "",
        "error": traced.error,
        "events": traced.steps,
    }
    if outline:
        said["events"] = list(map(_outlined, said["events"]))
    said = json.loads(json.dumps(said), parse_constant=str)  # a model may call a tool with NaN
    said = redacted(said)
    events = [{"kind": "event", **one} for one in said.pop("events")]
    return RolloutRecord(
        trace=stored.id,
        time=stored.time,
        run=stored.run,
        candidate=candidate,
        harness=traced.harness,
        model=model,
        split=traced.split,
        trial=traced.trial + 1,
        score=traced.score,
        cost=traced.cost,
        reused=reused,
        events=[{**one, "id": f"{stored.id}.{n}"} for n, one in enumerate(events, 1)],
        **said,
    )


def _outlined(event: dict[str, Any]) -> dict[str, Any]:
    if event.get("kind") == "input":
        return event
    return {k: v for k, v in event.items() if k == "kind" or isinstance(v, int | float)}


def note_evaluated(journal: Journal, run: str, sides: Mapping[str, Iterable[int]]) -> None:
    """List a measurement's rollouts, since those that it reused are filed under earlier ones."""
    listed = {side: list(ids) for side, ids in sides.items()}
    journal.append(run, Evaluated(sides=listed))


def model_of(journal: Journal, run: str) -> str:
    """The agent's model, if the run used only one: a rollout does not name its own."""
    calls = (stored.event for stored in journal.stream(Reserved, run=run))
    names = {call.model for call in calls if call.role == "agent"}
    return names.pop() if len(names) == 1 else ""
