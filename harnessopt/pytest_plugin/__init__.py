"""A suite as pytest tests.

pytest imports this in every session, so it holds only the options. The rest is imported when
`--harnessopt` asks for it.
"""

import math
from argparse import ArgumentTypeError
from collections.abc import Callable

import pytest


def _between(kind: type[int] | type[float], least: float, most: float) -> Callable[[str], float]:
    def number(text: str) -> float:
        if not (math.isfinite(value := kind(text)) and least <= value <= most):
            reach = f"from {least} to {most}" if most < math.inf else f"{least} or more"
            raise ArgumentTypeError(f"must be {reach}")
        return value

    return number


_SHARE, _AMOUNT = _between(float, 0, 1), _between(float, 0, math.inf)
_COUNT = _between(int, 0, math.inf)
_NUMBERS = {
    "min-score": (_SHARE, "Test each suite's mean score against this, and not each task."),
    "pass-score": (_SHARE, "The score at which one task passes (default 1)."),
    "max-cost": (_AMOUNT, "US dollars, for the whole session."),
    "max-calls": (_COUNT, "Model calls, for the whole session."),
    "max-rollouts": (_COUNT, "Rollouts, for the whole session."),
    "max-minutes": (_AMOUNT, "Wall-clock time of the rollouts."),
    "concurrency": (_between(int, 1, 1024), "Rollouts in flight."),
    "trials": (_between(int, 1, 1000), "Rollouts per task."),
}


def pytest_addoption(parser: pytest.Parser) -> None:
    add = parser.getgroup("harnessopt", "a harness's suites as tests").addoption
    add("--harnessopt", action="store_true", help="Collect the tasks of each harness.yaml found.")
    add(
        "--harnessopt-split",
        choices=("train", "validation", "test", "regression", "all"),
        action="append",
        help="Repeatable. Default: all but the sealed test split.",
    )
    for name, (kind, said) in _NUMBERS.items():
        add(f"--harnessopt-{name}", type=kind, metavar="N", help=said)
    add("--harnessopt-no-cache", action="store_true", help="Reuse no earlier rollout.")
    add("--harnessopt-sandbox", metavar="NAME", help="auto, bubblewrap, landlock, srt or none.")


def pytest_configure(config: pytest.Config) -> None:
    given = [
        name
        for name, value in vars(config.option).items()
        if name.startswith("harnessopt_") and value is not None and value is not False
    ]
    if config.option.harnessopt:
        from harnessopt.pytest_plugin.session import SessionHooks

        config.pluginmanager.register(
            SessionHooks(config, _was_typed(config, "harnessopt")), "harnessopt-session"
        )
    elif flags := [name for name in given if _was_typed(config, name)]:
        # Or a build would pass with no task run.
        raise pytest.UsageError(f"--{flags[0].replace('_', '-')} needs --harnessopt")


def _was_typed(config: pytest.Config, name: str) -> bool:
    """Whether a flag is on the command line. One in `addopts` is only a setting."""
    flag = f"--{name.replace('_', '-')}"
    return any(str(word).partition("=")[0] == flag for word in config.invocation_params.args)
