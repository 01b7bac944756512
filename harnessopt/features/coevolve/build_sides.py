"""Building the sides that take part in a run, and choosing the models that they need."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from harnessopt.core.config import CONFIG_NAME, Caps
from harnessopt.core.errors import HarnessoptError, InputError
from harnessopt.core.nouns import Setup, Split, Task
from harnessopt.core.settings import checked
from harnessopt.core.text import canonical
from harnessopt.engine.project import Project, measuring
from harnessopt.engine.project.proposers import build_proposers, proposer_roles
from harnessopt.engine.search.scratch import SearchProblem
from harnessopt.evaluate.evaluator import Evaluator
from harnessopt.features.coevolve.folder import SIDES_LAYOUT
from harnessopt.features.coevolve.rigging.files import read_rigs, riggable
from harnessopt.features.coevolve.rigging.rigger import Rigging
from harnessopt.features.coevolve.settings import FOLDER, SIDES, CoevolveConfig, RigConfig
from harnessopt.features.coevolve.side import Side
from harnessopt.features.coevolve.sides.critic import Critic
from harnessopt.features.coevolve.sides.curriculum import Curriculum
from harnessopt.features.coevolve.sides.feedback import Feedback
from harnessopt.features.coevolve.sides.mechanism import Mechanism
from harnessopt.features.coevolve.sides.new_tasks import NewTasks
from harnessopt.features.coevolve.sides.team import Team
from harnessopt.features.coevolve.sides.user import User
from harnessopt.harness.ignoring import is_ignored
from harnessopt.harness.repository import Repository
from harnessopt.harness.snapshot import Harness, component_files, read_folder
from harnessopt.models.base import Model
from harnessopt.runtimes.external import OUTSIDE

_FEWEST_TO_SEARCH = 20  # train tasks


def default_switches(project: Project) -> dict[str, str]:
    """The sides that `harness.yaml` names, or else those that suit the suites."""
    if (given := project.config.section(CoevolveConfig).sides) is not None:
        return dict(given)
    return {"rigging" if riggable(project.suites) else "user": "on", "curriculum": "on"}


def use_rig_settings(project: Project, given: Mapping[str, Any]) -> RigConfig:
    """Lay these flags over the project's `rig` section, and return the result."""
    flagged = {name: value for name, value in given.items() if value is not None}
    settings = checked(RigConfig, project.config.section(RigConfig).model_dump() | flagged)
    project.config = project.config.model_copy(update={"rig": settings})
    project.sampling_temperature = settings.temperature
    return settings


def model_writes(project: Project, writer: str) -> bool:
    """Whether a model writes for the sides. `auto` trusts one that would also propose edits."""
    config = project.config
    if writer == "model" and project.subscription and not config.proposer_model:
        raise InputError(f"{project.root / CONFIG_NAME}: a model writer needs a proposer_model")
    capable = config.proposer_model or not (config.model.embedded or project.subscription)
    return writer == "model" or (writer == "auto" and bool(capable))


def roles_for(project: Project, names: Sequence[str], writes: bool) -> list[str]:
    """The models that these sides need, beside the agent's."""
    samples = not project.subscription and not {"rigging", "new_tasks"}.isdisjoint(names)
    held_out = project.held_out_suites
    roles = ["sampled"] * samples + ["proposer"] * (writes or "critic" in names)
    return roles + ["judge"] * bool(held_out and held_out.judged)


def require_folder(project: Project) -> None:
    """Raise unless the sides may commit all that is in their folder."""
    folder = project.root / FOLDER
    if FOLDER not in project.folders:
        raise InputError(f"{folder}: the sides write here, and it holds other files; rename it")
    if is_ignored(project.root, f"{FOLDER}/any"):
        raise InputError(f"{folder}: git ignores it, so the sides could commit nothing there")


