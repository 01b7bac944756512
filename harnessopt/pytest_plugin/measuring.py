"""All the rollouts of a session: played at once, by one process, under one cap."""

import json
import os
import shlex
from argparse import Namespace
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from statistics import fmean
from typing import Any

from harnessopt.core.config import Caps
from harnessopt.core.errors import HarnessoptError
from harnessopt.core.files import replace_text
from harnessopt.core.journal.event import Stored
from harnessopt.core.journal.events import Measuring, Note
from harnessopt.core.locks import locked
from harnessopt.core.nouns import Task
from harnessopt.core.secrets import redacted
from harnessopt.engine.measure.evaluate import score_tasks
from harnessopt.engine.project import Project
from harnessopt.engine.project.env_file import load_env
from harnessopt.models.budget import Spend, read_spend

Json = dict[str, Any]
_RESULTS = "results.json"
_CAPPED = "the cap was reached; raise it, or run again to go on from the cache"


@contextmanager
def keys_from_env(directory: Path) -> Iterator[list[str]]:
    """`.env` as the command line reads it, and gone again before other tests. Yields warnings."""
    files = load_env(directory)
    try:
        yield [text for file in files for text in file.warnings]
    finally:
        for name in (name for file in files for name in file.loaded):
            os.environ.pop(name, None)


def once(folder: Path, work: Callable[[], Json]) -> Json:
    """The first of pytest-xdist's workers to ask does the work, and the others wait for it."""
    if not folder.is_dir():
        raise HarnessoptError(
            "a worker on another machine cannot share the cap, so it runs no task"
        )
    with locked(folder / "lock"):
        if not (folder / _RESULTS).exists():
            if (folder / "begun").exists():  # a second try would spend the cap again
                raise HarnessoptError("the worker that ran the rollouts died; run the tests again")
            (folder / "begun").touch()
            replace_text(folder / _RESULTS, json.dumps(work()))
    return finished(folder)


def finished(folder: Path) -> Json:
    path = folder / _RESULTS
    return dict(json.loads(path.read_bytes())) if path.exists() else {}


def measure(wanted: Mapping[str, tuple[Project, Sequence[Task]]], option: Namespace) -> Json:
    """By harness, in turn: each has what those before it left of the caps."""
    spent, results = Spend(), {}
    for name, (project, tasks) in wanted.items():
        with keys_from_env(project.root) as warnings:
            results[name] = _measure(project, tasks, _left(option, spent), option)
        results[name]["notes"] += warnings
        spent += Spend(**results[name]["spent"])
    return results


def _left(option: Namespace, spent: Spend) -> Caps:
    given = {name: getattr(option, f"harnessopt_{name}") for name in Caps.model_fields}
    return Caps(**given).less(asdict(spent))


def _measure(project: Project, tasks: Sequence[Task], caps: Caps, option: Namespace) -> Json:
    result: Json = {"run": None, "notes": [], "reused": 0, "spent": {}}

    def watch(stored: Stored) -> None:
        match stored.event:
            case Measuring(notes=notes):
                result["run"], result["notes"] = stored.run, list(notes)
            case Note(text=text):
                result["notes"].append(text)

    trials = option.harnessopt_trials or project.config.trials
    concurrency, cache = option.harnessopt_concurrency, not option.harnessopt_no_cache
    try:
        summary = score_tasks(project, tasks, watch, caps, concurrency, trials, cache)
    except (HarnessoptError, OSError) as error:
        outcomes = {task.id: {"error": str(error)} for task in tasks}
    else:
        rows = defaultdict(list)
        for row in summary["results"]:
            rows[row["id"]].append(row)
        outcomes = {task.id: _outcome(rows[task.id], trials, project) for task in tasks}
        result["reused"] = summary["reused"]
    if result["run"]:  # from the journal, since a failure has spent too
        with project.journal() as journal:
            result["spent"] = asdict(read_spend(journal, result["run"]))
    # Here, since only this process has read the keys. By value: an id must stay as it is.
    clean = redacted(list(outcomes.values()))
    return result | {"outcomes": dict(zip(outcomes, clean, strict=True))}


def _outcome(rows: list[Json], trials: int, project: Project) -> Json:
    """The mean of a task's trials, and the worst of them. It needs them all."""
    if error := next(filter(None, (row["error"] for row in rows)), None):
        return {"error": error}
    if len(rows) < trials:
        return {"error": _CAPPED}
    worst = min(rows, key=lambda row: row["score"])
    place = shlex.quote(os.path.relpath(project.root))
    return {
        "score": fmean(row["score"] for row in rows),
        "output": worst["output"],
        "feedback": worst["feedback"],
        "show": f"harnessopt show {worst['trace']}" + f" -C {place}" * (place != "."),
    }
