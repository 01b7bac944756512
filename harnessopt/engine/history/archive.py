"""From an id that the user gives to the rollouts that it stands for."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache, cached_property
from pathlib import Path

from harnessopt.core.errors import HarnessoptError, InputError
from harnessopt.core.journal import rollouts
from harnessopt.core.journal.event import Stored
from harnessopt.core.journal.events import Evaluated, Measuring, Played, Spared
from harnessopt.core.journal.rollouts import PAID, RolloutRecord, Traced
from harnessopt.core.journal.run_events import Resumed, Started
from harnessopt.core.journal.runs import read_runs
from harnessopt.core.journal.store import Journal
from harnessopt.engine.history.revisions import resolve
from harnessopt.engine.project import Project

_TRACE = re.compile(r"(\d{1,15})(?:\.(\d{1,9}))?", re.ASCII)


class Archive:
    """A journal's rollouts, found by the id of a trace, a candidate, a command or a commit."""

    def __init__(self, project: Project, journal: Journal) -> None:
        self.project, self.journal = project, journal
        self.runs = {run.id: run for run in read_runs(journal)}
        self.candidates = {one.id: one for run in self.runs.values() for one in run.candidates}
        self._model = cache(lambda run: rollouts.model_of(journal, run))
        self._names = cache(self._harnesses_of)

    @cached_property
    def commands(self) -> list[str]:
        """The ids of runs and measurements, the latest to begin or go on last."""
        events = self.journal.events(Started, Resumed, Measuring, Evaluated)
        return list(dict.fromkeys(event.run for event in reversed(events)))[::-1]

    def latest(self) -> str:
        for run in reversed(self.commands):
            if any(self.journal.latest(kind, run) for kind in (Evaluated, *PAID)):
                return run
        raise HarnessoptError("no rollout is recorded yet; `harnessopt eval` makes some")

    def trace(self, name: str) -> Stored | None:
        """The event that `17` or `17.2` names. Digits alone may also be a git revision."""
        event = (found := _TRACE.fullmatch(name)) and self.journal.get(int(found[1]))
        return event if event and rollouts.holds_trace(event) else None

    def record(
        self, event: Stored, side: str = "", reused: bool = False, outline: bool = False
    ) -> RolloutRecord:
        traced = event.read(Traced)
        name = side or self._names(event.run).get(traced.harness, "")
        stand_in = traced.probe or traced.role != "agent"
        model = "" if stand_in else self._model(event.run)
        return rollouts.record_of(event, name, model, reused or event.kind == Spared.kind, outline)

    def records(
        self, name: str, split: str = "all", outline: bool = False
    ) -> Iterator[RolloutRecord]:
        """The rollouts that a name stands for, read lazily. An unknown name is refused at once."""
        found = self._select(name)
        return (
            self.record(*one, outline)
            for one in found
            if split in ("all", one[0].read(Traced).split)
        )

    def _select(self, name: str) -> Iterator[tuple[Stored, str, bool]]:
        journal = self.journal
        if event := self.trace(name):
            return iter([(event, "", False)])
        if name in self.commands:
            if name in self.runs or not (listing := journal.latest(Evaluated, name)):
                return ((event, "", False) for event in journal.stream(*PAID, run=name))
            return (
                (event, side, event.run != name)
                for side, ids in listing.event.sides.items()
                for event in filter(None, map(journal.get, ids))
            )
        harness = self._harness(name)
        return (
            (one, name, False)
            for one in journal.stream(Played, Spared)
            if one.event.harness == harness and not one.event.probe
        )

    def _harness(self, name: str) -> str:
        if name in self.candidates:
            return self.candidates[name].harness
        try:
            repository = self.project.require_repository()
            return repository.harness(resolve(repository, self.journal, name)).hash
        except InputError:
            raise InputError(
                f"'{name}' is not a trace, a candidate, a run, a measurement or a git revision"
            ) from None

    def _harnesses_of(self, name: str) -> dict[str, str]:
        """What a run calls each harness, by its hash."""
        if not (run := self.runs.get(name)):
            return {}
        names = {one.harness: one.id for one in reversed(run.candidates)}
        if (repository := self.project.repository) and repository.resolve(run.baseline):
            names[repository.harness(run.baseline).hash] = "baseline"
        return names


@contextmanager
def opened(directory: Path) -> Iterator[Archive]:
    project = Project(directory, measuring=False)
    if not project.journal_path.exists():
        raise HarnessoptError(
            f"{project.root}: nothing is recorded here yet; `harnessopt eval` or `run` makes "
            "records. A clone has its edits in `harnessopt blame`, and no traces."
        )
    with project.journal() as journal:
        yield Archive(project, journal)
