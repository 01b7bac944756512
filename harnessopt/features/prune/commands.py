"""The commands `ablate` and `prune`."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from harnessopt.views import options as o

app = typer.Typer()


@app.command(rich_help_panel=o.IMPROVE)
def ablate(
    path: Annotated[
        Path | None, Argument(metavar="PATH", help="A file or folder. Default: each file.")
    ] = None,
    directory: o.InDir = o.HERE,
    split: o.Split = None,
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
    from harnessopt.core.config import CONFIG_NAME
    from harnessopt.features.prune import ablation, view
    from harnessopt.views import output

    if path and directory == o.HERE:  # it may be a harness, or lie in one
        above = (path.absolute(), *path.absolute().parents)
        directory = next((one for one in above if (one / CONFIG_NAME).is_file()), directory)
    caps = o.as_caps(max_cost, max_calls, max_rollouts, max_minutes)
    output.perform(
        lambda watch: ablation.ablate(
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
        view.ablate,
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
    from harnessopt.engine.run.options import RunOptions
    from harnessopt.features.prune import removal, view
    from harnessopt.views import output

    caps = o.as_caps(max_cost, max_calls, max_rollouts, max_minutes)
    placement = o.as_placement(executor, ray_address)
    chosen = RunOptions(
        0, caps, concurrency, review=review, sandbox=sandbox, margin=margin, placement=placement
    )
    output.perform(
        lambda watch: removal.prune(directory, chosen, watch), view.prune, as_json, directory
    )
