"""Git plumbing for one harness. Commits are built apart from the user's index and work tree."""

import os
import re
import shutil
import tempfile
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import BinaryIO

from harnessopt.core.errors import HarnessoptError, InputError
from harnessopt.harness.git import await_lock, lock_named_in, run_git
from harnessopt.harness.layout import STAGING_NAME, Layout
from harnessopt.harness.snapshot import File, Harness, component_files, project_files, read_folder

# A file's mode and blob id, by its path in the harness.
Entries = dict[str, tuple[str, str]]
_LINK = "120000"
_WITH_MAGIC = {"GIT_LITERAL_PATHSPECS": "0"}
_LOCK_TRIES = 20
_LISTINGS = 16  # commits whose files are remembered
SIGNING_SECONDS = 30  # nobody may be there to give a passphrase


def _listed(paths: Iterable[str]) -> bytes:
    return b"".join(os.fsencode(path) + b"\0" for path in paths)


def _at_any_depth(names: Sequence[str]) -> list[str]:
    return [f":(glob)**/{name}" for name in names]


def _ignore_status(root: Path, path: str) -> int:
    """0 if git ignores the path, 1 if not, and more where git has no say."""
    return run_git(root, "check-ignore", "-q", str(root / path))[0] if shutil.which("git") else 128


def is_ignored(root: Path, path: str) -> bool:
    return _ignore_status(root, path) == 0 and _ignore_status(root, ".") == 1


def listed_files(root: Path, names: Sequence[str] = ()) -> list[str]:
    """The project's files, or those of these names. Git's list is quickest, where there is one."""
    if _ignore_status(root, ".") == 1:
        wanted = ("-coz", "--exclude-standard", "--", *_at_any_depth(names))
        listing = run_git(root, "ls-files", *wanted, env=_WITH_MAGIC)[1]
        return sorted({os.fsdecode(path) for path in listing.split(b"\0") if path})
    return sorted(p for p in project_files(root) if not names or os.path.basename(p) in names)


