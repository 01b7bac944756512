"""What the steps of one run share."""

import random
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from harnessopt.core.config import Config
from harnessopt.core.nouns import Split, Task, digest
from harnessopt.evaluate.evaluator import Arm, Evaluator
from harnessopt.harness.branch import Branch
from harnessopt.harness.snapshot import Harness
from harnessopt.journal.runs import Run
from harnessopt.search.leaks import LeakCheck


@dataclass
class Context:
    """`run` follows the journal, so a resumed run is in the state that an unbroken one was."""

    run: Run
    config: Config
    evaluator: Evaluator
    branch: Branch
    lessons: Path | None = None

    def __post_init__(self) -> None:
        self.budget, self.suites = self.evaluator.budget, self.evaluator.suites
        self.journal, self.repository = self.budget.journal, self.branch.repository
        self._harnesses: dict[str, Harness] = {}

    def record(self, kind: str, **data: Any) -> None:
        self.journal.append(self.run.id, kind, data)

    def note(self, text: str) -> None:
        self.record("note", text=text)

    def harness(self, commit: str) -> Harness:
        if commit not in self._harnesses:
            self._harnesses[commit] = self.repository.harness(commit)
        return self._harnesses[commit]

    @property
    def incumbent(self) -> Harness:
        return self.harness(self.run.incumbent)

    def seed(self, *purpose: object) -> int:
        return int(digest(self.run.settings["seed"], *purpose), 16)

    def shuffled(self, split: Split) -> list[Task]:
        tasks = sorted(self.suites.split(split), key=lambda task: task.id)
        random.Random(self.seed(split)).shuffle(tasks)
        return tasks

    @cached_property
    def train(self) -> list[Task]:
        return self.shuffled("train")

    @cached_property
    def leaks(self) -> LeakCheck:
        return LeakCheck.of(self.suites)

    def arm(self, harness: Harness, purpose: str) -> Arm:
        """A noisy model is sampled anew for each purpose, so that luck never counts twice."""
        return Arm(harness, "" if self.run.deterministic else f"{self.run.id}/{purpose}")
