"""The task-by-candidate grid, as the data that the page's script draws from."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from statistics import fmean

from harnessopt.core.errors import HarnessoptError
from harnessopt.core.journal.event import Stored
from harnessopt.core.journal.events import Played, RolloutEvent, Spared
from harnessopt.core.journal.runs import Run
from harnessopt.core.nouns import digest, input_text
from harnessopt.core.text import one_line
from harnessopt.engine.project import Project
from harnessopt.suites.suite import load_suites
from harnessopt.views.report.masking import shareable
from harnessopt.views.report.reading import JournalSnapshot
from harnessopt.views.report.traces import ShownRollout, ShownStep, Traces
from harnessopt.views.report.words import spelled

UNSCORED = -1
_PREVIEW = 120
_DIGITS = re.compile(r"\d+")
_SPLITS = ("validation", "train", "test")  # in the order shown


@dataclass(slots=True)
class Cell:
    event: int = 0  # the rollout whose trace is shown: the last that was scored, if any was
    scores: list[float] = field(default_factory=list)

    @property
    def percent(self) -> int:
        """The mean score. It is rounded so that 0 and 100 mean exactly that."""
        if not self.scores:
            return UNSCORED
        mean = fmean(self.scores)
        return round(mean * 100) if mean in (0, 1) else min(max(round(mean * 100), 1), 99)


@dataclass(frozen=True)
class Column:
    id: str
    harness: str
    base: int  # the column that it had to beat
    kept: bool


@dataclass(frozen=True)
class ShownColumn:
    id: str
    base: int
    kept: bool


@dataclass(frozen=True)
class ShownTask:
    id: str
    text: str
    split: str
    sealed: bool  # whether its id and text are withheld


@dataclass(frozen=True)
class GridData:
    """What `assets/grid.js` and `assets/traces.js` read, as JSON."""

    columns: list[ShownColumn]
    final: int  # the column of the run's last harness
    tasks: list[ShownTask]
    scores: list[dict[int, int]]  # percents, by column and then by row
    traces: list[dict[int, int]]  # places in `rollouts`, likewise
    rollouts: list[ShownRollout]
    steps: list[ShownStep]
    bounded: bool  # whether some traces were left out for size
    with_text: bool


class Grid:
    def __init__(self, project: Project, journal: JournalSnapshot, run: Run, start: str) -> None:
        """`start` is the hash of the harness that the run began with."""
        self._project, self._journal, self._run = project, journal, run
        places = {one.id: n for n, one in enumerate(run.candidates, 1)}
        self._columns = [Column("start", start, 0, False)] + [
            # One that failed a check never ran, though it may have the hash of one that did.
            Column(
                one.id, one.harness * (one.stage != "checks"), places.get(one.base, 0), one.landed
            )
            for one in run.candidates
        ]
        self._final = places.get(run.incumbent_id, 0)
        self._cells: dict[str, dict[str, Cell]] = {one.harness: {} for one in self._columns}
        self._splits: dict[str, str] = {}
        self._inputs: dict[str, str] = {}
        for stored in journal.stream(Played, Spared, run=run.id):
            self._add(stored)
        for stored in list(self._from_cache()):
            self._add(stored)

    def _add(self, stored: Stored[RolloutEvent]) -> None:
        one, task = stored.event, stored.event.task
        if one.probe or (cells := self._cells.get(one.harness)) is None:
            return
        if self._splits.get(task) != "test":
            self._splits[task] = one.split
        if task not in self._inputs:
            for step in (step for step in one.trace if step.get("kind") == "input"):
                self._inputs.setdefault(task, input_text(step["messages"]))
        cell = cells.get(task) or cells.setdefault(task, Cell(stored.id))
        if one.score is not None:
            cell.event = stored.id
            cell.scores.append(one.score)

    def _from_cache(self) -> Iterator[Stored[RolloutEvent]]:
        """The rollouts that the run reused from an earlier command, known by their cache keys."""
        run, journal = self._run, self._journal
        splits = {"train", *["validation", *["test"] * bool(run.test)] * bool(run.deterministic)}
        found = [
            (key, stored)
            for key, stored in journal.earlier_rollouts(
                run.id, self._cells, journal.span(run.id)[1].id
            )
            if stored.event.split in splits
            and stored.event.task not in self._cells[stored.event.harness]
        ]
        try:
            suites = load_suites(self._project.config, self._project.root) if found else None
        except HarnessoptError:  # history must open even if they are broken
            return
        if not suites:
            return
        tasks = {task.id: task for task in (*suites.tasks, *suites.regression)}
        for key, stored in found:
            if task := tasks.get(stored.event.task):
                scoring = suites.each[task.suite].cache_key(run.settings.revisions)
                parts = stored.event.harness, task.identity, scoring
                if key == digest(run.settings.cache, *parts, "", stored.event.trial):
                    yield stored

    def data(self, show_test: bool, show_traces: bool) -> GridData:
        percents = {
            harness: {task: cell.percent for task, cell in cells.items()}
            for harness, cells in self._cells.items()
        }
        order = self._order(percents)
        rows = {task: n for n, task in enumerate(order)}
        hidden = {task for task in order if self._splits[task] == "test" and not show_test}
        traces, shown = Traces(self._journal), defaultdict[str, dict[int, int]](dict)
        for task, sides in self._worth_showing(order, percents) if show_traces else ():
            for harness in sides if task not in hidden else ():
                if cell := self._cells[harness].get(task):
                    shown[harness][rows[task]] = traces.add(cell.event)
            if traces.full:
                break
        numbers = {task: n for n, task in enumerate(sorted(hidden, key=digest), 1)}
        described = shareable(
            [
                (f"sealed {numbers[task]}", "")
                if task in hidden
                else (task, self._inputs.get(task, "") * show_traces)
                for task in order
            ]
        )
        return GridData(
            columns=[ShownColumn(one.id, one.base, one.kept) for one in self._columns],
            final=self._final,
            tasks=[
                ShownTask(
                    spelled(name),
                    spelled(one_line(text, _PREVIEW)),
                    self._splits[task],
                    task in hidden,
                )
                for task, (name, text) in zip(order, described, strict=True)
            ],
            scores=[
                {rows[task]: percent for task, percent in percents[one.harness].items()}
                for one in self._columns
            ],
            traces=[shown[one.harness] for one in self._columns],
            rollouts=traces.rollouts,
            steps=list(traces.steps.values()),
            bounded=traces.full,
            with_text=show_traces,
        )

    def _order(self, percents: Mapping[str, Mapping[str, int]]) -> list[str]:
        """The rows' order: by split, and then first the tasks whose score the run changed."""
        start, final = (percents[self._columns[n].harness] for n in (0, self._final))

        def place(task: str) -> tuple[int, bool, bool, str]:
            both = task in start and task in final
            split = self._splits[task]
            # By its id, a sealed task could be told from its place.
            name = digest(task) if split == "test" else _DIGITS.sub(lambda n: n[0].zfill(12), task)
            return _SPLITS.index(split), not both, both and start[task] == final[task], name

        return sorted(self._splits, key=place)

    def _worth_showing(
        self, order: list[str], percents: Mapping[str, Mapping[str, int]]
    ) -> Iterator[tuple[str, tuple[str, str]]]:
        """Each task with two harnesses to compare on it, those whose scores differ first."""
        hashes = [one.harness for one in self._columns]
        pairs = [(hashes[one.base], one.harness) for one in self._columns[1:]]
        for group in ([(hashes[0], hashes[self._final])], pairs):
            for differing in (True, False):
                for task in order:
                    for before, after in group:
                        old, new = percents[before].get(task), percents[after].get(task)
                        if (None not in (old, new) and old != new) == differing:
                            yield task, (before, after)
