"""`eval` and `compare`: measuring without changing anything."""

from collections.abc import Sequence
from dataclasses import asdict
from functools import reduce
from itertools import groupby
from operator import itemgetter
from pathlib import Path
from statistics import fmean
from typing import Any

from harnessopt.core import stats
from harnessopt.core.config import Caps
from harnessopt.core.errors import CapReached, InputError, did_you_mean
from harnessopt.core.journal.event import Stored
from harnessopt.core.journal.events import Played
from harnessopt.core.journal.rollouts import note_evaluated
from harnessopt.core.nouns import SPLITS, Rollout, Task, Verdict, count_trace
from harnessopt.engine.history.history import resolve
from harnessopt.engine.measure.comparison import Comparison, settings_differ
from harnessopt.engine.project import Project, Watcher, measuring
from harnessopt.engine.results import SpendSummary
from harnessopt.engine.search import sealed
from harnessopt.engine.search.leaks import unquoted
from harnessopt.engine.search.verdicts import regression_verdict
from harnessopt.evaluate.evaluator import Arm, Evaluator
from harnessopt.evaluate.executor import Placement
from harnessopt.harness.revisions import with_own_imports
from harnessopt.harness.snapshot import Harness
from harnessopt.suites.obstacles import obstacle_notes
from harnessopt.suites.tasks import distinct


def tasks_of(project: Project, split: str) -> list[Task]:
    project.require_tasks()
    if split not in ("all", *SPLITS):
        raise InputError(f"unknown split '{split}'; {did_you_mean(split, ['all', *SPLITS])}")
    if tasks := [task for task in project.suites.tasks if split in ("all", task.split)]:
        return tasks
    raise InputError(f"the {split} split has no tasks")


def open_tasks(project: Project, split: str | None, harnesses: Sequence[Harness]) -> list[Task]:
    """By default the test split stays sealed. Tasks that a harness quotes are left out."""
    tasks = distinct(tasks_of(project, split or "all"))
    tasks = [task for task in tasks if not task.obstacles] or tasks
    if not split:
        tasks = [task for task in tasks if task.split != "test"] or tasks
    return reduce(unquoted, harnesses, tasks) or tasks


def _rows(
    evaluator: Evaluator, arm: Arm, tasks: Sequence[Task]
) -> tuple[list[dict[str, Any]], list[str], str | None]:
    """A row for each rollout, the errors met, and what stopped it early."""
    fresh: dict[int, str | None] = {}  # errors, by the id of each rollout that was paid for here

    def note(stored: Stored) -> None:
        if isinstance(stored.event, Played):
            fresh[stored.id] = stored.event.error

    def row(one: Rollout) -> dict[str, Any]:
        return (
            {"id": one.task.id, "split": one.task.split, "score": one.score, "output": one.output}
            | {"feedback": one.feedback, "error": one.error, "reused": one.id not in fresh}
            | {"trace": one.id, **count_trace(one.trace)}
        )

    evaluator.budget.journal.listeners.append(note)
    try:
        rows, stopped = evaluator.reduced(arm, tasks, row), None
    except CapReached:
        rows, stopped = [row(one) for task in tasks for one in evaluator.recall(arm, task)], "cap"
    note_evaluated(evaluator.journal, evaluator.budget.run, {"": (one["trace"] for one in rows)})
    return rows, list(filter(None, fresh.values())), stopped


def evaluate(
    directory: Path,
    *,
    suites: list[Path] | None = None,
    split: str = "all",
    trials: int | None = None,
    concurrency: int | None = None,
    cache: bool = True,
    sandbox: str = "auto",
    caps: Caps | None = None,
    watch: Watcher | None = None,
    placement: Placement | None = None,
) -> dict[str, Any]:
    project = Project(directory, suites=suites, sandbox=sandbox)
    tasks = tasks_of(project, split)
    return score_tasks(project, tasks, watch, caps, concurrency, trials, cache, placement)


