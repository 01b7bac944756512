"""The commands about the traces that runs record: `show`, `blame`, `export` and `gc`."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from harnessopt.views import options as o
from harnessopt.views.completion import among, revisions

app = typer.Typer()
Id = Annotated[
    str | None,
    Argument(
        metavar="ID",
        help="A candidate (c3), a trace (17), a run, an eval or a git revision. Default: the last.",
        autocompletion=revisions,
    ),
]
Full = Annotated[bool, Option("--full", help="Shorten nothing, and list every trace.")]


@app.command(rich_help_panel=o.REVIEW)
def show(
    name: Id = None, directory: o.InDir = o.HERE, full: Full = False, as_json: o.Json = False
) -> None:
    """Show a candidate, a trace, or the traces of a run."""
    from harnessopt.engine.history.show import show
    from harnessopt.views import records
    from harnessopt.views.output import perform

    perform(
        lambda _: show(directory, name),
        lambda result, _: records.show(result, directory, full),
        as_json,
        directory,
    )


@app.command(rich_help_panel=o.REVIEW)
def blame(
    path: Annotated[
        str | None, Argument(metavar="PATH", help="A file, folder or component. Default: all.")
    ] = None,
    directory: o.InDir = o.HERE,
    full: Full = False,
    as_json: o.Json = False,
) -> None:
    """Say which edit and evidence, or which person, put each line there."""
    from harnessopt.engine.history.blame import blame
    from harnessopt.views import blame as view
    from harnessopt.views.output import perform

    perform(
        lambda _: blame(directory, path),
        lambda result, _: view.blame(result, directory, full),
        as_json,
        directory,
    )


@app.command(rich_help_panel=o.REVIEW)
def export(
    name: Id = None,
    directory: o.InDir = o.HERE,
    form: Annotated[
        str | None,
        Option(
            "--format",
            metavar="NAME",
            help="csv (results), or atif or otel (traces).",
            autocompletion=among("csv", "atif", "otel"),
        ),
    ] = None,
    out: Annotated[
        Path | None,
        Option(metavar="PATH", help="The file, or - for stdout; for atif, a folder or a .jsonl."),
    ] = None,
    split: o.AnySplit = "all",
    as_json: o.Json = False,
) -> None:
    """Write results as CSV, or traces as ATIF or OpenTelemetry."""
    from harnessopt.engine.history.export import export
    from harnessopt.views import records
    from harnessopt.views.output import perform

    if as_json and str(out) in ("-", "/dev/stdout"):
        raise typer.BadParameter(
            "stdout cannot hold both the export and --json", param_hint="--out"
        )
    perform(
        lambda _: export(directory, name, format=form, out=out, split=split),
        records.export,
        as_json,
        directory,
    )


@app.command(rich_help_panel=o.REVIEW)
def gc(
    directory: o.InDir = o.HERE,
    keep: Annotated[
        int, Option(min=0, metavar="N", help="Latest runs to keep whole. An unfinished one stays.")
    ] = 1,
    dry_run: Annotated[bool, Option("--dry-run", help="Say what would go; drop nothing.")] = False,
    as_json: o.Json = False,
) -> None:
    """Free space by dropping old traces. Reverting, verifying and resuming still work."""
    from harnessopt.engine.history.gc import gc
    from harnessopt.views import upkeep
    from harnessopt.views.output import perform

    perform(
        lambda _: gc(directory, keep, dry_run),
        upkeep.gc,
        as_json,
        directory,
    )
