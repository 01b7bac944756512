"""A harness: an immutable set of files, identified by their content."""

import hashlib
import os
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from harnessopt.core.errors import InputError
from harnessopt.core.files import MEGABYTE, decode
from harnessopt.core.nouns import Edit, digest
from harnessopt.harness.layout import Layout

MAX_BYTES = 64 * MEGABYTE


@dataclass(frozen=True)
class File:
    data: bytes
    executable: bool = False


@dataclass(frozen=True)
class Harness:
    files: Mapping[str, File]
    layout: Layout

    @cached_property
    def hash(self) -> str:
        return digest(
            *(
                (
                    path,
                    self.layout.component_of(path),
                    f.executable,
                    hashlib.sha256(f.data).digest(),
                )
                for path, f in sorted(self.files.items())
            )
        )

    def paths(self, component: str) -> list[str]:
        return sorted(path for path in self.files if self.layout.component_of(path) == component)

    def size(self, component: str | None = None) -> int:
        paths = self.paths(component) if component else self.files
        return sum(len(self.files[path].data) for path in paths)

    def text(self, path: str) -> str:
        return decode(self.files[path].data, path) if path in self.files else ""

    def encode(self, path: str, text: str) -> bytes:
        """New content for a file, in the line ends that it has now."""
        windows = path in self.files and b"\r\n" in self.files[path].data
        return (text.replace("\n", "\r\n") if windows else text).encode("utf-8", "replace")

    def changed_from(self, other: "Harness") -> list[str]:
        paths = {*self.files, *other.files}
        return sorted(path for path in paths if self.files.get(path) != other.files.get(path))

    def edited(self, edit: Edit) -> "Harness":
        """With the parts of the edit that lie inside the components."""
        files = dict(self.files)
        for path, data in edit.files.items():
            if data is None:
                files.pop(path, None)
            elif self.layout.component_of(path):
                before = path in files and files[path].executable
                files[path] = File(data, edit.executable.get(path, before))
        return Harness(files, self.layout)

    def write_to(self, folder: Path) -> None:
        for path, file in self.files.items():
            (folder / path).parent.mkdir(parents=True, exist_ok=True)
            (folder / path).write_bytes(file.data)
            (folder / path).chmod(0o755 if file.executable else 0o644)

    def lay_over(self, folder: Path) -> None:
        """Make the components in a copy of the project exactly these."""
        for path in component_files(folder, self.layout):
            (folder / path).unlink()
        self.write_to(folder)


def component_files(root: Path, layout: Layout) -> list[str]:
    """The components' files and links on disk, ignored or not."""
    found = set()
    for top in layout.roots:
        paths = [root / top]
        if not paths[0].is_symlink():
            for folder, folders, names in os.walk(root / top):
                paths += [Path(folder, name) for name in names + folders]
        found |= {p.relative_to(root).as_posix() for p in paths if p.is_symlink() or p.is_file()}
    return sorted(filter(layout.component_of, found))


def read_folder(root: Path, layout: Layout, paths: list[str]) -> Harness:
    files, size = {}, 0
    for path in paths:
        if (root / path).resolve() != root.resolve() / path:
            raise InputError(
                f"{root / path}: is behind a symbolic link, which an edit must not follow. "
                "Replace the link, or list the real path under components: in harness.yaml"
            )
        status = (root / path).stat()
        if (size := size + status.st_size) > MAX_BYTES:
            raise InputError(f"{root / path}: the harness passes {MAX_BYTES // MEGABYTE} MB")
        files[path] = File((root / path).read_bytes(), bool(status.st_mode & 0o100))
    return Harness(files, layout)
