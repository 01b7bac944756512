"""One way out for every command: progress, the result or the error, and the exit status."""

import gc
import os
import sys
from collections.abc import Callable, Iterable
from contextlib import redirect_stdout
from pathlib import Path
from typing import NoReturn, TypeVar

import typer
from rich.console import Console
from rich.segment import Segment, Segments
from rich.text import Text

from harnessopt.core.errors import HarnessoptError
from harnessopt.core.result import FAILED, INTERRUPTED, CommandResult
from harnessopt.engine.project import Watcher
from harnessopt.engine.project.env_file import load_env
from harnessopt.sandbox.teardowns import catch_up
from harnessopt.views.progress import ProgressView
from harnessopt.views.wording import line, warning

R = TypeVar("R", bound=CommandResult)
_ENV_WARNINGS = 3  # `check` shows more


def terminal(*, stderr: bool = False) -> Console:
    """A console to print on. With NO_COLOR it has no style at all, where rich would keep bold."""
    plain = bool(os.environ.get("NO_COLOR"))
    return Console(stderr=stderr, soft_wrap=True, color_system=None if plain else "auto")


def perform(
    work: Callable[[Watcher], R],
    view: Callable[[R, Path], Iterable[Text]],
    as_json: bool,
    directory: Path,
    *,
    env: bool = True,
) -> NoReturn:
    """Do a command's work while showing its progress, print the result, and exit with its status.

    `env=False` is for work that needs no `.env`, or reads it itself.
    """
    gc.freeze()  # or every full collection, and the exit, would walk all that was imported
    errors = terminal(stderr=True)
    try:
        for file in load_env(directory) if env else ():
            for text in file.warnings[:_ENV_WARNINGS]:
                errors.print(warning(text))
        catch_up(directory, lambda text: errors.print(warning(text)))
        # A scorer or a library that prints must not spoil the JSON on stdout.
        with redirect_stdout(sys.stderr), ProgressView(errors) as progress:
            result = work(progress.watch)
    except HarnessoptError as error:
        _fail(CommandResult(error=str(error)), error.exit_status, errors, as_json)
    except OSError as error:
        _fail(CommandResult(error=str(error)), FAILED, errors, as_json)
    except KeyboardInterrupt as interrupt:
        said = str(interrupt) or "interrupted; finished rollouts are saved"
        _fail(CommandResult(error=said), INTERRUPTED, errors, as_json)
    if result.error is not None:
        _fail(result, result.exit_status, errors, as_json)
    if as_json:
        print(result.to_json())
    if not as_json or result.exit_status == INTERRUPTED:  # which says how to go on
        _print(errors if as_json else terminal(), view(result, directory))
    raise typer.Exit(result.exit_status)


def _fail(result: CommandResult, status: int, errors: Console, as_json: bool) -> NoReturn:
    errors.print(line(("Error: ", "bold red"), result.error or ""))
    if as_json:
        print(result.to_json())
    raise typer.Exit(status)


def _print(console: Console, texts: Iterable[Text]) -> None:
    """Print all at once, without rich's layout: it is slow on a long log, and nothing wraps."""
    segments: list[Segment] = []
    for text in texts:
        text.expand_tabs()
        segments += text.render(console, end="\n")
    console.print(Segments(segments))
