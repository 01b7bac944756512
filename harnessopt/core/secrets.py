"""Taking secrets out of text before it is stored or sent.

Every pattern starts at a literal or at the start of a word, and what it can scan in vain is
bounded, so the time is linear in the length of the text.
"""

import json
import os
import re
from collections.abc import Callable
from typing import Any

from harnessopt.core.charset import encoding_of

MASK = "[REDACTED]"
# A shorter value of a secret-named variable, such as "1" or "true", is a switch.
SHORTEST_VARIABLE = 8

# A word starts here, or after an escaped line break, as in JSON inside a log.
_START = r"(?:(?<![\w-])|(?<=\\[nrt]))"
_SHAPES = (
    r"(?:sk|xai|pplx|csk|nvapi)-(?=[a-z-]{0,40}[0-9A-Z_])[\w-]{20,}",  # model providers
    r"(?:gsk|hf|r8|npm|gh[pousr]|dop_v1|shpat|whsec)_[A-Za-z0-9]{24,}",
    r"(?:github_pat_|lsv2_|glpat-|pypi-AgE|tvly-|GOCSPX-|hvs\.|ya29\.)[\w-]{20,}",
    r"[sr]k_(?:live|test)_[A-Za-z0-9]{10,}",  # Stripe
    r"(?:AKIA|ASIA|ABIA|ACCA)[0-9A-Z]{16,}",  # AWS
    r"AIza[\w-]{30,}",  # Google
    r"(?:xox[abeprs]|xapp)-[\w-]{10,}",  # Slack
    r"SG\.[\w-]{16,64}\.[\w-]{16,}",  # SendGrid
    r"eyJ[\w-]{8,4096}\.[\w-]{8,}(?:\.[\w-]*)?",  # JWT
)
_SHAPED = re.compile(f"{_START}(?:{'|'.join(_SHAPES)})", re.ASCII)
# A key whose end was cut off is masked as far as its body runs.
_PRIVATE_KEY = re.compile(
    r"-----BEGIN [A-Z0-9 ]{0,40}PRIVATE KEY(?: BLOCK)?-----"
    r"(?:[\w\s+/=\\:,.→]|-(?!----))*(?:-----END [A-Z0-9 ]{0,60}-----)?"
)
# Each of these keeps its first group and masks the rest.
_AFTER_A_LEAD = (
    re.compile(r"(://[^\s/:@\"']{0,256}:)(?![$<{\[])[^\s/\"']{1,256}(?=@)"),
    re.compile(r"(://)[\w-]{20,256}(?=@)"),
    re.compile(r"(hooks\.slack\.com/services/|discord(?:app)?\.com/api/webhooks/)[\w/-]{16,}"),
    re.compile(
        r"(authorization\\?[\"']?[ \t]{0,8}[:=][ \t]{0,8}\\?[\"']?"
        r"(?:(?:bearer|basic|token|apikey) {1,8}|(?=[a-z]{0,40}\d)))[\w.~+/=-]{6,}",
        re.IGNORECASE,
    ),
    re.compile(r"(\b[Bb]earer )(?=[A-Za-z._-]{0,64}\d)[\w.~+/=-]{16,}"),
    re.compile(r"(\b(?:[Ss]et-)?[Cc]ookie: )[\w.-]{1,128}=[^\r\n\"'\\]+"),
    re.compile(r"(\bcurl\b[^\n]{0,200}? (?:-u|--user) [\"']?[^\s:]{1,64}:)(?![$<{\[])[^\s\"']+"),
)
_WORDS = (
    r"pass(?:word|wd|phrase)|[_-](?:pass|pwd)|secret|token|credentials?"
    r"|(?:api|access|secret|private|signing|encryption|license|master|account)[_-]?key"
)
_SECRET_NAME = re.compile(f"(?:{_WORDS}|authorization|cookie)$", re.IGNORECASE)
_SECRET_VARIABLE = re.compile(r"PASSW(?:OR)?D|SECRET|(?:TOKEN|_KEY|APIKEY|_PASS|_PAT)(?:_\d+)?$")
_ASSIGNMENT = re.compile(
    rf"(?P<lead>(?P<name>{_WORDS})"
    r"(?P<sign>\\?[\"']?\]?[ \t]{0,8}(?:=>|:=|[:=])[ \t]{0,8}"
    r"|(?: is | )(?![^\s=:]{0,64}[=:])))"
    r"(?:(?P<quote>\\?[\"'`])(?P<quoted>[^\r\n]{1,1024}?)(?P=quote)"
    r"|(?P<open>\\?[\"'`]?)(?P<bare>[^\s\"'`\\&,;]+))",
    re.IGNORECASE,
)
_PLACEHOLDER = re.compile(
    r"[$<{%(\[=*]|\.\.\.|x+$|(?:none|null|nil|true|false|undefined|str|string|required)$",
    re.IGNORECASE,
)
_EXPRESSION = re.compile(r"[A-Za-z_][\w.]{0,200}[(\[]|(?:[A-Za-z_]+\.)*[A-Za-z_]+[).:\]}!?]*$")

