"""Making a task of a change, by running its tests before and after as a rollout would."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import PurePosixPath
from typing import Any

from harnessopt.core.nouns import Score, Task, digest
from harnessopt.core.text import one_line
from harnessopt.envs.box import Box
from harnessopt.envs.workspace import Workspaces
from harnessopt.envs.workspace.folder import Entry, Folder, Tree
from harnessopt.envs.workspace.reports import PASSED, SKIPPED, Report
from harnessopt.envs.workspace.spec import FROM_GIT_VERSION
from harnessopt.suites.from_git.changes import Change, Dropped
from harnessopt.suites.from_git.runner import test_command
from harnessopt.suites.from_git.statement import statement, with_test_names

_STILL_PASSING = 50
Run = tuple[Score, Report]


@dataclass(frozen=True)
class Prover:
    world: Workspaces
    new_box: Callable[[], Box]
    command: str | None
    has_pytest: bool
    repeats: int
    seconds: float | None

    def task_row(self, change: Change) -> dict[str, Any]:
        """Raises `Dropped`, ValueError for unusable files, or `Unscored` if nothing can run."""
        commit, name = change.commit, change.commit.id[:12]
        fields: dict[str, Any] = {"commit": commit.parents[0], "folder": change.folder}
        before, after = (self._files(fields | {"commit": c}) for c in (*commit.parents, commit.id))
        fields["verify"] = test_command(change, after, self.command, self.has_pytest)
        fields |= {"verify_commit": commit.id, "verify_files": change.tests}
        fields = {k: v for k, v in (fields | {"verify_seconds": self.seconds}).items() if v}
        task = Task(name, statement(change, before, after), metadata=fields)
        code = set(change.code)  # a submodule's path stands for all its files
        solution = dict.fromkeys(change.code) | {
            path: entry
            for path, entry in after.items()
            if path in code or not code.isdisjoint(map(str, PurePosixPath(path).parents))
        }
        fixed, kept = self._prove(task, solution)
        row = {"from_git": FROM_GIT_VERSION, "id": name, "input": with_test_names(task.text, fixed)}
        return row | fields | {"tests": fixed + kept, "failing_before": fixed}

    def _files(self, fields: dict[str, Any]) -> dict[str, Entry]:
        with self.new_box() as box:
            return self.world.open(Task("", "", metadata=fields), box).sources.start()

    def _prove(self, task: Task, solution: Tree) -> tuple[list[str], list[str]]:
        """The tests that always go from failing to passing, and some that always pass."""
        befores: list[Run] = []
        afters: list[Run] = []
        for repeat in range(self.repeats):
            afters.append(self._run(task, solution))
            score, report = afters[0]
            if not score.value and not report.named(PASSED):
                raise Dropped(f"its tests do not pass after it: {one_line(score.feedback, 400)}")
            befores.append(self._run(task, {}))
            fixed, kept = _steady(befores, afters)
            whole = all(s.value for s, _ in afters) and not any(s.value for s, _ in befores)
            if not fixed and (report.named(PASSED) or not whole):
                raise Dropped("its tests are flaky" if repeat else _no_difference(score))
        return fixed, sorted(sorted(kept, key=digest)[:_STILL_PASSING])

    def _run(self, task: Task, solution: Tree) -> Run:
        with self.new_box() as box:
            workspace = self.world.open(task, box)
            workspace.reset()
            box.set_up()
            Folder(box.folder).lay(solution)
            score, trial = workspace.verify(""), workspace.verifier.trial
        if not trial or trial.done.exceeded:
            raise Dropped(score.feedback.partition("\n")[0])
        return score, trial.report


def _steady(befores: list[Run], afters: list[Run]) -> tuple[list[str], list[str]]:
    fixed, kept = [], []
    for name in afters[0][1].named(PASSED):
        if all(report.tests.get(name) == PASSED for _, report in afters):
            seen = {report.tests.get(name) for _, report in befores}
            if seen == {PASSED}:
                kept.append(name)
            elif seen.isdisjoint({PASSED, SKIPPED}):  # it failed, or could not even be loaded
                fixed.append(name)
    return fixed, kept


def _no_difference(after: Score) -> str:
    still = "" if after.value else f"; after it, {one_line(after.feedback, 300)}"
    return f"no test fails before it and passes after{still}"
