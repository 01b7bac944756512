"""`solve`: refining the harness for one task (Harness²)."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING

from harnessopt.engine.feature import Feature
from harnessopt.features.solve import commands

if TYPE_CHECKING:
    from typer import Typer

    from harnessopt.engine.project import Project
    from harnessopt.propose.base import Proposer


class SolveFeature(Feature):
    def add_commands(self, app: Typer) -> None:
        app.add_typer(commands.app)

    def proposers(self, project: Project) -> Mapping[str, Callable[[], Proposer]]:
        from harnessopt.features.solve.recursion import RecursionProposer

        return {RecursionProposer.name: RecursionProposer}


FEATURE = SolveFeature()