# The last is the JWT that tutorials show, whose subject is 1234567890.
_MADE_UP = re.compile(r"example|your|xxxx|\.eyJzdWIiOiIxMjM0NTY3ODkw", re.IGNORECASE)
_URL_PASSWORD = re.compile(r"://[^\s/:@\"']{0,256}:(?![$<{\[%])([^\s/\"']{8,256})@")

_remembered: set[str] = set()
_key_variables: set[str] = set()


def remember(value: str) -> None:
    """Treat a value as a secret from now on, whether or not it is in the environment."""
    _remembered.add(value)


def remember_variable(name: str) -> str:
    """Treat what this variable holds as a key, whatever it is called. Returns the name."""
    _key_variables.add(name)
    return name


def is_secret_variable(name: str) -> bool:
    return bool(_SECRET_VARIABLE.search(name.upper()))


class OwnKeys:
    """The keys in our environment, for text that must otherwise stay exactly as it is."""

    def __init__(self) -> None:
        self.values = sorted(filter(_could_be_key, _variables()), key=len, reverse=True)
        self._in_json = [json.dumps(value)[1:-1] for value in self.values]

    def masked_json(self, value: Any) -> tuple[Any, str]:
        """The value without them, and its JSON."""
        text = json.dumps(value)
        if not any(key in text for key in self._in_json):
            return value, text
        masked = _strings_changed(value, lambda string: _replaced(string, self.values))
        return masked, json.dumps(masked)


def keys_in(text: str) -> list[str]:
    """The keys in a text: our own, and whatever is surely one. `redact` masks the doubtful too."""
    shaped = [key for key in _SHAPED.findall(text) if not _MADE_UP.search(key)]
    private = [key for key in _PRIVATE_KEY.findall(text) if re.search(r"[\w+/]{60}", key)]
    found = [key for key in OwnKeys().values if key in text]
    found += [key for key in (*shaped, *private) if len({*key}) >= 12]
    found += [one for one in _URL_PASSWORD.findall(text) if _is_real_password(one)]
    return sorted(found, key=len, reverse=True)


def _is_real_password(value: str) -> bool:
    return _is_mixed(value) and not _MADE_UP.search(value) and not _is_password(value)


def without_keys(text: str) -> str:
    return _replaced(text, keys_in(text))


def new_keys(data: bytes, before: bytes) -> dict[bytes, bytes]:
    """The keys that a file has gained, each with its mask, as the file encodes them."""
    encoding = encoding_of(data)
    keys = (key.encode(encoding, "replace") for key in keys_in(data.decode(encoding, "replace")))
    return {key: MASK.encode(encoding) for key in keys if key in data and key not in before}


def without_new_keys(data: bytes, before: bytes) -> bytes:
    for key, mask in new_keys(data, before).items():
        data = data.replace(key, mask)
    return data


def _could_be_key(value: str) -> bool:
    """Whether a value is unlike a word such as `postgres` or a path, which honest text holds."""
    long = len(value) >= 12 or (len(value) >= SHORTEST_VARIABLE and _is_mixed(value))
    return long and not (value.startswith("/") and os.path.exists(value))


def _replaced(text: str, keys: list[str]) -> str:
    for key in keys:
        text = text.replace(key, MASK)
    return text


def _strings_changed(value: Any, change: Callable[[str], str]) -> Any:
    if isinstance(value, dict):
        return dict(_strings_changed(list(value.items()), change))
    if isinstance(value, list | tuple):
        return [_strings_changed(item, change) for item in value]
    return change(value) if isinstance(value, str) else value


