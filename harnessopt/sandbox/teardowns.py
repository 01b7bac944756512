"""Making sure that the user's `teardown` runs, even if harnessopt is killed first.

Each teardown that is owed has a file, written before `setup` starts and locked by the process that
owes it. A file that is not locked was left by a kill, and whoever finds it runs the teardown.
"""

import fcntl
import json
import os
import shutil
import uuid
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

from harnessopt.core.files import cache_folder, replace_text
from harnessopt.core.locks import locked
from harnessopt.core.nouns import digest
from harnessopt.sandbox.process import Limits, run_process
from harnessopt.sandbox.reaper_client import tear_down_at_exit

_VERSION = 1
_SECONDS = 60


def _folder_of(root: Path) -> Path:
    return cache_folder().absolute() / "teardowns" / digest(root.resolve())[:16]


def _run(command: str, root: Path, variables: Mapping[str, str]) -> str | None:
    """Run a teardown. Returns why it failed, if it did."""
    env = {**os.environ, **variables}
    return run_process(["/bin/sh", "-c", command], root, env, Limits(_SECONDS)).failure


@contextmanager
def teardown_after(
    command: str,
    root: Path,
    variables: Mapping[str, str],
    scratch: Path,
    note: Callable[[str], object],
) -> Iterator[None]:
    """Run `command` on leaving, or after a kill. After a kill, `scratch` is then deleted."""
    catch_up(root, note)
    (folder := _folder_of(root)).mkdir(mode=0o700, parents=True, exist_ok=True)
    tear_down_at_exit(folder)
    owed = {"command": command, "root": str(root), "variables": variables, "scratch": str(scratch)}
    path = (draft := folder / uuid.uuid4().hex).with_suffix(".json")
    with locked(draft):  # before it has the name that others look for
        draft.write_text(json.dumps({"version": _VERSION, **owed}), "ascii")
        draft.rename(path)
        try:
            yield
        finally:
            failure = _run(command, root, variables)
            path.unlink(missing_ok=True)
            if failure:
                note(f"teardown: {failure}")


def catch_up(root: Path, note: Callable[[str], object]) -> None:
    """Run the teardowns that killed commands of this harness still owe, and report failures."""
    run_owed(folder := _folder_of(root))
    for path in folder.glob("*.failed"):
        with suppress(FileNotFoundError):  # another command has reported it
            failure = path.read_text("utf-8")
            path.unlink()
            note(f"teardown, for a command that was killed: {failure}")


def run_owed(folder: Path) -> None:
    """Run the teardowns owed in this folder.

    It returns only when none is left, so that no late teardown can undo a `setup` that follows.
    """
    if not any(folder.glob("*.json")):
        return
    with locked(folder / "lock"):
        for path in folder.glob("*.json"):
            with suppress(FileNotFoundError, BlockingIOError), path.open("r+b") as file:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                if path.exists():  # or else its owner has just finished
                    _run_recorded(path)


def _run_recorded(path: Path) -> None:
    try:
        owed = json.loads(path.read_bytes())
        failure = _run(owed["command"], Path(owed["root"]), owed["variables"])
        shutil.rmtree(owed["scratch"], ignore_errors=True)
    except (OSError, ValueError) as error:
        failure = f"it could not be run ({error})"
    if failure:  # perhaps nobody is there to read it now
        replace_text(path.with_suffix(".failed"), failure)
    path.unlink()
