"""One `train` command: its stages, which a resumption skips, and the one cap over them all."""

import math
import shutil
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field, replace
from functools import reduce
from pathlib import Path
from typing import Any, Literal, TypeVar, cast

from harnessopt.core.config import Caps
from harnessopt.core.errors import CapReached, HarnessoptError, InputError
from harnessopt.core.journal.event import Event, Stored
from harnessopt.core.journal.events import Stopped
from harnessopt.core.journal.runs import Run, read_runs
from harnessopt.core.journal.store import Journal
from harnessopt.core.locks import locked
from harnessopt.core.settings import checked
from harnessopt.engine.project import Project, Watcher, measuring
from harnessopt.engine.project.unmetered import unmetered_notes
from harnessopt.engine.run.options import RunOptions
from harnessopt.engine.run.run import RunExtension, start_or_resume
from harnessopt.engine.search.context import Context
from harnessopt.features.train.events import (
    JobArguments,
    SearchBegun,
    SearchOutcome,
    SearchSettings,
    StageBegun,
    StageEnded,
    StageOutcome,
    Stepped,
    TrainingBegun,
)
from harnessopt.features.train.projects import TrainingProjects
from harnessopt.features.train.results import TrainResult
from harnessopt.features.train.settings import TrainConfig
from harnessopt.features.train.versions import ModelVersions, Role
from harnessopt.models.base import Model
from harnessopt.models.budget import Budget, Spend, read_spend
from harnessopt.propose.base import Proposer

S = TypeVar("S", bound=StageOutcome)


@dataclass(frozen=True)
class TrainOptions:
    """The flags that the `train` commands share."""

    # Shaped like the `train` section of harness.yaml, which they outrank unless they are None.
    settings: Mapping[str, Any] = field(default_factory=dict)
    caps: Caps = field(default_factory=Caps)
    resume: bool = False
    seed: int | None = None
    processes: int | None = None
    concurrency: int | None = None
    sandbox: str = "auto"


def versions_of(project: Project, role: Role) -> ModelVersions:
    """The role's versions. They lie beside the journal, where `git clean` cannot reach."""
    return ModelVersions(project.journal_path.parent, role, project.root)


def training_lock(project: Project) -> AbstractContextManager[None]:
    busy = "another `harnessopt train` is at work on this harness"
    return locked(project.journal_path.with_name("training.lock"), busy)


def checkpoints_in(journal: Journal) -> Path:
    """The folder that holds a folder of checkpoints for each training."""
    return journal.path.parent / "trainings"


def unfinished_trainings(journal: Journal) -> dict[str, Stored[TrainingBegun]]:
    """Each command's last training, by the command, unless it is done."""
    last = {one.event.command: one for one in journal.events(TrainingBegun)}
    ends = {command: journal.latest(Stopped, one.run) for command, one in last.items()}
    return {
        name: last[name] for name, end in ends.items() if not end or end.event.stopped != "done"
    }


def _overlaid(base: Mapping[str, Any], given: Mapping[str, Any]) -> dict[str, Any]:
    def pick(key: str, value: Any) -> Any:
        return _overlaid(base.get(key, {}), value) if isinstance(value, Mapping) else value

    return {**base, **{k: pick(k, v) for k, v in given.items() if v is not None}}


def use_settings(project: Project, *layers: Mapping[str, Any]) -> None:
    """Lay these flags, in order, over the project's `train` section."""
    given = reduce(_overlaid, layers, project.config.section(TrainConfig).model_dump())
    settings = checked(TrainConfig, given)
    project.config = project.config.model_copy(update={"train": settings})


