"""`train promote`, `train rollback` and `train versions`."""

from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path

from harnessopt.core.config import Config, ModelConfig
from harnessopt.core.errors import HarnessoptError, InputError, Unscored
from harnessopt.engine.project import Project, Watcher, measuring
from harnessopt.engine.search.division import rows_of
from harnessopt.engine.search.scratch import Bench
from harnessopt.evaluate.evaluator import Evaluator
from harnessopt.features.train.promotion import Contender, Search, compared
from harnessopt.features.train.steps.editor import briefing_for, taught_tasks
from harnessopt.features.train.steps.fitting import require_runnable
from harnessopt.features.train.steps.job import Job, Result, TrainOptions, alone, shelf_of
from harnessopt.features.train.versions import ModelVersions, Role, briefing_of, card_of
from harnessopt.models.base import Model
from harnessopt.models.roles import build_models, settings_for
from harnessopt.propose.editor import Editor

_FEWEST_TASKS = 20
_SHARED = 0.05  # of a suite's inputs: two suites may both have "yes" or "hello"


def editor_settings(job: Job, model: str) -> ModelConfig:
    return ModelConfig(name=model, max_tokens=job.settings.max_tokens)


def old_editor(job: Job) -> ModelConfig:
    """The promoted one, or else the model that proposes now."""
    if promoted := shelf_of(job.project, "editor").promoted:
        return editor_settings(job, promoted)
    return settings_for(job.project.config, "proposer")


def require_held_out(job: Job, *models: str) -> Sequence[Project]:
    """Returns the projects that a promotion plays on."""
    project, settings = job.project, job.settings
    if shelf_of(project, "editor").is_current(project.config.model.name):
        raise InputError(
            "`model` follows the promoted editor, so a promotion would change the worker too. "
            "Name a version there, or train one model for both: `train worker --with-editor`."
        )
    if not job.held_out:
        raise InputError(
            "an editor is promoted only on suites that it was not trained on; give another "
            "harness's directory with --held-out DIR, or under train.held_out"
        )
    if 0.5 ** (searches := settings.repeats * len(job.held_out)) > project.config.alpha:
        raise InputError(f"{searches} search(es) could never show a gain; raise train.repeats")
    seen = rows_of(taught_tasks(job))
    for model in (*models, old_editor(job).name):
        card = card_of(model, project.root)
        seen.update(card.tasks if card else ())
    for other in job.held_out:
        where, own = (
            f"train.held_out: {job.name_of(other)}",
            rows_of(other.suites.split("train")),
        )
        if len(own) < _FEWEST_TASKS:
            raise InputError(f"{where} has {len(own)} train tasks, and needs {_FEWEST_TASKS}")
        if len(shared := own & seen) > _SHARED * len(own):
            raise InputError(f"{where} shares {len(shared)} tasks with what an editor learns from")
    if project.subscription and not project.config.proposer_model:
        raise InputError("a subscription has no editor to compare with; give a proposer_model")
    job.also_paid["old editor"] = contender_model(job, old_editor(job))
    return job.held_out


def contender_model(job: Job, settings: ModelConfig) -> Model:
    return build_models(Config(proposer_model=settings), ["proposer"], job.project.root)["proposer"]


def benches(job: Job) -> list[tuple[Bench, Evaluator]]:
    def bench(project: Project) -> Bench:
        search = project.config.search.model_copy(update={"reflect": None, "probe": False})
        config = project.config.model_copy(update={"objective": "quality", "search": search})
        harness = project.working_harness()
        return Bench(job.name_of(project), "validation", config, harness, (), lambda own: own)

    return [(bench(one), job.evaluator(one, job.budget)) for one in job.held_out]


def _searches(
    job: Job, stage: str, side: str, settings: ModelConfig, on: list[tuple[Bench, Evaluator]]
) -> Iterator[Search]:
    trained = bool(briefing_of(settings.name, job.project.root))
    editor, model = (
        Editor(briefing_for(job, settings.name), trained),
        contender_model(job, settings),
    )
    contender, count = Contender(side, editor, model), job.settings.repeats
    scope = f"{stage}/{settings.name}"  # or a resumption could replay another editor's replies
    with measuring.ready({"proposer": model}):
        for bench, evaluator in on:
            for seed in range(count):
                try:
                    found = contender.search(bench, evaluator, seed, job.settings.rounds, scope)
                except Unscored as error:
                    raise HarnessoptError(str(error)) from None
                where = {"editor": side, "suite": bench.name, "search": seed + 1, "of": count}
                job.record("contended", **where, gain=found.gain, rollouts=found.rollouts)
                yield found


