"""A rollout as a trajectory in the Agent Trajectory Interchange Format."""

from typing import Any

from harnessopt import __version__
from harnessopt.core.journal.rollouts import RolloutRecord
from harnessopt.engine.history.export.turns import ExportedCall, ExportedTurn, turns_of

Json = dict[str, Any]
SCHEMA = "ATIF-v1.7"  # the first that can embed subagents
AGENT = "harnessopt"
_METRICS = {
    "prompt_tokens": "input_tokens",
    "completion_tokens": "output_tokens",
    "cached_tokens": "cached_tokens",
}


def trajectory(record: RolloutRecord) -> Json:
    # A trajectory needs a step, and a rollout can fail before its first event.
    turns = turns_of(record) or [ExportedTurn("note", record.error or "", {"kind": "failure"})]
    root = _trajectory(record, record.name, AGENT, turns)
    replies = [one for one in record.events if one["kind"] == "reply"]
    totals = {
        f"total_{theirs}": sum(counts)
        for theirs, ours in _METRICS.items()
        if (counts := [one[ours] for one in replies if one.get(ours) is not None])
    }
    totals |= {"total_cost_usd": record.cost, "total_steps": len(turns)}
    return root | {"final_metrics": totals, "extra": {AGENT: record.facts}}


def _trajectory(record: RolloutRecord, name: str, agent: str, turns: list[ExportedTurn]) -> Json:
    model = {"model_name": record.model} if record.model else {}
    delegated = [
        _trajectory(record, _name(record, call), call.name, call.delegated)
        for turn in turns
        for call in turn.calls
        if call.delegated
    ]
    return {
        "schema_version": SCHEMA,
        "agent": {"name": agent, "version": __version__, **model},
        "session_id": record.name,
        "trajectory_id": name,
        "steps": [{"step_id": n, **_step(record, turn)} for n, turn in enumerate(turns, 1)],
        **({"subagent_trajectories": delegated} if delegated else {}),
    }


def _name(record: RolloutRecord, call: ExportedCall) -> str:
    return f"{record.run}-{call.id}"


def _step(record: RolloutRecord, turn: ExportedTurn) -> Json:
    event, aside = turn.event, turn.source in ("system", "note")
    step: Json = {"source": "system" if aside else turn.source, "message": turn.text}
    if turn.source == "agent":
        step["llm_call_count"] = int(turn.generated)
    counted = {theirs: event.get(ours) for theirs, ours in _METRICS.items()}
    if turn.generated and (metrics := {k: n for k, n in counted.items() if n is not None}):
        step["metrics"] = metrics
    if turn.calls:
        step["tool_calls"] = list(map(_call, turn.calls))
        step["observation"] = {"results": [_result(record, call) for call in turn.calls]}
    extra: Json = {name: event[name] for name in ("id", "kind") if name in event}
    extra |= turn.details if aside and event["kind"] != "input" else {}
    return step | {"extra": extra | ({"truncated": True} if event.get("truncated") else {})}


def _call(call: ExportedCall) -> Json:
    given = call.arguments if isinstance(call.arguments, dict) else {"input": call.arguments}
    return {"tool_call_id": call.id, "function_name": call.name, "arguments": given}


def _result(record: RolloutRecord, call: ExportedCall) -> Json:
    result: Json = {"source_call_id": call.id}
    if call.result is not None:
        result["content"] = call.result
    if call.delegated:
        result["subagent_trajectory_ref"] = [{"trajectory_id": _name(record, call)}]
    return result | ({"extra": {call.fault: True}} if call.fault else {})
