"""`train loop`: search, train, promote, and search again."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

from harnessopt.core.config import ProposerConfig
from harnessopt.core.errors import CapReached
from harnessopt.engine.project import Project, Watcher, measuring
from harnessopt.engine.project.proposers import proposer_roles
from harnessopt.engine.run.options import DEFAULT_ROUNDS
from harnessopt.features.train.steps.editor import base_editor, reinforce, teach
from harnessopt.features.train.steps.fitting import require_runnable
from harnessopt.features.train.steps.job import Job, Result, TrainOptions, shelf_of
from harnessopt.features.train.steps.promote import contest, editor_settings, require_held_out
from harnessopt.features.train.trainer import require_extra

# Shares of the cap. A promotion is many searches, and is worth nothing half done.
_SEARCH, _GRPO, _PROMOTION = 1, 1, 3


def loop(
    directory: Path,
    cycles: int | None,
    rounds: int | None,
    options: TrainOptions,
    watch: Watcher | None = None,
) -> Result:
    require_extra()
    job = Job(directory, "loop", options, watch)

    def check() -> Sequence[Project]:
        job.arguments = {"cycles": 1, "rounds": DEFAULT_ROUNDS} | job.arguments
        playing = [*job.taught_by, *require_held_out(job, base_editor(job))]
        require_runnable(base_editor(job), job.project.root)
        job.also_paid |= measuring.models_for(job.project, proposer_roles(job.project))
        return playing

    return job.carry_out({"cycles": cycles, "rounds": rounds}, check, partial(_cycles, job))


def _cycles(job: Job) -> Result:
    cycles, contests = job.arguments["cycles"], list[Result]()
    for cycle in range(1, cycles + 1):
        shares = (cycles + 1 - cycle) * (_SEARCH + _GRPO + _PROMOTION) + _SEARCH
        _search(job, f"search-{cycle}", _SEARCH / shares)
        stage = f"sft-{cycle}"
        trained = job.stage(stage, partial(teach, job, stage, base_editor(job)), for_good=False)
        if trained["stopped"] == "cap":
            raise CapReached("minutes")
        if job.settings.grpo.steps:
            with job.budget.only(job.budget.left * (_GRPO / (shares - _SEARCH))):
                stage = f"grpo-{cycle}"
                reinforced = job.stage(stage, partial(reinforce, job, stage, trained["model"]))
            trained = reinforced if reinforced["version"] else trained
        if version := trained["version"]:
            stage = f"promote-{cycle}"
            contests.append(job.stage(stage, partial(contest, job, stage, version)))
    last = _search(job, f"search-{cycles + 1}", 1, for_good=False)
    shelf = shelf_of(job.project, "editor")
    current = {"editor": shelf.current, "model": shelf.current and shelf.model("current")}
    stopped = "cap" if last["stopped"] == "cap" else "done"
    return {"stopped": stopped, "promotions": contests, **current, "search": last}


def _search(job: Job, stage: str, share: float, for_good: bool = True) -> Result:
    """With the promoted editor, if there is one, whatever harness.yaml says."""
    shelf, settings = shelf_of(job.project, "editor"), dict[str, Any]()
    if promoted := shelf.promoted:
        settings["proposer_model"] = editor_settings(job, promoted)
        listed = job.project.config.proposers
        if listed and not {"editor", "reflective"} & {one.type for one in listed}:
            settings["proposers"] = [ProposerConfig(type="editor"), *listed]
    return job.stage(stage, partial(job.search, stage, settings, share), for_good)
