"""The `lessons` command."""

from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument

from harnessopt.views.options import HERE, InDir, Json

Result = dict[str, Any]
_ACTIONS = {"list": "", "show": "ID", "remove": "ID", "export": "FILE", "import": "FILE"}


def lessons(
    action: Annotated[
        str, Argument(metavar="ACTION", help="list, show ID, remove ID, export FILE, import FILE.")
    ] = "list",
    subject: Annotated[str | None, Argument(metavar="ID|FILE", show_default=False)] = None,
    directory: InDir = HERE,
    as_json: Json = False,
) -> None:
    """List, show, remove, export or import what earlier runs learned."""
    from harnessopt.core.errors import did_you_mean
    from harnessopt.engine.history import lessons as operation
    from harnessopt.views import lessons as lesson_views
    from harnessopt.views import output

    if action not in _ACTIONS:
        raise typer.BadParameter(f"unknown action '{action}'; {did_you_mean(action, _ACTIONS)}")
    if bool(subject) != bool(_ACTIONS[action]):
        raise typer.BadParameter(f"write it as: harnessopt lessons {action} {_ACTIONS[action]}")
    name = subject or ""
    work: dict[str, Callable[[], Result]] = {
        "list": lambda: operation.list_lessons(directory),
        "show": lambda: operation.show_lesson(directory, name),
        "remove": lambda: operation.remove_lesson(directory, name),
        "export": lambda: operation.export_lessons(directory, Path(name)),
        "import": lambda: operation.import_lessons(directory, Path(name)),
    }
    output.perform(lambda _: work[action](), lesson_views.VIEWS[action], as_json, directory)
