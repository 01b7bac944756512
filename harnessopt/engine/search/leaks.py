"""Finding tasks' text in a harness, whatever its case, spacing, punctuation or JSON escapes."""

import json
import re
import sys
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import chain, pairwise
from typing import Any

from harnessopt.core.errors import InputError
from harnessopt.core.nouns import Fields, Rollout, Score, Task, as_text, field_text
from harnessopt.core.text import column_name, words
from harnessopt.harness.prompts import Prompt
from harnessopt.harness.snapshot import Harness
from harnessopt.harness.templates import is_request
from harnessopt.suites.scorers import targets
from harnessopt.suites.suite import Suites

Phrase = tuple[str, ...]
_PASSAGE = 10  # this many words in a row quote a longer text
_OPENING = 48  # characters
_TELLING_LINE = 20  # characters
_BETWEEN_LINES = 200  # characters, for indents and for a line's number or path


def _windows(tokens: Phrase) -> Iterator[Phrase]:
    return zip(*(tokens[start:] for start in range(_PASSAGE)), strict=False)


class Haystack:
    """Texts to search for phrases. Their word pairs rule most phrases out with no search."""

    def __init__(self, texts: Iterable[str]) -> None:
        self._wholes = {" ".join(words(text)) for text in texts}
        self._text = f" {' | '.join(self._wholes)} "

    @cached_property
    def _pairs(self) -> set[tuple[str, str]]:
        return {pair for whole in self._wholes for pair in pairwise(whole.split(" "))}

    @cached_property
    def _passages(self) -> set[Phrase]:
        pieces = (tuple(whole.split(" ")) for whole in self._wholes)
        return {passage for piece in pieces for passage in _windows(piece)}

    def may_hold(self, text: str) -> bool:
        """A quick test on the text's first few words, since a suite is too large to split whole."""
        return self._pairs.issuperset(pairwise(words(text[:_OPENING].rpartition(" ")[0])))

    def quoted_from(self, tokens: Phrase, answers: Sequence[str]) -> set[Phrase]:
        """What it quotes of a text: passages of a long one, or a short one whole."""
        if len(tokens) < _PASSAGE:
            return {tokens} if self.quotes(tokens, answers) else set()
        return self._passages.intersection(_windows(tokens))

    def holds(self, phrase: Sequence[str]) -> bool:
        return bool(phrase) and self._pairs.issuperset(pairwise(phrase)) and self.search(phrase)

    def search(self, phrase: Sequence[str]) -> bool:
        """As `holds`, for a text whose pairs would be too many to keep."""
        text = " ".join(phrase)
        if text.isascii() or len(phrase) > 1:
            return f" {text} " in self._text
        return text in self._text  # a script without spaces

    def quotes(self, phrase: Sequence[str], answers: Sequence[str] = ()) -> bool:
        """Whether it holds the phrase, and not by chance as it might `cancel` or `I don't know`."""
        if not phrase or not self._pairs.issuperset(pairwise(phrase)):
            return False
        text = "".join(phrase)
        size, digits = len(text.encode()), sum(map(str.isdigit, text))
        coded = digits >= 5 or (digits and size >= 3 and (digits < size or len(phrase) > 2))
        telling = coded or len(phrase) >= 5 or size >= (14 if len(phrase) > 1 else 16)
        if telling or (len(phrase) >= 3 and any(self.holds(words(one)) for one in answers)):
            return self.search(phrase)
        return " ".join(phrase) in self._wholes


def _lines(harness: Harness, path: str) -> list[str]:
    try:
        return harness.text(path).split("\n")
    except InputError:
        return harness.files[path].data.decode("utf-8", "replace").split("\n")


def strings(value: object) -> Iterator[str]:
    """The texts in a JSON value."""
    if isinstance(value, list) and all(isinstance(one, dict) and "content" in one for one in value):
        # A conversation is one task, and is compared as a whole.
        yield "\n".join(as_text(m["content"]) for m in value if m.get("role") != "system")
    if isinstance(value, dict) and isinstance(value.get("input"), dict):  # and so are its fields
        yield str(Fields(value["input"]))
    if isinstance(value, dict | list):
        for child in value.values() if isinstance(value, dict) else value:
            yield from strings(child)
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
            texts += list(strings(json.loads(line if line[:1] in '{["' else "")))
        except (ValueError, RecursionError):
            prose.append(line)
    return [*texts, *filter(str.strip, ["\n".join(prose)])]


def unquoted(tasks: Iterable[Task], harness: Harness) -> list[Task]:
    """The tasks that the harness does not hold. Passing one that it holds shows nothing."""
    held = Haystack(added_text(harness, None, harness.files))
    return [t for t in tasks if not (held.may_hold(text := t.text) and held.quotes(words(text)))]


def _asked(task: Task) -> list[str]:
    """A task's input, the user's own words among its fields, and its user's goal."""
    fields = task.input.values if isinstance(task.input, Fields) else {}
    own = (field_text(one) for name, one in fields.items() if is_request(name))
    return [task.text, *own, *filter(None, [task.goal])]


