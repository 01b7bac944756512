"""One `train` command: its stages, which a resumption skips, and the one cap over them all."""

import math
import shutil
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field, replace
from functools import reduce
from pathlib import Path
from typing import Any

from harnessopt.core.config import Caps
from harnessopt.core.errors import CapReached, HarnessoptError, InputError
from harnessopt.core.journal.event import Stored
from harnessopt.core.journal.runs import Run, read_runs
from harnessopt.core.locks import locked
from harnessopt.core.nouns import digest
from harnessopt.core.settings import checked
from harnessopt.engine.project import Project, Watcher, measuring
from harnessopt.engine.project.unmetered import unmetered_notes
from harnessopt.engine.run.options import RunOptions
from harnessopt.engine.run.run import RunExtension, start_or_resume
from harnessopt.engine.search.context import Context
from harnessopt.features.train.link import Coach
from harnessopt.features.train.settings import TrainConfig
from harnessopt.features.train.steps.projects import Projects
from harnessopt.features.train.trainer import Trainer, gpus
from harnessopt.features.train.versions import ModelVersions, Role
from harnessopt.models.base import Model
from harnessopt.models.budget import Budget, Spend, read_spend
from harnessopt.propose.base import Proposer

Result = dict[str, Any]


@dataclass(frozen=True)
class TrainOptions:
    # Shaped like the `train` section of harness.yaml, which they outrank unless they are None.
    settings: Mapping[str, Any] = field(default_factory=dict)
    caps: Caps = field(default_factory=Caps)
    resume: bool = False
    seed: int | None = None
    processes: int | None = None
    concurrency: int | None = None
    sandbox: str = "auto"


def shelf_of(project: Project, role: Role) -> ModelVersions:
    """Beside the journal, where `git clean` cannot reach."""
    return ModelVersions(project.journal_path.parent, role, project.root)


def alone(project: Project) -> AbstractContextManager[None]:
    busy = "another `harnessopt train` is at work on this harness"
    return locked(project.journal_path.with_name("training.lock"), busy)


def _overlaid(base: Mapping[str, Any], given: Mapping[str, Any]) -> dict[str, Any]:
    def pick(key: str, value: Any) -> Any:
        return _overlaid(base.get(key, {}), value) if isinstance(value, Mapping) else value

    return {**base, **{k: pick(k, v) for k, v in given.items() if v is not None}}


def use_settings(project: Project, *layers: Mapping[str, Any]) -> None:
    given = reduce(_overlaid, layers, project.config.section(TrainConfig).model_dump())
    settings = checked(TrainConfig, given)
    project.config = project.config.model_copy(update={"train": settings})


