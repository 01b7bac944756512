"""Keeps a model's reasoning and signatures, and puts them back when its replies return as history.

Gemini, Claude and DeepSeek refuse a tool loop without them, and an agent that speaks another
protocol has no place to carry them.
"""

import threading
from collections.abc import Iterable, Mapping
from dataclasses import replace
from itertools import chain, repeat

from harnessopt.core.nouns import Message, digest
from harnessopt.models.base import Reply
from harnessopt.runtimes.gateway.protocols.exchange import Json, new_id, parsed_arguments, words_of

_SIGNED_ID = "__thought__"  # LiteLLM adds a copy of Gemini's signature to the id, after this


class Thoughts:
    def __init__(self) -> None:
        self._calls: dict[str, tuple[Reply, Json]] = {}  # with each call's own signature, by its id
        self._replies: dict[str, Reply] = {}  # for those with no call, or with new ids
        self._lock = threading.Lock()

    def keep(self, asked: list[Message], reply: Reply) -> Reply:
        """Keep the reply's reasoning, and give each call its own id: some servers repeat one."""
        calls, signatures = [], chain(reply.call_thoughts, repeat(Json()))
        with self._lock:
            for call in reply.tool_calls:
                given = call["id"].partition(_SIGNED_ID)[0]
                numbered = f"call{len(self._calls):05}"  # the same when a rollout is replayed
                names = (given, numbered, new_id("call_"))
                name = next(name for name in names if name and name not in self._calls)
                self._calls[name] = reply, next(signatures)
                calls.append(call | {"id": name})
            self._replies[_key(asked[-1], reply.text, reply.tool_calls)] = reply
        return replace(reply, tool_calls=calls)

    def put_back(self, messages: list[Message]) -> list[Message]:
        """The messages, with each reply's reasoning and signatures restored."""
        pairs = zip([messages[0], *messages], messages, strict=False)
        return [
            self._restored(*pair) if pair[1]["role"] == "assistant" else pair[1] for pair in pairs
        ]

    def _restored(self, before: Message, message: Message) -> Message:
        calls = message.get("tool_calls", [])
        known = [self._calls.get(call["id"]) for call in calls]
        if first := next(filter(None, known), None):
            reply, signatures = first[0], [one[1] if one else {} for one in known]
        elif same := self._replies.get(
            _key(before, words_of(message), (call["function"] for call in calls))
        ):
            reply, signatures = same, same.call_thoughts
        else:
            return message
        signed = [
            call | own for call, own in zip(calls, chain(signatures, repeat({})), strict=False)
        ]
        return message | reply.thoughts | ({"tool_calls": signed} if calls else {})


def _key(before: Message, text: str, calls: Iterable[Mapping[str, str]]) -> str:
    """Names a reply by what it says, and by the message that it answers."""
    made = [(call["name"], parsed_arguments(call["arguments"])) for call in calls]
    return digest(words_of(before), text.strip(), made)
