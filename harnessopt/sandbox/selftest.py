"""Confirming, on this machine, all that a backend declares."""

import shlex
import socket
import sys
import tempfile
from pathlib import Path

from harnessopt.core.errors import HarnessoptError
from harnessopt.core.files import scratch_folder
from harnessopt.sandbox.base import Grants, Sandbox, run_sandboxed
from harnessopt.sandbox.process import Limits

_PROBE = """
import socket, sys
outside, shown, hidden, closed, granted = sys.argv[1:]
open("written", "w").close()
open(shown).close()
for name, attempt in (
    ("files", lambda: open(outside).read()),
    ("files", lambda: open(outside, "r+").close()),
    ("files", lambda: open(shown, "r+").close()),
    ("files", lambda: open(hidden).read()[0]),
    ("network", lambda: socket.create_connection(("127.0.0.1", int(closed)), 2)),
):
    try:
        attempt()
        print(name)
    except (OSError, IndexError):
        pass
if granted:
    with socket.create_connection(("127.0.0.1", int(granted)), 20) as connection:
        connection.recv(1)
"""


def self_test(sandbox: Sandbox) -> str | None:
    """What is wrong with this backend here, if anything."""
    from harnessopt.sandbox.relay import in_background, serve

    heard: list[socket.socket] = []

    async def hear(client: socket.socket) -> None:
        heard.append(client)

    with (
        scratch_folder() as scratch,
        tempfile.NamedTemporaryFile() as outside,
        socket.create_server(("127.0.0.1", 0)) as closed,
        socket.create_server(("127.0.0.1", 0)) as granted,
        in_background(serve(granted, hear)),
    ):
        work, shown, hidden = _plant(scratch)
        ports = (granted.getsockname()[1],) if "addresses" in sandbox.enforces else ()
        given = [outside.name, shown, hidden, closed.getsockname()[1], ports[0] if ports else ""]
        command = shlex.join([sys.executable, "-I", "-S", "-c", _PROBE, *map(str, given)])
        grants = Grants((shown.parent,), (hidden,), limits=Limits(60), ports=ports)
        try:
            finished = run_sandboxed(sandbox, command, work, grants)
        except OSError as error:
            return f"cannot start it ({error.strerror})"
        except HarnessoptError as error:
            return str(error)
        if leaks := sandbox.enforces & set(finished.stdout.split()):
            return f"it does not confine {' or '.join(sorted(leaks))}"
        if finished.failure or not (work / "written").exists():
            return finished.failure or "its work folder is not writable"
    return "it does not let a granted port through" if ports and not heard else None


def _plant(scratch: Path) -> tuple[Path, Path, Path]:
    work, shown, hidden = (scratch / name for name in ("work", "read/shown", "read/hidden"))
    work.mkdir()
    shown.parent.mkdir()
    for path in (shown, hidden):
        path.write_bytes(b"planted")
    return work, shown, hidden
