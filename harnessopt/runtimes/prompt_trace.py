"""What an agent's program sends to the model beside the conversation so far, as trace events."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

from harnessopt.core.nouns import as_text, digest
from harnessopt.core.text import LONGEST_TRACED, clip, fair_share

Event = dict[str, Any]
_MOST_TOOLS, _ALL_SCHEMAS, _LEAST_DESCRIPTION = 200, 16_000, 60
_WORTH_NAMING = 200  # characters of an input, from which it is not stored a second time
THE_INPUT = "[the task's input]"


class PromptTrace:
    """Adds to the trace what is new in each request, which mostly repeats earlier ones.

    A stage is a system prompt with its tools. The first request makes the `context` event. A later
    one makes a `prompt` event if it changes stage, or holds a message that no request has held.
    """

    def __init__(self, trace: list[Event]) -> None:
        self._trace = trace
        inputs = (m for event in trace if event.get("kind") == "input" for m in event["messages"])
        self._inputs = [as_text(message["content"]) for message in inputs]
        self._seen = Counter(self._inputs)
        self._replies: set[str] = set()
        self._stages: dict[str, int] = {}
        self._stage = 0

    def replied(self, text: str) -> None:
        self._replies.add(text.strip())

    def sent(
        self, said: Sequence[tuple[str, str]], tools: Sequence[Mapping[str, Any]] = ()
    ) -> None:
        """Record a request. `said` has each message's role and text; `tools` are OpenAI's."""
        system = "\n\n".join(text for role, text in said if role == "system")
        event: Event = {"kind": "prompt" if self._stages else "context"}
        if (key := digest(system, tools)) not in self._stages:
            self._stages[key] = len(self._stages) + 1
            event |= {"system": clip(system, LONGEST_TRACED), **described(tools)}
        moved, self._stage = self._stages[key] != self._stage, self._stages[key]
        if moved and event["kind"] == "prompt":
            event["stage"] = self._stage
        if messages := self._new(said, with_last="stage" in event):
            event["messages"] = messages
        if moved or messages:
            self._trace.append(event)

    def _new(self, said: Sequence[tuple[str, str]], with_last: bool) -> list[dict[str, str]]:
        counts, new = Counter[str](), []
        for place, (role, text) in enumerate(said, 1):
            own = role == "assistant" and text.strip() in self._replies
            if role in ("system", "tool") or own or not text.strip():
                continue
            counts[text] += 1  # a user may well say "yes" twice
            if counts[text] > self._seen[text] or (with_last and place == len(said)):
                new.append({"role": role, "content": self._shortened(text)})
        self._seen |= counts
        return new

    def _shortened(self, text: str) -> str:
        for given in self._inputs:
            text = text.replace(given, THE_INPUT) if len(given) > _WORTH_NAMING else text
        return clip(text, LONGEST_TRACED)


def described(tools: Sequence[Mapping[str, Any]]) -> Event:
    """The tools' names and schemas. A coding agent's own run to many pages, and are cut."""
    schemas = [dict(tool["function"]) for tool in tools[:_MOST_TOOLS]]
    names = [clip(schema["name"], 100) for schema in schemas]
    share = fair_share([len(as_text(schema)) for schema in schemas], _ALL_SCHEMAS)
    kept = [
        schema if len(as_text(schema)) <= share else _outline(name, schema, share)
        for name, schema in zip(names, schemas, strict=True)
    ]
    return {"tools": names} | ({"schemas": kept} if kept else {})


def _outline(name: str, schema: Mapping[str, Any], room: int) -> Event:
    parts = {key: as_text(schema[key]) for key in ("description", "parameters") if schema.get(key)}
    share = max(fair_share(list(map(len, parts.values())), room), _LEAST_DESCRIPTION)
    return {"name": name} | {key: clip(text, share) for key, text in parts.items()}
