"""One way out for every command: progress, the result or the error, and the exit status."""

import gc
import json
import os
import sys
from collections.abc import Callable, Iterable
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any, TypeVar

import typer
from rich.console import Console
from rich.segment import Segment, Segments
from rich.text import Text

from harnessopt.core.errors import HarnessoptError
from harnessopt.core.journal.event import Stored
from harnessopt.core.result import INTERRUPTED, REGRESSION, CommandResult
from harnessopt.engine.project.env_file import load_env
from harnessopt.sandbox.teardowns import catch_up
from harnessopt.views.progress import ProgressView
from harnessopt.views.wording import line, warning

R = TypeVar("R", bound=CommandResult | dict[str, Any])
_ENV_WARNINGS = 3  # `check` shows more


def terminal(*, stderr: bool = False) -> Console:
    """With NO_COLOR, it writes no style at all: rich alone would keep bold and dim."""
    plain = bool(os.environ.get("NO_COLOR"))
    return Console(stderr=stderr, soft_wrap=True, color_system=None if plain else "auto")


def perform(
    work: Callable[[Callable[[Stored], None]], R],
    view: Callable[[R, Path], Iterable[Text]],
    as_json: bool,
    directory: Path,
    *,
    env: bool = True,
) -> None:
    """`env=False` is for work that needs no `.env`, or reads it itself."""
    gc.freeze()  # or every full collection, and the exit, would walk all that was imported
    errors = terminal(stderr=True)
    shown = False
    try:
        for file in load_env(directory) if env else ():
            for text in file.warnings[:_ENV_WARNINGS]:
                errors.print(warning(text))
        catch_up(directory, lambda text: errors.print(warning(text)))
        # A scorer or a library that prints must not spoil the JSON on stdout.
        with redirect_stdout(sys.stderr), ProgressView(errors) as progress:
            found = work(progress.watch)
        result: dict[str, Any] = found if isinstance(found, dict) else found.as_json()
        status = _status(found) if isinstance(found, dict) else found.exit_status
        shown = "error" not in result
    except HarnessoptError as error:
        result, status = {"error": str(error)}, error.exit_status
    except OSError as error:
        result, status = {"error": str(error)}, 1
    except KeyboardInterrupt as interrupt:
        said = str(interrupt) or "interrupted; finished rollouts are saved"
        result, status = {"error": said}, INTERRUPTED
    if "error" in result:
        errors.print(line(("Error: ", "bold red"), result["error"]))
    if as_json:
        print(json.dumps(result))
    if shown and (not as_json or status == INTERRUPTED):
        console = errors if as_json else terminal()
        _print(console, view(found, directory))
    raise typer.Exit(status)


def _print(console: Console, texts: Iterable[Text]) -> None:
    """All at once, and past rich's layout, which is slow on a long log and has nothing to wrap."""
    segments: list[Segment] = []
    for text in texts:
        text.expand_tabs()
        segments += text.render(console, end="\n")
    console.print(Segments(segments))


def _status(result: dict[str, Any]) -> int:
    if "error" in result or result.get("status") == "broken":
        return 1
    if result.get("stopped") == "interrupted":
        return INTERRUPTED
    return REGRESSION if result.get("verdict") == "rejected" else 0
