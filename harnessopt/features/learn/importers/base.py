"""The shape that every log is read into, and lenient access to other programs' JSON."""

import json
import re
from dataclasses import dataclass, field
from typing import Any, Literal

from harnessopt.core.files import nests_too_deep
from harnessopt.core.nouns import as_text

Record = dict[str, Any]

_EXIT_CODE = re.compile(
    r"(?:exit code|exit status|exited with code|\"exit_code\"|<returncode>|\"returncode\")"
    r":? ?(-?\d{1,5})",
    re.IGNORECASE,
)
_COMPLAINT = re.compile(
    r"\A\W{0,8}(?:error|fatal|failed)\b|^Traceback \(most|: (?:command not found|"
    r"No such file or directory|Permission denied)\b|^npm (?:ERR!|error)|\"isError\": ?true",
    re.IGNORECASE | re.MULTILINE,
)


@dataclass
class LogStep:
    """A prompt, a reply or a tool call.

    `failed` marks a tool's error, or a prompt with which the user cut the agent short.
    """

    kind: Literal["prompt", "reply", "tool"]
    text: str = ""  # of a tool, its result
    name: str = ""
    arguments: Any = None
    answered: bool = False
    failed: bool = False
    mark: str = ""  # names it, where a growing log may put other steps before it

    def answer(self, text: str, failed: bool | None = None) -> None:
        """Set a call's result. If `failed` is not known, the result's wording decides."""
        if failed is None:
            ends = f"{text[:2000]}\n{text[2000:][-2000:]}"
            code = _EXIT_CODE.search(ends)
            failed = int(code[1]) != 0 if code else bool(_COMPLAINT.search(ends))
        self.text, self.answered, self.failed = text, True, failed


@dataclass
class Conversation:
    id: str
    steps: list[LogStep] = field(default_factory=list)
    fault: str = ""  # a failed score, or why the agent never finished
    target: Any = None

    def say(self, kind: Literal["prompt", "reply"], text: str, failed: bool = False) -> None:
        if text.strip():
            self.steps.append(LogStep(kind, text, failed=failed))

    def call(self, name: Any, arguments: Any) -> LogStep:
        self.steps.append(
            LogStep("tool", name=text_of(name) or "tool", arguments=parsed(arguments))
        )
        return self.steps[-1]


@dataclass
class Trace:
    """One log file. `counts` are in the format's own terms."""

    format: str
    conversations: list[Conversation]
    counts: dict[str, int]
    warnings: list[str] = field(default_factory=list)

    def totals(self) -> dict[str, int]:
        """Its steps and tool calls, and the counts of its format."""
        steps = [step for conversation in self.conversations for step in conversation.steps]
        ours = {"steps": len(steps), "tool_calls": sum(step.kind == "tool" for step in steps)}
        return ours | self.counts


def dig(value: Any, *keys: str) -> Any:
    """The value under these nested keys, or None."""
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    return value


def objects(value: Any) -> list[Record]:
    """The JSON objects in a list. Anything else has none."""
    return [item for item in value if isinstance(item, dict)] if isinstance(value, list) else []


def number(value: Any) -> int:
    whole = re.fullmatch(r"(-?\d{1,20})(?:\.0+)?", str(value))
    return int(whole[1]) if whole else 0


def parsed(value: Any) -> Any:
    """The structure that a string holds, if it holds one of ordinary depth."""
    if not isinstance(value, str) or value.lstrip()[:1] not in ("{", "["):
        return value
    try:
        inner = json.loads(value)
    except (ValueError, RecursionError):
        return value
    return value if nests_too_deep(inner) else inner


def text_of(content: Any) -> str:
    """The text of a string or of a list of parts. Images and reasoning have none."""
    if isinstance(content, list):
        return "\n".join(filter(None, map(_part_text, content)))
    return "" if content is None else as_text(content)


def _part_text(part: Any) -> str:
    if isinstance(part, dict):
        part = part.get("text", part.get("content") if part.get("type") == "text" else None)
    return part if isinstance(part, str) else ""
