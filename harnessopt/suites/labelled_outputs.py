"""The user's file of outputs, each labelled good or bad."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

from harnessopt.core.errors import InputError
from harnessopt.core.inputs import parse_input
from harnessopt.core.nouns import Task, as_text, digest, input_text
from harnessopt.core.text import canonical
from harnessopt.suites.columns import column_name
from harnessopt.suites.readers import read_rows
from harnessopt.suites.suite import Suite, Suites

_GOOD = dict.fromkeys(("true", "yes", "1", "1.0", "pass", "good"), True)
_GOOD |= dict.fromkeys(("false", "no", "0", "0.0", "fail", "bad"), False)


@dataclass(frozen=True)
class Label:
    task: Task
    output: str
    good: bool
    why: str
    line: int = field(default=0, repr=False)


def read_labels(
    path: Path, suites: Suites, *, with_held_out: bool = False, graded_by: Suite | None = None
) -> list[Label]:
    """Read the labels, ordered by digest.

    Held-out tasks' are left out by default, since proposers read what is learnt from the labels.
    A task that is written out must be one that `graded_by` can score.
    """
    own = [task for task in suites.tasks if not task.suite]
    by_id, by_text = {t.id: t for t in own}, {canonical(t.text): t for t in own}
    held_out, labels = {canonical(task.text) for task in suites.held_out}, dict[str, Label]()
    for line, given in read_rows(path, "output"):
        where = f"{path}:{line}"
        row = {column_name(k): v for k, v in given.items()} if isinstance(given, dict) else {}
        if "output" not in row:
            raise InputError(f"{where}: no 'output'")
        if (said := _text(row.get("label")).lower()) not in _GOOD:
            raise InputError(f"{where}: 'label' is pass or fail, not '{said[:60]}'")
        if (name := _text(row.get("task"))) and name not in by_id:
            raise InputError(f"{where}: the first suite has no task '{name[:60]}'")
        task = by_id.get(name) or _written_out(row, by_text, graded_by, where)
        if context := row.get("context"):
            task = replace(task, metadata={**task.metadata, "context": context})
        label = Label(task, _text(row["output"]), _GOOD[said], _text(row.get("why")), line)
        if canonical(task.text) in held_out and not with_held_out:
            continue
        key = digest(task.text, label.output, *filter(None, [context]))
        if labels.setdefault(key, label).good != label.good:
            raise InputError(f"{where}: an earlier row gives this output the other label")
    return [labels[key] for key in sorted(labels)]


def _text(cell: object) -> str:
    return "" if cell is None else as_text(cell).replace("\r\n", "\n").strip()


def _written_out(
    row: Mapping[str, object], known: Mapping[str, Task], suite: Suite | None, where: str
) -> Task:
    asked = parse_input(row.get("input"), where)
    if task := known.get(canonical(input_text(asked))):
        return task
    task = Task(digest(asked)[:10], asked, row.get("target"))
    return suite.checked(task, where) if suite else task
