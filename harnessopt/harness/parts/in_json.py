"""JSON, with the comments and trailing commas of JSONC."""

import json
import re
from collections.abc import Iterator
from typing import Any

from harnessopt.harness.parts.base import Literal, Misplaced, missing

_STRING = r'"(?:[^"\\\n]|\\.)*+"?'  # or one left open would be searched again at each quote
_COMMENT = re.compile(rf"({_STRING})|//[^\r\n]*|/\*.*?(?:\*/|\Z)", re.DOTALL)
_TRAILING_COMMA = re.compile(rf"({_STRING})|,(?=\s*[}}\]])")
_BETWEEN = re.compile(r"[\s,:]*")
_DECODER = json.JSONDecoder()


def plain_json(text: str) -> str:
    """JSONC as JSON. Comments and trailing commas become spaces, so no position moves."""
    for pattern in (_COMMENT, _TRAILING_COMMA):
        text = pattern.sub(lambda found: found[1] or re.sub(r"[^\r\n]", " ", found[0]), text)
    return text


def _skip(text: str, position: int) -> int:
    gap = _BETWEEN.match(text, position)
    return gap.end() if gap else position


def _children(text: str, start: int) -> Iterator[tuple[str, int]]:
    """The name and position of each member or item."""
    position, number = _skip(text, start + 1), 0
    while text[position] not in "}]":
        name: Any = number
        if text[start] == "{":
            name, position = _DECODER.raw_decode(text, position)
            position = _skip(text, position)
        yield str(name), position
        position, number = _skip(text, _DECODER.raw_decode(text, position)[1]), number + 1


def locate(source: str, steps: list[str]) -> Literal:
    text = plain_json(source)
    try:
        json.loads(text)
    except ValueError as error:
        raise Misplaced(getattr(error, "lineno", 1), f"not valid JSON ({error})") from None
    start = _skip(text, 0)
    for step in steps:
        children = dict(_children(text, start)) if text[start] in "{[" else {}
        if step not in children:
            raise missing(step, children, text.count("\n", 0, start) + 1)
        start = children[step]
    value, end = _DECODER.raw_decode(text, start)
    if not isinstance(value, str):
        raise Misplaced(text.count("\n", 0, start) + 1, "it is not a string")
    escapes = text[start:end].isascii() and not value.isascii()

    def spellings(new: str, line_end: str) -> list[tuple[str, str]]:
        return [(json.dumps(new, ensure_ascii=only), new) for only in (escapes, True)]

    return Literal(start, end, value, spellings)
