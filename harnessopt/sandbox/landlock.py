"""Landlock for files and seccomp for sockets: no install and no root, on Linux 5.13 or later."""

import sys
from collections.abc import Sequence
from pathlib import Path

from harnessopt.sandbox.paths import is_within, real_paths, without

_LAUNCHER = Path(__file__).with_name("landlock_launcher.py")
_MACHINE_FACTS = ("/proc/cpuinfo", "/proc/meminfo", "/proc/stat", "/sys/devices/system/cpu")


class Landlock:
    name = "landlock"
    enforces = frozenset({"files", "network"})  # not "addresses": its rules know only ports

    def wrap(
        self,
        argv: list[str],
        writable: Sequence[Path],
        readable: Sequence[Path],
        hidden: Sequence[Path] = (),
    ) -> list[str]:
        real = real_paths([*readable, *map(Path, _MACHINE_FACTS)])
        # Rules only add. A folder that is split must still be listed, or Python cannot import.
        split = [path for path in real if any(is_within(secret, [path]) for secret in hidden)]
        kinds = {"write": writable, "read": without(real, hidden), "list": split}
        rules = [f"{kind}={path}" for kind, paths in kinds.items() for path in paths]
        return [sys.executable, "-I", "-S", str(_LAUNCHER), *rules, "--", *argv]
