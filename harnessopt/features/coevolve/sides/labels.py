"""The user's file of outputs, each labelled good or bad."""

from collections.abc import Mapping
from dataclasses import dataclass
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
_FEWEST = 8  # the gate sees half of them, and can show nothing on fewer than four


@dataclass(frozen=True)
class Label:
    task: Task
    output: str
    good: bool
    why: str


def read_labels(path: Path, suites: Suites) -> list[Label]:
    """Read the labels, ordered by digest. Held-out tasks' are left out: proposers read feedback."""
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
        task = by_id.get(name) or _written_out(row, by_text, suites.each[0], where)
        label = Label(task, _text(row["output"]), _GOOD[said], _text(row.get("why")))
        if canonical(task.text) in held_out:
            continue
        if labels.setdefault(digest(task.text, label.output), label).good != label.good:
            raise InputError(f"{where}: an earlier row gives this output the other label")
    if len(labels) < _FEWEST:
        raise InputError(
            f"{path}:1: {len(labels)} label(s) outside the held-out tasks; {_FEWEST} are needed"
        )
    return [labels[key] for key in sorted(labels)]


def _text(cell: object) -> str:
    return "" if cell is None else as_text(cell).replace("\r\n", "\n").strip()


def _written_out(
    row: Mapping[str, object], known: Mapping[str, Task], suite: Suite, where: str
) -> Task:
    asked = parse_input(row.get("input"), where)
    if task := known.get(canonical(input_text(asked))):
        return task
    return suite.checked(Task(digest(asked)[:10], asked, row.get("target")), where)
