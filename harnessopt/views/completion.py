"""The values that the shell offers. Only those from the journal cost more than the start-up."""

from collections.abc import Callable
from pathlib import Path

import typer


def among(*words: str) -> Callable[[], list[str]]:
    return lambda: list(words)


def components() -> list[str]:
    from harnessopt.core.nouns import COMPONENTS

    return list(COMPONENTS)


def candidates(context: typer.Context) -> list[str]:
    return _recorded(context)[0]


def revisions(context: typer.Context) -> list[str]:
    ids, runs = _recorded(context)
    return [*ids, *runs, *(["baseline", "verified"] if runs else [])]


def _recorded(context: typer.Context) -> tuple[list[str], list[str]]:
    """The ids of candidates, and of runs. A broken harness must not spill on the command line."""
    from harnessopt.engine.history.summary import log

    try:
        found = log(Path(context.params.get("directory") or ".").expanduser())
    except Exception:
        return [], []
    return [one.id for one in found.candidates], [one.run for one in found.runs]
