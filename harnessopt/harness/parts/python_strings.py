"""Python string literals, character by character, so that an edit rewrites only what it changes.

The text of an f-string is its template: fields as they are written, and other braces doubled.
"""

import ast
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from difflib import SequenceMatcher
from itertools import accumulate, pairwise

_CONTINUED = r"(?:\\(?:\r\n|\r|\n))*"
_OPENING = re.compile(r"((?:[\s\\]|#[^\r\n]*)*+)([a-zA-Z]{0,2})(\"\"\"|'''|\"|')")
_ESCAPE = re.compile(r"""\\(?:N\{[^}]*\}|x..|u.{4}|U.{8}|[0-7]{1,3}|[\\'"abfnrtv])""")
_IN_FIELD = re.compile(r"""[{}]|"[^"\n]*"|'[^'\n]*'""")


@dataclass(frozen=True)
class _Piece:
    gap: str  # spaces and comments before it
    prefix: str
    quote: str
    lead: str  # a backslash that skips the first line end

    @property
    def raw(self) -> bool:
        return "r" in self.prefix.lower()

    @property
    def formatted(self) -> bool:
        return "f" in self.prefix.lower()


@dataclass(frozen=True)
class _Unit:
    """One character, doubled brace or field."""

    value: str
    piece: int
    source: str | None = None  # None until it has been written


def _is_field(value: str) -> bool:
    return len(value) > 2


def _field_end(source: str, start: int) -> int:
    depth = 0
    for token in _IN_FIELD.finditer(source, start):
        depth += (token[0] == "{") - (token[0] == "}")
        if not depth:
            return token.end()
    return len(source)


def _continuation(source: str, position: int, piece: _Piece) -> str:
    found = None if piece.raw else re.compile(_CONTINUED).match(source, position)
    return found[0] if found else ""


def _read_unit(source: str, position: int, piece: _Piece) -> tuple[str, int]:
    """Its value, and where it ends."""
    first = source[position]
    if piece.formatted and first in "{}":
        if source.startswith(first * 2, position):
            return first, position + 2
        end = _field_end(source, position)
        return source[position:end], end
    if not piece.raw and (escape := _ESCAPE.match(source, position)):
        return ast.literal_eval(f'"{escape[0]}"'), escape.end()
    if first == "\r":
        return "\n", position + 1 + source.startswith("\r\n", position)
    return first, position + 1


class Concatenation:
    """One literal, or several side by side."""

    def __init__(self, source: str) -> None:
        self._pieces: list[_Piece] = []
        self._units: list[_Unit] = []
        position = 0
        while opening := _OPENING.match(source, position):
            position = self._read_piece(source, opening)
        self._template = any(piece.formatted for piece in self._pieces)
        self.outline = "".join("\0" if _is_field(u.value) else u.value for u in self._units)
        if self._template:
            self._units = [replace(unit, value=_doubled(unit.value)) for unit in self._units]
        self.value = "".join(unit.value for unit in self._units)
        self.comments = " ".join(re.findall(r"#.*", "".join(piece.gap for piece in self._pieces)))

    def _read_piece(self, source: str, opening: re.Match[str]) -> int:
        piece = _Piece(opening[1], opening[2], opening[3], "")
        piece = replace(piece, lead=_continuation(source, opening.end(), piece))
        position, shielded = opening.end() + len(piece.lead), False
        while position < len(source) and (shielded or not source.startswith(piece.quote, position)):
            value, end = _read_unit(source, position, piece)
            end += len(_continuation(source, end, piece))
            self._units.append(_Unit(value, len(self._pieces), source[position:end]))
            position, shielded = end, piece.raw and value == "\\" and not shielded
        self._pieces.append(piece)
        return position + len(piece.quote)

    def _split(self, text: str) -> list[str]:
        """Only a field that is already there stays one. Any other brace is text."""
        if not self._template:
            return list(text)
        fields = sorted({u.value for u in self._units if _is_field(u.value)}, key=len, reverse=True)
        pattern = "|".join([r"\{\{", r"\}\}", *map(re.escape, fields), "."])
        return [_doubled(value) for value in re.findall(pattern, text, re.DOTALL)]

    def spellings(self, text: str, line_end: str) -> Iterator[tuple[str, str]]:
        values = self._split(text)
        units, meant = _aligned(self._units, values), "".join(values)
        yield _written(self._pieces, units, line_end, 0), meant
        # A raw string cannot hold everything, and a field may have moved to a piece with no `f`.
        plain = [replace(piece, prefix="f" * self._template) for piece in self._pieces]
        units = [replace(unit, source=None) for unit in units]
        for caution in (0, 1, 2):
            yield _written(plain, units, line_end, caution), meant


def _doubled(value: str) -> str:
    return value * 2 if value in ("{", "}") else value


def _line_starts(values: list[str]) -> list[int]:
    return [0, *(n + 1 for n, value in enumerate(values[:-1]) if value == "\n"), len(values)]


def _aligned(old: list[_Unit], values: list[str]) -> list[_Unit]:
    """Units for the new values: the old ones wherever the text is the same."""
    was = [unit.value for unit in old]
    old_starts, starts = _line_starts(was), _line_starts(values)
    old_lines = ["".join(was[a:b]) for a, b in pairwise(old_starts)]
    lines = ["".join(values[a:b]) for a, b in pairwise(starts)]
    units: list[_Unit] = []
    for _, i, j, k, m in SequenceMatcher(None, old_lines, lines).get_opcodes():
        gone, come = old[old_starts[i] : old_starts[j]], values[starts[k] : starts[m]]
        head = _shared(gone, come)
        tail = _shared(gone[head:][::-1], come[head:][::-1])
        units += gone[:head]
        beside = gone[head : len(gone) - tail] or units[-1:] or old
        piece = beside[0].piece if beside else 0
        units += [_Unit(value, piece) for value in come[head : len(come) - tail]]
        units += gone[len(gone) - tail :]
    return units


def _shared(units: list[_Unit], values: list[str]) -> int:
    same = (unit.value == value for unit, value in zip(units, values, strict=False))
    return sum(accumulate(same, min))


def _written(pieces: list[_Piece], units: list[_Unit], line_end: str, caution: int) -> str:
    bodies: list[list[str]] = [[] for _ in pieces]
    for unit, after in pairwise([*units, _Unit("", -1)]):
        piece = pieces[unit.piece]
        # In triple quotes, a quote needs no escape unless it could help to close them.
        closing = caution or after.piece != unit.piece or after.value == unit.value
        new = unit.source or _spelled(unit.value, piece, line_end, bool(closing), caution > 1)
        bodies[unit.piece].append(new)
    return "".join(
        f"{p.gap}{p.prefix}{p.quote}{p.lead}{''.join(body)}{p.quote}"
        for p, body in zip(pieces, bodies, strict=True)
    )


def _spelled(value: str, piece: _Piece, line_end: str, closing: bool, only_ascii: bool) -> str:
    if len(value) > 1:
        return value if piece.formatted or _is_field(value) else value[0]
    if value == "\n" and len(piece.quote) == 3:
        return line_end
    if piece.raw:
        return value
    if value == piece.quote[0] and (closing or len(piece.quote) == 1):
        return f"\\{value}"
    if value == "\\" or not value.isprintable() or only_ascii:
        return value.encode("unicode_escape").decode()
    return value
