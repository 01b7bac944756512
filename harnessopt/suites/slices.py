"""A task's values in the columns that its suite names under `slices` and `group`."""

from collections.abc import Mapping, Sequence
from typing import Any

from harnessopt.core.config import SuiteConfig
from harnessopt.core.errors import InputError, did_you_mean
from harnessopt.core.nouns import Task, as_text
from harnessopt.core.text import one_line
from harnessopt.suites.columns import column_name

_MOST_VALUES, _LONGEST = 500, 80


def slices_of(task: Task, config: SuiteConfig) -> list[tuple[str, str]]:
    """Each column with the task's value. A list gives several, and an empty cell gives none."""
    cells = {column_name(name): cell for name, cell in _cells(task, config).items()}
    found = []
    for column in config.slices:
        cell = cells.get(column_name(column))
        given = (one for one in (cell if isinstance(cell, list) else [cell]) if one is not None)
        found += [(column, text) for one in given if (text := one_line(as_text(one), _LONGEST))]
    return list(dict.fromkeys(found))


def group_of(task: Task, config: SuiteConfig) -> str | None:
    """The task's value in its suite's `group` column, unless the cell is empty."""
    if not config.group:
        return None
    cells = {column_name(name): cell for name, cell in _cells(task, config).items()}
    cell = cells.get(column_name(config.group))
    return None if cell is None else as_text(cell).strip() or None


def check_group(tasks: Sequence[Task], config: SuiteConfig) -> None:
    """Raise `InputError` if the `group` column is in no row."""
    if config.group and not any(group_of(task, config) for task in tasks):
        known = dict.fromkeys(name for task in tasks for name in _cells(task, config))
        hint = did_you_mean(config.group, [name for name in known if name != config.group])
        raise InputError(f"{config.path}: group: no row has a value for '{config.group}'; {hint}")


def check_slices(tasks: Sequence[Task], config: SuiteConfig) -> None:
    """Raise `InputError` for a column that could not divide these tasks."""
    if not config.slices:
        return
    found = {one for task in tasks for one in slices_of(task, config)}
    for column in config.slices:
        if not (count := sum(name == column for name, _ in found)):
            known = dict.fromkeys(name for task in tasks for name in _cells(task, config))
            hint = did_you_mean(column, [name for name in known if name != column])
            raise InputError(f"{config.path}: slices: no row has a value for '{column}'; {hint}")
        if count > _MOST_VALUES:
            cause = f"'{column}' has {count:,} values, and at most {_MOST_VALUES} can be reported"
            raise InputError(f"{config.path}: slices: {cause}")


def _cells(task: Task, config: SuiteConfig) -> dict[str, Any]:
    """A row's fields, with those that other tools nest under a key such as `metadata`."""
    nested = (one for one in task.metadata.values() if isinstance(one, Mapping))
    inner = {str(name): cell for one in nested for name, cell in one.items()}
    return {**inner, **task.metadata, config.target: task.target}
