"""The words in a component's file that an agent reads, whatever the file's format."""

import ast
import json
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from harnessopt.core.errors import InputError
from harnessopt.harness.content import split_frontmatter
from harnessopt.harness.settings import STRUCTURED, parse_structured
from harnessopt.harness.snapshot import Harness

# Where in a file words stand. Those in FIELDS are within code or data, and cannot be written back.
BODY, ROWS, DESCRIPTION, FIELDS = "body", "rows", "description", "fields"
_CODE = (".py", ".sh", ".bash", ".js", ".mjs", ".cjs", ".ts", ".rb", ".go", ".rs", ".ps1")
_NOT_WORDS = re.compile(r"hooks|command|args|mcp|permission|tools|env", re.IGNORECASE)
_OPENING_COMMENT = re.compile(r"(?:#!.*\n)?\s*((?:(?:#|//).*\n?)*)")
_DESCRIPTION = re.compile(r"^description[ \t]*:.*\n(?:[ \t].*\n|\n(?=[ \t]))*", re.MULTILINE)


def wording(harness: Harness, path: str) -> dict[str, str]:
    """A file's texts, by where in it they stand. A missing or unreadable file has none."""
    with suppress(InputError, SyntaxError, ValueError, RecursionError):
        if path in harness.files:
            return _wording(harness, path, harness.text(path))
    return {}


def _wording(harness: Harness, path: str, text: str) -> dict[str, str]:
    if path in harness.layout.parts:
        return {BODY: text}
    if path.endswith(".jsonl"):
        return {ROWS: text}
    if path.endswith(STRUCTURED):
        return {FIELDS: "\n\n".join(_phrases(parse_structured(text, path)))}
    if harness.layout.component_of(path) == "plugins":
        return {}
    if is_script(harness, path):
        return {FIELDS: _summary(path, text)}
    if path.endswith(".py"):
        constants = (n.value for n in ast.walk(ast.parse(text)) if isinstance(n, ast.Constant))
        return {FIELDS: "\n\n".join(_phrases(list(constants)))}
    if path.endswith(_CODE):
        return {FIELDS: text}
    settings, body = split_frontmatter(text)
    body = body if settings else text  # prose between two `---` lines is no frontmatter
    described = {DESCRIPTION: str(settings.pop(DESCRIPTION))} if settings.get(DESCRIPTION) else {}
    return {BODY: body, **described, FIELDS: "\n\n".join(_phrases(settings))}


def is_script(harness: Harness, path: str) -> bool:
    component = harness.layout.component_of(path)
    return component == "scripts" or (component == "skills" and path.endswith(_CODE))


def _phrases(data: Any) -> Iterator[str]:
    """The strings that are more than a name."""
    if isinstance(data, str) and (" " in data.strip() or not data.isascii()):
        yield data
    elif isinstance(data, dict):
        yield from _phrases([data[key] for key in data if not _NOT_WORDS.match(str(key))])
    elif isinstance(data, list):
        yield from (phrase for item in data for phrase in _phrases(item))


def _summary(path: str, text: str) -> str:
    """What a script says of itself, which is its description as a tool."""
    docstring = path.endswith(".py") and ast.get_docstring(ast.parse(text))
    comment = _OPENING_COMMENT.match(text)
    return docstring or re.sub(r"(?m)^(#+|//)", "", comment[1] if comment else "")


def reworded(harness: Harness, path: str, texts: dict[str, str]) -> str:
    """The file's text with these in place of its own, as far as they can be written."""
    now, text = wording(harness, path), harness.text(path)
    body = BODY if BODY in now else ROWS
    head = text.removesuffix(now.get(body, ""))
    if texts.get(DESCRIPTION, now.get(DESCRIPTION)) != now.get(DESCRIPTION):
        said = json.dumps(" ".join(texts[DESCRIPTION].split()), ensure_ascii=False)
        head = _DESCRIPTION.sub(lambda _: f"description: {said}\n", head, count=1)
    rest = texts.get(body, now[body]) if body in now else ""
    return head + "\n" * bool(head and rest and not head.endswith("\n")) + rest
