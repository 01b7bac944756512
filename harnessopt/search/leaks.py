"""Finding tasks' text in a harness, whatever its case, spacing, punctuation or JSON escapes."""

import json
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from itertools import pairwise

from harnessopt.core.errors import InputError
from harnessopt.core.nouns import Task, as_text
from harnessopt.core.text import words
from harnessopt.harness.snapshot import Harness
from harnessopt.suites.scorers import targets
from harnessopt.suites.suite import Suites

_PASSAGE = 10  # this many words in a row quote a longer text


class Haystack:
    def __init__(self, texts: Iterable[str]) -> None:
        pieces = [words(text) for text in texts]
        self._wholes = set(map(tuple, pieces))
        self._pairs = {pair for piece in pieces for pair in pairwise(piece)}
        self._text = f" {' | '.join(' '.join(piece) for piece in pieces)} "

    def holds(self, phrase: Sequence[str]) -> bool:
        if not phrase or not self._pairs.issuperset(pairwise(phrase)):
            return False
        text = " ".join(phrase)
        if text.isascii() or len(phrase) > 1:
            return f" {text} " in self._text
        return text in self._text  # a script without spaces

    def quotes(self, phrase: Sequence[str], answers: Sequence[str] = ()) -> bool:
        """Holds it, and not by chance: any prompt might hold `cancel` or `I don't know`."""
        text = "".join(phrase)
        size, digits = len(text.encode()), sum(map(str.isdigit, text))
        coded = digits >= 5 or (digits and size >= 3 and (digits < size or len(phrase) > 2))
        telling = coded or len(phrase) >= 5 or size >= (14 if len(phrase) > 1 else 16)
        if telling or (len(phrase) >= 3 and any(self.holds(words(one)) for one in answers)):
            return self.holds(phrase)
        return bool(phrase) and tuple(phrase) in self._wholes


def _lines(harness: Harness, path: str) -> list[str]:
    try:
        return harness.text(path).split("\n")
    except InputError:
        return harness.files[path].data.decode("utf-8", "replace").split("\n")


def _strings(value: object) -> Iterator[str]:
    if isinstance(value, list) and all(isinstance(one, dict) and "content" in one for one in value):
        # A conversation is one task, and is compared as a whole.
        yield "\n".join(as_text(m["content"]) for m in value if m.get("role") != "system")
    if isinstance(value, dict | list):
        for child in value.values() if isinstance(value, dict) else value:
            yield from _strings(child)
    else:
        yield as_text(value)


def added_text(harness: Harness, parent: Harness | None, paths: Iterable[str]) -> list[str]:
    """What these files hold beyond the parent's lines, with JSON rows decoded."""
    texts = []
    for path in paths:
        old = set(_lines(parent, path) if parent else ())
        texts += _decoded(line for line in _lines(harness, path) if line not in old)
    return texts


def _decoded(lines: Iterable[str]) -> list[str]:
    texts, prose = [], []
    for line in lines:
        try:
            texts += list(_strings(json.loads(line if line[:1] in '{["' else "")))
        except (ValueError, RecursionError):
            prose.append(line)
    return [*texts, *filter(str.strip, ["\n".join(prose)])]


def unquoted(tasks: Iterable[Task], harness: Harness) -> list[Task]:
    """The tasks that the harness does not hold. Passing one that it holds shows nothing."""
    held = Haystack(added_text(harness, None, harness.files))
    return [task for task in tasks if not held.quotes(words(task.text))]


class LeakCheck:
    def __init__(self, train: Sequence[Task], held_out: Sequence[Task]) -> None:
        self._train, self._held_out = train, held_out
        self._in_train = Haystack(text for task in train for text in (task.text, *targets(task)))

    @classmethod
    def of(cls, suites: Suites) -> "LeakCheck":
        return cls(suites.split("train"), suites.held_out)

    @cached_property
    def _phrases(self) -> list[tuple[list[str], Sequence[str]]]:
        """Each passage of a held-out task, with the answers that would make it telling."""
        found: list[tuple[list[str], Sequence[str]]] = []
        for task in self._held_out:
            for text, answers in ((task.text, targets(task)), *((t, []) for t in targets(task))):
                tokens = words(text)
                starts = range(max(len(tokens) - _PASSAGE, 0) + 1)
                found += [(tokens[start : start + _PASSAGE], answers) for start in starts]
        return found

    def _quoted(self, added: Haystack) -> Iterator[list[str]]:
        for phrase, answers in self._phrases:
            if added.quotes(phrase, answers) and not self._in_train.holds(phrase):
                yield phrase

    def quotes_held_out(self, text: str) -> bool:
        return any(self._quoted(Haystack(_decoded(text.split("\n")))))

    def fault(self, parent: Harness, candidate: Harness) -> str | None:
        """Names no task, since proposers are told the reason."""
        known = Haystack(added_text(parent, None, parent.files))
        for path in candidate.changed_from(parent):
            added = Haystack(added_text(candidate, parent, [path]))
            if not all(map(known.holds, self._quoted(added))):
                return f"leak: {path} quotes a held-out task"
            if candidate.layout.component_of(path) != "memory":
                inputs = (words(task.text) for task in self._train)
                if any(len(p) > 3 and added.holds(p) and not known.holds(p) for p in inputs):
                    return f"leak: {path} quotes a train task, which only memory may do"
        return None
