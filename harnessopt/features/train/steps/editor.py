"""`train export`, `train sft` and `train grpo`."""

import os
import re
from collections.abc import Sequence
from pathlib import Path

from harnessopt.core.errors import InputError
from harnessopt.core.nouns import Briefing, Task
from harnessopt.engine.project import Project, Watcher
from harnessopt.features.train.datasets import Datasets
from harnessopt.features.train.editor_grpo import EditorCoach
from harnessopt.features.train.settings import SMALL_EDITOR
from harnessopt.features.train.steps.fitting import Fitting, weights_of
from harnessopt.features.train.steps.job import Job, Result, TrainOptions, shelf_of, use_settings
from harnessopt.features.train.steps.projects import Projects
from harnessopt.features.train.trainer import require_extra
from harnessopt.features.train.versions import CURRENT, briefing_of

_ENOUGH_KEPT = 20
_MORE = "run `harnessopt run` for more rounds, or add other harnesses' history with --also DIR"


def export(directory: Path, out: Path, options: TrainOptions) -> Result:
    project = Project(directory, sandbox=options.sandbox)
    use_settings(project, options.settings)
    with Projects(project) as workshop:
        datasets = workshop.datasets(size := workshop.settings.briefing)
    if not any(datasets.counts.values()):
        raise InputError(f"there is no measured edit to learn from{_left_out(datasets)}; {_MORE}")
    datasets.write(out, size)
    found = {"rows": datasets.counts, "left_out": dict(datasets.left_out)}
    return {**found, "out": str(out), "notes": _too_few(datasets)}


def _left_out(datasets: Datasets) -> str:
    reasons = [f"{count} because {why}" for why, count in datasets.left_out.items()]
    return f" (left out: {'; '.join(reasons)})" * bool(reasons)


def _too_few(datasets: Datasets) -> list[str]:
    kept = datasets.counts["proposer_sft"]
    text = f"{kept} kept edit(s) will teach little; for {_ENOUGH_KEPT} or more, {_MORE}."
    return [text] * (kept < _ENOUGH_KEPT)


def require_history(job: Job, size: Briefing) -> Datasets:
    if not (datasets := job.datasets(size)).counts["proposer_sft"]:
        raise InputError(
            f"too little history: no kept edit to imitate{_left_out(datasets)}; {_MORE}"
        )
    return datasets


def base_editor(job: Job) -> str:
    """The one that was named, else the promoted one, else the proposer's, else a small one."""
    shelf, own = shelf_of(job.project, "editor"), job.project.config.proposer_model
    if named := job.settings.model:
        if re.fullmatch(rf"v\d+|{CURRENT}", named):
            return shelf.model(shelf.named(named))
        return f"local/{os.path.expanduser(named.removeprefix('local/'))}"
    return shelf.promoted or (own.name if own and own.embedded else SMALL_EDITOR)


def briefing_for(job: Job, model: str) -> Briefing:
    return briefing_of(model, job.project.root) or job.settings.briefing


def taught_tasks(job: Job) -> list[Task]:
    return [task for project in job.taught_by for task in project.suites.split("train")]


def _fitting(job: Job, base: str) -> Fitting:
    shelf = shelf_of(job.project, "editor")
    return Fitting(job, shelf, base, taught_tasks(job), briefing_for(job, base))


def teach(job: Job, stage: str, base: str, datasets: Datasets | None = None) -> Result:
    datasets = datasets or require_history(job, briefing_for(job, base))
    for text in _too_few(datasets):
        job.record("note", text=text)
    return _fitting(job, base).sft(stage, datasets.taught)


def reinforce(job: Job, stage: str, base: str) -> Result:
    size = briefing_for(job, base)
    # Another seed on resuming, or it would draw its first prompts again.
    seed = job.arguments["seed"] + len(job.events.events("stepped", run=job.id))
    coach = EditorCoach(job.histories(size, job.budget), job.settings, size, seed)
    return _fitting(job, base).grpo(stage, coach)


def sft(directory: Path, options: TrainOptions, watch: Watcher | None = None) -> Result:
    require_extra()
    job, found = Job(directory, "sft", options, watch), list[Datasets]()

    def check() -> Sequence[Project]:
        base = job.arguments.setdefault("base", base_editor(job))
        found.append(require_history(job, briefing_for(job, base)))
        weights_of(base, job.project.root)
        return []

    def work() -> Result:
        return job.stage("sft", lambda: teach(job, "sft", job.arguments["base"], *found), False)

    return job.carry_out({}, check, work)


def grpo(directory: Path, options: TrainOptions, watch: Watcher | None = None) -> Result:
    require_extra()
    job = Job(directory, "grpo", options, watch)

    def check() -> Sequence[Project]:
        shelf = shelf_of(job.project, "editor")
        if not job.project.repository:
            raise InputError(f"too little history: this harness has had no run; {_MORE}")
        if not job.settings.grpo.steps:
            raise InputError("train.grpo.steps is 0, so there is nothing to do")
        # An untrained small model writes nothing usable, and equal rewards teach nothing.
        base = base_editor(job) if job.settings.model else shelf.model(shelf.named(None))
        weights_of(job.arguments.setdefault("base", base), job.project.root)
        return job.taught_by

    def work() -> Result:
        return job.stage("grpo", lambda: reinforce(job, "grpo", job.arguments["base"]), False)

    return job.carry_out({}, check, work)
