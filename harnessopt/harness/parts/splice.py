"""Reading a part out of its file, and putting a new one in with every other byte left alone."""

from contextlib import suppress
from itertools import chain

from yaml import YAMLError

from harnessopt.core.errors import InputError
from harnessopt.core.limits import MEGABYTE, require_bounded_yaml, too_deep
from harnessopt.harness.encoding import Saved
from harnessopt.harness.parts import in_json, in_python, in_yaml
from harnessopt.harness.parts.base import Literal, Misplaced, steps_of

MAX_HOST_BYTES = MEGABYTE
_FORMATS = {
    "py": in_python.locate,
    "yaml": in_yaml.locate,
    "yml": in_yaml.locate,
    "json": in_json.locate,
    "jsonc": in_json.locate,
}


def _locate(text: str, path: str, key: str) -> Literal:
    if len(text) > MAX_HOST_BYTES:
        raise InputError(f"{path}: a file with parts may hold at most 1 MB")
    locate = _FORMATS[path.rsplit(".", 1)[1].lower()]
    if locate is in_yaml.locate:
        with suppress(YAMLError):  # it has its own words for that
            require_bounded_yaml(text, path)
    try:
        return locate(text, steps_of(key))
    except Misplaced as error:
        raise InputError(f"{path}:{error.line}: cannot use {key} as a component: {error}") from None
    except RecursionError:
        raise too_deep(path) from None


def read_part(data: bytes, path: str, key: str) -> tuple[str, str]:
    """A part's value, and its source text in the file."""
    text = Saved.of(data).text
    literal = _locate(text, path, key)
    return literal.value, text[literal.start : literal.end]


def write_part(data: bytes, path: str, key: str, value: str, source: str = "") -> bytes:
    """The file with a new value for the part.

    `source` is how this value was once written, which makes a revert exact.
    """
    saved = Saved.of(data)
    old = _locate(saved.text, path, key)
    known = [(source, value)] if source else []
    for spelling, meant in chain(known, old.spellings(value, saved.line_end)):
        # A spelling is used only once the file reads back with that string in just that place.
        with suppress(InputError, UnicodeEncodeError):
            written = saved.encode(saved.text[: old.start] + spelling + saved.text[old.end :])
            new = _locate(Saved.of(written).text, path, key)
            place = (old.start, old.start + len(spelling))
            if ((new.start, new.end), new.value, new.comments) == (place, meant, old.comments):
                return written
    raise InputError(f"{path} cannot hold that text as {key}")


def outside_parts(data: bytes, path: str, keys: list[str]) -> list[str | bytes]:
    """All that an edit to these parts must leave as it is."""
    saved, position = Saved.of(data), 0
    kept: list[str | bytes] = [saved.mark]
    for literal in sorted((_locate(saved.text, path, key) for key in keys), key=lambda x: x.start):
        kept += [saved.encode(saved.text[position : literal.start]), literal.comments]
        position = literal.end
    return [*kept, saved.encode(saved.text[position:])]
