"""JSON Schema as promptfoo checks it: with formats, `nullable` and JavaScript's patterns."""

import calendar
import ipaddress
import re
from collections.abc import Callable, Iterable, Iterator
from functools import cache, partial
from typing import Any

from harnessopt.core.errors import Unscored
from harnessopt.suites.scorers.assertions.javascript import has_match

_ATOM, _LABEL = r"[\w!#$%&'*+/=?^`{|}~-]+", r"(?!-)[a-z\d-]{1,63}(?<!-)"
_IN_URI = r"(?:[\w.~!$&'()*+,;=:@/?\[\]-]|%[\da-f]{2})"
_POINTER = r"(?:/(?:[^~/]|~[01])*)*"
_PATTERNS = {
    "email": rf"{_ATOM}(?:\.{_ATOM})*@{_LABEL}(?:\.{_LABEL})+",
    "hostname": rf"(?=.{{1,253}}\.?$){_LABEL}(?:\.{_LABEL})*\.?",
    "uri": rf"[a-z][a-z\d+.-]*:{_IN_URI}+(?:#{_IN_URI}*)?",
    "uri-reference": rf"{_IN_URI}*(?:#{_IN_URI}*)?",
    "uri-template": r"(?:[^\x00- \"'<>%\\^`{|}]|%[\da-f]{2}|\{[+#./;?&]?[\w%,:*]+\})*",
    "url": r"(?:https?|ftp)://(?:[^\s/@]+@)?(?:[^\s/.:@]+\.)+[^\s/.:@]+(?::\d{2,5})?(?:/\S*)?",
    "uuid": r"(?:urn:uuid:)?[\da-f]{8}(?:-[\da-f]{4}){3}-[\da-f]{12}",
    "duration": r"P(?:\d+W|(?=.)(?:\d+Y)?(?:\d+M)?(?:\d+D)?(?:T(?=.)(?:\d+H)?(?:\d+M)?(?:\d+S)?)?)",
    "json-pointer": _POINTER,
    "relative-json-pointer": rf"(?:0|[1-9]\d*)(?:#|{_POINTER})",
    "byte": r"(?:[a-z\d+/]{4})*(?:[a-z\d+/]{2}==|[a-z\d+/]{3}=)?",
}
_CLOCK = r"(?:(?:[01]\d|2[0-3]):[0-5]\d:[0-5]\d|23:59:60)(?:\.\d+)?"
_ZONE = r"(?:z|[+-](?:[01]\d|2[0-3])(?::?[0-5]\d)?)"
_PATTERNS |= {"time": _CLOCK + _ZONE, "iso-time": f"{_CLOCK}{_ZONE}?"}


def _matches(pattern: str, text: str) -> bool:
    return bool(re.fullmatch(pattern, text, re.ASCII | re.IGNORECASE))


def _is_dated(rest: str, text: str) -> bool:
    """Whether the text is a day of the calendar, followed by a match for `rest`."""
    if not _matches(rf"\d{{4}}-(?:0[1-9]|1[0-2])-\d\d{rest}", text):
        return False
    year, month, day = map(int, text[:10].split("-"))
    return 1 <= day <= calendar.monthrange(year or 400, month)[1]


_FORMATS: dict[str, Callable[[str], object]] = {
    **{name: partial(_matches, pattern) for name, pattern in _PATTERNS.items()},
    "date": partial(_is_dated, ""),
    "date-time": partial(_is_dated, rf"[t\s]{_PATTERNS['time']}"),
    "iso-date-time": partial(_is_dated, rf"[t\s]{_PATTERNS['iso-time']}"),
    "ipv4": ipaddress.IPv4Address,
    "ipv6": lambda text: "%" not in text and ipaddress.IPv6Address(text),
    "regex": lambda text: has_match(f"(?:{text})|", ""),
}


def _has_format(name: str, value: object) -> bool:
    if name in ("int32", "int64") and isinstance(value, int | float):
        return value % 1 == 0 and (name == "int64" or -(2**31) <= value < 2**31)
    try:
        return not (isinstance(value, str) and name in _FORMATS) or bool(_FORMATS[name](value))
    except (ValueError, NotImplementedError):
        return False


@cache
def _validator(draft: Any) -> Any:
    """A draft's validator, with the keywords that promptfoo reads another way."""
    from jsonschema import ValidationError, validators  # type: ignore[import-untyped,unused-ignore]

    def keyword(holds: Callable[[Any, Any], bool]) -> Callable[..., list[Any]]:
        return lambda _, given, value, __: [] if holds(given, value) else [ValidationError("")]

    def typed(validator: Any, types: Any, value: Any, schema: Any) -> Iterator[Any]:
        if not (value is None and schema.get("nullable") is True):
            yield from draft.VALIDATORS["type"](validator, types, value, schema)

    pattern = keyword(lambda given, one: not isinstance(one, str) or has_match(given, one, True))
    own = {"format": keyword(_has_format), "pattern": pattern, "type": typed}
    return validators.create(  # unlike the draft's own, it reads what stands beside a `$ref`
        draft.META_SCHEMA, draft.VALIDATORS | own, type_checker=draft.TYPE_CHECKER
    )


def any_fits(schema: object, values: Iterable[Any], check_schema: bool) -> bool:
    """Whether one of the values is valid. Raises ValueError for what is no schema."""
    import jsonschema  # type: ignore[import-untyped,unused-ignore]
    from referencing import Registry
    from referencing.exceptions import Unresolvable

    if not isinstance(schema, dict):
        raise ValueError("its value must be a JSON Schema")
    draft = jsonschema.validators.validator_for(schema, jsonschema.Draft7Validator)
    try:
        if check_schema:
            draft.check_schema(schema, format_checker=None)
        schema = {key: one for key, one in schema.items() if key != "$schema"}
        # With a registry of its own, it fetches no address that the schema names.
        return any(map(_validator(draft)(schema, registry=Registry()).is_valid, values))
    except jsonschema.SchemaError as error:
        raise ValueError(f"not a JSON Schema ({error.message[:200]})") from None
    except (Unresolvable, RecursionError, ValueError, NotImplementedError, re.error) as error:
        raise Unscored(f"the JSON Schema cannot be followed: {str(error)[:200]}") from None
