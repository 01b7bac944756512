"""The commands that make the HTML report: `report` and `view`."""

import sys
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, TypeVar

import typer
from typer import Argument, Option

from harnessopt.views import options as o

if TYPE_CHECKING:
    from rich.text import Text

    from harnessopt.views.report.file import ReportResult
    from harnessopt.views.report.server import Address

R = TypeVar("R", "ReportResult", "Address")
app = typer.Typer()
RunName = Annotated[str | None, Argument(metavar="RUN", help="Default: the last run.")]
ShowTest = Annotated[
    bool, Option("--show-test", help="Include the sealed test's tasks and traces.")
]
Traces = Annotated[
    bool, Option("--traces/--no-traces", help="Include the text of tasks and traces.")
]
Open = Annotated[bool, Option("--open", help="Open it in your browser.")]


@app.command(rich_help_panel=o.DAILY)
def report(
    run: RunName = None,
    directory: o.InDir = o.HERE,
    out: Annotated[
        Path | None, Option(metavar="FILE", help="Where to write it (default: beside the journal).")
    ] = None,
    show_test: ShowTest = False,
    traces: Traces = True,
    browse: Open = False,
    as_json: o.Json = False,
) -> None:
    """Write a run's result as one HTML page to share."""
    from harnessopt.views.output import perform
    from harnessopt.views.report.file import report
    from harnessopt.views.report.page import Contents

    contents = Contents(run, show_test, traces)
    perform(
        lambda _: _opened(report(directory, contents, out), browse), _written, as_json, directory
    )


@app.command(rich_help_panel=o.REVIEW)
def view(
    run: RunName = None,
    directory: o.InDir = o.HERE,
    port: Annotated[
        int | None, Option(min=0, max=65535, metavar="N", help="Default: 8642, or any free one.")
    ] = None,
    show_test: ShowTest = False,
    traces: Traces = True,
    browse: Open = False,
    as_json: o.Json = False,
) -> None:
    """Serve the report on this machine, live during a run."""
    from harnessopt.core.result import INTERRUPTED
    from harnessopt.views.output import perform
    from harnessopt.views.report.page import Contents
    from harnessopt.views.report.server import Viewer

    viewers, contents = list[Viewer](), Contents(run, show_test, traces)
    with ExitStack() as stack:

        def start(_: object) -> "Address":
            viewers.append(stack.enter_context(Viewer(directory, contents, port)))
            return _opened(viewers[0].address, browse)

        try:
            try:
                perform(start, _serving, as_json, directory)
            except typer.Exit as done:  # the address is the result, and comes first
                if done.exit_code:
                    raise
            sys.stdout.flush()
            viewers[0].serve_forever()
        except KeyboardInterrupt:
            raise typer.Exit(INTERRUPTED) from None


def _opened(result: R, wanted: bool) -> R:
    if wanted:
        import threading
        import webbrowser

        # A browser in the terminal does not return, and the page must be served meanwhile.
        threading.Thread(target=webbrowser.open, args=[result.url]).start()
    return result


def _written(result: "ReportResult", directory: Path) -> Iterator["Text"]:
    from harnessopt.views.wording import line

    yield line((result.answer.headline, "bold"))
    yield line(f"Wrote {result.bytes / 1000:,.0f} kB: ", (result.url, "cyan"))


def _serving(result: "Address", directory: Path) -> Iterator["Text"]:
    from harnessopt.views.wording import line

    yield line("The page is at ", (result.url, "cyan"), " and follows the run. Ctrl-C ends it.")