def rough_rollouts(project: Project, names: Sequence[str]) -> int:
    """A guess at what these sides play in a round."""
    rig = project.config.section(RigConfig)
    mechanism = project.config.section(CoevolveConfig).mechanism
    searches = 2 * mechanism.repeats * len([*mechanism.tune, *mechanism.check])
    usual = {"user": 80, "new_tasks": 30, "critic": 60, "team": 16, "curriculum": 16}
    usual["rigging"] = rig.tasks * (rig.rollouts + rig.fresh * (rig.attempts + 1) // 2)
    usual["mechanism"] = searches * 80 * (1 + mechanism.rounds)
    return sum(usual.get(name, 0) for name in names)


def working_files(project: Project) -> Harness:
    """The sides' files as they are on disk."""
    if project.repository:
        return Repository(project.root, SIDES_LAYOUT).working_harness()
    return read_folder(project.root, SIDES_LAYOUT, component_files(project.root, SIDES_LAYOUT))


@dataclass
class SideBuilder:
    """Builds sides, and finds all that is wrong with their settings or files before any spend."""

    project: Project
    chosen: Sequence[Task] = ()  # to rig
    models: dict[str, Model] = field(default_factory=dict)  # those of the mechanism's harnesses

    def build(self, names: Sequence[str]) -> list[Side]:
        sides = [self._side(name) for name in SIDES if name in names]
        files = working_files(self.project)
        for side in sides:
            side.tasks(files, self.project.suites)
        return sides

    def _side(self, name: str) -> Side:
        project, where = self.project, self.project.root / CONFIG_NAME
        settings = project.config.section(CoevolveConfig)
        if name == "rigging":
            if not riggable(project.suites):
                raise InputError(
                    f"{where}: no train task has an environment, so there is nothing to wrap. "
                    "For questions and answers, try `harnessopt coevolve --with user`."
                )
            _require_applicable(project)
            return Rigging(project.config.section(RigConfig), self.chosen)
        if name == "feedback":
            if not settings.labels:
                raise InputError(f"{where}: feedback needs labelled outputs, in coevolve.labels")
            return Feedback(project.root / settings.labels, project.suites)
        if name == "mechanism":
            if not (settings.mechanism.check and settings.mechanism.tune):
                raise InputError(
                    f"{where}: the mechanism is checked on suites that it was not tuned on; list "
                    "another harness's directory under coevolve.mechanism.check"
                )
            return Mechanism(settings.mechanism, list(self._problems()))
        plain = {"user": User, "new_tasks": NewTasks, "critic": Critic, "team": Team}
        return plain.get(name, Curriculum)()

    def _problems(self) -> Iterator[SearchProblem]:
        """The harnesses on which the optimizer is tuned and checked."""
        own, settings = self.project, self.project.config.section(CoevolveConfig).mechanism
        listed: Mapping[Split, list[str]] = {"train": settings.tune, "validation": settings.check}
        tuned_on, sealed = set[str](), {canonical(task.text) for task in own.suites.held_out}
        for split, name in (
            (s, name) for s, names in listed.items() for name in dict.fromkeys(names)
        ):
            folder = (own.root / name).resolve()
            other = own if folder == own.root else Project(folder, sandbox=own.sandbox_name)
            other.require_tasks()
            texts = {canonical(task.text) for task in other.suites.split("train")}
            where = f"{own.root / CONFIG_NAME}: coevolve.mechanism: {name}"
            if len(texts) < _FEWEST_TO_SEARCH:
                raise InputError(
                    f"{where} has {len(texts)} train tasks, and needs {_FEWEST_TO_SEARCH}"
                )
            if texts & sealed or (split == "validation" and texts & tuned_on):
                raise InputError(f"{where} shares tasks with a suite that it must stay apart from")
            tuned_on |= texts if split == "train" else set()
            models = {} if other is own else measuring.models_for(other, proposer_roles(other))
            self.models |= {f"{name}/{role}": model for role, model in models.items()}
            proposers = build_proposers(other, own.sandbox_name)
            config = other.config.model_copy(update={"objective": "quality"})
            yield SearchProblem(
                name,
                split,
                config,
                other.working_harness(),
                proposers,
                partial(_evaluator, other, models),
            )


def _require_applicable(project: Project) -> None:
    if project.runtime_name not in OUTSIDE:
        return
    for rig in read_rigs(working_files(project), project.suites):
        if not all(isinstance(one, Setup) for task in rig.tasks for one in task.wrappers):
            raise InputError(
                f"{rig.path}:1: only a Setup applies to the {project.runtime_name} runtime, "
                "which brings its own tools"
            )


def _evaluator(project: Project, models: Mapping[str, Model], outer: Evaluator) -> Evaluator:
    if not models:
        return outer
    budget = outer.budget
    own = measuring.make_evaluator(project, models, budget.journal, budget.run, Caps(), None)
    return replace(own, budget=budget, executor=outer.executor)


def warnings(project: Project) -> Iterator[str]:
    """What `check` says of a project that has sides."""
    has_files = FOLDER in project.folders and working_files(project).files
    if not (project.suites.tasks and (project.config.section(CoevolveConfig).sides or has_files)):
        return
    switches = default_switches(project)
    try:
        require_folder(project)
        read_rigs(working_files(project), project.suites)
        SideBuilder(project).build([name for name, switch in switches.items() if switch != "off"])
    except HarnessoptError as error:
        yield f"`rig` or `coevolve` would stop at this: {error}"
