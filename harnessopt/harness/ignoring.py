"""Keeping our copies of a file out of git when the user keeps the file itself out."""

import os
import re
from collections.abc import Iterable
from pathlib import Path

from harnessopt.harness.git import run_git
from harnessopt.harness.repository import is_ignored


def ignore_like(root: Path, copy: Path, sources: Iterable[Path]) -> None:
    """If git ignores any of `sources`, list `copy` in the repository's own `info/exclude`."""
    root, copy = root.resolve(), copy.resolve()
    if not any(is_ignored(root, str(one.resolve())) for one in sources):
        return
    asked = ("--path-format=absolute", "--show-toplevel", "--git-path", "info/exclude")
    top, listing = map(Path, os.fsdecode(run_git(root, "rev-parse", *asked)[1]).splitlines())
    if copy.is_relative_to(top) and not is_ignored(root, str(copy)):
        pattern = re.sub(r"[][*?\\ ]", r"\\\g<0>", copy.relative_to(top).as_posix())
        listing.parent.mkdir(exist_ok=True)
        with listing.open("ab") as file:
            file.write(os.fsencode(f"\n/{pattern}\n"))
