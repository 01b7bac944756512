"""The commands `solve`, `ablate`, `prune` and `transfer`."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from harnessopt.views import options as o

app = typer.Typer()
Split = Annotated[str | None, Option(metavar="NAME", help="Default: train and validation.")]


@app.command(rich_help_panel=o.IMPROVE)
def solve(
    task: Annotated[str | None, Argument(metavar="TASK", help="The task, in words.")] = None,
    directory: o.InDir = o.HERE,
    file: Annotated[
        Path | None, Option("--file", metavar="FILE", help="A file of tasks, in place of TASK.")
    ] = None,
    k: Annotated[
        int, Option("--k", min=1, max=32, metavar="K", help="4K rollouts and 3K editor calls.")
    ] = 1,
    mode: Annotated[str, Option(metavar="NAME", help="parallel or sequential.")] = "parallel",
    probe_model: Annotated[
        str | None, Option(metavar="NAME", help="A cheaper model for the probes.")
    ] = None,
    out: Annotated[
        Path | None, Option(metavar="DIR", help="Where to write. Finished tasks there are kept.")
    ] = None,
    concurrency: o.Concurrency = None,
    sandbox: o.Sandbox = "auto",
    max_cost: o.MaxCost = None,
    max_calls: o.MaxCalls = None,
    max_rollouts: o.MaxRollouts = None,
    max_minutes: o.MaxMinutes = None,
    as_json: o.Json = False,
) -> None:
    """Do one task, refining the harness for it. Needs no labels, and changes no file."""
    from harnessopt.cli import improve_views
    from harnessopt.features.solve import solve as operation
    from harnessopt.views import output

    if (given := file or task) is None or (file and task):
        raise typer.BadParameter("give either TASK or --file")
    caps = o.as_caps(max_cost, max_calls, max_rollouts, max_minutes)
    chosen = operation.SolveOptions(k, mode, probe_model, out, caps, concurrency, sandbox)
    output.perform(
        lambda watch: operation.solve(directory, given, chosen, watch),
        improve_views.solve,
        as_json,
        directory,
    )


@app.command(rich_help_panel=o.IMPROVE)
def ablate(
    path: Annotated[
        Path | None, Argument(metavar="PATH", help="A file or folder. Default: each file.")
    ] = None,
    directory: o.InDir = o.HERE,
    split: Split = None,
    trials: o.Trials = None,
    concurrency: o.Concurrency = None,
    sandbox: o.Sandbox = "auto",
    executor: o.Executor = None,
    ray_address: o.RayAddress = None,
    max_cost: o.MaxCost = None,
    max_calls: o.MaxCalls = None,
    max_rollouts: o.MaxRollouts = None,
    max_minutes: o.MaxMinutes = None,
    as_json: o.Json = False,
) -> None:
    """Measure the harness with and without each file. Changes nothing."""
    from harnessopt.cli import improve_views
    from harnessopt.core.config import CONFIG_NAME
    from harnessopt.features.prune.ablate import ablate as operation
    from harnessopt.views import output

    if path and directory == o.HERE:  # it may be a harness, or lie in one
        above = (path.absolute(), *path.absolute().parents)
        directory = next((one for one in above if (one / CONFIG_NAME).is_file()), directory)
    caps = o.as_caps(max_cost, max_calls, max_rollouts, max_minutes)
    output.perform(
        lambda watch: operation(
            directory,
            path,
            split=split,
            trials=trials,
            concurrency=concurrency,
            caps=caps,
            sandbox=sandbox,
            watch=watch,
            placement=o.as_placement(executor, ray_address),
        ),
        improve_views.ablate,
        as_json,
        directory,
    )


@app.command(rich_help_panel=o.IMPROVE)
def prune(
    directory: o.Dir = o.HERE,
    margin: o.Margin = None,
    review: Annotated[bool, Option("--review", help="Commit nothing until approve.")] = False,
    concurrency: o.Concurrency = None,
    sandbox: o.Sandbox = "auto",
    executor: o.Executor = None,
    ray_address: o.RayAddress = None,
    max_cost: o.MaxCost = None,
    max_calls: o.MaxCalls = None,
    max_rollouts: o.MaxRollouts = None,
    max_minutes: o.MaxMinutes = None,
    as_json: o.Json = False,
) -> None:
    """Remove the rules, examples and skills that are shown to be no loss."""
    from harnessopt.cli import improve_views
    from harnessopt.engine.run.run import RunOptions
    from harnessopt.features.prune.prune import prune as operation
    from harnessopt.views import output

    caps = o.as_caps(max_cost, max_calls, max_rollouts, max_minutes)
    placement = o.as_placement(executor, ray_address)
    chosen = RunOptions(
        0, caps, concurrency, review=review, sandbox=sandbox, margin=margin, placement=placement
    )
    output.perform(
        lambda watch: operation(directory, chosen, watch), improve_views.prune, as_json, directory
    )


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
    split: Split = None,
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
    from harnessopt.cli import improve_views
    from harnessopt.features.transfer.export import export
    from harnessopt.features.transfer.transfer import transfer as operation
    from harnessopt.views import output

    if to or out:
        if not (to and out) or models or suites or before:
            raise typer.BadParameter("to export, give --to and --out, and nothing to measure")
        output.perform(
            lambda _: export(directory, to, out), improve_views.export, as_json, directory
        )
    caps = o.as_caps(max_cost, max_calls, max_rollouts, max_minutes)
    output.perform(
        lambda watch: operation(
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
        improve_views.transfer,
        as_json,
        directory,
    )
