"""Reading a provider's answer, in each protocol. The cost is left for the caller."""

import json
from collections.abc import Mapping
from typing import Any

from harnessopt.core.nouns import as_text
from harnessopt.models.base import THOUGHTS, CallFailed, Reply

Body = Mapping[str, Any]
_BROKEN_OFF = ("error", "insufficient_system_resource")  # OpenRouter's reason, and DeepSeek's
_BESIDE_TEXT = ("reasoning_content", "reasoning", "thinking_blocks", "refusal")
_SIGNATURES = ("extra_content", "provider_specific_fields")  # Gemini's, as it and LiteLLM give them
_OUTPUT = ("completion_tokens", "output_tokens")
_MOST_TOKENS = 10**9


def read_answer(protocol: str, body: Body) -> Reply:
    """The reply that this body holds, with no cost yet."""
    read = {"chat": _chat, "messages": _messages, "responses": _responses}[protocol]
    text, truncated, calls = read(body)
    if not all(isinstance(value, str) for call in calls for value in call.values()):
        raise TypeError("a tool call's id or name is not text")
    usage = usage_of(protocol, body)
    tokens = usage["prompt_tokens"], usage["completion_tokens"]
    details = usage["prompt_tokens_details"]
    cached = details["cached_tokens"], details["cache_creation_tokens"]
    thoughts = _thoughts(body["choices"][0]["message"]) if protocol == "chat" else ({}, [])
    return Reply(text, truncated, *tokens, None, calls, dict(body), *cached, *thoughts)


def _thoughts(message: Body) -> tuple[dict[str, Any], list[dict[str, Any]]]:
    """What must go back with this message, and with each of its calls."""
    moved = message.get("provider_specific_fields") or {}  # by LiteLLM, if it does not know them
    said = {**moved, **message, "provider_specific_fields": None}
    thoughts = {key: said[key] for key in THOUGHTS if said.get(key)}
    if thoughts.get("reasoning") == thoughts.get("reasoning_content"):  # LiteLLM's copy of it
        thoughts.pop("reasoning_content", None)
    if signatures := moved.get("thought_signatures"):
        thoughts["provider_specific_fields"] = {"thought_signatures": signatures}
    calls = message.get("tool_calls") or ()
    return thoughts, [{key: call[key] for key in _SIGNATURES if call.get(key)} for call in calls]


def with_sound_usage(protocol: str, body: Body) -> dict[str, Any]:
    """The body, less any usage that no provider could mean. The cost then counts as unknown."""
    try:
        usage = usage_of(protocol, body)
        details = usage["prompt_tokens_details"]
        counts = [usage["prompt_tokens"], usage["completion_tokens"], details["cached_tokens"]]
        counts += [details["cache_creation_tokens"]]
        counts += (details.get("cache_creation_token_details") or {}).values()
        sound = all(0 <= (count or 0) < _MOST_TOKENS for count in counts)
    except (TypeError, AttributeError, ValueError, OverflowError):
        sound = False
    return {key: value for key, value in body.items() if key != "usage" or (sound and value)}


def is_empty(protocol: str, body: Body, reply: Reply) -> bool:
    """Whether the reply holds nothing: no text, call, reasoning or refusal, and no reason why."""
    if reply.text.strip() or reply.tool_calls or reply.truncated:
        return False
    if protocol == "chat":
        message, reason = body["choices"][0]["message"], body["choices"][0].get("finish_reason")
        said = {**(message.get("provider_specific_fields") or {}), **message}
        return reason != "content_filter" and not any(map(said.get, _BESIDE_TEXT))
    if protocol == "messages":
        blocks, refused = body["content"], body.get("stop_reason") == "refusal"
        return not refused and all(block["type"] == "text" for block in blocks)
    return all(
        item["type"] == "message" and not any("refusal" in part for part in item["content"])
        for item in body["output"]
    )


def usage_of(protocol: str, body: Body) -> dict[str, Any]:
    """Every billed token, in the form of chat completions.

    The prompt's include those read from or put in the cache, and the completion's include
    reasoning.
    """
    used = body.get("usage") or {}
    usage = _messages_usage(used) if protocol == "messages" else _openai_usage(used)
    usage["total_tokens"] = usage["prompt_tokens"] + usage["completion_tokens"]
    billing = {key: used[key] for key in ("cost", "cost_in_usd_ticks") if used.get(key)}
    return usage | billing | ({"service_tier": tier} if (tier := body.get("service_tier")) else {})


