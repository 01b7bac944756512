"""The `suite` commands."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Option

from harnessopt.views.options import (
    HERE,
    Dir,
    Json,
    MaxCalls,
    MaxCost,
    MaxMinutes,
    Sandbox,
    as_caps,
)

app = typer.Typer(help="Make an eval suite.", no_args_is_help=True)


@app.command("from-git")
def from_git(
    directory: Dir = HERE,
    since: Annotated[
        str | None, Option(metavar="REV|DATE", help="Only commits after this one, or this date.")
    ] = None,
    paths: Annotated[
        list[Path] | None, Option("--path", help="Only commits that touch it. Repeatable.")
    ] = None,
    limit: Annotated[int, Option(min=1, metavar="N", help="Stop at this many new tasks.")] = 100,
    test_command: Annotated[
        str | None,
        Option(metavar="COMMAND", help="Runs the tests; {files} is those that the commit changed."),
    ] = None,
    out: Annotated[
        Path | None, Option(metavar="FILE", help="Default: from-git.jsonl in DIR.")
    ] = None,
    repeats: Annotated[
        int, Option(min=2, max=100, metavar="N", help="Runs on each side, to find flaky tests.")
    ] = 3,
    timeout: Annotated[
        int | None, Option(min=1, max=86_400, metavar="SECONDS", help="For one run (default 300).")
    ] = None,
    sandbox: Sandbox = "auto",
    as_json: Json = False,
) -> None:
    """Make a task of each commit that changes code and tests. Calls no model."""
    from harnessopt.engine.setup import from_git as operation
    from harnessopt.views import output
    from harnessopt.views import suite as suite_views

    options = operation.FromGitOptions(
        since, paths or (), limit, test_command, out, repeats, timeout, sandbox
    )
    output.perform(
        lambda watch: operation.from_git(directory, options, watch),
        suite_views.from_git,
        as_json,
        directory,
    )


@app.command()
def draft(
    directory: Dir = HERE,
    per_row: Annotated[
        int, Option(min=1, max=20, metavar="N", help="Stop when each train row has this many.")
    ] = 2,
    max_cost: MaxCost = None,
    max_calls: MaxCalls = None,
    max_minutes: MaxMinutes = None,
    as_json: Json = False,
) -> None:
    """Have the proposer's model write more cases from the train rows. They never judge."""
    from harnessopt.engine.setup import draft as operation
    from harnessopt.views import output
    from harnessopt.views import suite as suite_views

    options = operation.DraftOptions(per_row, as_caps(max_cost, max_calls, None, max_minutes))
    output.perform(
        lambda watch: operation.draft(directory, options, watch),
        suite_views.draft,
        as_json,
        directory,
    )


@app.command()
def safety(
    directory: Dir = HERE,
    as_json: Json = False,
) -> None:
    """Add a regression suite of critical privacy and fairness tasks, to start from."""
    from harnessopt.engine.setup.init import add_safety_suite
    from harnessopt.views import output
    from harnessopt.views import suite as suite_views

    output.perform(lambda _: add_safety_suite(directory), suite_views.safety, as_json, directory)