def contest(job: Job, stage: str, version: str) -> Result:
    if result := already_decided(job, shelf := shelf_of(job.project, "editor"), version):
        return result
    old, on = old_editor(job), benches(job)
    sides = {"old": old, "new": editor_settings(job, shelf.model(version))}
    results = [list(_searches(job, stage, side, one, on)) for side, one in sides.items()]
    result = compared(results[0], results[1], job.project.config.alpha)
    result |= {"against": old.name, "suites": [bench.name for bench, _ in on]}
    return decided(job, shelf, version, result)


def decided(job: Job, shelf: ModelVersions, version: str, result: Result) -> Result:
    """The journal goes first, so that a rollback always knows where to."""
    result = {**result, "role": shelf.role, "version": version}
    job.record("contested", **result, previous=shelf.current)
    return _carried_out(shelf, result)


def already_decided(job: Job, shelf: ModelVersions, version: str) -> Result | None:
    """If a stop came just after the verdict. Once promoted, it would be matched with itself."""
    for event in job.events.events("contested", run=job.id):
        if (event.data["role"], event.data["version"]) == (shelf.role, version):
            return _carried_out(shelf, {k: v for k, v in event.data.items() if k != "previous"})
    return None


def _carried_out(shelf: ModelVersions, result: Result) -> Result:
    version = result["version"]
    if result["promoted"]:
        shelf.point_to(version)
    return result | {"model": shelf.model("current" if result["promoted"] else version)}


def promote(
    directory: Path, version: str | None, options: TrainOptions, watch: Watcher | None = None
) -> Result:
    job = Job(directory, "promote", options, watch)

    def check() -> Sequence[Project]:
        shelf = shelf_of(job.project, "editor")
        name = job.arguments["version"] = shelf.named(job.arguments.get("version"))
        if name == shelf.current:
            raise InputError(f"{name} is the promoted editor already")
        require_runnable(shelf.model(name), job.project.root)
        return require_held_out(job, shelf.model(name))

    def work() -> Result:
        stage = f"promote-{(name := job.arguments['version'])}"
        return job.stage(stage, partial(contest, job, stage, name))

    return job.carry_out({"version": version}, check, work)


def rollback(directory: Path, role: Role, to: str | None = None) -> Result:
    """By default to the one that the promoted version took over from."""
    project = Project(directory, measuring=False)
    shelf = shelf_of(project, role)
    with project.journal() as journal, alone(project):
        contests = (event.data for event in journal.events("contested"))
        won = {c["version"]: c for c in contests if c["promoted"] and c["role"] == role}
        if to is not None and (to := shelf.named(to)) not in won:
            raise InputError(f"{role} {to} was never promoted, so there is no going back to it")
        if not (was := shelf.current) and to is None:
            raise InputError(f"no {role} is promoted, so there is nothing to roll back")
        if to is None:
            to = was
            while to and (to == was or to not in shelf.versions):  # past any that were deleted
                to = won.pop(to, {}).get("previous")
        journal.append(measuring.new_id("t"), "demoted", {"role": role, "version": was, "to": to})
        shelf.point_to(to)
    named = project.config.proposer_model if role == "editor" else project.config.model
    dangling = to is None and named is not None and shelf.is_current(named.name)
    return {"role": role, "was": was, "current": to, "dangling": dangling}


def versions(directory: Path) -> Result:
    project = Project(directory, measuring=False)
    with project.journal() as journal:
        contests = {
            (e.data["role"], e.data["version"]): e.data for e in journal.events("contested")
        }
    return {
        f"{shelf.role}s": [
            shelf.card(name).model_dump(exclude={"tasks", "version"})
            | {"name": name, "model": shelf.model(name), "current": name == shelf.current}
            | {"contest": contests.get((shelf.role, name))}
            for name in shelf.versions
        ]
        for shelf in (shelf_of(project, "editor"), shelf_of(project, "worker"))
    }