def _messages_usage(used: Body) -> dict[str, Any]:
    def count(name: str) -> int:
        """The sum over all passes: the top level leaves out a compaction's or an advisor's."""
        passes = sum(one.get(name) or 0 for one in used.get("iterations") or ())
        return int(passes or used.get(name) or 0)

    read, written = count("cache_read_input_tokens"), count("cache_creation_input_tokens")
    details = {"cached_tokens": read, "cache_creation_tokens": written}
    if lifetimes := used.get("cache_creation"):
        details["cache_creation_token_details"] = lifetimes
    return {
        "prompt_tokens": count("input_tokens") + read + written,
        "completion_tokens": count("output_tokens"),
        "prompt_tokens_details": details,
    }


def _openai_usage(used: Body) -> dict[str, Any]:
    """The usage of chat completions or responses, whose servers differ in what they report."""
    details = used.get("prompt_tokens_details") or used.get("input_tokens_details") or {}
    of_output = used.get("completion_tokens_details") or used.get("output_tokens_details") or {}

    def count(*names: str) -> int:
        for name in names:
            if given := used.get(name) or details.get(name) or of_output.get(name):
                return max(int(given), 0)
        return 0

    read = count("cached_tokens", "prompt_cache_hit_tokens", "cache_read_input_tokens")
    written = count("cache_creation_tokens", "cache_write_tokens", "cache_creation_input_tokens")
    prompt, output = count("prompt_tokens", "input_tokens"), count(*_OUTPUT)
    reasoning, total = count("reasoning_tokens", "thoughts_token_count"), count("total_tokens")
    if prompt and (read + written > prompt or total == prompt + read + written + output):
        prompt += read + written
    # xAI and Gemini count reasoning beside the completion, or in the total alone.
    beside = max(total - prompt - output, 0) if prompt else 0
    beside = max(beside, reasoning) if reasoning > output else beside
    return {
        "prompt_tokens": prompt,
        "completion_tokens": output + beside,
        "prompt_tokens_details": {
            **details,
            "cached_tokens": read,
            "cache_creation_tokens": written,
        },
        "completion_tokens_details": {"reasoning_tokens": max(reasoning, beside)},
    }


def text_of(content: object) -> str:
    """The text of a message's content, which may be null or in parts."""
    if isinstance(content, list):
        return "".join(part.get("text", "") for part in content if part.get("type") == "text")
    return content if isinstance(content, str) else ""


def function_name(item: Body) -> str:
    """The name of a Responses tool, or of a call of one, as chat completions accept it."""
    if item.get("type") in ("tool_search", "tool_search_call"):
        return "tool_search"
    return "__".join(filter(None, (item.get("namespace"), item["name"])))[-64:]


def call_of(item: Body) -> dict[str, str]:
    """A Responses item as a tool call. A freeform tool's text becomes the argument `input`."""
    freeform = item["type"] == "custom_tool_call"
    arguments = as_text({"input": item["input"]} if freeform else item["arguments"])
    return {"id": item["call_id"], "name": function_name(item), "arguments": arguments}


CALL_ITEMS = ("function_call", "custom_tool_call", "tool_search_call")
_Read = tuple[str, bool, list[dict[str, str]]]


def _chat(body: Body) -> _Read:
    choice = body["choices"][0]
    given = {**choice, **(choice.get("provider_specific_fields") or {})}  # where LiteLLM moves them
    reasons = given.get("finish_reason"), given.get("native_finish_reason")
    if given.get("error") or any(reason in _BROKEN_OFF for reason in reasons):
        raise CallFailed("the provider failed part of the way through", retry=True, billed=True)
    calls = [
        {"id": call.get("id") or ""}
        | {key: as_text(call["function"].get(key) or "") for key in ("name", "arguments")}
        for call in choice["message"].get("tool_calls") or ()
    ]
    truncated = str(choice.get("finish_reason")).lower() in ("length", "max_tokens")
    return text_of(choice["message"].get("content")), truncated, calls


def _messages(body: Body) -> _Read:
    calls = [
        {"id": block["id"], "name": block["name"], "arguments": json.dumps(block["input"])}
        for block in body["content"]
        if block["type"] == "tool_use"
    ]
    truncated = body.get("stop_reason") in ("max_tokens", "model_context_window_exceeded")
    return text_of(body["content"]), truncated, calls


def _responses(body: Body) -> _Read:
    items = body["output"]
    parts = [part for item in items if item["type"] == "message" for part in item["content"]]
    calls = [call_of(item) for item in items if item["type"] in CALL_ITEMS]
    return "".join(p.get("text", "") for p in parts), body.get("status") == "incomplete", calls
