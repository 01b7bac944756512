"""The assertions that only look at the output. Each raises ValueError for an unusable value."""

import json
import re
from collections.abc import Callable, Iterator
from typing import Any
from xml.etree import ElementTree

from harnessopt.core.errors import Unscored
from harnessopt.core.nouns import as_text

Check = Callable[[str, Any, float | None], bool]  # of the output, its value and its threshold
_REGEX_SECONDS = 5
_MOST_TRIED = 200  # places at which JSON might start


def _text(value: Any) -> str:
    if value in (None, "") or isinstance(value, dict | list):
        raise ValueError("its value must be text")
    return as_text(value)


def _equals(output: str, value: Any, _: object) -> bool:
    if value is None:
        raise ValueError("it has no value")
    if isinstance(value, dict | list):
        return any(parsed == value for parsed in _whole_json(output))
    return output.strip() == as_text(value).strip()


def _containing(quantifier: Callable[[list[bool]], bool] | None, fold: bool) -> Check:
    def check(output: str, value: Any, _: object) -> bool:
        if quantifier and not isinstance(value, list):
            value = [part.strip() for part in _text(value).split(",") if part.strip()]
        wanted = list(map(_text, (value or [None]) if quantifier else [value]))
        found = [one.lower() in output.lower() if fold else one in output for one in wanted]
        return (quantifier or all)(found)

    return check


def _regex(output: str, value: Any, _: object) -> bool:
    import regex  # reads JavaScript's named groups, and can be stopped

    if re.search(r"\{\d{6,}", pattern := _text(value)):
        raise ValueError("the regular expression repeats too often")
    try:
        return bool(regex.search(pattern, output, regex.ASCII, timeout=_REGEX_SECONDS))
    except (regex.error, RecursionError) as error:
        raise ValueError(f"not a regular expression ({error})") from None
    except TimeoutError:
        raise Unscored(f"a regex assertion took over {_REGEX_SECONDS} seconds") from None


def _no_constant(name: str) -> None:
    raise ValueError(name)


_DECODER = json.JSONDecoder(parse_constant=_no_constant)


def _whole_json(output: str) -> Iterator[Any]:
    try:
        yield _DECODER.decode(output)
    except (ValueError, RecursionError):
        return


def _inner_json(output: str) -> Iterator[Any]:
    end = 0
    for _ in range(_MOST_TRIED):
        if not (start := re.compile(r"[{\[]").search(output, end)):
            return
        try:
            value, end = _DECODER.raw_decode(output, start.start())
            yield value
        except (ValueError, RecursionError):
            end = start.end()


def _json(values: Callable[[str], Iterator[Any]]) -> Check:
    def check(output: str, schema: Any, _: object) -> bool:
        if schema is None:
            return any(True for _ in values(output))
        import jsonschema  # type: ignore[import-untyped,unused-ignore]
        from referencing import Registry
        from referencing.exceptions import Unresolvable

        if not isinstance(schema, dict):
            raise ValueError("its value must be a JSON Schema")
        kind = jsonschema.validators.validator_for(schema, jsonschema.Draft7Validator)
        try:
            if not output:  # when the suite is read
                kind.check_schema(schema)
            # With a registry of its own, it fetches no address that the schema names.
            return any(map(kind(schema, registry=Registry()).is_valid, values(output)))
        except jsonschema.SchemaError as error:
            raise ValueError(f"not a JSON Schema ({error.message[:200]})") from None
        except (Unresolvable, RecursionError) as error:
            raise Unscored(f"the JSON Schema cannot be followed: {str(error)[:200]}") from None

    return check


def _is_xml(output: str, value: Any, _: object) -> bool:
    if value is not None:
        raise NotImplementedError("required elements")
    try:
        return "<!ENTITY" not in output and ElementTree.fromstring(output.strip()) is not None
    except (ElementTree.ParseError, ValueError):
        return False


def _levenshtein(output: str, value: Any, threshold: float | None) -> bool:
    wanted, most = _text(value), 5 if threshold is None else threshold
    if abs(len(wanted) - len(output)) > most:
        return False
    row = list(range(len(wanted) + 1))
    for number, letter in enumerate(output, 1):
        above, row = row, [number]
        for n, other in enumerate(wanted):
            row.append(min(row[n] + 1, above[n + 1] + 1, above[n] + (letter != other)))
    return row[-1] <= most


def _word_count(output: str, value: Any, _: object) -> bool:
    count = len(output.split())
    try:
        if isinstance(value, dict) and value.keys() & {"min", "max"}:
            return int(value.get("min", 0)) <= count <= int(value.get("max", count))
        return count == int(value)
    except (TypeError, ValueError):
        raise ValueError("its value is a number, or {min: ..., max: ...}") from None


CHECKS: dict[str, Check] = {
    "equals": _equals,
    **{
        f"{'i' * fold}contains{ending}": _containing(quantifier, fold)
        for fold in (False, True)
        for ending, quantifier in (("", None), ("-any", any), ("-all", all))
    },
    "starts-with": lambda output, value, _: output.startswith(_text(value)),
    "regex": _regex,
    "is-json": _json(_whole_json),
    "contains-json": _json(_inner_json),
    "is-xml": _is_xml,
    "levenshtein": _levenshtein,
    "word-count": _word_count,
}
