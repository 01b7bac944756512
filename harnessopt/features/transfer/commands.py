"""The command `transfer`."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Option

from harnessopt.views import options as o

app = typer.Typer()


@app.command(rich_help_panel=o.IMPROVE)
def transfer(
    directory: o.Dir = o.HERE,
    models: Annotated[
        list[str] | None, Option("--model", metavar="NAME", help="Measure on it. Repeatable.")
    ] = None,
    suites: o.Suites = None,
    before: Annotated[
        str | None, Option(metavar="REV", help="Default: before any run changed it.")
    ] = None,
    split: o.Split = None,
    limit: Annotated[
        int | None, Option(min=1, metavar="N", help="At most this many tasks a suite.")
    ] = None,
    to: Annotated[
        str | None, Option(metavar="RUNTIME", help="Export to its layout, and measure nothing.")
    ] = None,
    out: Annotated[Path | None, Option(metavar="DIR", help="Where to export.")] = None,
    concurrency: o.Concurrency = None,
    sandbox: o.Sandbox = "auto",
    max_cost: o.MaxCost = None,
    max_calls: o.MaxCalls = None,
    max_rollouts: o.MaxRollouts = None,
    max_minutes: o.MaxMinutes = None,
    as_json: o.Json = False,
) -> None:
    """Measure the gain on other models and suites, or export to another runtime."""
    from harnessopt.features.transfer import measure, view
    from harnessopt.features.transfer.export import export
    from harnessopt.views import output

    if to or out:
        if not (to and out) or models or suites or before:
            raise typer.BadParameter("to export, give --to and --out, and nothing to measure")
        output.perform(lambda _: export(directory, to, out), view.export, as_json, directory)
    caps = o.as_caps(max_cost, max_calls, max_rollouts, max_minutes)
    output.perform(
        lambda watch: measure.transfer(
            directory,
            models or (),
            suites,
            before=before,
            split=split,
            limit=limit,
            concurrency=concurrency,
            caps=caps,
            sandbox=sandbox,
            watch=watch,
        ),
        view.transfer,
        as_json,
        directory,
    )
