"""Git plumbing for one harness. Commits are built apart from the user's index and work tree."""

import os
import tempfile
from collections.abc import Iterable, Mapping
from functools import cached_property
from pathlib import Path

from harnessopt.core.errors import HarnessoptError, InputError
from harnessopt.harness.layout import STAGING_NAME, Layout
from harnessopt.harness.snapshot import File, Harness, component_files, read_folder

# A file's mode and blob id, by its path in the harness.
Entries = dict[str, tuple[str, str]]


def run_git(
    folder: Path, *arguments: str, stdin: bytes = b"", env: Mapping[str, str] | None = None
) -> tuple[int, bytes, str]:
    """Status, output and error text."""
    try:
        from git import Git
    except ImportError:
        raise HarnessoptError("git is not installed, or not on PATH") from None
    with tempfile.TemporaryFile() as given:
        given.write(stdin)
        given.seek(0)
        result = Git(folder).execute(
            ["git", "-c", "core.quotePath=false", *arguments],
            istream=given,
            env=env,
            with_extended_output=True,
            with_exceptions=False,
            stdout_as_string=False,
            strip_newline_in_stdout=False,
            start_new_session=True,  # Ctrl-C must not cut git short and leave its locks behind
        )
    return result


def _listed(paths: Iterable[str]) -> bytes:
    return b"".join(os.fsencode(path) + b"\0" for path in paths)


