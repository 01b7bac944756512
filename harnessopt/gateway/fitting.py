"""A translated conversation, fitted to what one model's server accepts."""

import json
import threading
from dataclasses import replace

from harnessopt.core.nouns import Message
from harnessopt.core.text import find_json
from harnessopt.gateway.exchange import Json, new_id, parsed_arguments
from harnessopt.models.base import Model, Reply, Request
from harnessopt.models.hosted import HostedModel

_HOW_TO_CALL = (
    'To use a tool, reply with only {"tool": "its name", "arguments": {...}} and wait for its '
    "result. The tools:"
)
_TOOL_OPTIONS = ("tool_choice", "parallel_tool_calls")
_THOUGHTS = ("reasoning_content", "thinking_blocks", "reasoning_items")


class Fitter:
    def __init__(self, model: Model) -> None:
        self._hosted = model if isinstance(model, HostedModel) else None
        self._functions = bool(self._hosted and self._hosted.calls_functions)
        # By call id. Reasoning models want these back, and no other protocol can carry them.
        self._thoughts: dict[str, Json] = {}
        self._lock = threading.Lock()

    def request(self, request: Request) -> Request:
        assert request.relay
        if self._verbatim(request):
            return request
        messages = _in_order(request.messages)
        tools, options = request.tools if self._functions else (), request.relay.options
        if not self._functions:
            messages = _as_text(messages, request)
        if not tools:
            options = {key: value for key, value in options.items() if key not in _TOOL_OPTIONS}
        messages = [self._message(message) for message in messages]
        # The embedded model computes a system prompt once for all tasks.
        shared = int(len(messages) > 1 and messages[0]["role"] == "system")
        return Request(messages, shared, tools, replace(request.relay, options=options))

    def reply(self, request: Request, reply: Reply) -> Reply:
        if self._verbatim(request):
            return reply
        if request.tools and not self._functions:
            reply = _with_written_call(reply)
        message = reply.body.get("choices", [{"message": {}}])[0]["message"]
        thoughts = {key: message[key] for key in _THOUGHTS if message.get(key)}
        calls = []
        with self._lock:
            for call in reply.tool_calls:  # some servers give every call the same id
                fresh = call["id"] and call["id"] not in self._thoughts
                calls.append(call if fresh else call | {"id": _next_id(self._thoughts)})
                self._thoughts[calls[-1]["id"]] = thoughts
        return replace(reply, tool_calls=calls)

    def _verbatim(self, request: Request) -> bool:
        protocol = request.relay.protocol if request.relay else "chat"
        return bool(self._hosted and self._hosted.speaks == protocol != "chat")

    def _message(self, message: Message) -> Message:
        parts = [part for part in message["content"] if part.get("text") != ""]
        if not (self._hosted and self._hosted.marks_cache):
            message, parts = _unmarked(message), [_unmarked(part) for part in parts]
        if not self._hosted:
            parts = [_text(part.get("text", "[an image]")) for part in parts]
        plain = all(part.keys() == {"type", "text"} for part in parts)  # which all servers take
        content = "\n\n".join(part["text"] for part in parts) if plain else parts
        if calls := message.get("tool_calls"):
            return message | self._thoughts.get(calls[0]["id"], {}) | {"content": content or None}
        return message | {"content": content}


def _next_id(taken: dict[str, Json]) -> str:
    """The same when a rollout is replayed."""
    name = f"call{len(taken):05}"
    return new_id("call_") if name in taken else name


def _text(text: str) -> Json:
    return {"type": "text", "text": text}


def _unmarked(holder: Json) -> Json:
    return {key: value for key, value in holder.items() if key != "cache_control"}


def _in_order(messages: list[Message]) -> list[Message]:
    """One system message, first; and a tool's images after the results, where they are allowed."""
    ordered: list[Message] = []
    images: list[Json] = []
    for message in messages:
        role, parts = message["role"], message["content"]
        if role != "tool" and images:
            ordered, images = [*ordered, {"role": "user", "content": images}], []
        if role == "tool":
            images += [part for part in parts if "image_url" in part]
            said = [part if "text" in part else _text("[see the image below]") for part in parts]
            ordered.append(message | {"content": said})
        elif role == "system" and [each["role"] for each in ordered[:2]] == ["system"]:
            ordered = [message | {"content": ordered[0]["content"] + parts}]
        else:
            ordered.append(message | {"role": "user"} if role == "system" and ordered else message)
    return [*ordered, {"role": "user", "content": images}] if images else ordered


def _as_text(messages: list[Message], request: Request) -> list[Message]:
    """For a model without function calling."""
    written = []
    for message in messages:
        role, parts = message["role"], [*message["content"]]
        for call in (each["function"] for each in message.get("tool_calls", ())):
            arguments = parsed_arguments(call["arguments"])
            parts.append(_text(json.dumps({"tool": call["name"], "arguments": arguments})))
        if role == "tool":
            role, parts = "user", [_text("The tool's result:"), *parts]
        written.append({"role": role, "content": parts})
    if request.tools and request.relay and request.relay.options.get("tool_choice") != "none":
        listed = (json.dumps(tool["function"], ensure_ascii=False) for tool in request.tools)
        if written[0]["role"] != "system":
            written.insert(0, {"role": "system", "content": []})
        written[0]["content"].append(_text("\n".join([_HOW_TO_CALL, *listed])))
    return written


def _with_written_call(reply: Reply) -> Reply:
    found = find_json(reply.text, "{")
    if not (isinstance(found, dict) and isinstance(found.get("tool"), str)):
        return reply
    call = {"id": "", "name": found["tool"], "arguments": json.dumps(found.get("arguments", {}))}
    return replace(reply, text="", tool_calls=[call])
