"""Detecting a full disk, which programs report in many ways or not at all."""

import os
from pathlib import Path

_NO_ROOM = 2**18  # bytes


def is_full(folder: Path) -> bool:
    try:
        size = os.statvfs(folder)
    except OSError:
        return False
    free = size.f_bavail if os.geteuid() else size.f_bfree
    # Some file systems keep no count of either.
    return (
        bool(size.f_blocks and free * size.f_frsize < _NO_ROOM) or size.f_files > size.f_ffree == 0
    )
