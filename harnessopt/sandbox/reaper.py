"""A process that outlives harnessopt, to end the commands it left and run the teardowns it owed.

It runs as a script, and imports nothing of ours unless there is such work.
"""

import os
import sys


def _reap() -> None:
    """Read harnessopt's lines until it ends.

    One is a command's process id, negative once that has ended, or `/` and a folder of teardowns.
    """
    running: set[int] = set()
    folders: set[str] = set()
    for line in sys.stdin.buffer:
        if line.startswith(b"/"):
            folders.add(os.fsdecode(bytes.fromhex(line[1:].decode())))
        else:
            running.add(pid) if (pid := int(line)) > 0 else running.discard(-pid)
    sys.path[:] = sys.argv[1:]
    if running:
        import signal

        from harnessopt.sandbox.tree import Tree

        for tree in map(Tree, running):
            tree.send(signal.SIGSTOP)  # so that it starts nothing while it is listed
            tree.refresh()
            tree.send(signal.SIGKILL)
    for folder in filter(os.path.isdir, folders):
        if any(name.endswith(".json") for name in os.listdir(folder)):
            from pathlib import Path

            from harnessopt.sandbox.teardowns import run_owed

            run_owed(Path(folder))


if __name__ == "__main__":
    _reap()
