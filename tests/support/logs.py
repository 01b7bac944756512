"""One small session, written as each program would log it."""

import json

ASK, FIX = "Add the date library to the project", "No, always use pnpm here, not npm."
ERROR = "npm error: lockfile belongs to another package manager"


def lines(records):
    return "".join(json.dumps(record, ensure_ascii=False) + "\n" for record in records)


def claude(session, *steps):
    """A step is a prompt, or (command, result) for a failed call, or (command, result, False)."""
    records = []

    def add(role, content, **rest):
        message = {"role": role, "content": content, **rest}
        name = f"{session}-{len(records)}"
        records.append({"type": role, "uuid": name, "sessionId": session, "message": message})

    for n, step in enumerate(steps):
        if isinstance(step, str):
            add("user", step)
            add("assistant", [{"type": "text", "text": "Très bien."}], id=f"m{n}")
            continue
        command, result, failed = (*step, True)[:3]
        call = {"type": "tool_use", "id": f"t{n}", "name": "Bash", "input": {"command": command}}
        add("assistant", [call], id=f"m{n}")
        answer = {"tool_use_id": f"t{n}", "content": result, "is_error": failed}
        add("user", [{"type": "tool_result", **answer}])
    return lines(records)


def codex():
    payloads = [
        ("session_meta", {"id": "s"}),
        ("response_item", {"type": "message", "role": "user", "content": "No: AGENTS.md says"}),
        ("event_msg", {"type": "user_message", "message": ASK}),
        ("response_item", {"type": "function_call", "call_id": "1", "arguments": '{"cmd": "npm"}'}),
        ("response_item", {"type": "function_call_output", "call_id": "1", "output": "running"}),
        (
            "event_msg",
            {"type": "exec_command_end", "call_id": "1", "exit_code": 1, "stderr": ERROR},
        ),
        ("event_msg", {"type": "user_message", "message": FIX}),
    ]
    return lines({"type": kind, "payload": payload} for kind, payload in payloads)


def atif(version="ATIF-v1.7"):
    call = {"tool_call_id": "1", "function_name": "bash", "arguments": {"command": "npm i"}}
    steps = [
        {"source": "user", "message": [{"type": "text", "text": ASK}]},
        {"source": "agent", "tool_calls": [call], "observation": {"results": [{"content": ERROR}]}},
        {"source": "user", "message": FIX},
    ]
    return json.dumps({"schema_version": version, "session_id": "s", "steps": steps}, indent=1)


def mini():
    messages = [
        {"role": "user", "content": ASK},
        {"role": "assistant", "content": None, "extra": {"actions": [{"command": "npm i"}]}},
        {"role": "tool", "content": ERROR, "extra": {"returncode": 1}},
        {"role": "user", "content": FIX, "extra": {"interrupt_type": "UserInterruption"}},
    ]
    info = {"model_stats": {}, "exit_status": "Submitted"}
    return json.dumps({"info": info, "messages": messages, "trajectory_format": "mini-swe-agent-1"})


def sample(given=ASK, grade="C", target="done"):
    messages = [
        {"role": "user", "content": given},
        {"role": "assistant", "content": "", "tool_calls": [{"id": "1", "function": "bash"}]},
        {"role": "tool", "tool_call_id": "1", "content": "", "error": {"message": ERROR}},
        {"role": "user", "content": "attachment://a"},
    ]
    scores = {"match": {"value": grade}}
    row = {"id": given, "input": given, "target": target, "messages": messages, "scores": scores}
    return row | {"attachments": {"a": FIX}}


def inspect(*samples):
    return json.dumps({"version": 2, "eval": {"run_id": "r"}, "samples": samples or [sample()]})


def otel():
    def span(name, parent, start, operation, status=0, **attributes):
        given = {"operation.name": operation, **attributes}
        pairs = [{"key": f"gen_ai.{k}", "value": {"stringValue": v}} for k, v in given.items()]
        ids = {"traceId": "t", "spanId": name, "parentSpanId": parent}
        status = {"code": status, "message": ERROR}
        return ids | {"startTimeUnixNano": str(start), "attributes": pairs, "status": status}

    def chat(*texts):
        said = [{"role": "user", "parts": [{"type": "text", "content": text}]} for text in texts]
        return {"input.messages": json.dumps(said), "usage.input_tokens": "9"}

    spans = [
        span("c", "a", 4, "chat", **chat(ASK, FIX)),
        span("t", "a", 3, "execute_tool", 2, **{"tool.name": "bash"}),
        span("b", "a", 2, "chat", **chat(ASK)),
        span("a", "", 1, "invoke_agent", **{"usage.input_tokens": "18"}),
    ]
    return json.dumps({"resourceSpans": [{"scopeSpans": [{"spans": spans}]}]})


FORMATS = {
    "claude-code-log": claude("s", ASK, ("npm i", ERROR), FIX),
    "codex-rollout": codex(),
    "atif": atif(),
    "mini-swe-agent": mini(),
    "inspect-log": inspect(),
    "otlp-json": otel(),
}
