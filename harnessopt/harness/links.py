"""Following symbolic links without ever leaving the harness."""

import os
from collections.abc import Callable
from pathlib import Path

_MAX_HOPS = 40


def follow(path: str, read_link: Callable[[str], str | None]) -> tuple[str | None, list[str]]:
    """The real path, and the links on the way. It is None if they loop or lead outside."""
    done: list[str] = []
    met: list[str] = []
    left = path.split("/")
    while left:
        step = left.pop(0)
        if step == "..":
            if not done:
                return None, met
            done.pop()
        elif step in ("", "."):
            continue
        elif (target := read_link(here := "/".join([*done, step]))) is None:
            done.append(step)
        else:
            met.append(here)
            if target.startswith("/") or len(met) > _MAX_HOPS:
                return None, met
            left = target.split("/") + left
    return "/".join(done) or None, met


def links_under(root: Path) -> Callable[[str], str | None]:
    return lambda path: os.readlink(root / path) if os.path.islink(root / path) else None
