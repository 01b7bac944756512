"""Logs as a run's evidence: what may be shown of them, and to which proposers."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from harnessopt.core.journal.candidate import UNMEASURED
from harnessopt.core.journal.runs import read_runs
from harnessopt.core.journal.store import Journal
from harnessopt.core.text import words
from harnessopt.engine.search.context import Context
from harnessopt.features.learn.pending import Group, grouped, stored_failures
from harnessopt.features.learn.proposers import FromLogs, Notes
from harnessopt.harness.conventions import CONVENTIONS
from harnessopt.propose.base import Proposer
from harnessopt.suites.scorers import targets
from harnessopt.suites.suite import Suites

# The others need tasks that they can run or score.
LOG_READERS = ("reflective", "command", *CONVENTIONS)
_PASSAGE, _SHORTEST = 10, 3
Phrase = tuple[str, ...]


class HeldOut:
    """Spots validation, test and regression tasks, in time that grows only with the text."""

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


def groups_between(journal: Journal, held_out: HeldOut, after: int, last: float) -> list[Group]:
    """Failures are checked as they are stored, and again here, since suites grow."""
    failures = (event for event in stored_failures(journal) if event.id <= last)
    return grouped((e for e in failures if e.id <= after or not held_out.within(e.data)), after)


def fed_from_logs(context: Context, proposers: Sequence[Proposer]) -> Sequence[Proposer]:
    """The proposers of a run that `learn` began; any other run keeps its own."""
    if not (span := context.run.settings.learned):
        return proposers
    groups = groups_between(context.journal, HeldOut(context.suites), *span)
    offered = {
        one.strategy
        for run in read_runs(context.journal)
        for one in run.candidates
        if one.stage == UNMEASURED or one.declined or one.landed
    }
    readers = [FromLogs(one, groups) for one in proposers if one.name in LOG_READERS]
    return readers or [Notes(groups, offered)]
