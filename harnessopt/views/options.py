"""The arguments and flags that several commands share."""

import math
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from harnessopt.views.completion import among, components, revisions

if TYPE_CHECKING:
    from harnessopt.core.config import Caps
    from harnessopt.evaluate.executor import Placement

# The panels of `--help`.
DAILY, REVIEW = "Daily commands, in the order that you need them", "Review"
SETUP, IMPROVE, CAPS = "Set-up", "More ways to improve", "Caps"
HERE = Path()


def finite(value: float | None) -> float | None:
    if value is not None and not math.isfinite(value):
        raise typer.BadParameter("must be a finite number")
    return value


Dir = Annotated[Path, Argument(metavar="DIR", help="The harness directory.", show_default=False)]
InDir = Annotated[
    Path, Option("-C", metavar="DIR", help="The harness directory.", show_default=False)
]
Split = Annotated[str | None, Option(metavar="NAME", help="Default: train and validation.")]
AnySplit = Annotated[
    str,
    Option(
        metavar="NAME",
        help="train, validation, test or all.",
        autocompletion=among("train", "validation", "test", "all"),
    ),
]
Json = Annotated[bool, Option("--json", help="Print one JSON object.")]
Rev = Annotated[
    str | None,
    Argument(metavar="REV", help="A candidate, a run or a git revision.", autocompletion=revisions),
]
Component = Annotated[
    str | None, Option(metavar="NAME", help="Only this component.", autocompletion=components)
]
Suites = Annotated[
    list[Path] | None, Option("--suite", metavar="FILE", help="Use this suite instead. Repeatable.")
]
InputColumn = Annotated[
    str | None, Option(metavar="NAME", help="The table's column of inputs (default: guessed).")
]
TargetColumn = Annotated[
    str | None, Option(metavar="NAME", help="Its column of expected answers (default: guessed).")
]
Concurrency = Annotated[
    int | None, Option(min=1, metavar="N", max=1024, help="Rollouts in flight (default 8).")
]
Rounds = Annotated[
    int | None, Option(min=0, metavar="N", help="Rounds of edits to try (default 8).")
]
Seed = Annotated[int | None, Option(metavar="N", help="Sets the order of tasks (default 0).")]
Branch = Annotated[str | None, Option(metavar="NAME", help="Commit there; leave your files alone.")]
Resume = Annotated[bool, Option("--resume", help="Continue the last run.")]
Review = Annotated[
    bool | None, Option("--review/--no-review", help="Stop at each accepted edit, for approve.")
]
Trials = Annotated[int | None, Option(min=1, metavar="N", max=1000, help="Rollouts per task.")]
NoCache = Annotated[bool, Option("--no-cache", help="Reuse no earlier rollout.")]
Sandbox = Annotated[
    str,
    Option(
        metavar="NAME",
        help="auto, bubblewrap, landlock, srt or none.",
        autocompletion=among("auto", "bubblewrap", "landlock", "srt", "none"),
    ),
]
Executor = Annotated[
    str | None,
    Option(
        metavar="NAME",
        help="Where rollouts run: local (the default) or ray.",
        autocompletion=among("local", "ray"),
    ),
]
RayAddress = Annotated[
    str | None, Option(metavar="HOST:PORT", help="Join this Ray cluster, and start none.")
]
Margin = Annotated[
    float | None,
    Option(min=0.001, max=0.5, metavar="N", callback=finite, help="The loss of score to rule out."),
]
MaxCost = Annotated[
    float | None,
    Option(min=0, metavar="USD", callback=finite, help="US dollars.", rich_help_panel=CAPS),
]
MaxCalls = Annotated[
    int | None,
    Option(min=0, metavar="N", help="Model calls, retries included.", rich_help_panel=CAPS),
]
MaxRollouts = Annotated[
    int | None,
    Option(min=0, metavar="N", help="Rollouts, the test's included.", rich_help_panel=CAPS),
]
MaxMinutes = Annotated[
    float | None,
    Option(min=0, metavar="N", callback=finite, help="Wall-clock time.", rich_help_panel=CAPS),
]


def as_placement(executor: str | None, address: str | None) -> "Placement":
    from harnessopt.evaluate.executor import Placement

    return Placement(executor, address)


def as_caps(
    cost: float | None, calls: int | None, rollouts: int | None, minutes: float | None
) -> "Caps":
    from harnessopt.core.config import Caps

    return Caps(max_cost=cost, max_calls=calls, max_rollouts=rollouts, max_minutes=minutes)
