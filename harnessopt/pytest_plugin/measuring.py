"""All the rollouts of a session: played at once, by one process, under one cap."""

import json
import os
from argparse import Namespace
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from statistics import fmean

from harnessopt.core.config import Caps
from harnessopt.core.errors import HarnessoptError
from harnessopt.core.files import replace_text
from harnessopt.core.journal.event import Stored
from harnessopt.core.journal.events import Measuring, Note
from harnessopt.core.locks import locked
from harnessopt.core.nouns import Task
from harnessopt.core.result import Result
from harnessopt.core.secrets import redacted
from harnessopt.engine.measure.evaluate import EvalRow, score_tasks
from harnessopt.engine.project import Project
from harnessopt.engine.project.env_file import load_env
from harnessopt.models.budget import Spend, read_spend
from harnessopt.views.wording import command

_RESULTS = "results.json"
_CAPPED = "the cap was reached; raise it, or run again to go on from the cache"


class TaskScore(Result):
    """The mean of a task's trials, and the text of the worst. With an `error` it has neither."""

    error: str | None = None
    score: float = 0
    output: str = ""
    feedback: str = ""
    show: str = ""  # the command that opens the trace


class HarnessScores(Result):
    """One harness's tasks, as they pass from the process that measured them to the others."""

    run: str | None = None
    notes: list[str] = []
    reused: int = 0
    spent: Spend = Spend()
    tasks: dict[str, TaskScore] = {}


ByHarness = dict[str, HarnessScores]  # by the path of each harness.yaml


@contextmanager
def keys_from_env(directory: Path) -> Iterator[list[str]]:
    """`.env` as the command line reads it, and gone again before other tests. Yields warnings."""
    files = load_env(directory)
    try:
        yield [text for file in files for text in file.warnings]
    finally:
        for name in (name for file in files for name in file.loaded):
            os.environ.pop(name, None)


def once(folder: Path, work: Callable[[], ByHarness]) -> ByHarness:
    """Do the work once: the first of pytest-xdist's workers to ask does it, and the rest wait."""
    if not folder.is_dir():
        raise HarnessoptError(
            "a worker on another machine cannot share the cap, so it runs no task"
        )
    with locked(folder / "lock"):
        if not (folder / _RESULTS).exists():
            if (folder / "begun").exists():  # a second try would spend the cap again
                raise HarnessoptError("the worker that ran the rollouts died; run the tests again")
            (folder / "begun").touch()
            measured = {name: one.as_json() for name, one in work().items()}
            replace_text(folder / _RESULTS, json.dumps(measured))
    return finished(folder)


def finished(folder: Path) -> ByHarness:
    """What `once` has saved, if it has."""
    path = folder / _RESULTS
    saved = json.loads(path.read_bytes()) if path.exists() else {}
    return {name: HarnessScores.model_validate(one) for name, one in saved.items()}


def measure(wanted: Mapping[str, tuple[Project, Sequence[Task]]], option: Namespace) -> ByHarness:
    """Measure the harnesses in turn. Each has what those before it left of the caps."""
    spent, results = Spend(), {}
    for name, (project, tasks) in wanted.items():
        with keys_from_env(project.root) as warnings:
            results[name] = _measure(project, tasks, _left(option, spent), option)
        results[name].notes += warnings
        spent += results[name].spent
    return results


def _left(option: Namespace, spent: Spend) -> Caps:
    given = {name: getattr(option, f"harnessopt_{name}") for name in Caps.model_fields}
    return Caps(**given).less(asdict(spent))


def _measure(
    project: Project, tasks: Sequence[Task], caps: Caps, option: Namespace
) -> HarnessScores:
    result = HarnessScores()

    def watch(stored: Stored) -> None:
        match stored.event:
            case Measuring(notes=notes):
                result.run, result.notes = stored.run, list(notes)
            case Note(text=text):
                result.notes.append(text)

    trials = option.harnessopt_trials or project.config.trials
    concurrency, cache = option.harnessopt_concurrency, not option.harnessopt_no_cache
    try:
        summary = score_tasks(project, tasks, watch, caps, concurrency, trials, cache)
    except (HarnessoptError, OSError) as error:
        scores = {task.id: TaskScore(error=str(error)) for task in tasks}
    else:
        rows = defaultdict(list)
        for row in summary.results:
            rows[row.id].append(row)
        scores = {task.id: _score(rows[task.id], trials, project) for task in tasks}
        result.reused = summary.reused
    if result.run:  # from the journal, since a failure has spent too
        with project.journal() as journal:
            result.spent = read_spend(journal, result.run)
    # Masked here, since only this process has read the keys. The ids must stay as they are.
    masked = redacted([dict(one) for one in scores.values()])
    result.tasks = {name: TaskScore(**one) for name, one in zip(scores, masked, strict=True)}
    return result


def _score(rows: list[EvalRow], trials: int, project: Project) -> TaskScore:
    """A task's score, which needs all its trials."""
    if error := next(filter(None, (row.error for row in rows)), None):
        return TaskScore(error=error)
    if len(rows) < trials:
        return TaskScore(error=_CAPPED)
    worst = min(rows, key=lambda row: row.score or 0)
    return TaskScore(
        score=fmean(row.score or 0 for row in rows),
        output=worst.output,
        feedback=worst.feedback,
        show=command(f"show {worst.trace}", Path(os.path.relpath(project.root)), "-C"),
    )
