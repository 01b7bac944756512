"""Files that the user names as a command's output."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TextIO

from harnessopt.core.errors import InputError
from harnessopt.core.files import replacing
from harnessopt.engine.project import Project
from harnessopt.harness.layout import lineage

STDOUT = Path("/dev/stdout")


def is_stream(path: Path) -> bool:
    """Whether it is a pipe or a device. `/dev/stdout` is, even when it is sent to a file."""
    named = path.parent in (Path("/dev"), Path("/dev/fd"))
    return path.exists() and not path.is_dir() and (named or not path.is_file())


def check_output(
    project: Project, path: Path, *, folder: bool = False, suites: Sequence[Path] = ()
) -> None:
    """Refuse a bad output path before any work, so that a slip costs neither money nor a suite.

    `suites` are files that the suites read, beyond those that the settings name.
    """
    if is_stream(path):
        return
    real = path.resolve()
    name, layout = os.path.relpath(real, project.root), project.layout
    judges = real in suites or not layout.protected.isdisjoint(lineage(name))
    if judges or layout.holds(f"{name}/trace.json" if folder else name):
        raise InputError(f"{path}: belongs to the harness or its suites; write somewhere else")
    if real.exists() and real.is_dir() != folder:
        raise InputError(f"{path}: is {'a file; name a folder' if folder else 'a folder'}")
    if not real.exists():
        above = next(one for one in real.parents if one.exists())
        if not (above.is_dir() and os.access(above, os.W_OK)):
            raise InputError(f"{path}: cannot be created in {above}")


def check_outputs(directory: Path, paths: Sequence[Path]) -> None:
    if len({path.resolve() for path in paths}) < len(paths):
        raise InputError(f"{paths[0]}: give each output a file of its own")
    project = Project(directory, measuring=False)
    for path in paths:
        check_output(project, path)


@contextmanager
def writing(path: Path) -> Iterator[TextIO]:
    """Open a file that appears whole or not at all, or a stream for as long as it has a reader."""
    if is_stream(path):
        with (
            suppress(BrokenPipeError),
            path.open("a", encoding="utf-8", errors="replace", newline="") as file,
        ):
            yield file
        return
    real = path.resolve()
    real.parent.mkdir(parents=True, exist_ok=True)
    with replacing(real, errors="replace") as file:
        yield file
