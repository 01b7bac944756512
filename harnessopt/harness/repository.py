"""Git plumbing for one harness. Commits are built apart from the user's index and work tree."""

import hashlib
import os
import re
import tempfile
from collections.abc import Collection, Iterable
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import BinaryIO

from harnessopt.core.errors import HarnessoptError, InputError
from harnessopt.harness.git import WITH_PATTERNS, at_any_depth, await_lock, lock_named_in, run_git
from harnessopt.harness.ignoring import listed_files
from harnessopt.harness.layout import STAGING_NAME, Layout
from harnessopt.harness.snapshot import MAX_BYTES, File, Harness, component_files, read_folder

# A file's mode and blob id, by its path in the harness.
Entries = dict[str, tuple[str, str]]
_LINK, _SUBMODULE = "120000", "160000"
_PLACES = ("--show-prefix", "--show-toplevel", "--git-common-dir", "--git-dir")
_OBJECT_ID = re.compile("[0-9a-f]{40,}")
_LOCK_TRIES = 20
_LISTINGS = 32  # how many lists of files are remembered
SIGNING_SECONDS = 30  # nobody may be there to give a passphrase


def _listed(paths: Iterable[str]) -> bytes:
    return b"".join(os.fsencode(path) + b"\0" for path in paths)


def _mode(file: File) -> str:
    return _LINK if file.link else "100755" if file.executable else "100644"


def _stamp(index: Path) -> object:
    """A value that changes whenever git rewrites its index, which ends in its own checksum."""
    try:
        with index.open("rb") as file:
            status = os.fstat(file.fileno())
            file.seek(-32, os.SEEK_END)
            return status.st_ino, status.st_size, status.st_ctime_ns, file.read()
    except OSError:
        return object()  # equal to no other


class NotARepository(HarnessoptError):
    """The folder is in no git repository."""


