"""All of a harness's suites, loaded and checked together."""

import hashlib
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from harnessopt.core.config import Config, ScorerConfig, SuiteConfig
from harnessopt.core.errors import InputError
from harnessopt.core.nouns import Score, Split, Task, digest
from harnessopt.core.registry import find
from harnessopt.core.text import canonical
from harnessopt.envs.base import World
from harnessopt.envs.kinds import make_world
from harnessopt.models.meter import Meter
from harnessopt.suites import custom, scorers
from harnessopt.suites.scorers import Scorer
from harnessopt.suites.tasks import Row, assign_splits, distinct, read_tasks

SCORERS: dict[str, Callable[[ScorerConfig, Path, Sequence[Task]], Scorer]] = {
    "exact": scorers.Exact,
    "contains": scorers.Contains,
    "regex": scorers.Regex,
    "numeric": scorers.Numeric,
    "choice": scorers.Choice,
    "json": scorers.Json,
    "python": custom.PythonScorer,
    "command": custom.CommandScorer,
    "judge": custom.JudgeScorer,
}


@dataclass(frozen=True)
class Suite:
    config: SuiteConfig
    path: Path
    scorer: Scorer
    scoring: str  # changes whenever the same output could get another score
    regression: bool
    world: World | None = None  # makes each task's environment
    tests: Callable[[Task, str, Meter], Score] | None = None  # more, which only lower a score

    @property
    def files(self) -> list[Path]:
        return [self.path, *self.scorer.files, *(self.world.files if self.world else ())]

    def checked(self, task: Task, where: str) -> Task:
        """Raises `InputError` if it could never be played or scored."""
        try:
            if self.world:
                self.world.check(task)
            if not self.config.verified:
                self.scorer.check(task)
        except ValueError as error:
            raise InputError(f"{where}: {error}") from None
        return task


@dataclass(frozen=True)
class Suites:
    each: list[Suite]
    tasks: list[Task]
    regression: list[Task]
    warnings: list[str]

    def split(self, name: Split) -> list[Task]:
        return [task for task in self._distinct if task.split == name]

    @property
    def held_out(self) -> list[Task]:
        """The tasks that no proposer may see."""
        return [task for task in self.tasks if task.split != "train"] + self.regression

    @cached_property
    def _distinct(self) -> list[Task]:
        """Found once: it hashes every task, and the loop asks for a split at each step."""
        return distinct(self.tasks)

    @property
    def files(self) -> list[Path]:
        return [path for suite in self.each for path in suite.files]

    @property
    def judged(self) -> bool:
        return any(suite.config.scorer.judge for suite in self.each)


def load_suites(config: Config, root: Path) -> Suites:
    each: list[Suite] = []
    main: list[Row] = []
    regression: list[Task] = []
    taken: set[str] = set()
    for number, settings in enumerate([*config.suites, *config.regression_suites]):
        path = (root / settings.path).resolve()
        rows = read_tasks(path, settings, number)
        if not taken.isdisjoint(task.id for task, _, _ in rows):
            rows = [(replace(t, id=f"{number + 1}/{t.id}"), line, split) for t, line, split in rows]
        tasks = [task for task, _, _ in rows]
        taken.update(task.id for task in tasks)
        scorer = find("scorer", settings.scorer.kind, SCORERS)(settings.scorer, root, tasks)
        world = make_world(settings, root, tasks) if settings.environment else None
        suite = Suite(settings, path, scorer, "", number >= len(config.suites), world)
        for task, line, _ in rows:  # first: a world's identity covers what it has checked
            suite.checked(task, f"{path}:{line}")
        scoring = digest(
            settings.scorer.model_dump(exclude={"timeout"}),
            [hashlib.sha256(file.read_bytes()).hexdigest() for file in scorer.files],
            sorted({digest(t.target) for t in tasks}) if settings.scorer.kind == "choice" else [],
        )
        if world:
            scoring = digest(scoring, settings.environment, settings.verified, world.identity)
        each.append(replace(suite, scoring=scoring))
        if suite.regression:
            regression += [replace(task, split="validation") for task in tasks]
        else:
            main += rows
    tasks, moved = assign_splits(main)
    return Suites(each, tasks, distinct(regression), _warnings(tasks, moved))


def _warnings(tasks: list[Task], moved: int) -> list[str]:
    answers: dict[tuple[int, str], set[str]] = defaultdict(set)
    for task in tasks:
        answers[task.suite, canonical(task.text)].add(digest(task.target))
    counted = (
        (moved, "share an input with a task of another split, and joined the less sealed one"),
        (len(tasks) - len(distinct(tasks)), "repeat another, and count once in a comparison"),
        (sum(len(one) > 1 for one in answers.values()), "appear again with another target"),
    )
    return [f"{count} task(s) {what}" for count, what in counted if count]
