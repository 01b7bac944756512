"""The command `judge`."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from harnessopt.views import options as o

app = typer.Typer()


@app.command(rich_help_panel=o.REVIEW)
def judge(
    labels: Annotated[
        Path, Argument(metavar="LABELS", help="A file of outputs, each labelled pass or fail.")
    ],
    directory: o.InDir = o.HERE,
    rubric: Annotated[
        str | None,
        Option(metavar="TEXT", help="A rubric, its file or a ready one. Default: the suite's."),
    ] = None,
    out: Annotated[
        Path | None,
        Option(metavar="DIR", help="Only write a harness there, whose `run` improves the rubric."),
    ] = None,
    concurrency: o.Concurrency = None,
    max_cost: o.MaxCost = None,
    max_calls: o.MaxCalls = None,
    max_minutes: o.MaxMinutes = None,
    as_json: o.Json = False,
) -> None:
    """Compare the judge with your own labels."""
    from harnessopt.features.judge import agreement, rubric_harness, view
    from harnessopt.views.output import perform

    caps = o.as_caps(max_cost, max_calls, None, max_minutes)
    if out:
        perform(
            lambda _: rubric_harness.write(directory, labels, rubric, out),
            view.written,
            as_json,
            directory,
        )
    perform(
        lambda watch: agreement.measure(directory, labels, rubric, caps, concurrency, watch),
        view.agreement,
        as_json,
        directory,
    )
