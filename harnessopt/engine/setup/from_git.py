"""`suite from-git`: an eval suite from the project's own history."""

import os
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from harnessopt.core.config import CONFIG_NAME, Caps, EnvironmentConfig, SuiteConfig
from harnessopt.core.errors import InputError, Unscored
from harnessopt.core.files import scratch_folder
from harnessopt.core.journal.events import Note
from harnessopt.core.journal.run_events import Started
from harnessopt.core.journal.store import Journal
from harnessopt.core.result import Interruptible, Result
from harnessopt.core.text import one_line
from harnessopt.engine.project import Project, Watcher
from harnessopt.envs.box import Box
from harnessopt.envs.workspace import Workspaces
from harnessopt.envs.workspace.commits import SourceRepository
from harnessopt.envs.workspace.installed import has_pytest
from harnessopt.envs.workspace.tampering import belongs_to_tests
from harnessopt.models.budget import Budget
from harnessopt.models.meter import Meter
from harnessopt.suites.from_git import saving
from harnessopt.suites.from_git.changes import Dropped, SourceCommit, change_of, list_commits
from harnessopt.suites.from_git.proving import Prover
from harnessopt.suites.listing import list_suite, suite_entry

DEFAULT_NAME = "from-git.jsonl"
REFS = "refs/harnessopt/tasks"
_GIVE_UP_AFTER = 3


@dataclass(frozen=True)
class FromGitOptions:
    since: str | None = None
    paths: Sequence[Path] = ()
    limit: int = 100
    test_command: str | None = None
    out: Path | None = None
    repeats: int = 3
    timeout: float | None = None
    sandbox: str = "auto"


class BuiltTask(Result):
    commit: str
    subject: str
    id: str
    failing_before: int  # the tests that the commit mends
    tests: int


class DroppedCommit(Result):
    commit: str
    subject: str
    reason: str


class FromGitResult(Interruptible):
    """`stopped` is exhausted, limit or interrupted."""

    path: str
    tasks: int  # in the file now
    commits: int  # tried this time
    added: list[BuiltTask]
    dropped: list[DroppedCommit]
    add_to_settings: str | None  # lines for harness.yaml, if they could not be put there


def from_git(
    directory: Path, options: FromGitOptions | None = None, watch: Watcher | None = None
) -> FromGitResult:
    options = options or FromGitOptions()
    project = Project(directory, measuring=False, sandbox=options.sandbox)
    with scratch_folder() as scratch, closing(Journal(scratch / "journal.db")) as journal:
        journal.listeners += filter(None, [watch])
        return _Builder(project, options, journal).build()


def _has_run(project: Project) -> bool:
    if not project.journal_path.exists():
        return False
    with project.journal() as journal:
        return bool(journal.events(Started))