def _taken_out(task: Task) -> Iterator[list[str]]:
    """Each block of lines that a task's `start_patch` removes. To put them back solves it."""
    patch = task.metadata.get("start_patch")
    for block in re.findall(r"(?m)(?:^-(?!-- ).*\n)+", patch if isinstance(patch, str) else ""):
        if lines := [text for line in block.split("\n") if (text := line[1:].strip())]:
            yield lines


def _without(code: re.Pattern[str], value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _without(code, one) for key, one in value.items()}
    if isinstance(value, Score):
        return replace(value, feedback=_without(code, value.feedback))
    if isinstance(value, list):
        return [_without(code, one) for one in value]
    return code.sub("[...]", value) if isinstance(value, str) else value


class LeakCheck:
    """Finds edits that quote held-out tasks, or copy train tasks outside memory."""

    def __init__(self, train: Sequence[Task], held_out: Sequence[Task]) -> None:
        self._train, self._held_out = train, held_out

    @classmethod
    def of(cls, suites: Suites) -> "LeakCheck":
        return cls(suites.split("train"), suites.held_out)

    @cached_property
    def _secrets(self) -> list[tuple[Phrase, Sequence[str]]]:
        """Each held-out input and answer, with the answers that would make it telling."""
        inputs = [(text, targets(task)) for task in self._held_out for text in _asked(task)]
        answers = {answer for _, given in inputs for answer in given}
        answers |= set(map("\n".join, self._solutions))
        texts = chain(inputs, ((answer, []) for answer in answers))
        return [(tuple(map(sys.intern, words(text))), given) for text, given in texts]

    @cached_property
    def _solutions(self) -> list[list[str]]:
        return [block for task in self._held_out for block in _taken_out(task)]

    @cached_property
    def _solving_code(self) -> re.Pattern[str]:
        blocks = [
            re.escape(first)
            + "".join(f"(?>.{{0,{_BETWEEN_LINES}}}?{re.escape(line)})" for line in rest)
            for first, *rest in self._solutions
        ]
        lines = (one for block in self._solutions for one in block if len(one) >= _TELLING_LINE)
        return re.compile("|".join([*blocks, *map(re.escape, lines)]), re.DOTALL)

    def shown(self, rollout: Rollout) -> Rollout:
        """A train rollout without the code that solves a held-out task.

        Where a task was made by breaking code, other tasks' workspaces hold that code unbroken.
        """
        if not self._solutions:
            return rollout
        parts = ("output", "feedback", "trace", "metrics")
        return replace(rollout, **self.cut({name: getattr(rollout, name) for name in parts}))

    def cut(self, seen: Any) -> Any:
        """Text, or lists and dicts of it, without that code."""
        return _without(self._solving_code, seen) if self._solutions else seen

    @cached_property
    def _in_train(self) -> Haystack:
        return Haystack(text for task in self._train for text in (task.with_goal, *targets(task)))

    def _quoted(self, added: Haystack) -> Iterator[Phrase]:
        """The held-out passages that it quotes, and that no train task has."""
        quoted = {one for secret in self._secrets for one in added.quoted_from(*secret)}
        if quoted:  # most come from train tasks copied whole, which are far quicker to search
            copied = Haystack(self._copied(added))
            yield from (p for p in quoted if not (copied.holds(p) or self._in_train.search(p)))

    def _copied(self, added: Haystack) -> Iterator[str]:
        """The train inputs that it holds whole."""
        likely = filter(added.may_hold, (task.text for task in self._train))
        return (text for text in likely if added.holds(words(text)))

    def _new_placeholder(self, parent: Harness, candidate: Harness) -> str | None:
        """One that would show the agent another column, or that the inputs could not fill."""
        if parent.layout.runtime != "native":
            return None
        old, new = Prompt(parent), Prompt(candidate)
        for name in sorted(new.wanted.keys() - old.wanted.keys()):
            for task in chain(self._train, self._held_out):
                unfilled = name in new.names and isinstance(task.input, Fields)
                if unfilled or column_name(name) in map(column_name, task.metadata):
                    return new.wanted[name]
        return None

    def quotes_held_out(self, text: str, *others: "LeakCheck") -> bool:
        """Whether the text quotes what this check, or any of the others, holds out."""
        read = Haystack(_decoded(text.split("\n")))
        return any(any(one._quoted(read)) for one in (self, *others))

    def fault(self, parent: Harness, candidate: Harness) -> str | None:
        """Why the edit leaks, if it does. It names no task, since proposers are told the reason."""
        if written := self._new_placeholder(parent, candidate):
            return f"it adds {written}, which would be read as a placeholder for a row's field"
        known = Haystack(added_text(parent, None, parent.files))
        for path in candidate.changed_from(parent):
            added = Haystack(added_text(candidate, parent, [path]))
            if not all(map(known.holds, self._quoted(added))):
                return f"leak: {path} quotes a held-out task"
            copied = () if candidate.layout.component_of(path) == "memory" else self._copied(added)
            if any(len(phrase) > 3 and not known.holds(phrase) for phrase in map(words, copied)):
                return f"leak: {path} quotes a train task, which only memory may do"
        return None
