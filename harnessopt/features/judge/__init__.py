"""`judge`: how well a judge agrees with a person's labels, and a harness to improve its rubric."""

from __future__ import annotations

from typing import TYPE_CHECKING

from harnessopt.engine.feature import Feature
from harnessopt.features.judge import commands

if TYPE_CHECKING:
    from typer import Typer


class JudgeFeature(Feature):
    def add_commands(self, app: Typer) -> None:
        app.add_typer(commands.app)


FEATURE = JudgeFeature()
