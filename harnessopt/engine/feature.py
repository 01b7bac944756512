"""How an optional feature plugs into the engine, which imports none of them by name."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:  # `--help` loads this file, and must stay quick
    from rich.text import Text
    from typer import Typer

    from harnessopt.core.config import Config
    from harnessopt.core.journal.event import Stored
    from harnessopt.core.journal.runs import Run
    from harnessopt.core.journal.store import Journal
    from harnessopt.core.nouns import Task
    from harnessopt.core.settings import Settings
    from harnessopt.engine.project import Project
    from harnessopt.engine.search.context import Context
    from harnessopt.propose.base import Proposer


@dataclass(frozen=True)
class FolderChange:
    """What one run changed in a feature's folder."""

    before: str | None
    after: str | None
    paths: frozenset[str]  # those that the run wrote, and not the user during a pause


@dataclass(frozen=True)
class TrainedProposer:
    """What is known of a proposer's model that a feature trained."""

    edits: bool  # whether it was trained as the `editor`
    rows: Sequence[str]  # the fingerprints of the tasks that it learned from


@dataclass(frozen=True)
class Status:
    """A change to the live progress view. None leaves a part as it is."""

    round: str | None = None  # of a feature whose rounds each hold a search
    doing: str | None = None  # a new stage, with its own caps and spend
    caps: Mapping[str, Any] | None = None
    spent: Mapping[str, float] | None = None


@dataclass(frozen=True)
class ReportSection:
    """A part of the HTML report, drawn by the feature's `templates/<id>.html`."""

    id: str
    title: str
    facts: Mapping[str, Any] = field(default_factory=dict)  # with none, the section is hidden
    alarms: Sequence[tuple[str, str]] = ()  # each one's kind and detail, for the top of the page


@dataclass(frozen=True)
class FeaturePhase:
    """The words for a `Phase` that a feature records."""

    name: str
    doing: str  # in the live progress view
    heading: str  # in the report's table of spending


@dataclass(frozen=True)
class InUse:
    """What `gc` must keep for a feature, and which of the feature's files it may delete."""

    # Ids of commands that can be resumed, and that then read the whole history of runs.
    unfinished: set[str] = field(default_factory=set)
    events: set[int] = field(default_factory=set)
    spare_files: Sequence[Path] = ()


class Feature:
    """Every hook does nothing by default. A feature imports its work inside those it overrides."""

    folder: str | None = None  # beside `harness.yaml`; `diff` and `revert` cover it, and no edit
    shown_to_proposers: tuple[str, ...] = ()  # kinds of event whose text may hold private data
    phases: tuple[FeaturePhase, ...] = ()

    def add_commands(self, app: Typer) -> None:
        """Add its commands to the command line."""

    def sections(self) -> Mapping[str, type[Settings]]:
        """Its sections of `harness.yaml`, by key. `Config.section` reads one."""
        return {}

    def owns_folder(self, root: Path, config: Config) -> bool:
        """False where the project already used the folder's name for files of its own."""
        return self.folder is not None

    def folder_change(self, journal: Journal, run: str) -> FolderChange | None:
        return None

    def in_use(self, journal: Journal) -> InUse:
        return InUse()

    def protected(self, root: Path, config: Config) -> Iterable[Path]:
        """Files that judge a harness, which no edit may touch and no agent may see."""
        return ()

    def warnings(self, project: Project) -> Iterable[str]:
        """For `check`."""
        return ()

    def proposers(self, project: Project) -> Mapping[str, Callable[[], Proposer]]:
        """Proposers that `harness.yaml` may name."""
        return {}

    def adapt_proposers(self, context: Context, given: Sequence[Proposer]) -> Sequence[Proposer]:
        """The proposers that a run searches with, in place of those given."""
        return given

    def trained_proposer(self, project: Project) -> TrainedProposer | None:
        return None

    def task_variants(self, project: Project) -> Iterable[Task]:
        """Tasks that it has made from train tasks, for other features to learn from."""
        return ()

    def progress(self, event: Stored) -> Iterable[Text | Status]:
        """What the terminal shows for one of its events."""
        return ()

    def report(self, journal: Journal, run: Run | None, final: str) -> Iterable[ReportSection]:
        """Its sections, empty ones too. `final` is the hash of the run's last harness."""
        return ()

    @property
    def templates(self) -> Path:
        return Path(import_module(type(self).__module__).__path__[0], "templates")


@cache
def features() -> list[Feature]:
    """The `FEATURE` of each package that `harnessopt.features` lists."""
    names = import_module("harnessopt.features").NAMES
    return [import_module(f"harnessopt.features.{name}").FEATURE for name in names]


def feature_phases() -> dict[str, FeaturePhase]:
    return {phase.name: phase for one in features() for phase in one.phases}


def trained_proposer(project: Project) -> TrainedProposer | None:
    return next(filter(None, (one.trained_proposer(project) for one in features())), None)
