"""`learn`: take in new logs, then run on their failures, within the day's allowance."""

import math
from collections.abc import Collection, Sequence
from contextlib import AbstractContextManager
from dataclasses import asdict, replace
from datetime import date
from pathlib import Path
from typing import Any

from harnessopt.core.errors import InputError
from harnessopt.core.journal.runs import read_runs
from harnessopt.core.journal.store import Journal
from harnessopt.core.locks import locked
from harnessopt.engine.project import Project, Watcher
from harnessopt.engine.run.options import RunOptions
from harnessopt.engine.run.run import run
from harnessopt.features.learn.drafts import Drafts
from harnessopt.features.learn.evidence import HeldOut, groups_between
from harnessopt.features.learn.importers.reading import find_logs
from harnessopt.features.learn.intake import take_in
from harnessopt.features.learn.pending import used_up_to
from harnessopt.features.learn.unmeasured import run_unmeasured

Result = dict[str, Any]
_NO_RUN = {"run": None, "stopped": None, "cost": 0, "calls": 0, "rollouts": 0, "test": None}


def learn(
    directory: Path,
    logs: Sequence[Path],
    options: RunOptions,
    daily_cost: float | None = None,
    watch: Watcher | None = None,
) -> Result:
    if not (files := find_logs(logs)):
        raise InputError(f"no log in {', '.join(map(str, logs))}")
    return learn_from(directory, files, logs, options, daily_cost, watch)


def learn_from(
    directory: Path,
    files: Sequence[Path],
    required: Collection[Path],
    options: RunOptions,
    daily_cost: float | None,
    watch: Watcher | None,
    retry: bool = True,
) -> Result:
    """Files that are not `required` need not be logs. `retry` runs on old failures alone."""
    project, notes = Project(directory, sandbox=options.sandbox), []
    project.runtime.load(project.working_harness())
    if not project.repository:
        project.create_repository()
        notes.append(f"Created a git repository in {project.root}.")
    held_out = HeldOut(project.suites)
    with project.journal() as journal, _only_learner(journal):
        intake = take_in(journal, files, required, held_out, Drafts(project))
        after = used_up_to(journal)
        groups = groups_between(journal, held_out, after, math.inf)
        result: Result = {**asdict(intake), **_NO_RUN, "candidates": [], "notes": notes}
        result["groups"] = [
            {"kind": one.kind, "summary": one.summary, "count": one.count, "new": len(one.new)}
            for one in groups
        ]
        result |= {"unmeasured": not project.suites.tasks, "daily_cap_reached": False}
        if groups and options.rounds != 0 and (retry or intake.failures):
            span = after, max(group.new[-1].id for group in groups)
            left = None if daily_cost is None else max(daily_cost - spent_today(journal), 0)
            result |= _run(project, replace(options, learned=span), left, watch)
        result["waiting"] = [c.id for one in read_runs(journal) for c in one.candidates if c.waits]
    return result


def _run(
    project: Project, options: RunOptions, left: float | None, watch: Watcher | None
) -> Result:
    own = project.config.budget.overridden_by(options.caps).max_cost
    if binds := left is not None and (own is None or left < own):
        options = replace(options, caps=options.caps.model_copy(update={"max_cost": left}))
    if project.suites.tasks:
        result = run(project.root, options, watch).as_json()
    else:
        result = run_unmeasured(project, options, watch)
    return result | {"daily_cap_reached": binds and result["stopped"] == "cap"}


def _only_learner(journal: Journal) -> AbstractContextManager[None]:
    """Two at once would read the same logs, and each spend the same allowance."""
    busy = "another `harnessopt learn` is at work on this harness"
    return locked(journal.path.with_name("learn.lock"), busy)


def spent_today(journal: Journal) -> float:
    """By runs on logs since local midnight. A call that never settled counts as reserved."""
    costs: dict[int, float] = {}
    today = date.today()
    for started in journal.events("started"):
        if not started.data.get("learned"):
            continue
        for event in journal.events("reserved", "settled", run=started.run):
            if date.fromtimestamp(event.time) >= today:
                costs[event.data.get("reservation", event.id)] = event.data["cost"]
    return math.fsum(costs.values())
