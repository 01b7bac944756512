"""Rows to tasks, and tasks to splits."""

import json
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from harnessopt.core.config import SuiteConfig
from harnessopt.core.errors import InputError, did_you_mean
from harnessopt.core.inputs import parse_input
from harnessopt.core.nouns import SPLITS, Split, Task, as_text, digest
from harnessopt.core.text import canonical
from harnessopt.suites.readers import column_name, read_rows

MAX_TASKS = 200_000
_SPLIT_NAMES: dict[str, Split] = {
    **{split: split for split in SPLITS},
    **dict.fromkeys(("val", "valid", "validate", "dev"), "validation"),
    "training": "train",
}
_TRUTH = {"true": True, "yes": True, "y": True, "x": True, "1": True}
_TRUTH |= {"false": False, "no": False, "n": False, "0": False, "none": False, "": False}

# A task, its line, and the split that its row or suite asks for.
Row = tuple[Task, int, Split | None]


def read_tasks(path: Path, config: SuiteConfig, suite: int) -> list[Row]:
    rows: list[Row] = []
    lines: dict[str, int] = {}
    repeats: Counter[str] = Counter()
    for line, given in read_rows(path, config.input):
        where = f"{path}:{line}"
        if len(rows) == MAX_TASKS:
            raise InputError(f"{where}: more than {MAX_TASKS:,} tasks")
        if not isinstance(given, dict):
            raise InputError(f"{where}: a task is an object with '{config.input}'")
        fields = {column_name(key): key for key in given}

        def take(name: str, row: dict[Any, Any] = given, keys: dict[str, Any] = fields) -> Any:
            value = row.get(keys.pop(column_name(name), None))
            return value.strip() if isinstance(value, str) else value

        if column_name(config.input) not in fields:
            raise InputError(
                f"{where}: no '{config.input}' among: {', '.join(fields)[:200]}. Rename it, or "
                "name your fields in harness.yaml: suites: [{path: ..., input: NAME, target: NAME}]"
            )
        task_input, target = parse_input(take(config.input), where), take(config.target)
        if (name := take("id")) in (None, ""):
            repeats[name := digest(task_input)[:10]] += 1
            name += f"-{repeats[name]}" if repeats[name] > 1 else ""
        if (name := as_text(name)) in lines:
            raise InputError(f"{where}: the id '{name}' is already used on line {lines[name]}")
        lines[name] = line
        split, critical = _split(take("split"), where), _flag(take("critical"), where)
        metadata = {str(key): given[key] for key in fields.values()}
        try:
            json.dumps([target, metadata], sort_keys=True)
        except TypeError as error:
            raise InputError(f"{where}: a value cannot be stored as JSON ({error})") from None
        task = Task(name, task_input, target, "train", critical, metadata, suite)
        rows.append((task, line, config.split or split))
    if not rows:
        raise InputError(f"{path}:1: the suite has no tasks")
    return rows


def _split(given: object, where: str) -> Split | None:
    if given in (None, ""):
        return None
    if (name := str(given).lower()) not in _SPLIT_NAMES:
        raise InputError(f"{where}: unknown split '{given}'; {did_you_mean(name, SPLITS)}")
    return _SPLIT_NAMES[name]


def _flag(given: object, where: str) -> bool:
    if (name := str(given).lower()) not in _TRUTH:
        raise InputError(f"{where}: critical is true or false, not '{given}'")
    return _TRUTH[name]


def hashed_split(text: str) -> Split:
    """40/30/30 by the input alone, so adding or sorting rows moves no task."""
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