def score_tasks(
    project: Project,
    tasks: Sequence[Task],
    watch: Watcher | None,
    caps: Caps | None,
    concurrency: int | None,
    trials: int | None,
    cache: bool,
    placement: Placement | None = None,
) -> dict[str, Any]:
    arm = Arm(project.working_harness())
    project.runtime.load(arm.harness)
    with measuring.measurement(
        project, watch, caps, concurrency, len(tasks), trials, cache, placement=placement
    ) as evaluator:
        rows, errors, stopped = _rows(evaluator, arm, tasks)
    by_task = groupby((row for row in rows if row["score"] is not None), itemgetter("id"))
    scores = [fmean([row["score"] for row in scored]) for _, scored in by_task]
    summary = {
        "run": evaluator.budget.run,
        "score": fmean(scores) if scores else None,
        "interval": stats.mean_interval(scores) if scores else None,
        "tasks": len(tasks),
        "scored": len(scores),
        "errors": len(errors),
        "first_error": next(iter(errors), None),
        "reused": sum(row["reused"] for row in rows),
        "stopped": stopped,
        **{name: sum(row[name] for row in rows) for name in count_trace([])},
        **SpendSummary.of(evaluator.budget).as_json(),
        "warnings": project.suites.warnings,
        "results": rows,
    }
    # A task that can never run here is listed by `check`, and is no outage.
    runnable = {task.id for task in tasks if not task.obstacles}
    failed = {row["id"]: row["error"] for row in rows if row["error"] and row["id"] in runnable}
    lost = failed.keys() - {row["id"] for row in rows if row["score"] is not None}
    if errors and not scores:
        summary["error"] = f"no task could be scored: {errors[0]}"
    elif len(lost) > len(runnable) / 2:
        cause = next(iter(failed.values()))
        summary["error"] = f"{len(lost)} of {len(tasks)} tasks could not be scored: {cause}"
    return summary


def compare(
    directory: Path,
    a: str,
    b: str | None = None,
    *,
    split: str | None = None,
    concurrency: int | None = None,
    cache: bool = True,
    sandbox: str = "auto",
    caps: Caps | None = None,
    watch: Watcher | None = None,
    placement: Placement | None = None,
) -> dict[str, Any]:
    project = Project(directory, sandbox=sandbox)
    repository = project.require_repository()
    with project.journal() as journal:
        commits = [resolve(repository, journal, name) for name in ([a, b] if b else [a])]
    before = with_own_imports(repository, commits[0])
    after = with_own_imports(repository, commits[1]) if b else project.working_harness()
    tasks, guards = open_tasks(project, split, [before, after]), project.suites.regression
    scores = 2 * (len(tasks) + len(guards))
    with measuring.measurement(
        project, watch, caps, concurrency, scores, cache=cache, placement=placement
    ) as evaluator:
        details = Comparison(evaluator, Arm(before), Arm(after))
        guarded = sealed.pairs_within_cap(evaluator, Arm(before), Arm(after), guards)
        pairs = sealed.pairs_within_cap(evaluator, Arm(before), Arm(after), tasks)
        threshold = sealed.note_look(evaluator.budget, tasks)
        described = details.described(tasks, guards)
    guarded += [(None, None)] * (len(guards) - len(guarded))
    pairs += [(None, None)] * (len(tasks) - len(pairs))  # those past the cap
    vetoes = [
        regression_verdict("the suites", tasks, pairs, sealed.THRESHOLD),
        regression_verdict("the regression suites", guards, guarded, sealed.THRESHOLD),
    ]
    verdict = max(filter(None, vetoes), key=lambda one: one.outcome == "rejected", default=None)
    if not verdict:
        better = stats.p_of_gain(pairs) <= threshold
        reason = "B is better than A" if better else "no difference beyond chance"
        verdict = Verdict("accepted" if better else "inconclusive", "gate", reason)
    effect = stats.effect_of(pairs)
    summary = {
        "run": evaluator.budget.run,
        "a": a,
        "b": b,
        "verdict": verdict.outcome,
        "reason": verdict.reason,
        "stage": verdict.stage,
        **(asdict(effect) if effect else {"gain": None}),
        "reused_test": threshold < sealed.THRESHOLD,
        **SpendSummary.of(evaluator.budget).as_json(),
        "cannot_run": list(obstacle_notes(project.suites.everything)),
        **described,
        "settings_differ": settings_differ(repository, commits),
    }
    unscored = [row["error"] for row in described["results"] if row["change"] == "unscored"]
    if not effect:
        summary["error"] = f"no task could be scored on both sides: {unscored[0]}"
    elif verdict.stage == "unscored":
        amount = f"{len(unscored)} of {len(described['results'])} tasks"
        summary["error"] = f"{amount} could not be scored on both sides: {unscored[0]}"
    return summary