def redact(text: str) -> str:
    """Return `text` with each secret that we can recognize replaced by `[REDACTED]`."""
    return _redact(text, _own_secrets())


def redacted(value: Any) -> Any:
    """Return a copy of a JSON value with no secret in any string, key or secret-named field."""
    own = _own_secrets()
    return _walk(value, lambda text: _redact(text, own))


def _walk(value: Any, clean: Callable[[str], str], name: Any = "") -> Any:
    if isinstance(value, str):
        named = isinstance(name, str) and _SECRET_NAME.search(name[-32:])
        return MASK if named and _is_literal(value, name) else clean(value)
    if isinstance(value, dict):
        label = {"value": value.get("name", value.get("key"))}  # as in a list of variables
        return {_walk(k, clean): _walk(v, clean, label.get(k) or k) for k, v in value.items()}
    if isinstance(value, list | tuple):
        flags = (item if isinstance(item, str) and item[:2] == "--" else name for item in value)
        return [_walk(item, clean, by) for item, by in zip(value, [name, *flags], strict=False)]
    return value


def _variables() -> set[str]:
    names = (name for name in os.environ if name in _key_variables or is_secret_variable(name))
    return {os.environ.get(name, "").strip() for name in names}


def _own_secrets() -> list[str]:
    """The secrets in our variables and `.env` files, longest first: one may hold another."""
    values = _variables() | _remembered
    return sorted((v for v in values if len(v) >= SHORTEST_VARIABLE), key=len, reverse=True)


def _redact(text: str, own: list[str]) -> str:
    text = _SHAPED.sub(MASK, _PRIVATE_KEY.sub(MASK, _replaced(text, own)))
    for pattern in _AFTER_A_LEAD:
        text = pattern.sub(rf"\g<1>{MASK}", text)
    return _ASSIGNMENT.sub(_mask_assignment, text)


def _mask_assignment(found: re.Match[str]) -> str:
    value, name = found["quoted"] or found["bare"], found["name"]
    if not _is_literal(value, name) or not _is_assigned(found, value):
        return found[0]
    quote = found["quote"] or ""
    return f"{found['lead']}{quote or found['open']}{MASK}{quote}"


def _is_assigned(found: re.Match[str], value: str) -> bool:
    """Tell a secret given to a name from code (`token = next(x)`) and prose (`a secret plan`)."""
    sign = found["sign"]
    before = found.string[max(found.start() - 40, 0) : found.start()]
    if sign in (" ", " is "):
        if re.search(r"(?:^|\s)--[\w-]*$", before):
            return not value.startswith("-")
        return len(value) >= 6 and _is_mixed(value) and not _EXPRESSION.match(value)
    if found["quote"] or found["open"]:
        return True
    # As in a shell, an .env file or a query string, where even a plain word is a value.
    passed_on = re.search(r"[(,]\s*\w*$", before) or re.search(r"[.(\[)]", value)
    if sign == "=" and not passed_on and value.lower() not in (before + found["name"]).lower():
        return True
    if _EXPRESSION.match(value):
        # A plain word alone after `password:` is YAML; more words make it prose.
        ends_line = found.string[found.end() : found.end() + 1] in ("", "\n", "\r")
        return sign == ": " and _is_password(found["name"]) and ends_line and value.isalpha()
    return True


def _is_literal(value: str, name: str) -> bool:
    """Rule out placeholders, and what a "token" holds in a parser or a count."""
    if not value.strip() or (_PLACEHOLDER.match(value) and not (value[0] in "$%*" and _odd(value))):
        return False
    if _is_password(name):
        return len(value) >= 3
    return len(value) >= 8 or (len(value) >= 6 and _is_mixed(value))


def _odd(value: str) -> bool:
    """Whether a value that starts like `$NAME`, `%s` or `***` is none of them."""
    return not re.match(r"\$[{(]|\$[A-Za-z_]+\d?\W*$|%[s(]|%\w+%|\*+$", value)


def _is_password(name: str) -> bool:
    return bool(re.search(r"pass|pwd", name, re.IGNORECASE))


def _is_mixed(value: str) -> bool:
    return any(c.isdigit() for c in value) and any(c.isalpha() for c in value)
