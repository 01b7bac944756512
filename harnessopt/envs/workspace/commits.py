"""A commit's files, read from git's objects: no checkout, filter or `export-ignore` applies."""

import os
from collections.abc import Callable
from pathlib import Path

from harnessopt.core.errors import HarnessoptError
from harnessopt.core.limits import MEGABYTE
from harnessopt.envs.workspace.folder import MAX_BYTES, Entry, stays_inside
from harnessopt.harness.git import run_git


def git(folder: Path, *arguments: str, stdin: bytes = b"", **env: str) -> bytes:
    status, output, error = run_git(folder, *arguments, stdin=stdin, env=env)
    if status:
        raise HarnessoptError(f"git {arguments[0]} failed: {error.strip()}")
    return output


class SourceRepository:
    """A repository that is only read. Raises ValueError for what it does not hold."""

    def __init__(self, folder: Path) -> None:
        found = run_git(folder, "rev-parse", "--git-common-dir") if folder.is_dir() else None
        if not found or found[0]:
            raise ValueError(f"{folder} is not in a git repository")
        self.git_dir = (folder / os.fsdecode(found[1][:-1])).resolve()
        top = run_git(folder, "rev-parse", "--show-toplevel")[1][:-1]
        self.top = Path(os.fsdecode(top)) if top else self.git_dir
        self.resolved: dict[str, str] = {}

    def text(self, *arguments: str, stdin: bytes = b"") -> str:
        return os.fsdecode(git(self.top, *arguments, stdin=stdin))

    def resolve(self, revision: str) -> str:
        """A revision's commit. It is looked up once, so a moving branch cannot change a task."""
        if revision not in self.resolved:
            asked = ("--verify", "-q", "--end-of-options", f"{revision}^{{commit}}")
            status, output, _ = run_git(self.top, "rev-parse", *asked)
            if status:
                raise ValueError(
                    f"{self.top} has no commit {revision}. Fetch it (`git fetch --unshallow`, or "
                    "`git fetch origin 'refs/harnessopt/tasks/*:refs/harnessopt/tasks/*'`), or "
                    "remove this task"
                )
            self.resolved[revision] = output.decode().strip()
        return self.resolved[revision]

    def files(
        self, revision: str, folder: str | None, wanted: Callable[[str], bool] = lambda _: True
    ) -> dict[str, Entry]:
        """A commit's files by path below `folder`, with those of checked-out submodules."""
        prefix, blobs = f"{folder}/" if folder else "", []
        files: dict[str, Entry] = {}
        for row in self.text("ls-tree", "-rzl", self.resolve(revision)).split("\0")[:-1]:
            columns, whole = row.split("\t", 1)
            mode, kind, name, size = columns.split()
            path = whole.removeprefix(prefix)
            if not whole.startswith(prefix) or not stays_inside(path) or not wanted(path):
                continue
            if kind == "commit":
                files |= {f"{path}/{p}": e for p, e in self._submodule(whole, name).items()}
            elif not size.isdigit():
                raise ValueError(f"git has lost the content of {whole} in {revision}")
            else:
                blobs.append((path, mode, name, int(size)))
        if sum(size for *_, size in blobs) > MAX_BYTES:
            raise ValueError(f"{revision} holds more than {MAX_BYTES // MEGABYTE} MB of files")
        names = "".join(f"{name}\n" for _, _, name, _ in blobs).encode()
        output, position = git(self.top, "cat-file", "--batch", stdin=names), 0
        for path, mode, _, length in blobs:
            start = output.index(b"\n", position) + 1
            files[path] = Entry(output[start : start + length], mode == "100755", mode == "120000")
            position = start + length + 1
        return files

    def _submodule(self, path: str, commit: str) -> dict[str, Entry]:
        if not (self.top / path / ".git").exists():
            return {}
        try:
            return SourceRepository(self.top / path).files(commit, None)
        except ValueError:
            return {}


def start_repository(folder: Path) -> None:
    """Make a repository with one commit of the folder, without the user's git settings."""
    own = folder / ".git"
    env = {"GIT_DIR": str(own), "GIT_COMMON_DIR": str(own), "GIT_WORK_TREE": str(folder)}
    env |= {"GIT_INDEX_FILE": f"{own}/index", "GIT_OBJECT_DIRECTORY": f"{own}/objects"}
    env |= {"GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "1", "GIT_CONFIG_COUNT": "0"}
    git(folder, "init", "-q", "--template=", "-b", "main", stdin=b"", **env)
    with (own / "config").open("a", encoding="utf-8") as config:
        config.write("[user]\nname = agent\nemail = agent@localhost\n")
        config.write("[gc]\nauto = 0\n[maintenance]\nauto = false\n")
    (own / "info").mkdir(exist_ok=True)
    (own / "info" / "exclude").write_bytes(b"node_modules\n")
    packed = {"GIT_CONFIG_PARAMETERS": "'core.bigFileThreshold=0' 'core.compression=0'"}  # quicker
    git(folder, "add", "-Af", stdin=b"", **env, **packed)
    git(folder, "commit", "-q", "--allow-empty", "-m", "Start", stdin=b"", **env)
