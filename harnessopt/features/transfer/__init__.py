"""`transfer`: measuring a gain on other models and suites, and exporting to other runtimes."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING

from harnessopt.engine.feature import Feature, ReportSection
from harnessopt.features.transfer import commands

if TYPE_CHECKING:
    from typer import Typer

    from harnessopt.core.journal.runs import Run
    from harnessopt.core.journal.store import Journal


class TransferFeature(Feature):
    def add_commands(self, app: Typer) -> None:
        app.add_typer(commands.app)

    def report(self, journal: Journal, run: Run | None, final: str) -> Iterable[ReportSection]:
        from harnessopt.features.transfer.report import section

        yield section(journal, run, final)


FEATURE = TransferFeature()