class Repository:
    def __init__(self, root: Path, layout: Layout) -> None:
        self.root, self.layout = root, layout
        asked = ("--show-prefix", "--show-toplevel", "--git-common-dir", "--git-dir")
        places = self.text("rev-parse", *asked).split("\n")
        if len(places) != len(asked):  # a folder's name holds a line end
            places = [self.text("rev-parse", one) for one in asked]
        self.prefix, self.top = places[0], Path(places[1])
        # A linked work tree has a `git_dir` of its own.
        self.common_dir, self.git_dir = ((root / place).resolve() for place in places[2:])
        self._listings: dict[tuple[object, ...], str] = {}

    @classmethod
    def enclosing(cls, root: Path, layout: Layout) -> "Repository | None":
        status, _, error = run_git(root, "rev-parse", "--show-toplevel")
        if status and "not a git repository" in error:
            return None
        return cls(root, layout)

    def git(self, *arguments: str, stdin: bytes | BinaryIO = b"", **env: str) -> bytes:
        env = {"GIT_LITERAL_PATHSPECS": "1", **env}
        for _ in range(_LOCK_TRIES):
            status, output, error = run_git(self.root, *arguments, stdin=stdin, env=env)
            if not status:
                return output
            if not (lock := lock_named_in(error)):
                break
            await_lock(self.top / lock)
        raise HarnessoptError(f"git {arguments[0]} failed: {error.strip()}")

    def text(self, *arguments: str, stdin: bytes = b"", **env: str) -> str:
        return os.fsdecode(self.git(*arguments, stdin=stdin, **env)).removesuffix("\n")

    def about_harness(self, *arguments: str) -> str:
        """The output of a git command, limited to the paths that the layout may hold."""
        paths = [f":(literal){root}" for root in self.layout.roots]
        nested = _at_any_depth(self.layout.nested_names)
        return self.text(*arguments, "--", *paths, *nested, stdin=b"", **_WITH_MAGIC)

    def succeeds(self, *arguments: str) -> bool:
        return run_git(self.root, *arguments)[0] == 0

    def resolve(self, revision: str) -> str | None:
        arguments = ("--verify", "-q", "--end-of-options", f"{revision}^{{commit}}")
        status, output, _ = run_git(self.root, "rev-parse", *arguments)
        return None if status else output.decode().strip()

    def parent(self, commit: str) -> str | None:
        """None for the first commit. A shallow clone's first only seems to have no parent."""
        parent = self.resolve(f"{commit}^")
        if not parent and b"\nparent " in self.git("cat-file", "commit", commit).split(b"\n\n")[0]:
            raise HarnessoptError(
                f"this shallow clone lacks what came before {commit[:10]}, so nothing was changed. "
                "Run `git fetch --unshallow` first."
            )
        return parent

    def switch(self, name: str) -> bool | None:
        """One of git's yes-or-no settings, if it is set."""
        return {b"true": True, b"false": False}.get(
            run_git(self.root, "config", "--bool", name)[1].strip()
        )

    def current_ref(self) -> str:
        """The branch that is checked out, or HEAD when none is."""
        return os.fsdecode(run_git(self.root, "symbolic-ref", "-q", "HEAD")[1]).strip() or "HEAD"

    def git_path(self, name: str) -> Path:
        return self.root / self.text("rev-parse", "--git-path", name)

    def ignored(self, paths: list[str]) -> list[str]:
        """Those that this repository will not hold: ignored, or in a submodule or linked folder."""
        rows = self.about_harness("ls-files", "-sz").split("\0")
        submodules = {row.split("\t", 1)[1] for row in rows if row.startswith("160000")}

        def is_foreign(folder: Path) -> bool:
            there = self.root / folder
            return (
                str(folder) in submodules or there.is_symlink() or os.path.lexists(there / ".git")
            )

        foreign = [path for path in paths if any(map(is_foreign, Path(path).parents[:-1]))]
        if not (own := _listed(f"./{path}" for path in {*paths} - {*foreign})):
            return foreign
        status, output, error = run_git(self.root, "check-ignore", "-z", "--stdin", stdin=own)
        if status > 1:
            raise HarnessoptError(f"git check-ignore failed: {error.strip()}")
        return foreign + [os.fsdecode(path)[2:] for path in output.split(b"\0") if path]

    def require_faithful_work_tree(self) -> None:
        """Refuse where git's view of a component is not the file that the agent reads."""
        for row in filter(None, self.about_harness("ls-files", "-vz").split("\0")):
            if row[0] == "M" and self.layout.holds(row[2:]):
                raise HarnessoptError(f"{self.root / row[2:]} has a conflict; resolve it first")
            if (row[0] == "S" or row[0].islower()) and self.layout.holds(row[2:]):
                raise InputError(
                    f"{self.root / row[2:]}: git is not watching this file (sparse checkout, "
                    "skip-worktree or assume-unchanged). Undo that, or unlist it in harness.yaml."
                )
        harness = self.working_harness()
        texts = [p for p in harness.on_disk if p.endswith((".md", ".jsonl", ".yaml"))]
        texts += harness.hosts
        fields = self.text("check-attr", "-z", "--stdin", "filter", stdin=_listed(texts)).split(
            "\0"
        )
        for path, name in zip(fields[::3], fields[2::3], strict=False):
            if name not in ("unspecified", "unset"):
                raise InputError(
                    f"{self.root / path}: git stores it through the filter {name}, so its "
                    "commits could not be measured. Exempt it in .gitattributes."
                )

    def entries(self, commit: str | None) -> Entries:
        if not commit or not self.layout.roots:
            return {}
        # Unlike ls-tree, a comparison with the empty tree takes patterns.
        wanted = ("-r", "-z", "--relative", self._empty_tree, commit)
        key = (commit, *self.layout.roots, None, *self.layout.nested_names)
        try:
            raw = (
                self._listings[key]
                if key in self._listings
                else self.about_harness("diff-tree", *wanted)
            )
        except HarnessoptError:
            if self.resolve(commit):
                raise
            raise HarnessoptError(
                f"commit {commit[:10]} is not in this repository. If another copy has it, run "
                "`git fetch COPY 'refs/harnessopt/*:refs/harnessopt/*'`, or else start a new run."
            ) from None
        if re.fullmatch("[0-9a-f]{40,}", commit):  # unlike a name, it never moves
            self._listings = dict([*self._listings.items()][-_LISTINGS:]) | {key: raw}
        fields = raw.split("\0")
        rows = zip(map(str.split, fields[::2]), fields[1::2], strict=False)
        return self._held((path, columns[1], columns[3]) for columns, path in rows)

    def staged_entries(self) -> Entries:
        listing = self.about_harness("ls-files", "-sz")
        rows = (row.split("\t", 1) for row in listing.split("\0") if row)
        return self._held((path, columns[:6], columns.split()[1]) for columns, path in rows)

    def _held(self, rows: Iterable[tuple[str, str, str]]) -> Entries:
        return {
            path: (mode, blob)
            for path, mode, blob in rows
            if self.layout.holds(path) and mode != "160000"
        }

    def working_files(self) -> list[str]:
        """The harness's files in the work tree, and the ignored ones in its folders."""
        names = self.layout.nested_names
        nested = listed_files(self.root, names) if names else []
        return component_files(self.root, self.layout, nested)

    def working_harness(self) -> Harness:
        paths = self.working_files()
        return read_folder(self.root, self.layout, sorted({*paths} - {*self.ignored(paths)}))

    def working_entries(self) -> Entries:
        """The work tree's files as git would commit them, line-end conversion included."""
        files = self.working_harness().on_disk
        staged = self.staged_entries()
        modes = self.switch("core.fileMode") is not False
        entries = {path: self._entry(path, file) for path, file in files.items() if file.link}
        paths = [path for path in files if path not in entries]
        for start in range(0, len(paths), 500):
            some = paths[start : start + 500]
            for path, blob in zip(
                some, self.text("hash-object", "-w", "--", *some).split(), strict=True
            ):
                mode = "100755" if modes and files[path].executable else "100644"
                # Git goes on storing \r\n in a file that has it, whatever core.autocrlf says.
                crlf = path in staged and blob != staged[path][1] and b"\r\n" in files[path].data
                if crlf and b"\r\n" in self.git("cat-file", "blob", staged[path][1]):
                    blob = self._entry(path, files[path], verbatim=True)[1]
                entries[path] = (staged[path][0] if path in staged and not modes else mode, blob)
        return entries

    def harness(self, commit: str | None) -> Harness:
        entries = self.entries(commit)
        return Harness.of(dict(zip(entries, self.read(entries.values()), strict=True)), self.layout)

    def read(self, entries: Collection[tuple[str, str]]) -> Iterator[File]:
        """The file of each mode and blob id, from one git process."""
        blobs = "".join(f"{blob}\n" for _, blob in entries).encode()
        output, position = self.git("cat-file", "--batch", stdin=blobs), 0
        for mode, _ in entries:
            start = output.index(b"\n", position) + 1
            size = int(output[position:start].split()[2])
            yield File(output[start : start + size], mode == "100755", mode == _LINK)
            position = start + size + 1

    def store(self, harness: Harness, parent: str) -> Entries:
        """The entries of a harness, writing the blobs in which it differs from `parent`."""
        entries, before = self.entries(parent), self.harness(parent).on_disk
        crlf = {path for path, file in before.items() if b"\r\n" in file.data}
        return {
            path: entries[path]
            if before.get(path) == file
            else self._entry(path, file, path in crlf)
            for path, file in harness.on_disk.items()
        }

    def _entry(self, path: str, file: File, verbatim: bool = False) -> tuple[str, str]:
        filters = "--no-filters" if file.link or verbatim else f"--path={path}"
        blob = self.text("hash-object", "-w", "--stdin", filters, stdin=file.data)
        return _LINK if file.link else "100755" if file.executable else "100644", blob

    def commit(self, parent: str | None, entries: Entries, message: str, sign: bool = False) -> str:
        """A commit on no branch: `parent` with the harness's files replaced by these."""
        with tempfile.TemporaryDirectory() as scratch:
            index = {"GIT_INDEX_FILE": f"{scratch}/index"}
            self.git("read-tree", parent or "--empty", stdin=b"", **index)
            self.set_index(entries, differing(self.entries(parent), entries), **index)
            tree = self.text("write-tree", stdin=b"", **index)
        text = message.replace("\0", "").encode("utf-8", "replace")
        line = ["commit-tree", tree, *(["-p", parent] if parent else []), *["-S"] * sign]
        seconds = SIGNING_SECONDS if sign else None
        status, made, error = run_git(
            self.root, *line, stdin=text, env=self._identity, seconds=seconds
        )
        if status:
            raise HarnessoptError(f"git commit-tree failed: {error.strip()}")
        return made.decode().strip()

    def set_index(self, entries: Entries, paths: list[str], **env: str) -> None:
        gone = ("0", "0" * len(self._empty_tree))
        rows = (f"{' '.join(entries.get(path, gone))}\t{self.prefix}{path}" for path in paths)
        if paths:
            self.git("update-index", "-z", "--index-info", stdin=_listed(rows), **env)

    def check_out(self, entries: Entries, paths: list[str]) -> None:
        """Bring these paths in the work tree to these entries. Each file changes at once."""
        for path in paths:
            if path not in entries:
                (self.root / path).unlink(missing_ok=True)
                for folder in Path(path).parents[:-1]:
                    with suppress(OSError):  # it is not empty
                        (self.root / folder).rmdir()
        for path in filter(entries.__contains__, paths):
            (mode, blob), target = entries[path], self.root / path
            if any((self.root / folder).is_symlink() for folder in Path(path).parents[:-1]):
                raise HarnessoptError(f"{target} is now behind a link, so it was not written")
            target.parent.mkdir(parents=True, exist_ok=True)
            staged = target.parent / STAGING_NAME
            staged.unlink(missing_ok=True)
            try:
                if mode == _LINK:
                    staged.symlink_to(os.fsdecode(self.git("cat-file", "blob", blob)))
                else:
                    self._stage_file(path, blob, mode == "100755", staged)
                staged.replace(target)
            except OSError as error:
                raise HarnessoptError(f"{target}: cannot write it ({error.strerror})") from None
            finally:
                staged.unlink(missing_ok=True)

    def _stage_file(self, path: str, blob: str, executable: bool, staged: Path) -> None:
        """Write it with the line ends and permissions of the file that it will replace."""
        data = self.git("cat-file", "--filters", f"--path={self.prefix}{path}", blob)
        target = self.root / path
        replaces = not target.is_symlink() and target.is_file()
        if replaces and b"\r\n" not in target.read_bytes():
            stored = self.git("cat-file", "blob", blob)
            data = stored if stored == data.replace(b"\r\n", b"\n") else data
        with staged.open("wb") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        bits = (target if replaces else staged).stat().st_mode & 0o777
        if executable != bool(bits & 0o100):
            bits = bits | (bits & 0o444) >> 2 if executable else bits & 0o666
        staged.chmod(bits)

    @cached_property
    def _empty_tree(self) -> str:
        return self.text("hash-object", "-t", "tree", "--stdin")

    @cached_property
    def _identity(self) -> dict[str, str]:
        """Ours, where the user has set none."""
        return {
            f"GIT_{role}_{part}": value
            for role in ("AUTHOR", "COMMITTER")
            if not self.succeeds("var", f"GIT_{role}_IDENT")
            for part, value in (("NAME", "harnessopt"), ("EMAIL", "harnessopt@localhost"))
        }


def differing(one: Entries, other: Entries) -> list[str]:
    return sorted(path for path in {*one, *other} if one.get(path) != other.get(path))
