"""Putting a streamed reply together, into the body that the provider would have sent whole."""

import json
from collections.abc import Iterable, Mapping
from typing import Any

Json = dict[str, Any]
# Fields that come in pieces. Any other is sent whole, and may be repeated.
_PIECEWISE = {
    *("content", "refusal", "reasoning", "reasoning_content", "arguments"),
    *("text", "summary", "thinking", "signature", "partial_json"),
}
_BESIDE = ("usage", "service_tier")
_ENDINGS = ("response.completed", "response.incomplete", "response.failed")


class CutShort(ValueError):
    def __init__(self) -> None:
        super().__init__("the stream ended before the reply did")


def is_stream(data: bytes | bytearray) -> bool:
    """Whether the body is a stream of events, by its first bytes.

    Some servers ignore `stream`, and some send no Content-Type.
    """
    return data[:256].lstrip().startswith((b"data:", b"event:", b":", b"id:", b"retry:"))


def whole_body(data: bytes | bytearray) -> Json:
    """Join the events of any of the three protocols. An error event becomes `error`."""
    lines = (line[5:].strip() for line in data.splitlines() if line.startswith(b"data:"))
    events: list[Json] = json.loads(b"[%b]" % b",".join(x for x in lines if x and x != b"[DONE]"))
    for event in events:
        if event.get("error") or event.get("type") == "error":
            return {"error": event.get("error") or event}
    kinds = {str(event.get("type")) for event in events}
    if "message_start" in kinds:
        return _messages(events)
    if any(kind.startswith("response.") for kind in kinds):
        return _responses(events)
    return _chat(events)


def _chat(chunks: list[Json]) -> Json:
    choices = [given for chunk in chunks for given in chunk.get("choices") or ()]
    choice = {k: v for given in choices for k, v in given.items() if v is not None and k != "delta"}
    body = {key: chunk[key] for chunk in chunks for key in _BESIDE if chunk.get(key)}
    if not (choice.get("finish_reason") or (choice and "usage" in body)):
        raise CutShort
    message = message_of(given.get("delta") or {} for given in choices)
    return body | {"choices": [choice | {"message": message}]}


def message_of(deltas: Iterable[Mapping[str, Any]]) -> Json:
    """The chat message whose pieces these are."""
    message: Json = {"role": "assistant", "content": None}
    for delta in deltas:
        _add_delta(message, delta)
    for call in message.get("tool_calls", ()):
        call.pop("index", None)
    return message


def _add_delta(message: Json, delta: Mapping[str, Any]) -> None:
    for key, value in delta.items():
        if key == "tool_calls":
            for piece in value or ():
                _add_piece(message.setdefault(key, []), piece, "id")
        elif key == "reasoning_details":
            for piece in value or ():
                _add_piece(message.setdefault(key, []), piece, "type")
        elif key == "content" and isinstance(value, list):  # Mistral's reasoning comes in parts
            _add(message, {key: "".join(part.get("text", "") for part in value)})
        elif value is not None:
            _add(message, {key: value})


def _add_piece(items: list[Json], piece: Json, mark: str) -> None:
    """Add a piece to the item of its index.

    Some servers give all one index, so a new value of `mark` starts an item.
    """
    index = piece.get("index")
    item = next((one for one in reversed(items) if index in (None, one.get("index"))), None)
    fresh = item is None or (piece.get(mark) and item.get(mark) not in (None, "", piece[mark]))
    named = mark != "id" or (piece.get("function") or {}).get("name")
    if item is None or (fresh and named) or "data" in piece:  # encrypted reasoning comes whole
        items.append(item := {})
    _add(item, piece)


def _add(whole: Json, piece: Mapping[str, Any]) -> None:
    for key, value in piece.items():
        had = whole.get(key)
        if isinstance(value, dict) and isinstance(had, dict):
            _add(had, value)
        elif key in _PIECEWISE and isinstance(value, str) and isinstance(had, str):
            whole[key] = had + value
        elif not had and value is not None:
            whole[key] = value


def _messages(events: list[Json]) -> Json:
    body: Json = {}
    blocks: dict[int, Json] = {}
    for event in events:
        match event.get("type"):
            case "message_start":
                body = event["message"]
            case "content_block_start":
                blocks[event["index"]] = event["content_block"]
            case "content_block_delta" if "citation" in event["delta"]:
                block = blocks[event["index"]]
                block["citations"] = [*(block.get("citations") or ()), event["delta"]["citation"]]
            case "content_block_delta":
                _add(blocks[event["index"]], event["delta"])
            case "message_delta":
                used = {k: v for k, v in (event.get("usage") or {}).items() if v}
                body |= event["delta"] | {"usage": (body.get("usage") or {}) | used}
                body |= {key: event[key] for key in event.keys() & {"context_management"}}
    if not body.get("stop_reason"):
        raise CutShort
    for block in blocks.values():
        try:
            block |= {"input": json.loads(text)} if (text := block.pop("partial_json", "")) else {}
        except ValueError:
            if body["stop_reason"] == "tool_use":  # otherwise the call was cut off at the limit
                raise
    return body | {"content": list(blocks.values())}


def _responses(events: list[Json]) -> Json:
    if not (last := next((one for one in events if one.get("type") in _ENDINGS), None)):
        raise CutShort
    items = [one["item"] for one in events if one.get("type") == "response.output_item.done"]
    body: Json = {"status": last["type"].removeprefix("response.")} | last["response"]
    return body | {"output": body.get("output") or items}  # ChatGPT's backend leaves it empty
