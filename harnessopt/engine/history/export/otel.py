"""Rollouts as OpenTelemetry spans under the GenAI conventions, in OTLP's JSON encoding."""

import json
from collections.abc import Iterable, Iterator
from itertools import count
from typing import Any

from harnessopt import __version__
from harnessopt.core.journal.rollouts import RolloutRecord
from harnessopt.core.nouns import as_text, digest
from harnessopt.engine.history.export.turns import ExportedCall, ExportedTurn, turns_of

Json = dict[str, Any]
_INTERNAL, _CLIENT, _ERROR = 1, 3, 2  # OTLP's JSON has numbers for enums, and hex for ids
_TICK = 1000  # nanoseconds. The journal has the order of a rollout's steps, and not their times.
_ROLES = {"system": "system", "user": "user", "agent": "assistant"}
_USAGE = {
    "gen_ai.usage.input_tokens": "input_tokens",
    "gen_ai.usage.output_tokens": "output_tokens",
    "gen_ai.usage.cache_read.input_tokens": "cached_tokens",
}


def request(records: Iterable[RolloutRecord]) -> Iterator[str]:
    """One export request on one line, in pieces, so that no more than a rollout is in memory."""
    service = _attributes({"service.name": "harnessopt", "service.version": __version__})
    scope = {"scope": {"name": "harnessopt", "version": __version__}, "spans": []}
    empty = {"resourceSpans": [{"resource": {"attributes": service}, "scopeSpans": [scope]}]}
    opening, closing = json.dumps(empty).split("[]")
    yield f"{opening}["
    for number, span in enumerate(span for one in records for span in _Rollout(one).spans()):
        yield ", " * bool(number) + as_text(span)
    yield f"]{closing}\n"


class _Rollout:
    def __init__(self, record: RolloutRecord) -> None:
        self._record, self._clock = record, count(round(record.time * 1e6) * 1000, _TICK)
        self._spans: list[Json] = []

    def spans(self) -> list[Json]:
        record, turns = self._record, turns_of(self._record)
        given = [turn for turn in turns if turn.event["kind"] == "input"]
        attributes = {
            "gen_ai.agent.name": "agent",
            "gen_ai.conversation.id": record.name,
            "gen_ai.input.messages": as_text(list(map(_message, given))),
            "gen_ai.output.messages": as_text([_answer([_text(record.output)], "stop")]),
            **{f"harnessopt.{name}": value for name, value in record.facts.items()},
        }
        # Usage is on the model's spans alone, where there are any: a reader would add both.
        if not any(turn.generated for turn in turns):
            attributes |= dict.fromkeys(list(_USAGE)[:2], 0)
        root = self._open("invoke_agent", "agent", None, attributes)
        self._converse(turns, root)
        if record.score is not None:
            result = {"name": "score", "score.value": float(record.score)}
            result["explanation"] = record.feedback or None
            result = {f"gen_ai.evaluation.{name}": value for name, value in result.items()}
            self._note(root, "gen_ai.evaluation.result", result)
        crashes = (one.get("reason") for one in record.events if one["kind"] == "failure")
        if reason := record.error or next(crashes, None):
            _fail(root, "unscored" if record.error else "agent_failed", reason)
        self._close(root)
        return self._spans

    def _converse(self, turns: list[ExportedTurn], parent: Json) -> None:
        new: list[Json] = []  # since the last call; repeating all before it would be quadratic
        for turn in turns:
            if turn.generated:
                self._chat(turn, new, parent)
                new = []
            elif turn.source == "note" or (turn.source == "system" and not turn.text):
                self._note(parent, f"harnessopt.{turn.event['kind']}", turn.details)
            elif turn.text:
                new.append(_message(turn))
            for call in turn.calls:
                self._tool(call, parent)
                answer = {"type": "tool_call_response", "id": call.id, "response": call.result}
                new.append({"role": "tool", "parts": [answer]})

    def _chat(self, turn: ExportedTurn, given: list[Json], parent: Json) -> None:
        parts = [_text(turn.text)] * bool(turn.text or not turn.calls) + [
            {"type": "tool_call", "id": call.id, "name": call.name, "arguments": call.arguments}
            for call in turn.calls
        ]
        ending = "length" if turn.event.get("truncated") else "tool_call" if turn.calls else "stop"
        provider, _, model = self._record.model.partition("/")
        attributes = {
            "gen_ai.provider.name": provider if model else "unknown",
            "gen_ai.request.model": model or provider or None,
            "gen_ai.input.messages": as_text(given),
            "gen_ai.output.messages": as_text([_answer(parts, ending)]),
            "harnessopt.event": turn.event["id"],
            **{theirs: turn.event.get(ours) for theirs, ours in _USAGE.items()},
        }
        self._close(self._open("chat", model or provider, parent, attributes))

    def _tool(self, call: ExportedCall, parent: Json) -> None:
        attributes = {
            "gen_ai.tool.name": call.name,
            "gen_ai.tool.call.id": call.id,
            "gen_ai.tool.call.arguments": as_text(call.arguments),
            "gen_ai.tool.call.result": call.result,
        }
        span = self._open("execute_tool", call.name, parent, attributes)
        if call.delegated:
            inner = self._open("invoke_agent", call.name, span, {"gen_ai.agent.name": call.name})
            self._converse(call.delegated, inner)
            self._close(inner)
        if call.fault:
            _fail(span, call.fault, call.fault)
        self._close(span)

    def _open(self, operation: str, subject: str, parent: Json | None, attributes: Json) -> Json:
        trace = self._record.fingerprint
        span = {
            "traceId": trace,
            "spanId": digest(trace, len(self._spans))[:16],
            **({"parentSpanId": parent["spanId"]} if parent else {}),
            "name": f"{operation} {subject}".strip(),
            "kind": _CLIENT if operation == "chat" else _INTERNAL,
            "startTimeUnixNano": str(next(self._clock)),
            "attributes": _attributes({"gen_ai.operation.name": operation, **attributes}),
        }
        self._spans.append(span)
        return span

    def _close(self, span: Json) -> None:
        span["endTimeUnixNano"] = str(next(self._clock))

    def _note(self, span: Json, name: str, attributes: Json) -> None:
        event = {"timeUnixNano": str(next(self._clock)), "name": name}
        span.setdefault("events", []).append({**event, "attributes": _attributes(attributes)})


def _fail(span: Json, kind: str, reason: str) -> None:
    span["attributes"] += _attributes({"error.type": kind})
    span["status"] = {"code": _ERROR, "message": reason}


def _text(text: str) -> Json:
    return {"type": "text", "content": text}


def _message(turn: ExportedTurn) -> Json:
    return {"role": _ROLES[turn.source], "parts": [_text(turn.text)]}


def _answer(parts: list[Json], ending: str) -> Json:
    return {"role": "assistant", "parts": parts, "finish_reason": ending}


def _attributes(values: Json) -> list[Json]:
    return [{"key": key, "value": _value(one)} for key, one in values.items() if one is not None]


def _value(value: object) -> Json:
    if isinstance(value, bool):
        return {"boolValue": value}
    if isinstance(value, int):
        return {"intValue": str(value)}
    return {"doubleValue": value} if isinstance(value, float) else {"stringValue": as_text(value)}
