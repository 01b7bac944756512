"""The user's file of outputs, each labelled good or bad."""

from dataclasses import dataclass
from pathlib import Path

from harnessopt.core.errors import InputError
from harnessopt.core.inputs import parse_input
from harnessopt.core.nouns import Task, as_text, digest, input_text
from harnessopt.core.text import canonical
from harnessopt.suites.readers import column_name, read_rows
from harnessopt.suites.suite import Suites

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
    """In an order of their own. Held-out tasks' are left out: proposers read feedback."""
    own = [task for task in suites.tasks if not task.suite]
    by_id, by_text = {t.id: t for t in own}, {canonical(t.text): t for t in own}
    labels = []
    for line, given in read_rows(path, "output"):
        where = f"{path}:{line}"
        row = {column_name(k): v for k, v in given.items()} if isinstance(given, dict) else {}
        said = as_text(row.get("label")).strip().lower()
        if "output" not in row or said not in _GOOD:
            raise InputError(f"{where}: a row needs an 'output', and a 'label' of pass or fail")
        if (name := as_text(row.get("task") or "").strip()) and name not in by_id:
            raise InputError(f"{where}: the first suite has no task '{name[:60]}'")
        if not (task := by_id.get(name)):
            asked = parse_input(row.get("input"), where)
            task = by_text.get(canonical(input_text(asked))) or _own_task(
                asked, row.get("target"), suites, where
            )
        output = (
            "" if row["output"] is None else as_text(row["output"]).replace("\r\n", "\n").strip()
        )
        labels += [Label(task, output, _GOOD[said], as_text(row.get("why") or ""))] * (
            task.split == "train"
        )
    distinct = sorted({digest(one.task.text, one.output): one for one in labels}.items())
    if len(distinct) < _FEWEST:
        raise InputError(
            f"{path}:1: {len(distinct)} label(s) outside the held-out tasks; {_FEWEST} are needed"
        )
    return [label for _, label in distinct]


def _own_task(
    asked: str | list[dict[str, str]], target: object, suites: Suites, where: str
) -> Task:
    task, suite = Task(digest(asked)[:10], asked, target), suites.each[0]
    try:
        suite.world.check(task) if suite.world else suite.scorer.check(task)
    except ValueError as error:
        raise InputError(f"{where}: {error}") from None
    return task