class TrainingJob(TrainingProjects):
    """One `train` command. `run` begins it, and its work then calls `stage` for each stage."""

    id: str
    budget: Budget
    arguments: JobArguments
    own_journal: Journal  # that of the harness that is trained for

    def __init__(
        self, directory: Path, command: str, options: TrainOptions, watch: Watcher | None
    ) -> None:
        super().__init__(Project(directory, sandbox=options.sandbox), watch, options.concurrency)
        self.project.require_tasks()
        self.command, self.options = command, options
        self.also_paid: dict[str, Model] = {}  # beside the agents, for the default cap
        self._stages: dict[str, StageOutcome] = {}

    def run(
        self,
        arguments: Mapping[str, Any],
        check: Callable[[], Sequence[Project]],
        work: Callable[[], StageOutcome],
    ) -> TrainResult:
        """Begin or resume, do the work, and record how it ended.

        `arguments` are the flags for `JobArguments`, with None for one that was not given. `check`
        raises before anything is recorded, and returns the projects whose agents will play.
        """
        with self:
            self._begin(arguments, check)
            outcome = None
            stopped: Literal["done", "cap", "interrupted"]
            try:
                outcome = work()
                stopped = "cap" if outcome.capped else "done"
            except CapReached:
                stopped = "cap"
            except KeyboardInterrupt:
                self.budget.stopping.set()
                stopped = "interrupted"
            except HarnessoptError as error:
                self._end("interrupted")
                again = f"harnessopt train {self.command} --resume"
                raise type(error)(f"{error}\nNothing is lost: `{again}` continues.") from None
            self._end(stopped)
            return TrainResult(
                training=self.id,
                command=self.command,
                stopped=stopped,
                stages=self._stages,
                outcome=outcome,
                cost_estimated=self.budget.estimated,
                **dict(self.spent.recorded()),
            )

    def _begin(self, arguments: Mapping[str, Any], check: Callable[[], Sequence[Project]]) -> None:
        project, options = self.project, self.options
        self.own_journal = journal = self.journal(project)
        self.enter_context(training_lock(project))
        last = unfinished_trainings(journal).get(self.command) if options.resume else None
        new = TrainingBegun(
            command=self.command, arguments=JobArguments(), settings={}, caps=Caps()
        )
        was = last.event if last else new
        if last and options.settings.get("model") not in (None, was.settings.get("model")):
            raise InputError(f"training {last.run} began from another model; leave --model out")
        use_settings(project, was.settings, options.settings)
        flags = {**arguments, "seed": options.seed}
        self.arguments = JobArguments(**_overlaid(dict(was.arguments), flags))
        caps, notes = self._caps_over(check(), was)
        if options.resume and not last:
            notes.append("There is no training to resume, so a new one starts.")
        self.id = last.run if last else measuring.new_id("t")
        begun = TrainingBegun(
            command=self.command,
            arguments=self.arguments,
            settings=_overlaid(was.settings, options.settings),
            caps=caps,
            configured_caps=project.config.budget,
            notes=notes,
        )
        self.record(begun)
        ended = (one.event for one in journal.events(StageEnded, run=self.id))
        self._stages = {one.stage: one.result for one in ended}
        if search := journal.latest(SearchBegun, self.id):  # a kill may have ended it
            minutes = search.event.ahead + read_spend(journal, search.event.run).minutes
            self.record(Stopped(stopped="interrupted", minutes=minutes))
        self.budget = Budget(caps, journal, self.id)
        self._limit = self.budget.limit
        self._leave_out_searches()

    def _caps_over(self, playing: Sequence[Project], was: TrainingBegun) -> tuple[Caps, list[str]]:
        """The caps for a job in which these projects' agents play, and what to say of them."""
        flags = self.project.config.budget.on_resuming(
            was.caps, was.configured_caps, self.options.caps
        )
        models = {f"{p.root}/{role}": m for p in playing for role, m in self.models(p).items()}
        caps, notes = measuring.caps_for(self.project, flags, models | self.also_paid)
        notes += [note for one in playing for note in unmetered_notes(one)]
        if any(one.subscription for one in playing) and not self.project.subscription:
            caps = measuring.SUBSCRIPTION_CAPS.overridden_by(caps)
            notes += [
                f"It is capped at {caps.max_rollouts} rollouts, {caps.max_minutes:g} minutes."
            ]
        return caps, list(dict.fromkeys(notes))

    def _end(self, stopped: str) -> None:
        self.record(Stopped(stopped=stopped, minutes=self.budget.spent.minutes))
        if stopped == "done":  # its checkpoints have become versions
            shutil.rmtree(self.folder, ignore_errors=True)

    def record(self, event: Event) -> None:
        self.own_journal.append(self.id, event)

    @property
    def group_seed(self) -> int:
        """The seed of GRPO's prompts. It changes on resuming, or the first would come again."""
        return self.arguments.seed + len(self.own_journal.events(Stepped, run=self.id))

    @property
    def folder(self) -> Path:
        return checkpoints_in(self.own_journal) / self.id

    def _searches(self, stage: str | None = None) -> list[Run]:
        """The runs that this job has begun, in one stage or in all."""
        runs = ((run, run.settings.extras(SearchSettings)) for run in read_runs(self.own_journal))
        return [run for run, of in runs if of.training == self.id and stage in (None, of.stage)]

    def _spent_by(self, runs: Sequence[Run]) -> Spend:
        """What these searches spent, less their minutes, which this job's own clock has counted."""
        total = sum((read_spend(self.own_journal, run.id) for run in runs), Spend())
        return Spend(total.cost, total.calls, total.rollouts)

    def _leave_out_searches(self) -> None:
        self.budget.limit = self._limit - self._spent_by(self._searches())

    @property
    def spent(self) -> Spend:
        return self.budget.spent + self._spent_by(self._searches())

    def stage(self, name: str, work: Callable[[], S], final: bool = True) -> S:
        """Do a stage, or return what it came to before a resumption.

        Unless its outcome is `final`, a stage that the cap cut short is taken up again.
        """
        done = self._stages.get(name)
        if done is None or (done.capped and not final):
            caps, spent = self._caps(self._limit), self.spent.recorded()
            self.record(StageBegun(stage=name, caps=caps, spent=spent))
            self._stages[name] = done = work()
            self.record(StageEnded.model_validate({"stage": name, "result": done}))
        return cast(S, done)

    def search(
        self, stage: str, settings: Mapping[str, Any], share: float, branch: str | None = None
    ) -> SearchOutcome:
        """Make a whole `run` on a share of what is left. `settings` outrank `harness.yaml`."""
        own = self._searches(stage)
        resumes = bool(own) and read_runs(self.own_journal)[-1].id == own[-1].id
        project = Project(self.project.root, sandbox=self.options.sandbox, resume=resumes)
        project.config = project.config.model_copy(update=dict(settings))
        earlier = read_spend(self.own_journal, own[-1].id) if resumes else Spend()
        caps = self._caps(earlier + self.budget.left * share)
        options = RunOptions(
            rounds=self.arguments.rounds,
            caps=caps,
            concurrency=self.options.concurrency,
            seed=self.arguments.seed,
            resume=resumes,
            review=False,
            branch=branch,
            sandbox=self.options.sandbox,
        )
        about = SearchSettings(training=self.id, stage=stage).model_dump()
        extension = RunExtension(f"train {self.command}", self._drive, settings=about)
        try:
            result = start_or_resume(project, options, extension, self.watch)
        finally:
            self._leave_out_searches()
        if result.error:
            raise HarnessoptError(result.error.rpartition("\nNothing is lost")[0])
        if result.stopped == "interrupted":
            raise KeyboardInterrupt
        return SearchOutcome.model_validate(result.as_json())

    def _drive(self, context: Context, proposers: Sequence[Proposer]) -> str:
        """Search within the job's minutes. A run's clock starts only once its models are loaded."""
        own = context.budget
        ahead = self.budget.spent.minutes - own.spent.minutes
        self.record(SearchBegun(run=context.run.id, ahead=ahead))
        minutes = min(own.limit.minutes, max(self._limit.minutes - ahead, 0))
        own.limit = replace(own.limit, minutes=minutes)
        return RunExtension().drive(context, proposers)

    @staticmethod
    def _caps(limit: Spend) -> Caps:
        amounts = {f"max_{name}": most for name, most in vars(limit).items() if most < math.inf}
        whole = {
            name: int(amounts[name]) for name in ("max_calls", "max_rollouts") if name in amounts
        }
        return Caps(**amounts | whole)
