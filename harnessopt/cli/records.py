"""The commands that read what a run recorded."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from harnessopt.views.completion import among, revisions
from harnessopt.views.options import HERE, REVIEW, InDir, Json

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


@app.command(rich_help_panel=REVIEW)
def show(
    name: Id = None, directory: InDir = HERE, full: Full = False, as_json: Json = False
) -> None:
    """Show a candidate, a trace, or the traces of a run."""
    from harnessopt.engine.history.show import show as operation
    from harnessopt.views import output
    from harnessopt.views import records as record_views

    output.perform(
        lambda _: operation(directory, name),
        lambda result, _: record_views.show(result, directory, full),
        as_json,
        directory,
    )


@app.command(rich_help_panel=REVIEW)
def blame(
    path: Annotated[
        str | None, Argument(metavar="PATH", help="A file, folder or component. Default: all.")
    ] = None,
    directory: InDir = HERE,
    full: Full = False,
    as_json: Json = False,
) -> None:
    """Say which edit and evidence, or which person, put each line there."""
    from harnessopt.engine.history.blame import blame as operation
    from harnessopt.views import blame as blame_views
    from harnessopt.views import output

    output.perform(
        lambda _: operation(directory, path),
        lambda result, _: blame_views.blame(result, directory, full),
        as_json,
        directory,
    )


@app.command(rich_help_panel=REVIEW)
def export(
    name: Id = None,
    directory: InDir = HERE,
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
    split: Annotated[str, Option(metavar="NAME", help="train, validation, test or all.")] = "all",
    as_json: Json = False,
) -> None:
    """Write results as CSV, or traces as ATIF or OpenTelemetry."""
    from harnessopt.engine.history.export import export as operation
    from harnessopt.views import output
    from harnessopt.views import records as record_views

    if as_json and str(out) in ("-", "/dev/stdout"):
        raise typer.BadParameter(
            "stdout cannot hold both the export and --json", param_hint="--out"
        )
    output.perform(
        lambda _: operation(directory, name, format=form, out=out, split=split),
        record_views.export,
        as_json,
        directory,
    )


@app.command("gc", rich_help_panel=REVIEW)
def collect(
    directory: InDir = HERE,
    keep: Annotated[
        int, Option(min=0, metavar="N", help="Latest runs to keep whole. An unfinished one stays.")
    ] = 1,
    dry_run: Annotated[bool, Option("--dry-run", help="Say what would go; drop nothing.")] = False,
    as_json: Json = False,
) -> None:
    """Free space by dropping old traces. Reverting, verifying and resuming still work."""
    from harnessopt.engine.history.gc import gc as operation
    from harnessopt.views import audit_log as audit_log_views
    from harnessopt.views import output

    output.perform(
        lambda _: operation(directory, keep, dry_run),
        audit_log_views.collection,
        as_json,
        directory,
    )