class _Builder:
    def __init__(self, project: Project, options: FromGitOptions, journal: Journal) -> None:
        self._project, self._options, self._journal = project, options, journal
        try:
            self._history = SourceRepository(project.root)
            self._history.resolve("HEAD")
        except ValueError:
            raise InputError(f"{project.root} has no git history to make tasks of") from None
        self._out = (options.out or project.root / DEFAULT_NAME).resolve()
        self._path = os.path.relpath(self._out, project.root)
        self._entry = {"path": self._path, "environment": "workspace"}
        self._known = saving.saved_commits(self._out)
        suites = [*project.config.suites, *project.config.regression_suites]
        self._suite = {(project.root / s.path).resolve(): s for s in suites}.get(self._out)
        self._listed = self._suite is not None
        self._used = bool(self._known) and _has_run(project)
        # Proposers have seen some of these, and dealing them anew would hold those out.
        self._hashed = self._used and saving.has_hashed_splits(self._out)
        self._folder = self._own_project()
        self._built: list[BuiltTask] = []
        self._dropped: list[DroppedCommit] = []

    def build(self) -> FromGitResult:
        paths = [self._in_repository(path) for path in self._options.paths]
        commits = list(list_commits(self._history, self._options.since, paths))
        try:
            stopped, error = self._try_each([c for c in commits if c.id not in self._known])
        except KeyboardInterrupt:
            stopped, error = "interrupted", None
        if total := len(saving.saved_commits(self._out)):
            self._list()
            self._split()
        lines = f"suites:\n  - {suite_entry(self._entry)}"
        return FromGitResult(
            stopped=stopped,
            error=error,
            path=str(self._out),
            tasks=total,
            commits=len(self._built) + len(self._dropped),
            added=self._built,
            dropped=self._dropped,
            add_to_settings=lines if total and not self._listed else None,
        )

    def _try_each(self, commits: list[SourceCommit]) -> tuple[str, str | None]:
        """Returns why it stopped, and the error if no commit could be scored."""
        prover, unscored, tried = self._prover(), [], 0
        for number, commit in enumerate(commits, 1):
            if len(self._built) == self._options.limit:
                return "limit", None
            before = tried
            try:
                change = change_of(self._history, commit, self._folder, self._is_component)
                subject, tried = one_line(commit.subject, 60), tried + 1
                self._say(f"[{number}/{len(commits)}] {commit.id[:10]} {subject}")
                self._save(prover.task_row(change), commit)
            except (Dropped, Unscored, ValueError) as reason:
                self._dropped.append(
                    DroppedCommit(commit=commit.id, subject=commit.subject, reason=str(reason))
                )
                unscored += [reason] if isinstance(reason, Unscored) else []
                if tried > before:
                    self._say(f"  dropped: {reason}")
            if len(unscored) == tried == _GIVE_UP_AFTER:
                break
        return "exhausted", str(unscored[0]) if unscored and len(unscored) == tried else None

    def _prover(self) -> Prover:
        project, options = self._project, self._options
        meter = Meter({}, Budget(Caps(), self._journal, ""), "")
        if not (suite := self._suite) or not suite.environment:
            suite = SuiteConfig(path=self._path, environment=EnvironmentConfig(type="workspace"))
        top = self._history.top
        return Prover(
            Workspaces(suite, project.root, []),
            lambda: Box(project.confinement, meter),
            options.test_command,
            has_pytest(top / (self._folder or ""), top),
            options.repeats,
            options.timeout,
        )

    def _save(self, row: dict[str, Any], commit: SourceCommit) -> None:
        # The ref comes first: it keeps the commit and its parent through a rebase and a gc.
        self._history.text("update-ref", f"{REFS}/{commit.id}", commit.id)
        saving.add_task(self._out, row)
        fixed, tests = len(row["failing_before"]), len(row["tests"])
        self._built.append(
            BuiltTask(
                commit=commit.id,
                subject=commit.subject,
                id=row["id"],
                failing_before=fixed,
                tests=tests,
            )
        )
        self._list()
        said = f"{fixed} test(s) to mend, {tests - fixed} to keep passing"
        self._say(
            f"  task {len(self._built)}: {said if fixed else 'its tests fail as a whole before it'}"
        )

    def _split(self) -> None:
        if self._hashed:
            self._say(f"{self._path} keeps its splits; to split by age, give --out a new file")
        else:
            saving.split_by_age(self._out, self._history, self._used)

    def _list(self) -> None:
        settings = self._project.root / CONFIG_NAME
        self._listed = self._listed or list_suite(settings, self._entry)

    def _say(self, text: str) -> None:
        self._journal.append("", Note(text=text))

    def _own_project(self) -> str | None:
        """The harness's folder, if its own tests make it the project, as in a monorepo."""
        folder = self._project.root.relative_to(self._history.top).as_posix()
        paths = self._history.text("ls-tree", "-rz", "--name-only", "HEAD", "--", folder)
        own = (path.removeprefix(f"{folder}/") for path in paths.split("\0"))
        tested = any(belongs_to_tests(p) and not self._project.layout.component_of(p) for p in own)
        return folder if tested and folder != "." else None

    def _is_component(self, path: str) -> bool:
        inside = os.path.relpath(self._history.top / path, self._project.root)
        laid_over = self._project.runtime_name != "native"
        return laid_over and self._project.layout.holds(inside)

    def _in_repository(self, path: Path) -> str:
        """A `--path` as git names it. It may be from here, from the harness or from the top."""
        top = self._history.top
        for base in (Path.cwd(), self._project.root, top):
            if (whole := Path(os.path.normpath(base / path))).is_relative_to(top):
                inside = whole.relative_to(top).as_posix()
                if self._history.text("rev-list", "-1", "HEAD", "--", f":(literal){inside}"):
                    return inside
        raise InputError(f"--path: no commit of {top} touches {path}")
