"""A scalar in a YAML file, written again in its own style where that can hold the text."""

import re
import sys
from collections.abc import Iterator
from itertools import pairwise

import yaml

from harnessopt.harness.parts.base import Literal, Misplaced, missing

_ANCHOR_OR_TAG = re.compile(r"(?:[&!]\S*(?:\s|#[^\r\n]*)+)*")
_COMMENT = re.compile(r"[ \t]+#[^\r\n]*")
_HEADER = re.compile(r"([|>][-+\d]*)(.*)")


def _find(text: str, steps: list[str]) -> tuple[yaml.Node, int]:
    """The node, and the column of the collection that holds it."""
    try:
        node = yaml.compose(text, yaml.SafeLoader)
    except yaml.YAMLError as error:
        mark, problem = getattr(error, "problem_mark", None), getattr(error, "problem", error)
        raise Misplaced(mark.line + 1 if mark else 1, f"not valid YAML ({problem})") from None
    column, line = 0, 1
    for step in steps:
        pairs = []
        if isinstance(node, yaml.MappingNode):
            pairs = [(str(key.value), key.start_mark, child) for key, child in node.value]
        elif isinstance(node, yaml.SequenceNode):
            marks = [node.start_mark, *(child.end_mark for child in node.value)]
            pairs = [(str(n), marks[n], child) for n, child in enumerate(node.value)]
        if not (named := [pair for pair in pairs if pair[0] == step]):
            raise missing(step, (pair[0] for pair in pairs), line)
        _, mark, node = named[-1]
        if node.start_mark.index < mark.index:
            raise Misplaced(mark.line + 1, "it is an alias; name the key that has the anchor")
        column, line = pairs[0][1].column, node.start_mark.line + 1
    if not isinstance(node, yaml.ScalarNode) or not node.tag.endswith(":str"):
        raise Misplaced(line, "it is not a string")
    return node, column


def locate(text: str, steps: list[str]) -> Literal:
    node, column = _find(text, steps)
    start, end = node.start_mark.index, node.end_mark.index
    if properties := _ANCHOR_OR_TAG.match(text, start, end):
        start = properties.end()
    lines = re.split(r"\r\n|\r|\n", text[start:end])
    if header := _HEADER.match(lines[0]):
        style, comment = header[1], header[2]
        end = start + len(text[start:end].rstrip())  # the blank lines after it are the file's
        end += len(re.split(r"[\r\n]", text[end:], maxsplit=1)[0])
    else:  # its comment is taken in, to move with it if it becomes a block
        style = lines[0][:1]
        comment = after[0] if (after := _COMMENT.match(text, end)) else ""
        end += len(comment)
    indent = _indent(lines[1:] if header else [], node.value) or column + 2

    def spellings(new: str, line_end: str) -> Iterator[tuple[str, str]]:
        if not header and "\n" not in new and style != '"':
            yield from [(new + comment, new)] * (style != "'")
            yield "'{}'{}".format(new.replace("'", "''"), comment), new
        if header or ("\n" in new.strip("\n") and style != '"'):
            body = _folded(new, lines[1:]) if style[:1] == ">" else new
            rows = [row and " " * indent + row for row in body.rstrip("\n").split("\n")]
            for opening in _headers(style if header else "|", indent - column):
                yield line_end.join([opening + comment, *rows]), new
        for unicode in (node.value.isascii() or not text[start:end].isascii(), False):
            quoted = yaml.dump(new, default_style='"', width=sys.maxsize, allow_unicode=unicode)
            yield quoted.rstrip("\n") + comment, new

    return Literal(start, end, node.value, spellings, comment.strip())


def _indent(lines: list[str], value: str) -> int:
    def first_margin(rows: list[str]) -> int:
        return next((len(row) - len(row.lstrip(" ")) for row in rows if row.strip()), 0)

    return max(first_margin(lines) - first_margin(value.split("\n")), 0)


def _headers(old: str, step: int) -> list[str]:
    others = (f"{old[0]}{digit}{ending}" for digit in ("", step) for ending in ("", "-", "+"))
    return list(dict.fromkeys([old, *others]))


def _folded(value: str, old: list[str]) -> str:
    """In a folded block a line break is a blank line. Old lines wrap where they did."""
    body = re.sub(r"(?m)^(\S.*\n)(?=\n*\S)", "\\1\n", value)
    wrapped = [one.strip() for one, after in pairwise(old) if one.strip() and after.strip()]
    if not wrapped:
        return body
    ends = "|".join(map(re.escape, sorted(wrapped, key=len, reverse=True)))
    return re.sub(r"(?m)^\S.*", lambda row: re.sub(rf"({ends}) (?=\S)", "\\1\n", row[0]), body)
