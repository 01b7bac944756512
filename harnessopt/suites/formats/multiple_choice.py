"""Questions with choices: where a row keeps them, and how its target names the right one."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from string import ascii_uppercase
from typing import Any

from harnessopt.core.nouns import as_text
from harnessopt.suites.columns import column_name, listed_in

_LISTS = ("choices", "options", "endings")
_NUMBERED = re.compile(r"(?:option|choice|answer|ending|sol|op)_?[a-j\d]|[a-j]")
_LETTERED = re.compile(r"(?s)(\b|\\n)A[).:].+(\b|\\n)B[).:]")
_ASK = "\n\nAnswer with the letter of your choice."


@dataclass(frozen=True)
class Options:
    """A row's choices."""

    texts: list[str]
    labels: list[str]  # where the file gives them
    columns: list[str]

    @property
    def letters(self) -> list[str]:
        return list(ascii_uppercase[: len(self.texts)])


# The ways in which a target may name a choice. Of those that fit as many rows, the first is taken.
WAYS: dict[str, Callable[[Options], list[str]]] = {
    "letter": lambda options: options.letters,
    "label": lambda options: options.labels,
    "text": lambda options: options.texts,
    "place, counted from 0": lambda options: [str(n) for n in range(len(options.texts))],
    "place, counted from 1": lambda options: [str(n + 1) for n in range(len(options.texts))],
}


def options_in(row: Mapping[Any, Any]) -> Options | None:
    """The choices in one column, as a list or a map, or in columns such as `A` and `B`."""
    names = {column_name(name): name for name in row}
    labels: Any = []
    if columns := [names[name] for name in _LISTS if name in names][:1]:
        texts = row[columns[0]]
        if isinstance(texts, dict) and isinstance(texts.get("text"), list):
            texts, labels = texts["text"], listed_in(texts.get("label"))
        elif isinstance(texts, dict):
            texts, labels = list(texts.values()), list(texts)
        elif all(isinstance(one, dict) and "text" in one for one in listed_in(texts)):
            pairs = [(one["text"], one.get("label")) for one in listed_in(texts)]
            texts, labels = [text for text, _ in pairs], [label for _, label in pairs]
    else:
        columns = [names[name] for name in sorted(filter(_NUMBERED.fullmatch, names))]
        texts = [row[name] for name in columns]
        while texts and texts[-1] in (None, ""):
            texts.pop()
    texts = [as_text(one).strip() for one in listed_in(texts)]
    if not 1 < len(texts) <= len(ascii_uppercase) or {*texts} <= {*ascii_uppercase[: len(texts)]}:
        return None
    return Options(texts, [as_text(one) for one in labels][: len(texts)], list(map(str, columns)))


def right_letters(options: Options, target: object, way: str) -> list[str]:
    """The letters of the choices that the target names. Empty if it names anything else."""
    names, given = WAYS[way](options), target if isinstance(target, list) else [target]
    wanted = [as_text(one).strip() for one in given]
    if way in ("letter", "label"):
        names, wanted = ([one.strip("().").upper() for one in each] for each in (names, wanted))
    if way.startswith("place"):
        wanted = list(map(_whole_number, wanted))
    return [options.letters[names.index(one)] for one in wanted] if {*wanted} <= {*names} else []


def _whole_number(text: str) -> str:
    """A place as plain digits. A table's column with a gap in it is often saved as `2.0`."""
    try:
        return f"{float(text):g}"
    except ValueError:
        return text


def likeliest_way(questions: Sequence[tuple[Options, object]]) -> str | None:
    """How these targets name their choices, if most of them do."""
    fits = {way: sum(bool(right_letters(*one, way)) for one in questions) for way in WAYS}
    if all(options.columns[0].endswith("1") for options, _ in questions):  # as in `option1`
        fits["place, counted from 0"] = fits.pop("place, counted from 0")
    best = max(fits, key=fits.__getitem__)
    return best if 2 * fits[best] > len(questions) else None


def lists_choices(given: object) -> bool:
    return bool(_LETTERED.search(as_text(given)))


def with_choices(given: Any, options: Options, english: bool) -> Any:
    """The input with the choices after it. Only an English one is told how to answer."""
    pairs = zip(options.letters, options.texts, strict=True)
    asked = "\n".join(f"{letter}) {text}" for letter, text in pairs) + _ASK * english
    if isinstance(given, list):
        return [*given, {"role": "user", "content": asked}]
    return f"{given}\n\n{asked}"
