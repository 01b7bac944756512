"""Rows that are whole conversations, whose last message is the answer."""

import json
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any

from harnessopt.suites.columns import column_name, likeliest

_COLUMNS = ("messages", "conversation", "conversations", "chat", "dialog", "dialogue", "turns")
_ROLES = {"human": "user", "customer": "user"}
_ROLES |= dict.fromkeys(("gpt", "chatgpt", "ai", "bot", "model", "agent"), "assistant")


def messages_in(cell: object) -> list[dict[str, Any]] | None:
    """A cell's messages, also from ShareGPT's `from` and `value`, or from JSON in a table."""
    if isinstance(cell, str) and cell.lstrip().startswith("["):
        with suppress(ValueError, RecursionError):
            cell = json.loads(cell)
    if not (isinstance(cell, list) and cell):
        return None
    messages = []
    for one in cell:
        if not (isinstance(one, dict) and (role := one.get("role") or one.get("from"))):
            return None
        role, content = str(role).lower(), one.get("content", one.get("value"))
        messages.append(one | {"role": _ROLES.get(role, role), "content": content})
    return messages


def final_answer(cell: object) -> str | None:
    """The text of the assistant's message that ends a conversation."""
    last = (messages_in(cell) or [{}])[-1]
    if last.get("role") != "assistant" or last.get("tool_calls"):
        return None
    parts = last["content"] if isinstance(last["content"], list) else [last["content"]]
    texts = (part.get("text") if isinstance(part, dict) else part for part in parts)
    return "\n".join(text for text in texts if isinstance(text, str)).strip() or None


def answered_column(rows: Sequence[Mapping[Any, Any]], wanted: str) -> str | None:
    """The column of conversations that end with their answers. `wanted` is the input's name.

    There is none if another column has the answer, as when whole conversations are labelled.
    """
    names = [*dict.fromkeys(str(name) for row in rows for name in row)]
    named = [name for name in names if column_name(name) == column_name(wanted)]
    usual = [name for name in names if column_name(name) in _COLUMNS and wanted == "input"]
    if _has_answer(names):
        return None
    for name in named or usual:
        if 2 * sum(bool(final_answer(row.get(name))) for row in rows) >= len(rows):
            return name
    return None


def _has_answer(names: Iterable[str]) -> bool:
    sorting = ("category", "class")  # beside a conversation, these only sort the rows
    return bool(likeliest([name for name in names if column_name(name) not in sorting], "target"))
