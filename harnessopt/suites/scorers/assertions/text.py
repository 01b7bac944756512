"""The assertions that only look at the output. Each raises ValueError for an unusable value."""

import json
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any
from xml.parsers import expat

from harnessopt.core.errors import InputError
from harnessopt.core.files import YamlFile
from harnessopt.suites.scorers.assertions.javascript import SPACE, as_string, code_units, has_match
from harnessopt.suites.scorers.assertions.schemas import any_fits

Check = Callable[[str, Any, float | None], bool]  # of the output, its value and its threshold
_MOST_TRIED = 200  # places at which JSON might start
_LONGEST_LOOSE = 20_000  # characters of an object that is not quite JSON
_ITEM = re.compile(r'[\s,]*(?:"((?:\\["\\]|""|[^"])*+)"\s*(?=,|$)|([^",\s][^,]*)|\Z)')
_COMMENT = re.compile(r'("(?:\\.|[^"\\\n])*"|://)|//')
_EXPONENT = re.compile(r"""("[^"]*"|'[^']*')|(?<![\w.])\d{1,20}(?:\.\d+)?[eE][-+]?\d\d?\b""")


def _text(value: Any) -> str:
    if isinstance(value, int | float):
        raise NotImplementedError("a value that promptfoo too needs in quotes")
    if not isinstance(value, str):
        raise ValueError("its value must be text")
    return value


def _filled(value: Any) -> Any:
    if value in (None, "", []):
        raise ValueError("it has no value")
    return value


def listed_values(value: Any) -> list[Any]:
    """A list, or the items of a text such as `a, "1,250"`."""
    if isinstance(value, list):
        return value
    items, end = [], 0
    while end < len(_text(value)):
        if not (found := _ITEM.match(value, end)):
            raise ValueError("a quoted item must end with its quote, and then a comma")
        if found[1] is not None:
            items.append(re.sub(r'\\(["\\])|"(")', r"\1\2", found[1]))
        items, end = items + [(found[2] or "").strip()] * bool(found[2]), found.end()
    return items


def _same(wanted: Any, got: Any) -> bool:
    """Whether they are equal JSON, in which `true` is not 1."""
    if isinstance(wanted, dict) and isinstance(got, dict):
        return wanted.keys() == got.keys() and all(_same(wanted[key], got[key]) for key in got)
    if isinstance(wanted, list) and isinstance(got, list):
        return len(wanted) == len(got) and all(map(_same, wanted, got))
    return bool(wanted == got) and isinstance(wanted, bool) == isinstance(got, bool)


def _equals(output: str, value: Any, _: object) -> bool:
    if value is None:
        raise ValueError("it has no value")
    if isinstance(value, dict | list):
        return any(_same(value, parsed) for parsed in _whole_json(output))
    return output == as_string(value)


def _containing(quantifier: Callable[[list[bool]], bool] | None, fold: bool) -> Check:
    def check(output: str, value: Any, _: object) -> bool:
        if not quantifier and isinstance(value, dict | list | bool):
            _text(value)
        wanted = map(as_string, listed_values(_filled(value)) if quantifier else [_filled(value)])
        found = [one.lower() in output.lower() if fold else one in output for one in wanted]
        return (quantifier or all)(found)

    return check


def _no_constant(name: str) -> None:
    raise ValueError(name)


_DECODER = json.JSONDecoder(parse_constant=_no_constant)


def _whole_json(output: str) -> Iterator[Any]:
    try:
        yield _DECODER.decode(output)
    except (ValueError, RecursionError):
        return


def _inner_json(output: str) -> Iterator[Any]:
    """The objects in the output. Like promptfoo, it takes no array, and is lenient."""
    end = 0
    for _ in range(_MOST_TRIED):
        if (start := output.find("{", end, -1)) < 0:
            return
        try:
            value, end = _DECODER.raw_decode(output, start)
        except (ValueError, RecursionError):
            value, length = _loose_object(output[start : start + _LONGEST_LOOSE])
            end = start + length
        if value is not None:
            yield value


def _loose_object(text: str) -> tuple[Any, int]:
    """The object that the text starts with, read as YAML with its braces closed, and its length."""
    depth = 0
    for brace in re.finditer("[{}]", text):
        if not (depth := depth + (1 if brace[0] == "{" else -1)):
            text = text[: brace.end()]
            break
    closed = _COMMENT.sub(lambda found: found[1] or "#", text + "}" * depth).replace("\t", " ")
    closed = _EXPONENT.sub(lambda found: found[1] or f"{float(found[0]):f}", closed)
    with suppress(InputError, RecursionError):
        return YamlFile(closed, "output", typed=True, repeats=True).data, len(text)
    return None, 1


def _json(values: Callable[[str], Iterator[Any]]) -> Check:
    def check(output: str, schema: Any, _: object) -> bool:
        if schema is None:
            return any(True for _ in values(output))
        return any_fits(schema, values(output), check_schema=not output)  # when the suite is read

    return check


def _is_xml(output: str, value: Any, _: object) -> bool:
    if value is not None:
        raise NotImplementedError("required elements")

    def refuse_definitions(*doctype: object) -> None:
        if doctype[-1]:
            raise ValueError("it has an internal subset")

    parser = expat.ParserCreate(namespace_separator=" ")
    parser.StartDoctypeDeclHandler = refuse_definitions
    try:
        return bool(parser.Parse(output, True))
    except (expat.ExpatError, ValueError):
        return False


def _levenshtein(output: str, value: Any, threshold: float | None) -> bool:
    wanted, output = code_units(_text(value)), code_units(output)
    most = 5 if threshold is None else threshold
    if abs(len(wanted) - len(output)) > most:
        return False
    row = list(range(len(wanted) + 1))
    for number, letter in enumerate(output, 1):
        above, row = row, [number]
        for n, other in enumerate(wanted):
            row.append(min(row[n] + 1, above[n + 1] + 1, above[n] + (letter != other)))
    return row[-1] <= most


def _word_count(output: str, value: Any, _: object) -> bool:
    count = len(re.findall(f"[^{SPACE}]+", output))
    try:
        if isinstance(value, dict) and value.keys() & {"min", "max"}:
            return float(value.get("min", 0)) <= count <= float(value.get("max", count))
        return count == float(value)
    except (TypeError, ValueError):
        raise ValueError("its value is a number, or {min: ..., max: ...}") from None


CHECKS: dict[str, Check] = {
    "equals": _equals,
    **{
        f"{'i' * fold}contains{ending}": _containing(quantifier, fold)
        for fold in (False, True)
        for ending, quantifier in (("", None), ("-any", any), ("-all", all))
    },
    "starts-with": lambda output, value, _: output.startswith(_text(_filled(value))),
    "regex": lambda output, value, _: has_match(_text(_filled(value)), output),
    "is-json": _json(_whole_json),
    "contains-json": _json(_inner_json),
    "is-xml": _is_xml,
    "levenshtein": _levenshtein,
    "word-count": _word_count,
}
