"""Codex's rollout files."""

import re

from harnessopt.features.learn.importers.base import (
    Conversation,
    LogStep,
    Record,
    Trace,
    dig,
    number,
    parsed,
    text_of,
)

_TYPES = ("session_meta", "turn_context", "response_item", "event_msg")
_CALLS = ("function_call", "custom_tool_call", "local_shell_call")
_RESULTS = ("function_call_output", "custom_tool_call_output")
_INJECTED = re.compile(r"\s*(?:# AGENTS\.md instructions|<\w+[ _]\w+)")
_HEADER = re.compile(r"\A(?:[A-Z][^\n]{0,80}\n){1,6}?Output:\n")
_EXIT_CODE = re.compile(r"(?:exited with code|Exit code:) (-?\d{1,5})")


def read(records: list[Record]) -> Trace | None:
    own = [one for one in records if one.get("type") in _TYPES]
    if not own:
        return None
    payloads = [one["payload"] for one in own if isinstance(one.get("payload"), dict)]
    kinds = [payload.get("type") for payload in payloads]
    conversation = Conversation(text_of(dig(own[0], "payload", "id") or own[0].get("timestamp")))
    # Prompts are logged twice, and only the events tell them from injected instructions.
    prompts = _follow(conversation, payloads, by_events="user_message" in kinds)
    totals = (dig(one, "info", "total_token_usage", "total_tokens") for one in reversed(payloads))
    counts = {
        "records": len(records),
        "user_prompts": prompts,
        "web_searches": kinds.count("web_search_call"),
        "total_tokens": number(next(filter(None, totals), 0)),
    }
    return Trace("codex-rollout", [conversation], counts)


def _follow(conversation: Conversation, payloads: list[Record], by_events: bool) -> int:
    """Add the payloads' steps to the conversation. Returns the number of prompts."""
    calls: dict[str, LogStep] = {}
    ended: set[str] = set()
    prompts, interrupted = 0, False
    for payload in payloads:
        kind, name = payload.get("type"), text_of(payload.get("call_id"))
        if (prompt := _prompt(payload, by_events)) is not None:
            conversation.say("prompt", prompt, interrupted)
            prompts, interrupted = prompts + 1, False
        elif kind == "message" and payload.get("role") == "assistant":
            conversation.say("reply", text_of(payload.get("content")))
        elif kind == "turn_aborted":
            interrupted = True
        elif kind in _CALLS:
            arguments = payload.get("arguments", payload.get("input", payload.get("action")))
            calls[name] = conversation.call(payload.get("name", "shell"), arguments)
        elif kind == "exec_command_end" and name in calls:  # before the result, or long after it
            output = text_of(payload.get("aggregated_output") or payload.get("stderr"))
            calls[name].answer(output, number(payload.get("exit_code")) != 0)
            ended.add(name)
        elif kind in _RESULTS and name in calls and not (name in ended and calls[name].text):
            failed = calls[name].failed
            _answer(calls[name], payload.get("output"))
            calls[name].failed |= failed
    return prompts


def _prompt(payload: Record, by_events: bool) -> str | None:
    if payload.get("type") == "user_message":
        return text_of(payload.get("message"))
    if by_events or (payload.get("type"), payload.get("role")) != ("message", "user"):
        return None
    text = text_of(payload.get("content"))
    return None if _INJECTED.match(text) else text


def _answer(call: LogStep, output: object) -> None:
    wrapped, text = parsed(output), text_of(output)
    if (code := dig(wrapped, "metadata", "exit_code")) is not None:
        call.answer(text_of(wrapped.get("output")), number(code) != 0)
    elif header := _HEADER.match(text):
        # A poll repeats the exit code of the command that it waited for.
        found = call.name != "write_stdin" and _EXIT_CODE.search(header[0])
        call.answer(text[header.end() :], bool(found and int(found[1])))
    else:
        call.answer(text, True if text.startswith("apply_patch verification failed") else None)
