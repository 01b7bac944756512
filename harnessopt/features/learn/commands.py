"""The commands that read logs."""

from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option, Typer

from harnessopt.views.options import (
    CAPS,
    HERE,
    IMPROVE,
    REVIEW,
    Branch,
    Concurrency,
    InDir,
    Json,
    MaxCalls,
    MaxCost,
    MaxMinutes,
    MaxRollouts,
    Rounds,
    Sandbox,
    Seed,
    as_caps,
    finite,
)

app = Typer()


@app.command(rich_help_panel=REVIEW)
def traces(
    files: Annotated[list[Path], Argument(metavar="FILE...", help="Logs, or folders of them.")],
    as_json: Json = False,
) -> None:
    """Count the steps, calls and failures in agents' logs. Calls no model."""
    from harnessopt.features.learn import view as learn_views
    from harnessopt.features.learn.traces import traces as operation
    from harnessopt.views import output

    output.perform(lambda _: _warned(operation(files)), learn_views.traces, as_json, HERE)


@app.command(rich_help_panel=IMPROVE)
def learn(
    logs: Annotated[list[Path], Argument(metavar="LOGS...", help="Logs, or folders of them.")],
    directory: InDir = HERE,
    rounds: Rounds = None,
    watching: Annotated[bool, Option("--watch", help="Keep taking new logs.")] = False,
    interval: Annotated[
        float,
        Option(min=0.05, max=86_400, metavar="SECONDS", callback=finite, help="Between looks."),
    ] = 5,
    daily_cost: Annotated[
        float | None,
        Option(
            min=0,
            metavar="USD",
            callback=finite,
            help="For each day, across restarts (default with --watch: 1).",
            rich_help_panel=CAPS,
        ),
    ] = None,
    max_cost: MaxCost = None,
    max_calls: MaxCalls = None,
    max_rollouts: MaxRollouts = None,
    max_minutes: MaxMinutes = None,
    concurrency: Concurrency = None,
    seed: Seed = None,
    review: Annotated[bool, Option("--review", help="Stop at an accepted edit.")] = False,
    branch: Branch = None,
    sandbox: Sandbox = "auto",
    as_json: Json = False,
) -> None:
    """Draft tasks and propose edits from the failures in agents' logs."""
    from harnessopt.engine.run.options import RunOptions
    from harnessopt.features.learn import once
    from harnessopt.features.learn import view as learn_views
    from harnessopt.features.learn.watch import Watch
    from harnessopt.views import output

    caps = as_caps(max_cost, max_calls, max_rollouts, max_minutes)
    options = RunOptions(rounds, caps, concurrency, seed, False, review, branch, sandbox)

    def work(watch: Callable[[Any], None]) -> dict[str, Any]:
        if watching:
            return Watch(directory, logs, options, daily_cost, watch).keep_going(interval)
        return _warned(once.learn(directory, logs, options, daily_cost, watch))

    output.perform(work, learn_views.watched if watching else learn_views.learn, as_json, directory)


def _warned(result: dict[str, Any]) -> dict[str, Any]:
    """Warnings go to stderr, so that they are seen with `--json` too."""
    from harnessopt.views.output import terminal
    from harnessopt.views.wording import warning

    for text in result["warnings"]:
        terminal(stderr=True).print(warning(text))
    return result
