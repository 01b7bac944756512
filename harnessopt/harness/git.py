"""Running git, whatever the user's settings, and waiting for its locks."""

import os
import re
import tempfile
import time
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import BinaryIO

from harnessopt.core.disk import is_full
from harnessopt.core.errors import HarnessChanged, HarnessoptError

LOCK_SECONDS = 10  # an editor's `git status` holds the index for a moment
WITH_PATTERNS = {"GIT_LITERAL_PATHSPECS": "0"}  # for a command that is given `at_any_depth`
_LOCKED = re.compile(r"Unable to create '(.+\.lock)': File exists")
_SETTINGS = (
    "core.quotePath=false",
    "core.safecrlf=false",  # or a new file with \n line ends could not be stored
    "core.fsync=loose-object,reference,index",  # on disk before the journal names them
    "grep.patternType=basic",
    "i18n.commitEncoding=UTF-8",
    "i18n.logOutputEncoding=UTF-8",
    "log.follow=false",
)
# Git gives these to its hooks. They would outrank the folder that we name.
_INHERITED = (
    *("GIT_DIR", "GIT_WORK_TREE", "GIT_COMMON_DIR", "GIT_INDEX_FILE", "GIT_OBJECT_DIRECTORY"),
    *("GIT_GLOB_PATHSPECS", "GIT_NOGLOB_PATHSPECS", "GIT_ICASE_PATHSPECS"),
)


def run_git(
    folder: Path,
    *arguments: str,
    stdin: bytes | BinaryIO = b"",
    env: Mapping[str, str] | None = None,
    seconds: float | None = None,
) -> tuple[int, bytes, str]:
    """Run git in a folder. Returns its status, its output and its error text."""
    try:
        from git import Git
    except ImportError:
        raise HarnessoptError("git is not installed, or not on PATH") from None
    unset = [f"-u{name}" for name in _INHERITED if name in os.environ and name not in (env or ())]
    line = ["env", *unset] if unset else []
    # GitPython alone would fall back on the current folder, and its repository, if this one went.
    line += ["git", "-C", os.path.abspath(folder), *(w for one in _SETTINGS for w in ("-c", one))]
    with ExitStack() as stack:
        given = None if isinstance(stdin, bytes) else stdin
        if stdin and isinstance(stdin, bytes):
            given = stack.enter_context(tempfile.TemporaryFile())
            given.write(stdin)
            given.seek(0)
        status, output, error = Git("/").execute(
            [*line, *arguments],
            istream=given,
            env=env,
            kill_after_timeout=seconds,
            with_extended_output=True,
            with_exceptions=False,
            stdout_as_string=False,
            strip_newline_in_stdout=False,
            start_new_session=True,  # Ctrl-C must not cut git short and leave its locks behind
        )
    # Neither may be taken for git's "no".
    if status < 0:
        raise HarnessoptError(f"git {arguments[0]} was ended by signal {-status}. {error}".strip())
    if status and not os.path.isdir(folder):
        raise HarnessChanged(f"{folder} is gone")
    if status and error and any(map(is_full, (folder, Path(tempfile.tempdir or folder)))):
        error = f"{error.strip()} (the disk is full)"  # git often leaves that out
    return status, output, error


def at_any_depth(names: Sequence[str]) -> list[str]:
    """Pathspecs for files of these names in any folder."""
    return [f":(glob)**/{name}" for name in names]


def await_lock(lock: Path) -> None:
    """Wait for a lock file to go. It is never removed: its owner may still be at work."""
    began = time.monotonic()
    while True:
        try:
            age = time.time() - lock.stat().st_mtime
        except FileNotFoundError:
            return
        if max(age, time.monotonic() - began) > LOCK_SECONDS:
            raise HarnessoptError(f"{lock} exists. If no git command is running, remove it.")
        time.sleep(0.05)


def lock_named_in(error: str) -> Path | None:
    found = _LOCKED.search(error)
    return Path(found[1]) if found else None
