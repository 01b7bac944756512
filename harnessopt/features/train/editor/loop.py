"""`train loop`: search, train, promote, and search again."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

from harnessopt.core.config import ProposerConfig
from harnessopt.core.errors import CapReached
from harnessopt.engine.project import Project, Watcher, measuring
from harnessopt.engine.project.proposers import proposer_roles
from harnessopt.features.train.editor.promote import contest, editor_settings, require_held_out
from harnessopt.features.train.editor.training import base_editor, reinforce, teach
from harnessopt.features.train.events import Promotion, SearchOutcome
from harnessopt.features.train.fitting import require_runnable
from harnessopt.features.train.job import TrainingJob, TrainOptions, versions_of
from harnessopt.features.train.results import LoopOutcome, TrainResult
from harnessopt.features.train.trainer import require_extra
from harnessopt.features.train.versions import CURRENT

# Shares of the cap. A promotion is many searches, and is worth nothing half done.
_SEARCH, _GRPO, _PROMOTION = 1, 1, 3


def run_loop(
    directory: Path,
    cycles: int | None,
    rounds: int | None,
    options: TrainOptions,
    watch: Watcher | None = None,
) -> TrainResult:
    require_extra()
    job = TrainingJob(directory, "loop", options, watch)

    def check() -> Sequence[Project]:
        playing = [*job.learned_from, *require_held_out(job, base_editor(job))]
        require_runnable(base_editor(job), job.project.root)
        job.also_paid |= measuring.models_for(job.project, proposer_roles(job.project))
        return playing

    return job.run({"cycles": cycles, "rounds": rounds}, check, partial(_cycles, job))


def _cycles(job: TrainingJob) -> LoopOutcome:
    cycles, contests = job.arguments.cycles, list[Promotion]()
    for cycle in range(1, cycles + 1):
        shares = (cycles + 1 - cycle) * (_SEARCH + _GRPO + _PROMOTION) + _SEARCH
        _search(job, f"search-{cycle}", _SEARCH / shares)
        stage = f"sft-{cycle}"
        trained = job.stage(stage, partial(teach, job, stage, base_editor(job)), final=False)
        if trained.capped:
            raise CapReached("minutes")
        if job.settings.grpo.steps:
            with job.budget.only(job.budget.left * (_GRPO / (shares - _SEARCH))):
                stage = f"grpo-{cycle}"
                reinforced = job.stage(stage, partial(reinforce, job, stage, trained.model))
            trained = reinforced if reinforced.version else trained
        if version := trained.version:
            stage = f"promote-{cycle}"
            contests.append(job.stage(stage, partial(contest, job, stage, version)))
    last = _search(job, f"search-{cycles + 1}", 1, final=False)
    versions = versions_of(job.project, "editor")
    model = versions.current and versions.model(CURRENT)
    return LoopOutcome(promotions=contests, editor=versions.current, model=model, search=last)


def _search(job: TrainingJob, stage: str, share: float, final: bool = True) -> SearchOutcome:
    """A stage of search. The promoted editor proposes, whatever `harness.yaml` says."""
    versions, settings = versions_of(job.project, "editor"), dict[str, Any]()
    if promoted := versions.promoted:
        settings["proposer_model"] = editor_settings(job, promoted)
        listed = job.project.config.proposers
        if listed and not {"editor", "reflective"} & {one.type for one in listed}:
            settings["proposers"] = [ProposerConfig(type="editor"), *listed]
    return job.stage(stage, partial(job.search, stage, settings, share), final)
