"""An episode as a designer or a distiller reads it: every step, since any may be the cause."""

import json
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from harnessopt.core.nouns import Rollout, as_text
from harnessopt.core.text import clip, one_line
from harnessopt.envs.base import Action
from harnessopt.models.meter import Meter
from harnessopt.runtimes.native.dialects import as_line

_ROOM, _SHORTEST_STEP = 6000, 240  # characters
_REWRITTEN = " (Only because a wrapper rewrote the call. The plain task may refuse it.)"


def calls_by_text(runtime: str, meter: Meter) -> bool:
    """Whether the agent calls a tool by writing an `Action:` line."""
    return runtime == "native" and not getattr(meter.models["agent"], "calls_functions", False)


def steps(trace: Sequence[Mapping[str, Any]], by_text: bool = False) -> str:
    """A line for each call, a Setup's too. A result that the same call gave before is left out.

    A call is shown in the agent's own form, since the skills that it gets will copy that.
    """
    calls = list(_calls(trace))
    limit, lines, last = max(_ROOM // max(len(calls), 1), _SHORTEST_STEP), [], dict[str, str]()
    for event, rewritten in calls:
        name, arguments = str(event.get("name")), event.get("arguments")
        text = as_line(Action(name, arguments or {})) if by_text else f"{name} {as_text(arguments)}"
        call, refused = one_line(text, limit), event.get("invalid")
        seen = json.dumps(clip(as_text(event.get("observation")), limit), ensure_ascii=False)
        lead = "Setup" if event["kind"] == "setup" else "Refused" if refused else "Call"
        gave = "the same again" if last.get(call) == seen else seen
        lines.append(f"{lead}: {call} gave {gave}" + _REWRITTEN * (rewritten and not refused))
        last[call] = seen
    return clip("\n".join(lines), 2 * _ROOM)


def _calls(trace: Sequence[Mapping[str, Any]]) -> Iterator[tuple[Mapping[str, Any], bool]]:
    """Each call as the agent made it, and whether Rules changed it on its way."""
    rewritten = False
    for event in trace:
        if event.get("kind") in ("setup", "tool"):
            yield event, rewritten
            rewritten = False
        elif event.get("kind") == "rules" and event["hook"] == "filter_action":
            rewritten |= bool({"name", "arguments"} & set(event["changed"]))


def transcript(rollout: Rollout, by_text: bool = False) -> str:
    """Its steps, its last words, and whether it passed."""
    said = rollout.output and f"It ended by saying: {one_line(rollout.output, 300)}"
    failed = f"It failed: {one_line(rollout.error or '', 300)}".rstrip(": ")
    ending = "It passed." if rollout.score == 1 else failed
    return "\n".join(filter(None, [steps(rollout.trace, by_text), said, ending]))
