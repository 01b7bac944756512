"""Limits that all readers share. Each is checked before the work that it bounds is done."""

import re
import tomllib
from collections.abc import Iterable
from typing import Any

import yaml

from harnessopt.core.errors import InputError

MEGABYTE = 2**20
MAX_DEPTH = 100
MAX_LINE = 64 * MEGABYTE
MAX_YAML_BYTES = 8 * MEGABYTE
MAX_YAML_SCALAR = 4 * MEGABYTE
MAX_YAML_VALUES, MAX_YAML_CHARACTERS = 2_000_000, 256 * MEGABYTE  # with aliases expanded
_BREAKS = (b"\n", b"\r", b"},")  # the last, for a list of records that is written on one line
_KEY_PART = r"""[ \t]*+(?:[\w-]++|"(?:[^"\\\n]|\\.)*+"|'[^'\n]*+')[ \t]*+"""
_DEEP_KEY = re.compile(rf"(?m)(?:^|[\[{{,])(?:{_KEY_PART}\.){{{MAX_DEPTH}}}")


def too_deep(name: str, line: int = 1) -> InputError:
    return InputError(f"{name}:{line}: nested more than {MAX_DEPTH} deep")


def require_short_lines(data: bytes, name: str) -> None:
    """Refuse an overlong line. It reads bytes, since text may take four times the memory."""
    start = 0
    while len(data) - start > MAX_LINE:
        end = max(data.rfind(mark, start, start + MAX_LINE + 1) for mark in _BREAKS)
        if end < 0:
            line = data.count(b"\n", 0, start) + 1
            raise InputError(f"{name}:{line}: the line is longer than {MAX_LINE // MEGABYTE} MB")
        start = end + 1


def parse_toml(text: str) -> dict[str, Any]:
    """Parse TOML. A key of too many parts raises `RecursionError`: tomllib would fill memory."""
    if _DEEP_KEY.search(text):
        raise RecursionError(f"nested more than {MAX_DEPTH} deep")
    return tomllib.loads(text)


def require_bounded_yaml(text: str, name: str) -> None:
    """Refuse YAML that would expand past the limits. It raises `YAMLError` too.

    It builds nothing, so it is quick whatever the aliases stand for.
    """
    if len(text) > MAX_YAML_BYTES:
        raise InputError(f"{name}: larger than the limit of {MAX_YAML_BYTES // MEGABYTE} MB")
    if yaml.__with_libyaml__:
        # It is many times faster, but words its errors another way, and differs on a few texts.
        try:
            return _measure(yaml.parse(text, yaml.CSafeLoader), name)
        except yaml.MarkedYAMLError as error:
            if error.problem_mark and "nesting depth" in str(error.problem):  # it reads ahead
                raise too_deep(name, error.problem_mark.line + 1) from None
        except (yaml.YAMLError, UnicodeError):
            pass
    return _measure(yaml.parse(text, yaml.SafeLoader), name)


def _measure(events: Iterable[Any], name: str) -> None:
    values = characters = deepest = 0  # the last, within the innermost open collection
    around: list[tuple[str | None, int, int, int]] = []
    anchors: dict[str | None, tuple[int, int, int]] = {}  # values, characters and height
    for event in events:
        if isinstance(event, yaml.ScalarEvent):
            size = anchors[event.anchor] = (1, len(event.value), 0)
            if size[1] > MAX_YAML_SCALAR:
                raise _past(event, name, f"a value is longer than {MAX_YAML_SCALAR:,} characters")
        elif isinstance(event, yaml.AliasEvent):
            size = anchors.get(event.anchor, (1, 0, 0))
        elif isinstance(event, yaml.CollectionStartEvent):
            around.append((event.anchor, values, characters, deepest))
            anchors[event.anchor] = (1, 0, MAX_DEPTH + 1)  # to an alias inside it, it has no end
            size, deepest = (1, 0, 0), 0
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, had_values, had_characters, outer = around.pop()
            anchors[anchor] = (
                values - had_values,
                characters - had_characters,
                deepest - len(around),
            )
            deepest = max(deepest, outer)
            continue
        else:
            continue
        values, characters = values + size[0], characters + size[1]
        if (deepest := max(deepest, len(around) + size[2])) > MAX_DEPTH:
            raise too_deep(name, event.start_mark.line + 1)
        if values > MAX_YAML_VALUES:
            raise _past(event, name, f"expands to more than {MAX_YAML_VALUES:,} values")
        if characters > MAX_YAML_CHARACTERS:
            raise _past(event, name, f"expands to more than {MAX_YAML_CHARACTERS:,} characters")


def _past(event: Any, name: str, cause: str) -> InputError:
    return InputError(f"{name}:{event.start_mark.line + 1}: {cause}")
