"""What is collected: a harness, its suites, and a test for each task or for a suite's score."""

import os
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from statistics import fmean
from typing import Any

import pytest

from harnessopt.core import stats
from harnessopt.core.errors import HarnessoptError
from harnessopt.core.escapes import printable
from harnessopt.core.nouns import Task, as_text
from harnessopt.core.secrets import redacted
from harnessopt.core.text import one_line
from harnessopt.engine.project import Project
from harnessopt.pytest_plugin.measuring import TaskScore, keys_from_env

_OPEN_SPLITS = ("train", "validation", "regression")
_FAILURES_SHOWN = 5


class HarnessFile(pytest.File):
    project: Project
    outcomes: dict[str, TaskScore]  # by task, once the session has measured them

    def collect(self) -> Iterator[pytest.Collector]:
        option, self.outcomes = self.config.option, {}
        try:
            with keys_from_env(self.path.parent):  # a scorer's module may need one to be imported
                self.project = Project(
                    self.path.parent, sandbox=option.harnessopt_sandbox or "auto"
                )
            self.project.require_tasks()
        except HarnessoptError as error:
            raise self.CollectError(printable(str(error))) from None
        suites, wanted = self.project.suites, option.harnessopt_split or _OPEN_SPLITS
        chosen: dict[int, list[Task]] = defaultdict(list)
        for task in suites.everything:
            if "all" in wanted or self.split_of(task) in wanted:
                chosen[task.suite].append(task)
        if not chosen:
            raise self.CollectError(
                f"{self.path}: no task is in the {' or '.join(wanted)} split; "
                "choose another with --harnessopt-split"
            )
        names = [_name(os.path.basename(suite.config.path)) for suite in suites.each]
        for number, tasks in chosen.items():
            name = names[number] + f"-{number + 1}" * (names.count(names[number]) > 1)
            yield SuiteTasks.from_parent(self, name=name, harness=self, tasks=tasks)

    def split_of(self, task: Task) -> str:
        return "regression" if self.project.suites.each[task.suite].regression else task.split

    def told(self, text: object, limit: int = 400) -> str:
        return printable(one_line(redacted(as_text(text)), limit))


class SuiteTasks(pytest.Collector):
    def __init__(self, *, harness: HarnessFile, tasks: list[Task], **rest: Any) -> None:
        super().__init__(**rest)
        self._harness, self._tasks = harness, tasks

    def collect(self) -> Iterator[pytest.Item]:
        harness, least = self._harness, self.config.option.harnessopt_min_score
        if least is not None:
            yield MeanScore.from_parent(self, name="mean-score", harness=harness, tasks=self._tasks)
        for task in self._tasks:
            if least is None or task.critical:  # no mean makes up for one of those
                test = OneTask.from_parent(self, name=_name(task.id), harness=harness, tasks=[task])
                test.extra_keyword_matches |= {
                    harness.split_of(task),
                    *["critical"] * task.critical,
                }
                yield test


class MeasuredTest(pytest.Item):
    """A test of some tasks. One with no score makes it an error, and not a pass or a failure."""

    def __init__(self, *, harness: HarnessFile, tasks: list[Task], **rest: Any) -> None:
        super().__init__(**rest)
        self.harness, self.tasks = harness, tasks
        self.add_marker("harnessopt")

    def outcome(self, task: Task) -> TaskScore:
        return self.harness.outcomes.get(task.id, TaskScore(error="it was not run"))

    def setup(self) -> None:
        if self.config.getoption("setuponly", False):
            return
        if errors := [error for task in self.tasks if (error := self.outcome(task).error)]:
            many = f" ({len(errors)} of {len(self.tasks)} tasks)" * (len(self.tasks) > 1)
            pytest.fail(f"unscored{many}: {self.harness.told(errors[0])}", pytrace=False)

    def reportinfo(self) -> tuple[Path, int, str]:
        return self.path, 0, f"{self.parent and self.parent.name}::{self.name}"


class OneTask(MeasuredTest):
    def runtest(self) -> None:
        (task,), needed = self.tasks, self.config.option.harnessopt_pass_score
        outcome, needed = self.outcome(task), 1 if needed is None else needed
        self.user_properties.append(("score", outcome.score))
        if outcome.score < needed - stats.TIE:
            told = self.harness.told
            said = {"input": task.text, "target": task.target, "output": outcome.output or "''"}
            said["feedback"] = outcome.feedback or None
            lines = [f"scored {outcome.score:.3g}, and needs {needed:g}"]
            lines += [f"{f'{k}:':<10}{told(v)}" for k, v in said.items() if v is not None]
            lines += [f"trace:    {outcome.show}"]
            pytest.fail("\n".join(lines), pytrace=False)


class MeanScore(MeasuredTest):
    def runtest(self) -> None:
        least, told = self.config.option.harnessopt_min_score, self.harness.told
        scores = [self.outcome(task).score for task in self.tasks]
        self.user_properties.append(("score", mean := fmean(scores)))
        if mean >= least - stats.TIE:
            return
        low, high = stats.mean_interval(scores, self.tasks)
        lines = [
            f"scored {mean:.1%} on {len(scores)} tasks (95% interval {low:.1%} to {high:.1%}), "
            f"and needs {least:.1%}"
        ]
        failed = [task for task in self.tasks if self.outcome(task).score < 1]
        for task in sorted(failed, key=lambda one: one.split != "train")[:_FAILURES_SHOWN]:
            outcome = self.outcome(task)
            said = f"replied {told(outcome.output, 80)!r}; {told(outcome.feedback, 120)}"
            lines.append(f"task {told(task.id, 80)} {said} ({outcome.show})")
        pytest.fail("\n".join(lines), pytrace=False)


def _name(text: str) -> str:
    """Escape text for a node id, which `::` divides and the terminal shows."""
    return printable(text).replace("\n", "\\n").replace("::", ":\\:")
