"""Claude Code's session logs."""

import re

from harnessopt.features.learn.importers.base import (
    Conversation,
    LogStep,
    Record,
    Trace,
    dig,
    number,
    objects,
    text_of,
)

_BOOKKEEPING = ("file-history-snapshot", "summary", "queue-operation")
_INJECTED = re.compile(r"\s*<(?:command-|local-command-|bash-|task-notification|system-reminder)")
_INTERRUPTION = "[Request interrupted by user"
_REFUSAL, _REASON = "The user doesn't want to proceed", "the user said:"


def read(records: list[Record]) -> Trace | None:
    said = [
        one
        for one in records
        if one.get("type") in ("user", "assistant") and isinstance(one.get("message"), dict)
    ]
    if not said and not any(one.get("type") in _BOOKKEEPING for one in records):
        return None
    threads: dict[str, _Thread] = {}
    # One reply spans several records, and only its last has the full usage.
    output_tokens: dict[str, int] = {}
    for place, record in enumerate(said):
        message = record["message"]
        name = text_of(record.get("agentId") or "side") if record.get("isSidechain") else ""
        if name not in threads:
            origin = (text_of(record.get(key)) for key in ("sessionId", "uuid", "timestamp"))
            threads[name] = _Thread(" ".join(origin))
        if record["type"] == "user":
            threads[name].hear(record)
        elif message.get("model") != "<synthetic>":  # the client's own notice
            threads[name].reply(message.get("content"))
            used = number(dig(message, "usage", "output_tokens"))
            output_tokens[text_of(message.get("id") or place)] = used
    counts = {
        "records": len(records),
        "user_prompts": sum(thread.prompts for thread in threads.values()),
        "model_calls": len(output_tokens),
        "output_tokens": sum(output_tokens.values()),
    }
    return Trace("claude-code-log", [one.conversation for one in threads.values()], counts)


class _Thread:
    """The main conversation, or a subagent's."""

    def __init__(self, name: str) -> None:
        self.conversation = Conversation(name)
        self._calls: dict[str, LogStep] = {}
        self.prompts, self._interrupted = 0, False

    def reply(self, content: object) -> None:
        self.conversation.say("reply", text_of(content))
        for block in objects(content):
            if block.get("type") == "tool_use":
                call = self.conversation.call(block.get("name"), block.get("input"))
                self._calls[text_of(block.get("id"))] = call

    def hear(self, record: Record) -> None:
        content = record["message"].get("content")
        for block in objects(content):
            if block.get("type") == "tool_result":
                self._result(block)
        if record.get("isMeta") or record.get("isCompactSummary"):
            return
        parts = [text_of([part]) for part in (content if isinstance(content, list) else [content])]
        self._interrupted |= any(part.startswith(_INTERRUPTION) for part in parts)
        own = [p for p in parts if p and not (_INJECTED.match(p) or p.startswith(_INTERRUPTION))]
        if own:
            self.conversation.say("prompt", "\n".join(own), self._interrupted)
            self.prompts, self._interrupted = self.prompts + 1, False

    def _result(self, block: Record) -> None:
        text = text_of(block.get("content"))
        if not (call := self._calls.get(text_of(block.get("tool_use_id")))):
            return
        failed = block.get("is_error") is True
        if failed and text.startswith(_REFUSAL):
            reason = text.partition(_REASON)[2].strip()
            self.conversation.say("prompt", reason, True)
            self._interrupted = not reason
        else:
            call.answer(text, failed)