class Repository:
    def __init__(self, root: Path, layout: Layout) -> None:
        self.root, self.layout = root, layout
        self.prefix = self.text("rev-parse", "--show-prefix")
        self.top = Path(self.text("rev-parse", "--show-toplevel"))
        self.common_dir = (root / self.text("rev-parse", "--git-common-dir")).resolve()

    @classmethod
    def enclosing(cls, root: Path, layout: Layout) -> "Repository | None":
        status, _, error = run_git(root, "rev-parse", "--show-toplevel")
        if status and "not a git repository" in error:
            return None
        return cls(root, layout)

    def git(self, *arguments: str, stdin: bytes = b"", **env: str) -> bytes:
        env = {"GIT_LITERAL_PATHSPECS": "1", **env}
        status, output, error = run_git(self.root, *arguments, stdin=stdin, env=env)
        if status:
            raise HarnessoptError(f"git {arguments[0]} failed: {error.strip()}")
        return output

    def text(self, *arguments: str, stdin: bytes = b"", **env: str) -> str:
        return os.fsdecode(self.git(*arguments, stdin=stdin, **env)).removesuffix("\n")

    def succeeds(self, *arguments: str) -> bool:
        return run_git(self.root, *arguments)[0] == 0

    def resolve(self, revision: str) -> str | None:
        arguments = ("--verify", "-q", "--end-of-options", f"{revision}^{{commit}}")
        status, output, _ = run_git(self.root, "rev-parse", *arguments)
        return None if status else output.decode().strip()

    def current_ref(self) -> str:
        """The branch that is checked out, or HEAD when none is."""
        return os.fsdecode(run_git(self.root, "symbolic-ref", "-q", "HEAD")[1]).strip() or "HEAD"

    def git_path(self, name: str) -> Path:
        return self.root / self.text("rev-parse", "--git-path", name)

    def ignored(self, paths: list[str]) -> list[str]:
        """Those that this repository will not hold: ignored, or in a submodule or linked folder."""
        rows = self.text("ls-files", "-sz", "--", *self.layout.roots).split("\0")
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
        for row in filter(None, self.text("ls-files", "-vz", "--", *self.layout.roots).split("\0")):
            if (row[0] == "S" or row[0].islower()) and self.layout.component_of(row[2:]):
                raise InputError(
                    f"{self.root / row[2:]}: git is not watching this file (sparse checkout, "
                    "skip-worktree or assume-unchanged). Undo that, or unlist it in harness.yaml."
                )
        texts = [p for p in self.working_harness().files if p.endswith((".md", ".jsonl", ".yaml"))]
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
        return self._parse(self.text("ls-tree", "-rz", commit, "--", *self.layout.roots), 2)

    def staged_entries(self) -> Entries:
        return self._parse(self.text("ls-files", "-sz", "--", *self.layout.roots), 1)

    def _parse(self, listing: str, id_column: int) -> Entries:
        rows = (row.split("\t", 1) for row in listing.split("\0") if row)
        return {
            path: (columns.split()[0], columns.split()[id_column])
            for columns, path in rows
            if self.layout.component_of(path) and not columns.startswith("160000")
        }

    def working_harness(self) -> Harness:
        paths = component_files(self.root, self.layout)
        return read_folder(self.root, self.layout, sorted({*paths} - {*self.ignored(paths)}))

    def working_entries(self) -> Entries:
        """The work tree's files as git would commit them, line-end conversion included."""
        files = self.working_harness().files
        staged = self.staged_entries()
        modes = run_git(self.root, "config", "--bool", "core.fileMode")[1].strip() != b"false"
        entries, paths = {}, list(files)
        for start in range(0, len(paths), 500):
            some = paths[start : start + 500]
            for path, blob in zip(
                some, self.text("hash-object", "-w", "--", *some).split(), strict=True
            ):
                mode = "100755" if modes and files[path].executable else "100644"
                entries[path] = (staged[path][0] if path in staged and not modes else mode, blob)
        return entries

    def harness(self, commit: str | None) -> Harness:
        entries = self.entries(commit)
        blobs = "".join(f"{blob}\n" for _, blob in entries.values()).encode()
        output, position, files = self.git("cat-file", "--batch", stdin=blobs), 0, {}
        for path, (mode, _) in entries.items():
            if mode == "120000":
                raise InputError(f"{path} is a symbolic link in {commit}; components must be files")
            start = output.index(b"\n", position) + 1
            size = int(output[position:start].split()[2])
            files[path] = File(output[start : start + size], mode == "100755")
            position = start + size + 1
        return Harness(files, self.layout)

    def store(self, harness: Harness, parent: str) -> Entries:
        """The entries of a harness, writing the blobs in which it differs from `parent`."""
        entries = self.entries(parent)
        for path in harness.changed_from(self.harness(parent)):
            if file := harness.files.get(path):
                blob = self.text("hash-object", "-w", "--stdin", f"--path={path}", stdin=file.data)
                entries[path] = ("100755" if file.executable else "100644", blob)
            else:
                del entries[path]
        return entries

    def commit(self, parent: str | None, entries: Entries, message: str) -> str:
        """A commit on no branch: `parent` with the harness's files replaced by these."""
        with tempfile.TemporaryDirectory() as scratch:
            index = {"GIT_INDEX_FILE": f"{scratch}/index"}
            self.git("read-tree", parent or "--empty", stdin=b"", **index)
            self.set_index(entries, differing(self.entries(parent), entries), **index)
            tree = self.text("write-tree", stdin=b"", **index)
        text = message.replace("\0", "").encode("utf-8", "replace")
        parents = ["-p", parent] if parent else []
        return self.text("commit-tree", tree, *parents, stdin=text, **self._identity)

    def set_index(self, entries: Entries, paths: list[str], **env: str) -> None:
        gone = ("0", "0" * self._id_length)
        rows = (f"{' '.join(entries.get(path, gone))}\t{self.prefix}{path}" for path in paths)
        self.git("update-index", "-z", "--index-info", stdin=_listed(rows), **env)

    def check_out(self, entries: Entries, paths: list[str]) -> None:
        """Bring these paths in the work tree to these entries. Each file changes at once."""
        for path in paths:
            if path not in entries:
                (self.root / path).unlink(missing_ok=True)
                for folder in Path(path).parents[:-1]:
                    if (self.root / folder).is_dir() and not any((self.root / folder).iterdir()):
                        (self.root / folder).rmdir()
        for path in filter(entries.__contains__, paths):
            mode, blob = entries[path]
            data = self.git("cat-file", "--filters", f"--path={self.prefix}{path}", blob)
            target = self.root / path
            if target.exists() and b"\r\n" not in target.read_bytes():
                stored = self.git(
                    "cat-file", "blob", blob
                )  # autocrlf must not change its line ends
                data = stored if stored == data.replace(b"\r\n", b"\n") else data
            target.parent.mkdir(parents=True, exist_ok=True)
            staged = target.parent / STAGING_NAME
            staged.write_bytes(data)
            bits = (target if target.exists() else staged).stat().st_mode & 0o666
            staged.chmod(bits | (bits & 0o444) >> 2 if mode == "100755" else bits)
            staged.replace(target)

    @cached_property
    def _id_length(self) -> int:
        return len(self.text("hash-object", "--stdin"))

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
