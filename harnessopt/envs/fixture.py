"""The user's `setup` and `teardown` around a rollout.

They are the user's own, and unsandboxed. So `setup` runs before the candidate's files are in the
workspace, and `teardown` never runs there.
"""

import contextlib
import os
import re
import signal
import subprocess
import time
from collections.abc import Iterator, Mapping
from pathlib import Path

from harnessopt.core.config import Config
from harnessopt.core.errors import Unscored
from harnessopt.core.journal.events import Note
from harnessopt.core.text import one_line
from harnessopt.models.budget import Budget
from harnessopt.sandbox.teardowns import teardown_after

# The shell holds our pipe in the background, and ends its whole group should we die.
_LAUNCH = '(read _ <&3; kill -KILL 0) 3<&3 & exec /bin/sh -c "$0" 3<&-'


@contextlib.contextmanager
def fixture(
    config: Config, root: Path, workspace: Path, state: Path, scratch: Path, budget: Budget
) -> Iterator[dict[str, str]]:
    """Run `setup` on entering and `teardown` on leaving.

    Yields the variables that `setup` asks for. What it starts lives until after `teardown`.
    `scratch` holds `workspace` and `state`.
    """
    places = {"ROOT": root, "WORKSPACE": workspace, "STATE": state, "ENV": state / "env"}
    variables = {f"HARNESSOPT_{name}": str(path) for name, path in places.items()}
    places["ENV"].touch()
    log = state / "setup.log"

    def note(text: str) -> None:
        budget.journal.append(budget.run, Note(text=text))

    # `teardown` is owed before `setup` starts, and runs before what that started is ended.
    with contextlib.ExitStack() as services, contextlib.ExitStack() as owed:
        if config.teardown:
            owed.enter_context(teardown_after(config.teardown, root, variables, scratch, note))
        setup = _started(config.setup or "", workspace, {**os.environ, **variables}, log)
        _await(services.enter_context(setup), config.limits.seconds, log, budget)
        lines = places["ENV"].read_bytes().decode("utf-8", "replace")
        yield dict(re.findall(r"(?m)^([A-Za-z_]\w*)=([^\0\r\n]*)", lines))


@contextlib.contextmanager
def _started(
    command: str, folder: Path, env: Mapping[str, str], log: Path
) -> Iterator["subprocess.Popen[bytes]"]:
    argv = ["/bin/sh", "-c", f"exec 3<&0 </dev/null; {_LAUNCH}", command]
    with (
        log.open("wb") as output,
        subprocess.Popen(
            [part.encode() for part in argv],
            cwd=folder,
            env=env,
            stdin=subprocess.PIPE,
            stdout=output,
            stderr=output,
            start_new_session=True,
        ) as process,
    ):
        try:
            yield process
        finally:
            with contextlib.suppress(OSError):
                os.killpg(process.pid, signal.SIGKILL)


def _await(process: "subprocess.Popen[bytes]", seconds: float, log: Path, budget: Budget) -> None:
    deadline = time.monotonic() + seconds
    while process.poll() is None:
        budget.seconds_left()
        if time.monotonic() > deadline:
            raise Unscored(f"setup took over {seconds:g} seconds (limits.seconds)")
        time.sleep(0.01)
    if process.returncode:
        said = one_line(log.read_bytes()[-400:].decode("utf-8", "replace"), 400)
        raise Unscored(f"setup exited with status {process.returncode}: {said}")
