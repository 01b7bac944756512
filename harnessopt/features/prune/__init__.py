"""`prune` and `ablate`: finding what a harness can do without."""

from __future__ import annotations

from typing import TYPE_CHECKING

from harnessopt.engine.feature import Feature
from harnessopt.features.prune import commands

if TYPE_CHECKING:
    from typer import Typer


class PruneFeature(Feature):
    def add_commands(self, app: Typer) -> None:
        app.add_typer(commands.app)


FEATURE = PruneFeature()
