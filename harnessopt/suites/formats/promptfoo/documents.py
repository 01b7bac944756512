"""The files of a promptfoo project: `file://`, globs and `$ref`."""

import glob
import os
from itertools import islice
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from harnessopt.core.errors import InputError
from harnessopt.core.files import YamlFile, json_records, read_text
from harnessopt.core.limits import MAX_DEPTH, MAX_YAML_BYTES, MAX_YAML_VALUES
from harnessopt.suites.readers import JSON, YAML

PREFIX = "file://"
MAX_FILES = 10_000


class Documents:
    """Finds, reads and remembers the files that one promptfoo config names."""

    def __init__(self, config: Path) -> None:
        self.base = config.parent
        self.files: dict[Path, None] = {}  # each that was read
        tops = (one for one in config.parents if (one / ".git").exists())
        self._top = next(tops, self.base.parent)
        self._parsed: dict[Path, tuple[Any, YamlFile | None]] = {}
        self._values = 0

    def find(self, reference: str, folder: Path, where: str) -> list[Path]:
        """The files that a reference names. None may be hidden or outside the project.

        An eval file may be a stranger's, so it cannot send just any file to a model.
        """
        name = reference.removeprefix(PREFIX)
        found = [folder / name]
        if not os.path.isfile(found[0]) and "\0" not in name:
            self._require_inside(Path(os.path.normpath(folder / name)), name, where)
            matches = islice(glob.iglob(name, root_dir=folder, recursive=True), MAX_FILES)
            found = [folder / one for one in sorted(matches)]
        if not (found := list(filter(os.path.isfile, found))):
            raise InputError(f"{where}: no file matches '{name[:200]}' in {folder}")
        if len(self.files) + len(found) >= MAX_FILES:
            raise InputError(f"{where}: more than {MAX_FILES:,} files are named")
        for path in (found := [path.resolve() for path in found]):
            self._require_inside(path, name, where)
        self.files |= dict.fromkeys(found)
        return found

    def _require_inside(self, path: Path, name: str, where: str) -> None:
        below = os.path.relpath(path, self.base).replace("../", "")
        if not path.is_relative_to(self._top) or "/." in f"/{below}":
            raise InputError(
                f"{where}: '{name[:200]}' is hidden, or outside {self._top}; copy it beside the "
                "file that names it"
            )

    def text(self, path: Path) -> str:
        return read_text(path, MAX_YAML_BYTES, fenced=False)

    def content(self, path: Path) -> Any:
        """Data with its references followed, or else text."""
        if path.suffix.lower() in (*YAML, ".json"):
            return self.resolved(self.data(path), path)
        return self.text(path).strip()

    def data(self, path: Path) -> Any:
        if path not in self._parsed:
            text, name = read_text(path, MAX_YAML_BYTES), str(path)
            if path.suffix.lower() in JSON:
                values = [value for _, value in json_records(text, name)]
                single = len(values) == 1 and not text.lstrip().startswith("[")
                self._parsed[path] = values[0] if single else values, None
            else:
                file = YamlFile(text, name, typed=True)
                self._parsed[path] = file.data, file
        return self._parsed[path][0]

    def line(self, path: Path, *place: str | int) -> int:
        return file.line(place) if (file := self._parsed[path][1]) else 1

    def resolved(
        self, value: Any, path: Path, line: int = 1, chain: tuple[str, ...] = (), depth: int = 0
    ) -> Any:
        """The value with each `$ref` replaced by what it leads to."""
        self._values += 1
        if self._values > MAX_YAML_VALUES:
            raise InputError(f"{path}:{line}: expands to more than {MAX_YAML_VALUES:,} values")
        if depth > MAX_DEPTH:
            raise InputError(f"{path}:{line}: nested more than {MAX_DEPTH} deep")
        if isinstance(value, list):
            return [self.resolved(one, path, line, chain, depth + 1) for one in value]
        if not isinstance(value, dict):
            return value
        if "$schema" in value or value.keys() & {"$defs", "definitions"}:
            return value  # a JSON Schema, whose references are its own
        own = {
            str(key): self.resolved(one, path, line, chain, depth + 1) for key, one in value.items()
        }
        if not isinstance(reference := own.get("$ref"), str):
            return own
        del own["$ref"]
        where = f"{path}:{line}"
        name, _, pointer = reference.partition("#")
        path = self.find(name, path.parent, where)[0] if name else path
        if (link := f"{path}#{pointer}") in chain:
            raise InputError(f"{where}: the $ref '{reference}' leads back to itself")
        found = self.data(path)
        try:
            for step in pointer.split("/")[1:]:
                step = unquote(step).replace("~1", "/").replace("~0", "~")
                found = found[int(step)] if isinstance(found, list) else found[step]
        except (LookupError, TypeError, ValueError):
            raise InputError(f"{where}: the $ref '{reference}' leads nowhere") from None
        found = self.resolved(found, path, line, (*chain, link), depth + 1)
        return found | own if isinstance(found, dict) else found
