"""Starting a command that ends with harnessopt, even if that is killed outright."""

import os
import subprocess
import sys
import tempfile
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

# The command announces itself, since we could die between starting it and saying so. A shell can
# name only the first ten descriptors, so the reaper's pipe stands in for its input until then.
_ANNOUNCE = 'echo $$ >&0 && exec "$@" <"$0"'


class _Reaper:
    """Our end of the pipe to `reaper.py`, which is started on first use."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._process: subprocess.Popen[bytes] | None = None

    def pipe(self) -> IO[bytes]:
        with self._lock:
            if not self._process or self._process.poll() is not None:
                script = Path(__file__).with_name("reaper.py")
                self._process = subprocess.Popen(
                    [sys.executable, "-I", "-S", script, *map(os.path.abspath, sys.path)],
                    bufsize=0,
                    cwd="/",
                    stdin=subprocess.PIPE,
                    stdout=subprocess.DEVNULL,
                    stderr=subprocess.DEVNULL,
                    start_new_session=True,
                )
            assert self._process.stdin
            return self._process.stdin

    def forget(self) -> None:
        """Drop the parent's reaper after a fork, since the child needs its own."""
        if self._process and self._process.stdin:
            self._process.stdin.close()
        self._lock, self._process = threading.Lock(), None


_REAPER = _Reaper()
os.register_at_fork(after_in_child=_REAPER.forget)


def tear_down_at_exit(folder: Path) -> None:
    """Have the reaper run the teardowns that are still owed in this folder when we end."""
    _REAPER.pipe().write(b"/%s\n" % os.fsencode(folder).hex().encode())


@contextmanager
def reaped_process(
    argv: Sequence[str | bytes],
    folder: Path,
    env: Mapping[str, str],
    output: int | IO[bytes],
    stdin: bytes = b"",
) -> Iterator["subprocess.Popen[bytes]"]:
    """Start a command that the reaper knows of. The caller must end it.

    It has a session of its own, so that Ctrl-C reaches only harnessopt.
    """
    reaper = _REAPER.pipe()
    with tempfile.TemporaryFile() as given:
        given.write(stdin)
        given.seek(0)
        source = f"/dev/fd/{given.fileno()}" if stdin else os.devnull
        process = subprocess.Popen(
            ["/bin/sh", "-c", _ANNOUNCE, source, *argv],
            cwd=folder,
            env=env,
            stdin=reaper,
            stdout=output,
            stderr=output,
            pass_fds=[given.fileno()] if stdin else [],
            start_new_session=True,
        )
    try:
        yield process
    finally:
        for pipe in filter(None, (process.stdout, process.stderr)):
            pipe.close()
        if process.poll() is not None:
            with suppress(OSError):
                reaper.write(b"-%d\n" % process.pid)
