"""A harness: an immutable set of files, identified by their content."""

import hashlib
import os
import shutil
from collections.abc import Container, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

from harnessopt.core.errors import InputError
from harnessopt.core.files import decode
from harnessopt.core.limits import MEGABYTE
from harnessopt.core.nouns import Edit, digest
from harnessopt.core.secrets import without_new_keys
from harnessopt.harness.encoding import encode_like
from harnessopt.harness.layout import VENDORED, Layout, lineage
from harnessopt.harness.links import follow, links_under
from harnessopt.harness.parts.splice import read_part, write_part

MAX_BYTES = 64 * MEGABYTE


@dataclass(frozen=True)
class File:
    data: bytes
    executable: bool = False
    link: bool = False  # then `data` is its target
    source: str = field(default="", compare=False)  # how a part is written in its file


@dataclass(frozen=True)
class Harness:
    """The files of a harness at one moment.

    A part is a component that is one string in a larger file, its host. `files` has each part as a
    file of its own, and `on_disk` has the hosts in their place.
    """

    files: Mapping[str, File]
    layout: Layout
    hosts: Mapping[str, File] = field(default_factory=dict)
    refused: str = ""  # why `edited` had to leave something out

    @classmethod
    def of(cls, on_disk: Mapping[str, File], layout: Layout) -> "Harness":
        """The harness in these files. It omits an unreadable part, as an old commit may lack it."""
        hosts = {path: file for path, file in on_disk.items() if path in layout.hosts}
        files = {path: file for path, file in on_disk.items() if path not in hosts}
        for part, (host, key) in layout.parts.items():
            with suppress(KeyError, InputError):
                value, source = read_part(hosts[host].data, host, key)
                files[part] = File(value.encode("utf-8", "replace"), source=source)
        return cls(files, layout, hosts)

    def require_parts(self) -> None:
        """Raise `InputError` unless every listed part could be read."""
        for part, (host, key) in self.layout.parts.items():
            if host not in self.layout.hosts:
                raise InputError(f"{host} judges the harness, so {part} cannot be a component")
            if host not in self.hosts or self.hosts[host].link:
                raise InputError(f"{host}: missing, ignored by git or behind a link, so no {part}")
            if part not in self.files:
                read_part(self.hosts[host].data, host, key)

    @cached_property
    def on_disk(self) -> dict[str, File]:
        whole = {path: file for path, file in self.files.items() if path not in self.layout.parts}
        return {**whole, **self.hosts}

    @cached_property
    def hash(self) -> str:
        return digest(
            *(
                (
                    path,
                    self.layout.component_of(path),
                    "link" if f.link else f.executable,
                    hashlib.sha256(f.data).digest(),
                )
                for path, f in sorted({**self.files, **self.hosts}.items())
            )
        )

    @cached_property
    def links(self) -> dict[str, str]:
        return {path: os.fsdecode(file.data) for path, file in self.files.items() if file.link}

    @cached_property
    def targets(self) -> dict[str, str]:
        """The real file or folder of each link that leads to one in the harness."""
        present = {above for path in self.files for above in lineage(path)}
        ends = {link: follow(link, self.links.get)[0] for link in self.links}
        return {link: end for link, end in ends.items() if end and end in present}

    def real(self, path: str) -> str | None:
        """Where the path's links lead; None if one of them dangles or leaves the harness."""
        end, met = follow(path, self.links.get)
        return path if not met else end if self.targets.keys() >= {*met} else None

    def names(self, path: str) -> list[str]:
        """The path, and those that lead to it through a link."""
        above = lineage(path)
        return [
            path,
            *(link + path[len(end) :] for link, end in self.targets.items() if end in above),
        ]

    def paths(self, component: str) -> list[str]:
        """A component's files. Links are left out, so that each text counts once."""
        real = self.files.keys() - self.links.keys()
        return sorted(path for path in real if self.layout.component_of(path) == component)

    def size(self, component: str | None = None) -> int:
        paths = self.paths(component) if component else self.files.keys() - self.links.keys()
        return sum(len(self.files[path].data) for path in paths)

    def _data(self, path: str) -> bytes:
        file = self.files.get(self.real(path) or "")
        return file.data if file else b""

    def text(self, path: str) -> str:
        data = self._data(path)
        return data.decode("utf-8", "replace") if path in self.layout.parts else decode(data, path)

    def encode(self, path: str, text: str) -> bytes:
        """New content for a file, in the encoding and line ends that it has now."""
        return encode_like(b"" if path in self.layout.parts else self._data(path), text)

    def changed_from(self, other: "Harness") -> list[str]:
        paths = {*self.files, *other.files}
        return sorted(path for path in paths if self.files.get(path) != other.files.get(path))

    def with_files(self, files: Mapping[str, File]) -> "Harness":
        """The harness with these files. A part that is not among them stays as it is."""
        on_disk = {path: file for path, file in files.items() if path not in self.layout.parts}
        on_disk |= self.hosts
        for part, (host, key) in self.layout.parts.items():
            if (new := files.get(part)) and new != self.files.get(part):
                if host not in on_disk:
                    raise InputError(f"{host} is gone, so {part} cannot be written")
                value = new.data.decode("utf-8", "replace")
                data = write_part(on_disk[host].data, host, key, value, new.source)
                on_disk[host] = replace(on_disk[host], data=data)
        return Harness.of(on_disk, self.layout)

    def edited(self, edit: Edit) -> "Harness":
        """The harness after an edit, less what lies outside the components and any new key."""
        files, refused = dict(self.files), ""
        for given, data in edit.files.items():
            if not (path := self.real(given)):
                refused = f"{given} is behind a link that dangles or leaves the harness"
            elif data is None and path in self.layout.parts:
                refused = f"{path} is part of a file, and cannot be deleted"
            elif data is None:
                files.pop(path, None)
            elif self.layout.component_of(path):
                before = path in files and files[path].executable
                data = without_new_keys(data, self._data(path))
                files[path] = File(data, edit.executable.get(given, before))
        try:
            return replace(self.with_files(files), refused=refused)
        except InputError as error:
            return replace(self, refused=str(error))

    def write_to(self, folder: Path) -> None:
        """Write the files, replacing whatever is in the way, and never through a link."""
        folder.mkdir(parents=True, exist_ok=True)
        for path, file in sorted(self.on_disk.items(), key=lambda item: item[1].link):
            for above in (folder / name for name in reversed(lineage(path)[1:])):
                if above.is_symlink() or not above.is_dir():
                    above.unlink(missing_ok=True)
                    above.mkdir()
            target = folder / path
            if not target.is_symlink() and target.is_dir():
                shutil.rmtree(target)
            target.unlink(missing_ok=True)
            if file.link:
                target.symlink_to(os.fsdecode(file.data))
            else:
                target.write_bytes(file.data)
                target.chmod(0o755 if file.executable else 0o644)

    def lay_over(self, folder: Path, copied: Container[str] | None = None) -> None:
        """Replace the components in a copy of the project. A file that was not `copied` stays."""
        for root in self.layout.roots:  # a linked folder would show the agent other files
            if met := follow(root, links_under(folder))[1]:
                (folder / met[0]).unlink()
        for path in component_files(folder, self.layout):
            if copied is None or path in copied:
                (folder / path).unlink()
        self.write_to(folder)


