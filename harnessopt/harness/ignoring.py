"""Which files git ignores, and having it ignore our copies of those."""

import os
import re
import shutil
from collections.abc import Iterable, Sequence
from pathlib import Path

from harnessopt.harness.git import WITH_PATTERNS, at_any_depth, run_git
from harnessopt.harness.snapshot import project_files


def _ignore_status(root: Path, path: str) -> int:
    """0 if git ignores the path, 1 if not, and more where git has no say."""
    return run_git(root, "check-ignore", "-q", str(root / path))[0] if shutil.which("git") else 128


def is_ignored(root: Path, path: str) -> bool:
    """Whether git ignores the path, and not merely the whole project."""
    return _ignore_status(root, path) == 0 and _ignore_status(root, ".") == 1


def listed_files(root: Path, names: Sequence[str] = ()) -> list[str]:
    """The project's files, or those of these names. Git's list is quickest, where there is one."""
    if _ignore_status(root, ".") == 1:
        wanted = ("-coz", "--exclude-standard", "--", *at_any_depth(names))
        listing = run_git(root, "ls-files", *wanted, env=WITH_PATTERNS)[1]
        return sorted({os.fsdecode(path) for path in listing.split(b"\0") if path})
    return sorted(p for p in project_files(root) if not names or os.path.basename(p) in names)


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
