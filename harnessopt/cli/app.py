"""The command line. Each command imports its work when called, so that `--help` stays quick."""

import gc
import json
import os
import signal
import sys
from typing import Annotated

import typer
from typer import Option

from harnessopt import __version__
from harnessopt.cli import history, measure, records, report, run, setup, suite
from harnessopt.cli.help import MainGroup
from harnessopt.cli.streams import outlast_readers
from harnessopt.engine.feature import features
from harnessopt.views.options import SETUP

app = typer.Typer(
    cls=MainGroup,
    help="Improve an agent's harness from its failures: measured, capped, and kept in git.",
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
app.add_typer(suite.app, name="suite", rich_help_panel=SETUP)
for subject in (setup, run, history, measure, records, report):
    app.add_typer(subject.app)
for feature in features():
    feature.add_commands(app)


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"harnessopt {__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    pass


def main() -> None:
    outlast_readers()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # a closed terminal, unless under nohup
        signal.signal(signal.SIGHUP, signal.default_int_handler)
    gc.set_threshold(20_000)  # start-up makes many objects, and next to no garbage
    if os.environ.get("NO_COLOR"):
        from typer import rich_utils

        rich_utils.COLOR_SYSTEM = None  # for help and usage errors
    as_json = "--json" in sys.argv
    try:
        sys.exit(app(prog_name="harnessopt", standalone_mode=not as_json))
    except typer.TyperException as error:
        message, status = error.format_message(), error.exit_code
    except Exception as error:
        if os.environ.get("HARNESSOPT_DEBUG"):
            raise
        message, status = f"unexpected {error!r}; set HARNESSOPT_DEBUG=1 for the traceback", 1
    print(f"Error: {message}", file=sys.stderr)
    if as_json:
        print(json.dumps({"error": message}))
    sys.exit(status)