class Job(Projects):
    """`arguments` are the command's own, and `seed`, as they were when it first began."""

    id: str
    budget: Budget
    arguments: dict[str, Any]

    def __init__(
        self, directory: Path, command: str, options: TrainOptions, watch: Watcher | None
    ) -> None:
        super().__init__(Project(directory, sandbox=options.sandbox), watch, options.concurrency)
        self.project.require_tasks()
        self.command, self.options = command, options
        self.also_paid: dict[str, Model] = {}  # beside the agents, for the default cap
        self._stages: dict[str, Result] = {}

    def carry_out(
        self,
        arguments: Mapping[str, Any],
        check: Callable[[], Sequence[Project]],
        work: Callable[[], Result],
    ) -> Result:
        """`check` fails before anything is recorded, and gives the projects whose agents play."""
        with self:
            self._begin(arguments, check)
            result: Result
            try:
                result = {"stopped": "done"} | work()
            except CapReached:
                result = {"stopped": "cap"}
            except KeyboardInterrupt:
                self.budget.stopping.set()
                result = {"stopped": "interrupted"}
            except HarnessoptError as error:
                self._end("interrupted")
                again = f"harnessopt train {self.command} --resume"
                raise type(error)(f"{error}\nNothing is lost: `{again}` continues.") from None
            self._end(result["stopped"])
            spent = self.spent
            totals = {
                "cost": spent.cost,
                "cost_estimated": self.budget.estimated,
                "calls": int(spent.calls),
                "rollouts": int(spent.rollouts),
            }
            about = {"training": self.id, "command": self.command, "stages": self._stages}
            return {**about, **result, **totals, "minutes": spent.minutes}

    def _begin(self, arguments: Mapping[str, Any], check: Callable[[], Sequence[Project]]) -> None:
        project, options = self.project, self.options
        self.events = self.journal(project)
        self.enter_context(alone(project))
        last = self._unfinished() if options.resume else None
        was = last.data if last else {"settings": {}, "arguments": {"seed": 0}, "caps": {}}
        if last and options.settings.get("model") not in (None, was["settings"].get("model")):
            raise InputError(f"training {last.run} began from another model; leave --model out")
        use_settings(project, was["settings"], options.settings)
        self.arguments = _overlaid(was["arguments"], {**arguments, "seed": options.seed})
        caps, notes = self._caps_over(check(), was)
        notes += ["There is no training to resume, so a new one starts."] * (
            options.resume and not last
        )
        self.id = last.run if last else measuring.new_id("t")
        given = {
            "settings": _overlaid(was["settings"], options.settings),
            "caps": caps.model_dump(),
            "configured_caps": project.config.budget.model_dump(),
        }
        self.record(
            "training", command=self.command, arguments=self.arguments, **given, notes=notes
        )
        self._stages = {
            e.data["stage"]: e.data["result"] for e in self.events.events("staged", run=self.id)
        }
        if search := self.events.latest("searching", self.id):  # a kill may have ended it
            minutes = search.data["ahead"] + read_spend(self.events, search.data["run"]).minutes
            self.record("stopped", stopped="interrupted", minutes=minutes)
        self.budget = Budget(caps, self.events, self.id)
        self._limit = self.budget.limit
        self._leave_out_searches()

    def _caps_over(
        self, playing: Sequence[Project], was: Mapping[str, Any]
    ) -> tuple[Caps, list[str]]:
        configured = Caps(**was["configured_caps"]) if was.get("configured_caps") else None
        flags = self.project.config.budget.on_resuming(
            Caps(**was["caps"]), configured, self.options.caps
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

    def _unfinished(self) -> Stored | None:
        own = [one for one in self.events.events("training") if one.data["command"] == self.command]
        end = self.events.latest("stopped", own[-1].run) if own else None
        return own[-1] if own and not (end and end.data["stopped"] == "done") else None

    def _end(self, stopped: str) -> None:
        self.record("stopped", stopped=stopped, minutes=self.budget.spent.minutes)
        if stopped == "done":  # its checkpoints have become versions
            shutil.rmtree(self.folder, ignore_errors=True)

    def record(self, kind: str, **data: Any) -> None:
        self.events.append(self.id, kind, data)

    @property
    def folder(self) -> Path:
        return self.events.path.parent / "trainings" / self.id

    def _searches(self) -> list[Run]:
        return [
            run
            for run in read_runs(self.events)
            if getattr(run.settings, "training", None) == self.id
        ]

    def _spent_by(self, runs: Sequence[Run]) -> Spend:
        """Less their minutes, which this job's own clock has counted."""
        total = sum((read_spend(self.events, run.id) for run in runs), Spend())
        return Spend(total.cost, total.calls, total.rollouts)

    def _leave_out_searches(self) -> None:
        self.budget.limit = self._limit - self._spent_by(self._searches())

    @property
    def spent(self) -> Spend:
        return self.budget.spent + self._spent_by(self._searches())

    def stage(self, name: str, work: Callable[[], Result], for_good: bool = True) -> Result:
        """Unless it is `for_good`, a stage that the cap cut short is taken up again on resuming."""
        done = self._stages.get(name)
        if done is None or (done.get("stopped") == "cap" and not for_good):
            caps = self._caps(self._limit).model_dump()
            self.record("staging", stage=name, caps=caps, spent=vars(self.spent))
            self._stages[name] = done = work()
            self.record("staged", stage=name, result=done)
        return done

    def fit(self, stage: str, order: Mapping[str, Any], coach: Coach | None = None) -> Result:
        """Its weights, if they changed, are left in the folder `weights`."""

        def report(step: Result) -> None:
            self.record("stepped", stage=stage, **step, minutes=self.budget.spent.minutes)

        self.budget.seconds_left()
        processes = self.options.processes or max(gpus(), 1)
        order = {**order, "rank": self.settings.rank, "seed": self.arguments["seed"]}
        # A checkpoint holds only an adapter, which would fit no other base or rank.
        folder = self.folder / f"{stage}-{digest(order['base'], order['rank'])[:8]}"
        fitted = Trainer(folder, self.budget, processes, report, coach).fit(order)
        return fitted | {"weights": folder / "weights"}

    def search(
        self, stage: str, settings: Mapping[str, Any], share: float, branch: str | None = None
    ) -> Result:
        """A whole `run`, with these settings for harness.yaml's, on a share of what is left."""
        own = [run for run in self._searches() if getattr(run.settings, "stage", None) == stage]
        resumes = bool(own) and read_runs(self.events)[-1].id == own[-1].id
        project = Project(self.project.root, sandbox=self.options.sandbox, resume=resumes)
        project.config = project.config.model_copy(update=dict(settings))
        earlier = read_spend(self.events, own[-1].id) if resumes else Spend()
        caps = self._caps(earlier + self.budget.left * share)
        options = RunOptions(
            rounds=self.arguments["rounds"],
            caps=caps,
            concurrency=self.options.concurrency,
            seed=self.arguments["seed"],
            resume=resumes,
            review=False,
            branch=branch,
            sandbox=self.options.sandbox,
        )
        about = {"training": self.id, "stage": stage}
        course = RunExtension(f"train {self.command}", self._drive, settings=about)
        try:
            result = start_or_resume(project, options, course, self.watch).as_json()
        finally:
            self._leave_out_searches()
        if "error" in result:
            raise HarnessoptError(result["error"].rpartition("\nNothing is lost")[0])
        if result["stopped"] == "interrupted":
            raise KeyboardInterrupt
        return result

    def _drive(self, context: Context, proposers: Sequence[Proposer]) -> str:
        """A search's clock starts once its models are loaded, and ours has run meanwhile."""
        own = context.budget
        ahead = self.budget.spent.minutes - own.spent.minutes
        self.record("searching", run=context.run.id, ahead=ahead)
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
