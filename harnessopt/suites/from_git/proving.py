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
from harnessopt.envs.workspace.reports import FAILED, PASSED, Report
from harnessopt.envs.workspace.spec import FROM_GIT_VERSION
from harnessopt.suites.from_git.changes import Change, Dropped
from harnessopt.suites.from_git.runner import test_command
from harnessopt.suites.from_git.statement import statement, with_test_names

_STILL_PASSING = 50


@dataclass(frozen=True)
class _Run:
    score: Score
    report: Report
    exceeded: bool  # a limit


@dataclass(frozen=True)
class Prover:
    """Proves that a change's tests fail before it and pass after it."""

    world: Workspaces
    new_box: Callable[[], Box]
    command: str | None
    has_pytest: bool
    repeats: int
    seconds: float | None

    def task_row(self, change: Change) -> dict[str, Any]:
        """The change as a row of the suite file.

        Raises `Dropped`, ValueError for unusable files, or `Unscored` if nothing can run.
        """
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
        """The tests that always go from failing to passing, and others that must pass."""
        befores: list[_Run] = []
        afters: list[_Run] = []
        for repeat in range(self.repeats):
            afters.append(after := self._run(task, solution))
            if not after.score.value and (after.exceeded or not after.report.named(PASSED)):
                why = one_line(after.score.feedback, 400)
                raise Dropped(
                    f"its tests {'are flaky' if repeat else 'do not pass after it'}: {why}"
                )
            befores.append(self._run(task, {}))
            passing = afters[0].report.named(PASSED)
            passing = [name for name in passing if _outcomes(name, afters) == {PASSED}]
            hung = [run.exceeded for run in befores]
            # One that was not seen could not even be loaded, unless the run never ended.
            fixed = [
                n for n in passing if _outcomes(n, befores) <= {FAILED, None} and not any(hung)
            ]
            # Where no test can be named, the command as a whole must go from failing to passing.
            unnamed = all(hung) or not after.report.named(PASSED)
            whole = all(r.score.value for r in afters) and not any(r.score.value for r in befores)
            if not fixed and not (unnamed and whole):
                raise Dropped("its tests are flaky" if repeat else _no_difference(after.score))
        if not fixed:
            return [], passing
        kept = [name for name in passing if _outcomes(name, befores) == {PASSED}]
        return fixed, sorted(sorted(kept, key=digest)[:_STILL_PASSING])

    def _run(self, task: Task, solution: Tree) -> _Run:
        with self.new_box() as box:
            workspace = self.world.open(task, box)
            workspace.reset()
            box.set_up()
            Folder(box.folder).lay(solution)
            score, trial = workspace.verify(""), workspace.verifier.trial
        if not trial:
            raise Dropped(score.feedback)
        return _Run(score, trial.report, bool(trial.done.exceeded))


def _outcomes(test: str, runs: list[_Run]) -> set[str | None]:
    return {run.report.tests.get(test) for run in runs}


def _no_difference(after: Score) -> str:
    still = "" if after.value else f"; after it, {one_line(after.feedback, 300)}"
    return f"no test fails before it and passes after{still}"
