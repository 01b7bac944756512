"""The `compare` command."""

from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

from harnessopt.views.options import (
    HERE,
    REVIEW,
    Concurrency,
    Executor,
    InDir,
    Json,
    MaxCalls,
    MaxCost,
    MaxMinutes,
    MaxRollouts,
    NoCache,
    RayAddress,
    Sandbox,
    as_caps,
    as_placement,
)

app = typer.Typer()


@app.command(rich_help_panel=REVIEW)
def compare(
    a: Annotated[str, Argument(metavar="A", help="A candidate or a git revision.")],
    b: Annotated[str | None, Argument(metavar="B", help="Default: the work tree.")] = None,
    directory: InDir = HERE,
    split: Annotated[
        str | None, Option(metavar="NAME", help="Default: train and validation.")
    ] = None,
    concurrency: Concurrency = None,
    no_cache: NoCache = False,
    sandbox: Sandbox = "auto",
    executor: Executor = None,
    ray_address: RayAddress = None,
    max_cost: MaxCost = None,
    max_calls: MaxCalls = None,
    max_rollouts: MaxRollouts = None,
    max_minutes: MaxMinutes = None,
    as_json: Json = False,
    markdown: Annotated[
        Path | None, Option(metavar="FILE", help="Write a comment for a pull request there.")
    ] = None,
    junit: Annotated[Path | None, Option(metavar="FILE", help="Write JUnit XML there.")] = None,
) -> None:
    """Measure B against A. Exits 3 if B is worse."""
    from harnessopt.engine.measure.evaluate import compare as operation
    from harnessopt.views import compare as compare_views
    from harnessopt.views import output

    caps = as_caps(max_cost, max_calls, max_rollouts, max_minutes)
    files = compare_views.Files(directory, markdown, junit)

    def work(watch: Callable[[Any], None]) -> dict[str, Any]:
        with files.kept_current():
            result = operation(
                directory,
                a,
                b,
                split=split,
                concurrency=concurrency,
                cache=not no_cache,
                sandbox=sandbox,
                caps=caps,
                watch=watch,
                placement=as_placement(executor, ray_address),
            )
        return result | files.write(result)

    output.perform(work, compare_views.comparison, as_json, directory)
