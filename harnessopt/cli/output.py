"""One way out for every command: progress, the result or the error, and the exit status."""

import gc
import json
import sys
from collections.abc import Callable, Iterable
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any

import typer
from rich.console import Console
from rich.segment import Segment, Segments
from rich.text import Text

from harnessopt.cli.progress import Progress
from harnessopt.cli.wording import line
from harnessopt.core.errors import HarnessoptError
from harnessopt.journal.store import Event

Result = dict[str, Any]
REGRESSION, INTERRUPTED = 3, 130


def perform(
    work: Callable[[Callable[[Event], None]], Result],
    view: Callable[[Result, Path], Iterable[Text]],
    as_json: bool,
    directory: Path,
) -> None:
    gc.freeze()  # or every full collection, and the exit, would walk all that was imported
    errors = Console(stderr=True, soft_wrap=True)
    shown = False
    try:
        # A scorer or a library that prints must not spoil the JSON on stdout.
        with redirect_stdout(sys.stderr), Progress(errors) as progress:
            result = work(progress.watch)
        status, shown = _status(result), "error" not in result
    except HarnessoptError as error:
        result, status = {"error": str(error)}, error.exit_status
    except OSError as error:
        result, status = {"error": str(error)}, 1
    except KeyboardInterrupt:
        result, status = {"error": "interrupted; finished rollouts are saved"}, INTERRUPTED
    if "error" in result:
        errors.print(line(("Error: ", "bold red"), result["error"]))
    if as_json:
        print(json.dumps(result))
    if shown and (not as_json or status == INTERRUPTED):
        console = errors if as_json else Console(soft_wrap=True)
        _print(console, view(result, directory))
    raise typer.Exit(status)


def _print(console: Console, texts: Iterable[Text]) -> None:
    """All at once, and past rich's layout, which is slow on a long log and has nothing to wrap."""
    segments: list[Segment] = []
    for text in texts:
        text.expand_tabs()
        segments += text.render(console, end="\n")
    console.print(Segments(segments))


def _status(result: Result) -> int:
    if "error" in result:
        return 1
    if result.get("stopped") == "interrupted":
        return INTERRUPTED
    return REGRESSION if result.get("verdict") == "rejected" else 0
