"""Namespaces, through bubblewrap."""

import shutil
from collections.abc import Sequence
from pathlib import Path


class Bubblewrap:
    name = "bubblewrap"
    enforces = frozenset({"files", "network", "addresses"})

    def wrap(
        self, argv: list[str], writable: Sequence[Path], readable: Sequence[Path]
    ) -> list[str]:
        line = [shutil.which("bwrap") or "bwrap", "--unshare-all", "--die-with-parent"]
        line += ["--new-session", "--cap-drop", "ALL", "--dev", "/dev", "--tmpfs", "/tmp"]
        line += ["--proc", "/proc", "--remount-ro", "/proc"]  # root could write to /proc/sys
        for flag, paths in (("--ro-bind", readable), ("--bind", writable)):
            for path in paths:
                line += [flag, str(path), str(path)]
        return [*line, "--chdir", str(writable[0]), "--", *argv]
