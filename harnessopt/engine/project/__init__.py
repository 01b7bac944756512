"""A harness directory, opened: its settings, suites, repository and journal."""

import os
import shutil
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from harnessopt.core.config import CONFIG_NAME, ModelConfig, SuiteConfig
from harnessopt.core.conventions import (
    CONVENTIONS,
    FIRST_RUNTIME,
    SIZE_LIMITS,
    detect_runtimes,
    is_plain_repository,
)
from harnessopt.core.errors import HarnessoptError, InputError
from harnessopt.core.files import cache_folder
from harnessopt.core.journal.event import Event, Stored
from harnessopt.core.journal.events import BranchMove
from harnessopt.core.journal.run_events import Started
from harnessopt.core.journal.store import Journal
from harnessopt.core.limits import MEGABYTE
from harnessopt.core.locks import locked
from harnessopt.core.nouns import digest
from harnessopt.core.registry import find
from harnessopt.engine.feature import features
from harnessopt.engine.project.earlier_splits import as_used
from harnessopt.engine.project.overrides import OVERRIDES, ApiOverrides
from harnessopt.engine.project.settings import guidance_file, load_config, with_implied_settings
from harnessopt.envs.box import Confinement
from harnessopt.envs.workspace.world import Workspaces
from harnessopt.evaluate.metrics import Metrics
from harnessopt.harness.branch import finish_landing
from harnessopt.harness.discovery import as_recorded, discover, scripts_behind, scripts_in
from harnessopt.harness.git import run_git
from harnessopt.harness.landed import once_edited
from harnessopt.harness.layout import Layout
from harnessopt.harness.prompts import read_prompt
from harnessopt.harness.repository import Repository
from harnessopt.harness.seals import MOVES, sealing
from harnessopt.harness.snapshot import Harness, component_files, read_folder
from harnessopt.models.roles import ROUTE, SAMPLING_TEMPERATURE
from harnessopt.runtimes.base import Agent, Runtime
from harnessopt.runtimes.external import OUTSIDE, CodingAgentRuntime
from harnessopt.runtimes.native import Native
from harnessopt.runtimes.subscription import Subscription
from harnessopt.runtimes.tools import AppTools
from harnessopt.sandbox.base import Grants
from harnessopt.sandbox.process import Limits
from harnessopt.suites.scorers.custom import named_files
from harnessopt.suites.suite import Suites, load_suites

Watcher = Callable[[Stored], None]
# Those that run in this process. Only the native one is given the settings; see also `OUTSIDE`.
RUNTIMES: dict[str, Callable[[], Runtime]] = {"native": Native}


def make_runtime(confinement: Confinement) -> Runtime:
    settings = confinement.config.runtime_settings
    if settings.type == "native":
        return Native(settings, confinement)
    if settings.type not in OUTSIDE:
        return find("runtime", settings.type, RUNTIMES, also=OUTSIDE)()
    return OUTSIDE[settings.type](settings, confinement)


