"""Values and regular expressions as JavaScript has them, since promptfoo is written in it."""

import json
import math
import re
from decimal import Decimal

from harnessopt.core.errors import Unscored

SPACE = r"\t-\r \xa0\u1680\u2000-\u200a\u2028\u2029\u202f\u205f\u3000\ufeff"
_REGEX_SECONDS = 5
_CLASSES = {"d": "0-9", "w": "A-Za-z0-9_", "s": SPACE}
_ESCAPE = r"\\(?:x[\da-fA-F]{2}|u[\da-fA-F]{4}|c[A-Za-z]|[pP]\{[\w=]+\}|k<\w+>|\d+|.)"
_TOKEN = re.compile(
    rf"(?s){_ESCAPE}|\[(?:\\.|[^\]\\])*\]|\(\?(?:[:=!]|<[=!]|<\w+>)?|"
    r"(?:[*+?]|\{\d+(?:,\d*)?\})[?+]?|."
)
_BOUNDARY = "(?:(?<![{w}]){0}[{w}])|(?<=[{w}]){1}[{w}]))"
_SPECIAL = {
    "$": r"\Z",
    ".": r"[^\n\r\u2028\u2029]",
    "[]": "(?!)",
    "[^]": "(?s:.)",
    "{": r"\{",
    r"\b": _BOUNDARY.format("(?=", "(?!", w=_CLASSES["w"]),
    r"\B": _BOUNDARY.format("(?!", "(?=", w=_CLASSES["w"]),
}


def as_string(value: object) -> str:
    """What `String(value)` gives."""
    if isinstance(value, list):
        return ",".join("" if one is None else as_string(one) for one in value)
    if isinstance(value, dict):
        return "[object Object]"
    return value if isinstance(value, str) else as_json(value)


def as_json(value: object) -> str:
    """What `JSON.stringify(value)` gives."""
    if isinstance(value, list):
        return f"[{','.join(map(as_json, value))}]"
    if isinstance(value, dict):
        return "{" + ",".join(f"{as_json(str(k))}:{as_json(v)}" for k, v in value.items()) + "}"
    if not (isinstance(value, float) and math.isfinite(value)):
        return json.dumps(value, ensure_ascii=False)
    digits = Decimal(repr(value or 0.0)).normalize()
    return format(digits, "f" if not value or 1e-6 <= abs(value) < 1e21 else "e")


def code_units(text: str) -> str:
    """The text with each character beyond U+FFFF as the two that JavaScript counts."""

    def halves(found: re.Match[str]) -> str:
        high, low = divmod(ord(found[0]) - 0x10000, 0x400)
        return chr(0xD800 + high) + chr(0xDC00 + low)

    return re.sub("[\U00010000-\U0010ffff]", halves, text)


def has_match(pattern: str, text: str, unicode: bool = False) -> bool:
    """What `RegExp(pattern).test(text)` gives, with or without the flag `u`."""
    import regex  # it can be stopped

    if re.search(r"\{\d{6,}", pattern):
        raise ValueError("the regular expression repeats too often")
    if not unicode:
        pattern, text = code_units(pattern), code_units(text)
    ours = _TOKEN.sub(lambda token: _translated(token[0], unicode), pattern)
    try:
        return bool(regex.search(ours, text, timeout=_REGEX_SECONDS))
    except (regex.error, RecursionError) as error:
        raise ValueError(f"not a regular expression ({error})") from None
    except TimeoutError:
        raise Unscored(f"the regular expression took over {_REGEX_SECONDS} seconds") from None


def _translated(token: str, unicode: bool) -> str:
    if token == "(?" or re.fullmatch(r"[*+?{].*\+", token):
        raise NotImplementedError(f"`{token}`, which JavaScript's regular expressions lack")
    if token in _SPECIAL:
        return _SPECIAL[token]
    if token.startswith("\\k<"):
        return f"(?P={token[3:-1]})"
    if token.startswith("\\"):
        return (
            _one_of([token], unicode) if token[1:].lower() in _CLASSES else _escape(token, unicode)
        )
    if token.startswith("[") and token.endswith("]"):
        one_of = _one_of(re.findall(rf"(?s){_ESCAPE}|.", token[1:-1].removeprefix("^")), unicode)
        return f"(?:(?!{one_of})(?s:.))" if token[1] == "^" else one_of
    return token


def _one_of(items: list[str], unicode: bool) -> str:
    """A pattern for one character of a class, given what stands between its brackets."""
    inside, others = "", []
    for before, item, after in zip(["", *items], items, [*items[1:], ""], strict=False):
        if ranges := _CLASSES.get(item[1:].lower()):
            others.append(f"[{'^' * item.isupper()}{ranges}]")
        elif item == "-" and all(
            one and one[1:].lower() not in _CLASSES for one in (before, after)
        ):
            inside += item  # of a range
        else:
            inside += _escape(item, unicode) if item[0] == "\\" else re.escape(item)
    return f"(?:{'|'.join(others + [f'[{inside}]'] * bool(inside))})"


def _escape(token: str, unicode: bool) -> str:
    if re.fullmatch(r"\\c[A-Za-z]", token):
        return f"\\x{ord(token[2]) % 32:02x}"
    known = re.fullmatch(r"\\(?:[xu]\w+|\d+|[bfnrtv]|)", token) or (unicode and token[1] in "pP")
    return token if known else re.escape(token[1:])