class Repository:
    """The git repository that holds a harness, seen through the harness's layout.

    The search checks for the user's edits before every step, so that check starts no git process
    while nothing changes. It still reads HEAD, the branch, the index's checksum and every file.
    """

    def __init__(self, root: Path, layout: Layout) -> None:
        self.root, self.layout = root, layout
        places = self.text("rev-parse", *_PLACES, "--show-object-format").split("\n")
        if len(places) != len(_PLACES) + 1:  # a folder's name holds a line end
            places = [self.text("rev-parse", one) for one in _PLACES] + places[-1:]
        self.prefix, self.top, self._hash_name = places[0], Path(places[1]), places[4]
        # A linked work tree has a `git_dir` of its own.
        self.common_dir, self.git_dir = ((root / place).resolve() for place in places[2:4])
        self._empty_tree = self._object_id("tree", b"")
        self._listings: dict[tuple[object, ...], str] = {}
        self._blobs: dict[str, bytes] = {}

    @classmethod
    def enclosing(cls, root: Path, layout: Layout) -> "Repository | None":
        """The repository that holds this folder, if there is one."""
        try:
            return cls(root, layout)
        except NotARepository:
            return None

    def git(self, *arguments: str, stdin: bytes | BinaryIO = b"", **env: str) -> bytes:
        """Run git and return its output. It waits for git's locks, and raises on failure."""
        env = {"GIT_LITERAL_PATHSPECS": "1", **env}
        for _ in range(_LOCK_TRIES):
            status, output, error = run_git(self.root, *arguments, stdin=stdin, env=env)
            if not status:
                return output
            if not (lock := lock_named_in(error)):
                break
            await_lock(self.top / lock)
        failure = NotARepository if "not a git repository" in error else HarnessoptError
        raise failure(f"git {arguments[0]} failed: {error.strip()}")

    def text(self, *arguments: str, stdin: bytes = b"", **env: str) -> str:
        return os.fsdecode(self.git(*arguments, stdin=stdin, **env)).removesuffix("\n")

    def about_harness(self, *arguments: str) -> str:
        """The output of a git command, limited to the paths that the layout may hold."""
        paths = [f":(literal){root}" for root in self.layout.roots]
        nested = at_any_depth(self.layout.nested_names)
        return self.text(*arguments, "--", *paths, *nested, stdin=b"", **WITH_PATTERNS)

    def _listing(self, *arguments: str, version: object = None) -> str:
        """As `about_harness`, but git is asked only once for each `version` of what it lists."""
        key = (arguments, version, tuple(self.layout.roots), self.layout.nested_names)
        if (listing := self._listings.get(key)) is None:
            listing = self.about_harness(*arguments)
            self._listings = dict([*self._listings.items()][-_LISTINGS:]) | {key: listing}
        return listing

    def _index_rows(self) -> list[tuple[str, str, str, str]]:
        """The path, mode, blob id and `ls-files -v` letter of each entry in the index."""
        listing = self._listing("ls-files", "-svz", version=_stamp(self.git_dir / "index"))
        rows = (row.split("\t", 1) for row in listing.split("\0") if row)
        return [(path, row[2:8], row.split()[2], row[0]) for row, path in rows]

    def _object_id(self, kind: str, data: bytes) -> str:
        stored = f"{kind} {len(data)}\0".encode() + data
        return hashlib.new(self._hash_name, stored, usedforsecurity=False).hexdigest()

    def succeeds(self, *arguments: str) -> bool:
        return run_git(self.root, *arguments)[0] == 0

    def resolve(self, revision: str) -> str | None:
        """The id of the commit that a revision names, if any."""
        arguments = ("--verify", "-q", "--end-of-options", f"{revision}^{{commit}}")
        status, output, _ = run_git(self.root, "rev-parse", *arguments)
        return None if status else output.decode().strip()

    def parent(self, commit: str) -> str | None:
        """The commit's parent, or None. Raises if a shallow clone merely lacks it."""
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
        with suppress(OSError):
            ref = os.fsdecode((self.git_dir / "HEAD").read_bytes()).removeprefix("ref: ")[:-1]
            if self._loose_tip(ref):
                return ref
        return os.fsdecode(run_git(self.root, "symbolic-ref", "-q", "HEAD")[1]).strip() or "HEAD"

    def tip(self, ref: str) -> str | None:
        """The last commit of a branch, or of HEAD."""
        return self._loose_tip(ref) or self.resolve(ref)

    def _loose_tip(self, ref: str) -> str | None:
        """A branch's commit, if it is in the usual plain file. Git must be asked for any other."""
        with suppress(OSError, ValueError):
            if ref.startswith("refs/heads/") and not (path := self.common_dir / ref).is_symlink():
                commit = path.read_text("ascii").strip()
                return commit if _OBJECT_ID.fullmatch(commit) else None
        return None

    def ignored(self, paths: list[str]) -> list[str]:
        """The paths that git will not commit: ignored, or in a submodule or a linked folder."""
        tracked = {path: mode for path, mode, _, _ in self._index_rows()}

        def is_foreign(folder: Path) -> bool:
            there = self.root / folder
            is_submodule = tracked.get(str(folder)) == _SUBMODULE
            return is_submodule or there.is_symlink() or os.path.lexists(there / ".git")

        foreign = [path for path in paths if any(map(is_foreign, Path(path).parents[:-1]))]
        untracked = {*paths} - {*foreign, *tracked}  # git never ignores a file that it tracks
        if not (own := _listed(f"./{path}" for path in untracked)):
            return foreign
        status, output, error = run_git(self.root, "check-ignore", "-z", "--stdin", stdin=own)
        if status > 1:
            raise HarnessoptError(f"git check-ignore failed: {error.strip()}")
        return foreign + [os.fsdecode(path)[2:] for path in output.split(b"\0") if path]

    def require_faithful_work_tree(self) -> None:
        """Refuse where git's view of a component is not the file that the agent reads."""
        for path, _, _, letter in self._index_rows():
            if letter == "M" and self.layout.holds(path):
                raise HarnessoptError(f"{self.root / path} has a conflict; resolve it first")
            if (letter == "S" or letter.islower()) and self.layout.holds(path):
                raise InputError(
                    f"{self.root / path}: git is not watching this file (sparse checkout, "
                    "skip-worktree or assume-unchanged). Undo that, or unlist it in harness.yaml."
                )
        harness = self.working_harness()
        texts = [p for p in harness.on_disk if p.endswith((".md", ".jsonl", ".yaml"))]
        texts += harness.hosts
        filters = self.text("check-attr", "-z", "--stdin", "filter", stdin=_listed(texts))
        fields = filters.split("\0")
        for path, name in zip(fields[::3], fields[2::3], strict=False):
            if name not in ("unspecified", "unset"):
                raise InputError(
                    f"{self.root / path}: git stores it through the filter {name}, so its "
                    "commits could not be measured. Exempt it in .gitattributes."
                )

    def entries(self, commit: str | None) -> Entries:
        """The harness's files in a commit."""
        if not commit or not self.layout.roots:
            return {}
        # Unlike ls-tree, a comparison with the empty tree takes patterns.
        wanted = ("-r", "-z", "--relative", self._empty_tree, commit)
        ask = self._listing if _OBJECT_ID.fullmatch(commit) else self.about_harness  # names move
        try:
            raw = ask("diff-tree", *wanted)
        except HarnessoptError:
            if self.resolve(commit):
                raise
            raise HarnessoptError(
                f"commit {commit[:10]} is not in this repository. If another copy has it, run "
                "`git fetch COPY 'refs/harnessopt/*:refs/harnessopt/*'`, or else start a new run."
            ) from None
        fields = raw.split("\0")
        rows = zip(map(str.split, fields[::2]), fields[1::2], strict=False)
        return self._held((path, columns[1], columns[3]) for columns, path in rows)

    def staged_entries(self) -> Entries:
        """The harness's files in the user's index."""
        return self._held(row[:3] for row in self._index_rows())

    def _held(self, rows: Iterable[tuple[str, str, str]]) -> Entries:
        return {
            path: (mode, blob)
            for path, mode, blob in rows
            if self.layout.holds(path) and mode != _SUBMODULE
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
        as_is = {path: (_mode(f), self._object_id("blob", f.data)) for path, f in files.items()}
        entries = {path: entry for path, entry in as_is.items() if entry == staged.get(path)}
        links = [path for path in files if files[path].link and path not in entries]
        entries |= {path: self._entry(path, files[path]) for path in links}
        paths = [path for path in files if path not in entries]
        modes = bool(paths) and self.switch("core.fileMode") is not False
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

    def read(self, entries: Collection[tuple[str, str]]) -> list[File]:
        """The file of each mode and blob id, from at most one git process."""
        blobs = dict(self._blobs)
        missing = [*{blob for _, blob in entries} - blobs.keys()]
        asked, position = "".join(f"{blob}\n" for blob in missing).encode(), 0
        output = self.git("cat-file", "--batch", stdin=asked) if missing else b""
        for blob in missing:
            start = output.index(b"\n", position) + 1
            position = start + int(output[position:start].split()[2]) + 1
            blobs[blob] = output[start : position - 1]
        self._blobs = blobs if sum(map(len, blobs.values())) <= MAX_BYTES else {}
        return [File(blobs[blob], mode == "100755", mode == _LINK) for mode, blob in entries]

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
        return _mode(file), blob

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
        """Bring these paths in the index to these entries."""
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
        if replaces and b"\r\n" in data and b"\r\n" not in target.read_bytes():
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
    def _identity(self) -> dict[str, str]:
        """Variables that name harnessopt as author or committer, where the user has set none."""
        return {
            f"GIT_{role}_{part}": value
            for role in ("AUTHOR", "COMMITTER")
            if not self.succeeds("var", f"GIT_{role}_IDENT")
            for part, value in (("NAME", "harnessopt"), ("EMAIL", "harnessopt@localhost"))
        }


def differing(one: Entries, other: Entries) -> list[str]:
    """The paths whose entries differ."""
    return sorted(path for path in {*one, *other} if one.get(path) != other.get(path))