def project_files(root: Path) -> Iterator[str]:
    """Files and links, less other people's code and other repositories."""
    for folder, folders, names in os.walk(root):
        above = os.path.relpath(folder, root)
        if above != "." and ".git" in (*folders, *names):
            folders[:], names = [], []
        folders[:] = [name for name in folders if name not in VENDORED and name != ".git"]
        yield from (name if above == "." else f"{above}/{name}" for name in names)


def files_under(root: Path, top: str, skip: Iterable[str] = ()) -> list[str]:
    """The files and links at or below `top`, and none that lies behind a link."""
    if met := follow(top, links_under(root))[1]:
        return [top] if met[0] == top else []
    paths, skipped = [root / top], {*skip}
    for folder, folders, names in os.walk(root / top):
        paths += [Path(folder, name) for name in names + folders]
        folders[:] = [name for name in folders if name not in skipped]
    return [p.relative_to(root).as_posix() for p in paths if p.is_symlink() or p.is_file()]


def component_files(root: Path, layout: Layout, nested: Iterable[str] | None = None) -> list[str]:
    """The components' files and links on disk, ignored or not. Git finds `nested` ones sooner."""
    names = layout.nested_names
    if nested is None:
        nested = project_files(root) if names else ()
    tops = {*layout.roots, *(path for path in nested if path.rpartition("/")[2] in names)}
    skip = ["node_modules"] if layout.convention else []
    return sorted(filter(layout.holds, {p for top in tops for p in files_under(root, top, skip)}))


def read_folder(root: Path, layout: Layout, paths: list[str]) -> Harness:
    """Read these paths under `root` as a harness."""
    files, size = {}, 0
    for path in paths:
        if (root / path).is_symlink():
            files[path] = File(os.fsencode(os.readlink(root / path)), link=True)
            continue
        status = (root / path).stat()
        if (size := size + status.st_size) > MAX_BYTES:
            raise InputError(f"{root / path}: the harness passes {MAX_BYTES // MEGABYTE} MB")
        files[path] = File((root / path).read_bytes(), bool(status.st_mode & 0o100))
    return Harness.of(files, layout)
