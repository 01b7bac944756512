"""The project as an outside agent gets it: what git would hold, less secrets and the judge."""

import hashlib
import os
import re
import shutil
import stat
import tempfile
import threading
import weakref
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from harnessopt.core.errors import HarnessoptError, InputError
from harnessopt.core.files import scratch_folder
from harnessopt.core.limits import MEGABYTE
from harnessopt.core.nouns import digest
from harnessopt.core.outputs import HEAD, is_our_output
from harnessopt.harness.git import run_git

MAX_FILES, MAX_BYTES = 50_000, 512 * MEGABYTE
VIRTUALENVS = (".venv", "venv")
_EXPORTS = ("harnessopt-*.csv", "harnessopt-*.atif", "harnessopt-*.otlp.json")  # they hold answers
_UNTRACKED_JUNK = ("node_modules", "__pycache__", ".DS_Store", *VIRTUALENVS, *_EXPORTS)
_SECRETS = re.compile(r"\.envrc|.*\.env|\.env[._-](?!.*(example|sample|template)$).*")


class ProjectCopy:
    """A copy of the project, taken once so that the user's work cannot change it mid-run."""

    def __init__(self, root: Path, hidden: Sequence[Path]) -> None:
        self.root = root
        self._hidden = {form for path in hidden for form in (path, path.resolve())}
        self._lock = threading.Lock()
        self._taken: tuple[Path, list[str]] | None = None

    @property
    def paths(self) -> list[str]:
        return self._take()[1]

    def copy_to(self, folder: Path) -> None:
        _copy(self._take()[0], self.paths, folder)

    def identity(self, left_out: Callable[[str], bool]) -> str:
        folder, paths = self._take()
        return digest([(path, _fingerprint(folder / path)) for path in paths if not left_out(path)])

    def _take(self) -> tuple[Path, list[str]]:
        with self._lock:
            if not self._taken:
                paths = self._chosen()
                folder = Path(tempfile.mkdtemp(prefix="harnessopt-"))
                weakref.finalize(self, shutil.rmtree, folder, ignore_errors=True)
                _copy(self.root, paths, folder)
                self._taken = folder, paths
            return self._taken

    def _chosen(self) -> list[str]:
        paths, size = [], 0
        for path in _listed(self.root):
            file = self.root / path
            if _SECRETS.fullmatch(file.name) or not self._hidden.isdisjoint((file, *file.parents)):
                continue
            status = file.lstat()
            if stat.S_ISLNK(status.st_mode) or (stat.S_ISREG(status.st_mode) and not _ours(file)):
                paths.append(path)
                size += status.st_size
            if len(paths) > MAX_FILES or size > MAX_BYTES:
                raise InputError(
                    f"{self.root}: the project passes {MAX_FILES:,} files or "
                    f"{MAX_BYTES // MEGABYTE} MB, and each rollout gets a copy. Have git ignore "
                    "the bulk, and grant it in sandbox.read if the agent needs it."
                )
        return sorted(paths)


def _ours(file: Path) -> bool:
    with file.open("rb") as content:
        return is_our_output(content.read(HEAD))


def _listed(root: Path) -> Iterator[str]:
    """Tracked and unignored paths that exist, those of submodules included."""
    listing = ["ls-files", "-zco", "--exclude-standard"]
    listing += [f"--exclude={name}" for name in _UNTRACKED_JUNK]
    if run_git(root, "check-ignore", "-q", str(root))[0] == 1 or (root / ".git").exists():
        status, output, error = run_git(root, *listing)
    else:  # no repository holds it, yet its own .gitignore counts
        with scratch_folder() as empty:
            run_git(empty, "init", "-q", "--bare", "--template=")
            status, output, error = run_git(root, f"--git-dir={empty}", "--work-tree=.", *listing)
    if status:
        raise HarnessoptError(f"git ls-files failed: {error.strip()}")
    real_folders: dict[Path, bool] = {}
    for path in sorted({os.fsdecode(name).rstrip("/") for name in output.split(b"\0") if name}):
        file = root / path
        if file.parent not in real_folders:
            real_folders[file.parent] = file.parent.resolve() == file.parent
        if not real_folders[file.parent] or not os.path.lexists(file):
            continue
        if not file.is_symlink() and file.is_dir() and (file / ".git").exists():
            yield from (f"{path}/{inner}" for inner in _listed(file))
        else:
            yield path


def _copy(source: Path, paths: list[str], target: Path) -> None:
    for folder in {os.path.dirname(path) for path in paths}:
        (target / folder).mkdir(parents=True, exist_ok=True)
    for path in paths:
        shutil.copy(f"{source}/{path}", f"{target}/{path}", follow_symlinks=False)


def _fingerprint(file: Path) -> object:
    if file.is_symlink():
        return os.readlink(file)
    with file.open("rb") as content:
        return hashlib.file_digest(content, "sha256").hexdigest(), file.stat().st_mode & 0o100
