"""Spots held-out tasks in logs, so that no proposer is shown one."""

from collections import defaultdict
from collections.abc import Iterable, Iterator

from harnessopt.core.text import words
from harnessopt.suites.scorers import targets
from harnessopt.suites.suite import Suites

_PASSAGE, _SHORTEST = 10, 3
Phrase = tuple[str, ...]


class HeldOut:
    """The validation, test and regression tasks, indexed so that a search takes linear time."""

    def __init__(self, suites: Suites) -> None:
        held = suites.held_out
        self._wholes = {_words(task.text) for task in held} - {()}
        answers = (_words(answer) for task in held for answer in targets(task))
        texts = [*self._wholes, *(answer for answer in answers if len(answer) >= _PASSAGE)]
        phrases = {phrase for text in texts for phrase in _passages(text, min(len(text), _PASSAGE))}
        for task in suites.split("train"):  # such as a template's wording
            for text in (task.text, *targets(task)):
                phrases.difference_update(_passages(_words(text), _PASSAGE))
        self._by_start: dict[Phrase, set[int]] = defaultdict(set)
        self._phrases = {one for one in phrases | self._wholes if len(one) >= _SHORTEST}
        for phrase in self._phrases:
            self._by_start[phrase[:_SHORTEST]].add(len(phrase))

    def within(self, value: object) -> bool:
        """Whether any string in this JSON value quotes one of them."""
        return bool(self._wholes) and any(map(self._quotes, map(_words, _strings(value))))

    def _quotes(self, text: Phrase) -> bool:
        return text in self._wholes or any(
            text[start : start + size] in self._phrases
            for start in range(len(text))
            for size in self._by_start.get(text[start : start + _SHORTEST], ())
        )


def _words(text: str) -> Phrase:
    return tuple(words(text.replace("\\n", " ")))  # a log often shows JSON


def _passages(text: Phrase, size: int) -> Iterable[Phrase]:
    return (text[start : start + size] for start in range(len(text) - size + 1))


def _strings(value: object) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for child in value.values() if isinstance(value, dict) else value:
            yield from _strings(child)
