"""A suite's tasks, and their splits."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

from harnessopt.core.config import SuiteConfig
from harnessopt.core.nouns import SPLITS, Split, Task, digest
from harnessopt.core.text import canonical
from harnessopt.suites.formats import read_suite
from harnessopt.suites.formats.reading import Row


def read_tasks(path: Path, config: SuiteConfig, suite: int) -> list[Row]:
    """The tasks of a file or folder in any format. `read_suite` also gives notes and settings."""
    return read_suite(path, config, suite).rows


def hashed_split(text: str) -> Split:
    """A task's split, 40/30/30 by its input alone, so adding or sorting rows moves none."""
    share = int(digest(canonical(text))[:8], 16) / 16**8
    return "train" if share < 0.4 else "validation" if share < 0.7 else "test"


def assign_splits(rows: Sequence[Row]) -> tuple[list[Task], int]:
    """The tasks, and how many left the split that they asked for to join a duplicate."""
    asked: dict[str, set[Split]] = defaultdict(set)
    for task, _, split in rows:
        if split:
            asked[canonical(task.text)].add(split)
    tasks, moved = [], 0
    for task, _, split in rows:
        # The least sealed split wins: an input that the search sees cannot test it.
        wishes = asked[canonical(task.text)] or {hashed_split(task.text)}
        tasks.append(replace(task, split=min(wishes, key=SPLITS.index)))
        moved += split not in (None, tasks[-1].split)
    return tasks, moved


def distinct(tasks: Iterable[Task]) -> list[Task]:
    """One of each repeated task. Copies are no new evidence, and would narrow every interval."""
    first: dict[str, Task] = {}
    for task in tasks:
        key = digest(task.suite, task.input, task.target, task.metadata, task.critical)
        first.setdefault(key, task)
    return list(first.values())
