"""The other side moves too: environments, counterparts, the optimizer; and the controls."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from harnessopt.engine.feature import Feature, FolderChange, ReportSection, Status
from harnessopt.features.coevolve import commands

if TYPE_CHECKING:
    from rich.text import Text
    from typer import Typer

    from harnessopt.core.config import Config
    from harnessopt.core.journal.event import Stored
    from harnessopt.core.journal.runs import Run
    from harnessopt.core.journal.store import Journal
    from harnessopt.core.nouns import Task
    from harnessopt.core.settings import Settings
    from harnessopt.engine.project import Project


class CoevolveFeature(Feature):
    folder = "coevolution"

    def add_commands(self, app: Typer) -> None:
        app.add_typer(commands.app)

    def sections(self) -> Mapping[str, type[Settings]]:
        from harnessopt.features.coevolve.settings import CoevolveConfig, RigConfig

        return {"rig": RigConfig, "coevolve": CoevolveConfig}

    def owns_folder(self, root: Path, config: Config) -> bool:
        from harnessopt.features.coevolve.folder import belongs_to_project

        return not belongs_to_project(root, config)

    def folder_change(self, journal: Journal, run: str) -> FolderChange | None:
        from harnessopt.features.coevolve.state import CoevolutionState

        if not (state := CoevolutionState.read(journal, run)).start:
            return None
        commits = [state.start["sides"], *filter(None, (move["commit"] for move in state.moves()))]
        return FolderChange(commits[0], commits[-1], state.written)

    def protected(self, root: Path, config: Config) -> Iterable[Path]:
        from harnessopt.features.coevolve.settings import CoevolveConfig

        return [root / labels] if (labels := config.section(CoevolveConfig).labels) else []

    def warnings(self, project: Project) -> Iterable[str]:
        from harnessopt.features.coevolve.build_sides import warnings

        return warnings(project)

    def task_variants(self, project: Project) -> Iterable[Task]:
        from harnessopt.features.coevolve.build_sides import working_files
        from harnessopt.features.coevolve.rigging.files import read_rigs

        return [t for rig in read_rigs(working_files(project), project.suites) for t in rig.tasks]

    def progress(self, event: Stored) -> Iterable[Text | Status]:
        if event.kind == "turned" or (event.kind == "moved" and "side" in event.data):
            from harnessopt.features.coevolve.view import moved, turned

            yield from (turned if event.kind == "turned" else moved)(event.data)

    def report(self, journal: Journal, run: Run | None, final: str) -> Iterable[ReportSection]:
        from harnessopt.features.coevolve.report import sections

        return sections(journal, run)


FEATURE = CoevolveFeature()
