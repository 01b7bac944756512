"""Choosing a sandbox by testing it on this machine."""

import shlex
import socket
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

from harnessopt.core.errors import HarnessoptError
from harnessopt.core.registry import find
from harnessopt.sandbox.base import Grants, Sandbox, run_sandboxed
from harnessopt.sandbox.bubblewrap import Bubblewrap
from harnessopt.sandbox.landlock import Landlock
from harnessopt.sandbox.process import Limits
from harnessopt.sandbox.unconfined import Unconfined

BACKENDS: dict[str, Callable[[], Sandbox]] = {
    "bubblewrap": Bubblewrap,
    "landlock": Landlock,
    "none": Unconfined,
}
_PROBE = """
import socket, sys
open("written", "w").close()
for name, attempt in (
    ("files", lambda: open(sys.argv[1]).read()),
    ("files", lambda: open(sys.argv[1], "r+").close()),
    ("network", lambda: socket.create_connection(("127.0.0.1", int(sys.argv[2])), 2)),
):
    try:
        attempt()
        print(name)
    except OSError:
        pass
"""


def self_test(sandbox: Sandbox) -> str | None:
    """What is wrong with this backend here, if anything."""
    with (
        tempfile.TemporaryDirectory() as inside,
        tempfile.NamedTemporaryFile() as outside,
        socket.create_server(("127.0.0.1", 0)) as listener,
    ):
        port = str(listener.getsockname()[1])
        command = shlex.join([sys.executable, "-I", "-S", "-c", _PROBE, outside.name, port])
        try:
            finished = run_sandboxed(sandbox, command, Path(inside), Grants(limits=Limits(30)))
        except OSError as error:
            return f"cannot start it ({error.strerror})"
        if finished.failure or not Path(inside, "written").exists():
            return finished.failure or "its work folder is not writable"
    leaks = sandbox.enforces & set(finished.stdout.split())
    return f"it does not confine {' or '.join(sorted(leaks))}" if leaks else None


def choose_sandbox(name: str = "auto", *, network: bool = False) -> Sandbox:
    """With `network`, one that can let some addresses through and no others."""
    faults = []
    for option in ("bubblewrap", "landlock") if name == "auto" else (name,):
        sandbox = find("sandbox", option, BACKENDS)()
        if not (fault := self_test(sandbox)):
            return sandbox
        faults.append(f"{option}: {fault}")
    raise HarnessoptError(
        f"no sandbox works here ({'; '.join(faults)}). On Linux, install bubblewrap or use "
        "kernel 5.13 or later. To run the command unconfined, pass --sandbox none."
    )
