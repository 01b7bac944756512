"""The commands. Each imports its work when called, so that `--help` stays quick."""

import gc
import json
import os
import signal
import sys
from typing import Annotated, Literal

import typer
from typer import Argument, Option

from harnessopt import __version__
from harnessopt.cli import compare as compare_commands
from harnessopt.cli import lessons, records, report, setup, suite
from harnessopt.cli.streams import outlast_readers
from harnessopt.engine.feature import features
from harnessopt.views.completion import among, candidates, revisions
from harnessopt.views.options import (
    DAILY,
    HERE,
    IMPROVE,
    REVIEW,
    SETUP,
    Branch,
    Component,
    Concurrency,
    Dir,
    Executor,
    InDir,
    InputColumn,
    Json,
    Margin,
    MaxCalls,
    MaxCost,
    MaxMinutes,
    MaxRollouts,
    NoCache,
    RayAddress,
    Resume,
    Rev,
    Review,
    Rounds,
    Sandbox,
    Seed,
    Suites,
    TargetColumn,
    Trials,
    as_caps,
    as_placement,
)

app = typer.Typer(
    help="Improve an agent's harness from its failures: measured, capped, and kept in git.",
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
app.add_typer(suite.app, name="suite", rich_help_panel=SETUP)


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"harnessopt {__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    pass


@app.command(rich_help_panel=DAILY)
def run(
    directory: Dir = HERE,
    rounds: Rounds = None,
    max_cost: MaxCost = None,
    max_calls: MaxCalls = None,
    max_rollouts: MaxRollouts = None,
    max_minutes: MaxMinutes = None,
    concurrency: Concurrency = None,
    seed: Seed = None,
    resume: Resume = False,
    review: Review = None,
    branch: Branch = None,
    sandbox: Sandbox = "auto",
    executor: Executor = None,
    ray_address: RayAddress = None,
    prune: Annotated[
        bool, Option("--prune/--no-prune", help="End by removing idle additions.")
    ] = True,
    objective: Annotated[
        Literal["quality", "cost", "steps"] | None,
        Option(help="Raise the score (default), or hold it and cut cost or steps."),
    ] = None,
    siblings: Annotated[
        int | None, Option(min=1, max=16, metavar="N", help="Edits tried in each round.")
    ] = None,
    guidance: Annotated[
        str | None, Option(metavar="TEXT|FILE", help="What you want and forbid, for proposers.")
    ] = None,
    margin: Margin = None,
    dry_run: Annotated[bool, Option("--dry-run", help="Estimate the cost; call no model.")] = False,
    as_json: Json = False,
) -> None:
    """Propose edits, measure each, and commit those that help."""
    from harnessopt.engine.run import run as operation
    from harnessopt.engine.run.options import RunOptions
    from harnessopt.views import output
    from harnessopt.views import results as views

    caps = as_caps(max_cost, max_calls, max_rollouts, max_minutes)
    options = RunOptions(
        rounds,
        caps,
        concurrency,
        seed,
        resume,
        review,
        branch,
        sandbox,
        "added" if prune else None,
        margin,
        objective=objective,
        siblings=siblings,
        guidance=guidance,
        placement=as_placement(executor, ray_address),
    )
    if dry_run:
        output.perform(
            lambda _: operation.dry_run(directory, options), views.dry_run, as_json, directory
        )
    else:
        output.perform(
            lambda watch: operation.run(directory, options, watch), views.run, as_json, directory
        )


@app.command(rich_help_panel=DAILY)
def diff(
    revision: Rev = None,
    directory: InDir = HERE,
    component: Component = None,
    full: Annotated[bool, Option("--full", help="Show every line of long example files.")] = False,
    as_json: Json = False,
) -> None:
    """Show what the last run changed, with reasons, evidence and effects."""
    from harnessopt.engine.history import history
    from harnessopt.views import history as history_views
    from harnessopt.views import output

    output.perform(
        lambda _: history.diff(directory, revision, component),
        lambda result, _: history_views.diff(result, full),
        as_json,
        directory,
    )


@app.command(rich_help_panel=DAILY)
def revert(
    revision: Rev = None,
    directory: InDir = HERE,
    component: Component = None,
    to: Annotated[
        str | None,
        Option(
            metavar="REV", help="Go back to baseline, verified or REV.", autocompletion=revisions
        ),
    ] = None,
    as_json: Json = False,
) -> None:
    """Undo an edit, a component or a run, by adding a commit."""
    from harnessopt.engine.history.revert import revert as operation
    from harnessopt.views import history as history_views
    from harnessopt.views import output

    output.perform(
        lambda watch: operation(directory, revision, component, to, watch),
        history_views.revert,
        as_json,
        directory,
    )


@app.command("eval", rich_help_panel=DAILY)
def evaluate(
    directory: Dir = HERE,
    suites: Suites = None,
    input_column: InputColumn = None,
    target_column: TargetColumn = None,
    split: Annotated[
        str,
        Option(
            metavar="NAME",
            help="train, validation, test or all.",
            autocompletion=among("train", "validation", "test", "all"),
        ),
    ] = "all",
    trials: Trials = None,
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
) -> None:
    """Score the harness as it is now."""
    from harnessopt.engine.measure.evaluate import evaluate as operation
    from harnessopt.engine.project.columns import named_columns
    from harnessopt.views import output
    from harnessopt.views import results as views

    caps = as_caps(max_cost, max_calls, max_rollouts, max_minutes)
    with named_columns(suites, input_column, target_column) as chosen:
        output.perform(
            lambda watch: operation(
                directory,
                suites=chosen,
                split=split,
                trials=trials,
                concurrency=concurrency,
                cache=not no_cache,
                sandbox=sandbox,
                caps=caps,
                watch=watch,
                placement=as_placement(executor, ray_address),
            ),
            views.evaluation,
            as_json,
            directory,
        )


@app.command(rich_help_panel=REVIEW)
def log(
    directory: InDir = HERE,
    as_json: Json = False,
    verify: Annotated[
        bool, Option("--verify", help="Check the record of every change against git.")
    ] = False,
) -> None:
    """List every run and its tree of candidates."""
    from harnessopt.engine.history import history
    from harnessopt.views import audit_log as audit_log_views
    from harnessopt.views import history as history_views
    from harnessopt.views import output

    if verify:
        from harnessopt.engine.history.audit_log.verify import verify as operation

        view = audit_log_views.verification
        output.perform(lambda _: operation(directory), view, as_json, directory)
    else:
        output.perform(lambda _: history.log(directory), history_views.log, as_json, directory)


@app.command(rich_help_panel=REVIEW)
def approve(
    candidate: Annotated[
        str | None,
        Argument(metavar="ID", help="Default: the one on offer.", autocompletion=candidates),
    ] = None,
    directory: InDir = HERE,
    reject: Annotated[bool, Option("--reject", help="Turn it down instead.")] = False,
    as_json: Json = False,
) -> None:
    """Commit an edit that is waiting for you."""
    from harnessopt.engine.history import history
    from harnessopt.views import history as history_views
    from harnessopt.views import output

    output.perform(
        lambda _: history.approve(directory, candidate, reject=reject),
        history_views.approve,
        as_json,
        directory,
    )


for commands in (setup, report, records, compare_commands):
    app.add_typer(commands.app)
for feature in features():
    feature.add_commands(app)
app.command(rich_help_panel=IMPROVE)(lessons.lessons)


def main() -> None:
    outlast_readers()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # a closed terminal, unless under nohup
        signal.signal(signal.SIGHUP, signal.default_int_handler)
    gc.set_threshold(20_000)  # start-up makes many objects, and next to no garbage
    if os.environ.get("NO_COLOR"):
        from typer import rich_utils

        rich_utils.COLOR_SYSTEM = None  # for help and usage errors
    as_json = "--json" in sys.argv
    try:
        sys.exit(app(prog_name="harnessopt", standalone_mode=not as_json))
    except typer.TyperException as error:
        message, status = error.format_message(), error.exit_code
    except Exception as error:
        if os.environ.get("HARNESSOPT_DEBUG"):
            raise
        message, status = f"unexpected {error!r}; set HARNESSOPT_DEBUG=1 for the traceback", 1
    print(f"Error: {message}", file=sys.stderr)
    if as_json:
        print(json.dumps({"error": message}))
    sys.exit(status)
