"""A suite's labels, where its targets are a few short texts that recur."""

import re
from collections import Counter
from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path

from harnessopt.core.config import ScorerConfig
from harnessopt.core.nouns import Task
from harnessopt.suites.scorers import matching, targets

NO_LABEL = "(other)"  # what a wrong reply gives, unless it names one other label
_MOST_LABELS, _MOST_NUMBERS, _LONGEST = 200, 12, 80
_STRUCTURE = re.compile(r"\{|\[(?![^\W\d][\w -]*\])")  # JSON or a list, but not "[spam]"


def label_counts(tasks: Sequence[Task]) -> Counter[str]:
    """How many tasks have each label. It is empty if the targets are not labels."""
    spelled, counts = dict[str, str](), Counter[str]()
    for own in map(targets, tasks):
        if len(own) == 1:
            counts[spelled.setdefault(own[0].casefold(), own[0])] += 1
    if any(len(label) > _LONGEST or _STRUCTURE.match(label) for label in counts):
        return Counter()
    most = min(counts.total() * 0.6, _MOST_LABELS)
    if not any(letter.isalpha() for label in counts for letter in label):  # sums recur by chance
        most = min(counts.total() * 0.25, _MOST_NUMBERS)
    return counts if 1 < len(counts) <= most and 2 * counts.total() > len(tasks) else Counter()


class Labels:
    """Says which label a task has, and which one a reply gives."""

    def __init__(self, labels: Sequence[str]) -> None:
        self._by_case = {label.casefold(): label for label in labels}
        self._choice = matching.Choice(ScorerConfig(type="choice", choices=[*labels]), Path(), ())
        self._named_in = lru_cache(4096)(self._read)

    def of(self, task: Task) -> str | None:
        own = targets(task)
        return self._by_case.get(own[0].casefold()) if len(own) == 1 else None

    def given(self, target: str, output: str, passed: bool) -> str:
        """The label that a reply gives. Only the suite's scorer says whether it is the target."""
        if passed:
            return target
        return named if (named := self._named_in(output)) != target else NO_LABEL

    def _read(self, output: str) -> str:
        folded = output.strip().casefold()
        if folded in self._by_case:
            return self._by_case[folded]
        return self._choice.chosen(output) or NO_LABEL