class Project:
    """A harness directory with its settings, suites, layout, repository and journal.

    `measuring=False` reads no suite and runs no scorer, so history opens even if they are broken.
    """

    def __init__(
        self,
        directory: Path,
        *,
        measuring: bool = True,
        suites: list[Path] | None = None,
        runtime: str | None = None,
        sandbox: str = "auto",
        resume: bool = False,
        history: bool = True,  # without it, a project that is not measured needs no git or journal
    ) -> None:
        if not directory.is_dir():
            hint = "; give its directory" if directory.exists() else ""
            raise InputError(f"{directory}: not a directory{hint}")
        self.root = directory.resolve()
        self.completed: Event | None = None  # an earlier command's commit, finished by this one
        self.config = load_config(self.root)
        self.sampling_temperature = SAMPLING_TEMPERATURE  # a command may set another
        listed = [*self.config.suites, *self.config.regression_suites]
        protected = [self.root / suite.path for suite in listed]
        scorers = (scorer for suite in listed for scorer in suite.scorers)
        protected += [file for scorer in scorers for file in named_files(scorer, self.root)]
        owners = (one for one in features() if one.owns_folder(self.root, self.config))
        self.folders = {one.folder: one for one in owners if one.folder}
        protected += [self.root / folder for folder in self.folders]
        protected += [file for one in features() for file in one.protected(self.root, self.config)]
        protected += filter(None, [guidance_file(self.config.guidance, self.root)])
        self._judging = protected  # even those that --suite leaves out
        self.overrides = OVERRIDES.get() or ApiOverrides()
        self.config = self.overrides.applied_to(self.config, self.suite_at)
        if suites:
            chosen = [self.suite_at(path) for path in suites]
            self.config = self.config.model_copy(update={"suites": chosen, "regression_suites": []})
        self.config = with_implied_settings(self.config)
        if not (self.root / CONFIG_NAME).exists():
            runtime = runtime or next(iter(detect_runtimes(self.root)), None)
            if (
                measuring
                and not (runtime or suites or OVERRIDES.get())
                and is_plain_repository(self.root)
            ):
                runtime = FIRST_RUNTIME
            if convention := CONVENTIONS.get(runtime or ""):
                model = ModelConfig(name=convention.model)
                self.config = self.config.model_copy(update={"model": model})
        if runtime and runtime != self.config.runtime_settings.type:
            if runtime == "command":
                raise InputError(f'give the command in {CONFIG_NAME}: runtime: {{command: "..."}}')
            self.config = self.config.model_copy(update={"runtime": runtime})
        self.runtime_name, self.sandbox_name = self.config.runtime_settings.type, sandbox
        fills = measuring and self.runtime_name == "native" and not self.overrides.runtime
        self.prompt = read_prompt(self.config, self.root, protected) if fills else None
        loaded = load_suites(self.config, self.root, sandbox, self.prompt) if measuring else None
        self.suites = self.overrides.scoring(loaded or Suites([], [], [], []))
        if self.suites.tasks and not (suites or OVERRIDES.get()):
            self.check_metrics()
        self._needs_git = resume or (history and not measuring)
        self.held_out_suites = self._under_held_out_evaluators() if measuring else None
        self._judging += self.held_out_suites.files if self.held_out_suites else []
        judges = [*protected, *self.suites.files, *self._verifier_scripts()]
        if self.config.tools and self.runtime_name in CONVENTIONS:
            raise InputError(f"{self.root / CONFIG_NAME}: {self.runtime_name} has its own `tools`")
        tools = AppTools(self.config.tools, self.root)
        if measuring:
            tools.write_listings()
        layout = Layout.of(self.config, self.root, judges)
        # What answers a tool's calls runs unsandboxed, so at most its docstrings may be edited.
        answering = {os.path.relpath(file, self.root) for file in tools.files} - layout.hosts
        layout = replace(layout, protected=layout.protected | answering)
        self.layout = discover(layout, self.root)
        if self.layout.convention:
            limits = SIZE_LIMITS | self.config.size_limits
            self.config = self.config.model_copy(update={"size_limits": limits})
        if self._needs_git and self.repository:
            self.layout = self.repository.layout = self._earlier_layout(resume)
        self.suites = self._as_used(self.suites, resume)
        self.held_out_suites = self.held_out_suites and self._as_used(self.held_out_suites, resume)

    def _as_used(self, suites: Suites, resume: bool) -> Suites:
        """The suites, in splits that agree with those of stored runs."""
        if suites.dealer and suites.dealer.has_choice and self.journal_path.exists():
            with suppress(HarnessoptError), self.journal() as journal:  # its next use reports it
                return as_used(suites, journal, resume)
        return suites

    def check_metrics(self, objective: str | None = None) -> None:
        """Raise `InputError` if the objective or a limit names a metric that the suites lack."""
        config, path = self.config, self.root / CONFIG_NAME
        if config.require or (objective or config.objective) != "quality":
            metrics = Metrics(self.suites)
            where = "--objective" if objective else f"{path}: objective"
            metrics.require_known([objective or config.objective], where)
            metrics.require_known(config.require, f"{path}: require")

    def _under_held_out_evaluators(self) -> Suites | None:
        suites = [suite.as_held_out for suite in self.config.suites]
        if suites == self.config.suites:
            return None
        config = self.config.model_copy(update={"suites": suites})
        return load_suites(config, self.root, self.sandbox_name, self.prompt)

    def _verifier_scripts(self) -> set[Path]:
        """The scripts that verifiers run. No edit may hold one: it is laid over the workspace."""
        worlds = (suite.world for suite in self.suites.each if self.runtime_name in OUTSIDE)
        lines = {line for one in worlds if isinstance(one, Workspaces) for line in one.commands}
        named = {self.root / script for line in lines for script in scripts_in(line)}
        if self.config.components is None:  # a script that the user lists is theirs to give
            named |= scripts_behind(self.root, lines)
        return {form for path in filter(os.path.isfile, named) for form in (path, path.resolve())}

    def _earlier_layout(self, resume: bool) -> Layout:
        """The layout that a resumed run began with or, for history, one with every run's files."""
        layout, runs = self.layout, []
        if self.journal_path.exists():
            with self.journal() as journal:
                runs = [stored.event for stored in journal.events(Started)]
        kept = [as_recorded(layout, run.layout) for run in runs]
        if resume:
            return kept[-1] if kept else layout
        found = {**layout.found}
        if layout.convention or layout.links:
            found |= once_edited(self.require_repository())
        for earlier in kept:
            found |= earlier.found
        # A scorer's helpers are known only from running it.
        protected = layout.protected.union(*(run.protected for run in runs[-1:]))
        return replace(layout, found=found, protected=protected)

    def suite_at(self, path: Path) -> SuiteConfig:
        """The settings for a suite's file: its own if it is listed, or else the first suite's."""
        listed = [*self.config.suites, *self.config.regression_suites]
        path = (path if path.exists() else self.root / path).resolve()
        for suite in listed:
            if (self.root / suite.path).resolve() == path:
                return suite
        model = listed[0] if listed else SuiteConfig(path=str(path))
        return model.model_copy(update={"path": os.path.relpath(path, self.root), "split": None})

    def agent_to_estimate(self, harness: Harness) -> Agent:
        """The agent without its retrieval model, since an estimate downloads and runs none."""
        if isinstance(self.runtime, Native):
            return self.runtime.load(harness, by_meaning=False)
        return self.runtime.load(harness)

    @property
    def is_app(self) -> bool:
        """Whether the agent is a program of the user's, which asks for its models by name."""
        return self.runtime_name == "command" or bool(self.overrides.runtime)

    @property
    def route_roles(self) -> list[str]:
        return [ROUTE + name for name in self.config.routes if self.is_app]

    @property
    def scoring_roles(self) -> list[str]:
        """The roles whose models a scored rollout calls."""
        others = [*["judge"] * self.suites.judged, *["user"] * self.suites.converse]
        return ["agent", *self.route_roles, *others]

    def require_tasks(self) -> None:
        path = self.root / CONFIG_NAME
        if not self.suites.tasks:
            raise InputError(
                f"{path}: lists no suite; add `suites: [{{path: tasks.jsonl, scorer: exact}}]`, "
                "or make one with `harnessopt suite from-git`"
                if path.exists()
                else f"{path}: not found; make one with `harnessopt init`"
            )
        if all(task.obstacles for task in self.suites.tasks):
            causes = dict.fromkeys(one for task in self.suites.tasks for one in task.obstacles)
            raise InputError(f"no task is left: cannot run {'; '.join([*causes][:10])}")

    @cached_property
    def runtime(self) -> Runtime:
        return (self.overrides.runtime or make_runtime)(self.confinement)

    @property
    def subscription(self) -> Subscription | None:
        """The user's own login, if the agent runs on it."""
        runtime = self.runtime
        return runtime.agent.subscription if isinstance(runtime, CodingAgentRuntime) else None

    @cached_property
    def confinement(self) -> Confinement:
        """The user's grants, less all that judges a harness or holds its history."""
        granted, repository = self.config.sandbox, self.repository
        hidden = [*self._judging, *self.suites.files, self.root / CONFIG_NAME, self.root / ".git"]
        hidden += [self.journal_path.parent, *([repository.common_dir] if repository else [])]
        hidden += filter(None, [self.lessons_folder, self.config.small_suite.drafts_in(self.root)])
        grants = Grants(
            tuple(Path(os.path.abspath(self.root / os.path.expanduser(p))) for p in granted.read),
            tuple(hidden),
            (repository.top if repository else self.root,),
            {name: os.environ[name] for name in granted.env if name in os.environ},
            Limits(
                memory=granted.memory * MEGABYTE,
                processes=granted.processes,
                disk=granted.disk * MEGABYTE,
            ),
            hosts=tuple(granted.hosts),
        )
        return Confinement(self.config, self.root, grants, self.sandbox_name)

    @cached_property
    def enclosing(self) -> Repository | None:
        if not (self._needs_git or shutil.which("git")):
            return None
        return Repository.enclosing(self.root, self.layout)

    @cached_property
    def repository(self) -> Repository | None:
        """The enclosing repository, unless it ignores the whole harness."""
        found = self.enclosing
        ignored = found and found.prefix and found.succeeds("check-ignore", "-q", str(self.root))
        return None if ignored else found

    def create_repository(self) -> Repository:
        if self.enclosing:
            raise InputError(
                f"{self.root} is ignored by the repository at {self.enclosing.top}, so nothing "
                "could be committed. Stop ignoring it, or run `git init` inside it."
            )
        status, _, error = run_git(self.root, "init", "-q")
        if status:
            raise HarnessoptError(f"git init failed: {error.strip()}")
        self.repository = Repository(self.root, self.layout)
        return self.repository

    def require_repository(self) -> Repository:
        if not self.repository:
            raise InputError(f"{self.root} is not in git, so it has no history yet")
        return self.repository

    def working_files(self) -> list[str]:
        """The harness's files, and the ignored ones in its folders."""
        if self.repository:
            return self.repository.working_files()
        return component_files(self.root, self.layout)

    def working_harness(self) -> Harness:
        if self.repository:
            harness = self.repository.working_harness()
        else:
            harness = read_folder(self.root, self.layout, self.working_files())
        harness.require_parts()
        return harness

    @property
    def journal_path(self) -> Path:
        if not (repository := self.repository):  # only evaluations, kept as a cache
            return cache_folder() / "journals" / digest(self.root)[:16] / "journal.db"
        # Relative paths, so that the journal is still found after the repository moves.
        work_tree = os.path.relpath((repository.git_dir / "HEAD").resolve(), repository.common_dir)
        key = digest(work_tree, repository.prefix)[:16]
        return repository.common_dir / "harnessopt" / key / "journal.db"

    @property
    def lessons_folder(self) -> Path | None:
        """Where lessons are kept. By default each repository has its own: tasks may be private."""
        if (given := self.config.lessons) is None:
            return self.journal_path.parents[bool(self.repository)] / "lessons"
        if given.lower() in ("off", "false", "no", "none"):
            return None
        folder = self.root / os.path.expanduser(given)
        if self.root.is_relative_to(os.path.realpath(folder)):  # sandboxes would lose it all
            raise InputError(
                f"{self.root / CONFIG_NAME}: lessons: '{given}' holds the harness; "
                "give them a folder of their own"
            )
        return folder

    def hide(self, path: Path) -> None:
        """Keep a file from every sandbox. Call it before any is used."""
        self._judging.append(path.resolve())

    @contextmanager
    def journal(self, watch: Watcher | None = None) -> Iterator[Journal]:
        with closing(Journal(self.journal_path)) as journal:
            journal.listeners += filter(None, [watch])
            yield journal

    @contextmanager
    def exclusive_journal(self, watch: Watcher | None = None) -> Iterator[Journal]:
        """The journal under a lock, for commands that commit. The lock ends with the process."""
        repository = self.require_repository()
        busy = "another harnessopt command is changing this harness"
        with (
            self.journal(watch) as journal,
            locked(journal.path.with_name("lock"), busy),
            sealing(repository, journal),
        ):
            self.completed = finish_landing(repository, journal)
            with _naming_commits(journal):
                yield journal


@contextmanager
def _naming_commits(journal: Journal) -> Iterator[None]:
    """On Ctrl-C, name the commit that was made, lest the user think that there was none."""
    made: list[str | None] = []

    def note(stored: Stored) -> None:
        if stored.kind in MOVES:
            made.append(stored.read(BranchMove).commit)

    journal.listeners.append(note)
    try:
        yield
    except KeyboardInterrupt:
        if not (commits := list(filter(None, made))):
            raise
        raise KeyboardInterrupt(f"interrupted, after committing {commits[-1][:10]}") from None
