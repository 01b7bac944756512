"""`transfer`: whether a harness's gain holds on other models and suites."""

import copy
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

from harnessopt.core import stats
from harnessopt.core.config import Caps
from harnessopt.core.errors import InputError
from harnessopt.core.journal.runs import read_runs
from harnessopt.engine.history.history import resolve
from harnessopt.engine.measure.evaluate import open_tasks
from harnessopt.engine.project import Project, Watcher, measuring
from harnessopt.engine.results import SpendSummary
from harnessopt.engine.search import sealed
from harnessopt.evaluate.evaluator import Arm
from harnessopt.harness.snapshot import Harness
from harnessopt.models.roles import model_named

_VERSION = 1  # of the recorded result


def transfer(
    directory: Path,
    models: Sequence[str] = (),
    suites: list[Path] | None = None,
    *,
    before: str | None = None,
    split: str | None = None,
    limit: int | None = None,
    concurrency: int | None = None,
    caps: Caps | None = None,
    sandbox: str = "auto",
    watch: Watcher | None = None,
) -> dict[str, Any]:
    project = Project(directory, suites=suites, sandbox=sandbox)
    start, revision = _start(project, before)
    arms = Arm(start), Arm(project.working_harness())
    if arms[0].harness.hash == arms[1].harness.hash:
        raise InputError(
            f"the harness is the same as in {revision[:10]}; name another with --before"
        )
    tasks = open_tasks(project, split, [arm.harness for arm in arms])
    tasks.sort(key=lambda task: sealed.fingerprints([task]))  # so that a limit takes a fair sample
    groups = [
        (suite.config.path, chosen)
        for number, suite in enumerate(project.suites.each)
        if (chosen := [task for task in tasks if task.suite == number][:limit])
    ]
    named = models or [one.name for one in (project.config.model, *project.config.models)]
    variants = {name: _on_model(project, name) for name in named}
    # Every price and key is checked before anything is spent.
    clients = {name: measuring.models_for(variant) for name, variant in variants.items()}
    everything = {f"{n} {role}": m for n, each in clients.items() for role, m in each.items()}
    for model in everything.values():
        if not model.name.startswith("local/"):
            model.prepare()
    limits, notes = measuring.caps_for(project, caps, everything)
    run, rows = measuring.new_id("e"), list[dict[str, Any]]()
    unscored: list[str] = []
    with project.journal(watch) as journal:
        planned = (
            2 * len(variants) * sum(len(chosen) for _, chosen in groups) * project.config.trials
        )
        journal.append(
            run, "measuring", {"caps": limits.model_dump(), "rollouts": planned, "notes": notes}
        )
        for name, variant in variants.items():
            with measuring.ready(clients[name]):  # one at a time, for memory's sake
                evaluator = measuring.make_evaluator(
                    variant, clients[name], journal, run, limits, concurrency
                )
                if not rows:
                    sealed.note_look(evaluator.budget, [t for _, chosen in groups for t in chosen])
                for path, chosen in groups:
                    pairs = sealed.pairs_within_cap(evaluator, *arms, chosen)
                    effect = stats.effect_of(pairs)
                    row = {"model": name, "suite": path, "capped": len(pairs) < len(chosen)}
                    if stats.too_many_unscored(pairs):
                        unscored.append(f"{name} on {path}")
                    rows.append(row | (asdict(effect) if effect else {"gain": None}))
        errors = [event.data["error"] for event in journal.events("rollout", run=run)]
        stopped = "cap" if any(row["capped"] for row in rows) else None
        spent = SpendSummary.of(evaluator.budget).as_json()
        result = {"before": revision, "split": split, "results": rows, "stopped": stopped, **spent}
        recorded = {"version": _VERSION, "harness": arms[1].harness.hash, **result}
        journal.append(run, "transferred", recorded)  # for the report
    if any(errors) and all(row["gain"] is None for row in rows):
        result["error"] = f"no task could be scored: {next(filter(None, errors))}"
    elif any(errors) and unscored:
        cause = next(filter(None, errors))
        result["error"] = f"too many tasks are unscored with {', '.join(unscored)}: {cause}"
    return result


def _start(project: Project, before: str | None) -> tuple[Harness, str]:
    """By default, the harness as it was before any run changed it."""
    repository = project.require_repository()
    with project.journal() as journal:
        runs = (run for run in read_runs(journal) if run.incumbent != run.baseline)
        commit = (
            resolve(repository, journal, before)
            if before
            else next((r.baseline for r in runs), None)
        )
    if not commit:
        raise InputError("no run has changed this harness; name a revision with --before")
    return repository.harness(commit), commit


def _on_model(project: Project, name: str) -> Project:
    """The judge stays as it is, so that scores compare."""
    config, variant = project.config, copy.copy(project)
    unlimited = config.model.model_copy(update={"max_tokens": None, "temperature": None})
    update = {"model": model_named(config, name), "judge_model": config.judge_model or unlimited}
    variant.config = config.model_copy(update=update)
    for cached in ("runtime", "confinement"):
        vars(variant).pop(cached, None)
    return variant
