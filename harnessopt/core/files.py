"""Reading users' files as they really save them, with errors that name file and line."""

import json
import os
import re
import shutil
import subprocess
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TextIO

import yaml

from harnessopt.core.charset import encoding_of
from harnessopt.core.errors import InputError
from harnessopt.core.limits import (
    MAX_DEPTH,
    MEGABYTE,
    require_bounded_yaml,
    require_short_lines,
    too_deep,
)

_CONTAINERS = (dict, list)


def cache_folder() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "harnessopt"


@contextmanager
def scratch_folder() -> Iterator[Path]:
    """A temporary folder that is deleted afterwards, whatever sandboxed code did to it."""
    folder = Path(tempfile.mkdtemp(prefix="harnessopt-")).resolve()
    try:
        yield folder
    finally:
        try:
            shutil.rmtree(folder)
        except (OSError, RecursionError):  # sandboxed code may lock folders, or nest them deeply
            if not folder.is_symlink():  # below it, these follow no link
                for line in (["chmod", "-R", "u+rwx"], ["rm", "-rf"]):
                    subprocess.run([*line, str(folder)], capture_output=True)


def decode(data: bytes, name: str) -> str:
    """A file's text with \\n line ends, from whichever common encoding it was saved in."""
    require_short_lines(data, name)
    encoding = encoding_of(data)
    try:
        text = data.decode(encoding)
        if not encoding.startswith("utf"):
            _require_no_damaged_utf8(data)
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise InputError(f"{name}:{line}: damaged or mixed text; save it as UTF-8") from None
    if "\0" in text:
        line = text.count("\n", 0, text.index("\0")) + 1
        raise InputError(f"{name}:{line}: a NUL byte, so not a text file; save it as UTF-8")
    return text.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")


def _require_no_damaged_utf8(data: bytes) -> None:
    """Refuse UTF-8 with a few stray bytes: some code page always fits it, and garbles it all."""
    sound = data.decode("utf-8", "ignore")
    letters = len(sound) - len(sound.encode("ascii", "ignore"))
    if letters >= len(data) - len(sound.encode()):
        data.decode("utf-8")  # raises at the first of them


def read_bytes(path: Path, limit: int) -> bytes:
    """A file's bytes. Raises `InputError` if it is unreadable, too large or an LFS pointer."""
    try:
        with path.open("rb") as file:
            data = b"" if (large := path.stat().st_size > limit) else file.read(limit + 1)
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None
    if large or len(data) > limit:  # a pipe has no size
        raise InputError(f"{path}: larger than the limit of {limit // MEGABYTE} MB")
    if data.startswith(b"version https://git-lfs"):
        raise InputError(f"{path}:1: this is a Git LFS pointer; run `git lfs pull`")
    return data


def read_text(path: Path, limit: int, *, fenced: bool = True) -> str:
    """A file's text. With `fenced`, a file that is one pasted code block gives its content."""
    text = decode(read_bytes(path, limit), str(path))
    block = re.fullmatch(r"\s*```\w*(\n.*\n)```\s*", text, re.DOTALL) if fenced else None
    return block[1] if block else text


@contextmanager
def replacing(path: Path, errors: str = "strict") -> Iterator[TextIO]:
    """Open a file for writing. What is written takes its place whole, or not at all."""
    staged = path.with_name(f".{path.name}.{os.getpid()}")
    try:
        with staged.open("w", encoding="utf-8", errors=errors, newline="") as file:
            if path.exists():
                staged.chmod(path.stat().st_mode)
            yield file
        staged.replace(path)
    finally:
        staged.unlink(missing_ok=True)


def replace_text(path: Path, text: str) -> None:
    """Replace a file's text at once, so that a crash leaves the old file or the new."""
    with replacing(path) as file:
        file.write(text)
        file.flush()
        os.fsync(file.fileno())


def add_line(path: Path, line: str, limit: int) -> None:
    """Append a line to a file, in whatever encoding the user has saved it."""
    held = read_text(path, limit).rstrip() if path.exists() else ""
    replace_text(path, f"{held}\n{line}\n".lstrip("\n"))


def nests_too_deep(value: object, depth: int = 0) -> bool:
    if not isinstance(value, _CONTAINERS):
        return False
    if depth >= MAX_DEPTH:
        return True
    for child in value.values() if isinstance(value, dict) else value:
        if isinstance(child, _CONTAINERS) and nests_too_deep(child, depth + 1):
            return True
    return False


def json_records(text: str, name: str) -> Iterator[tuple[int, Any]]:
    """Each value with its line, from JSON Lines, indented objects, or one array."""
    decoder = json.JSONDecoder(strict=False, parse_constant=lambda _: None)  # NaN: an empty cell
    between = re.compile(r"(?:[\s,\ufeff]|(?:#|//)[^\n]*)*+")
    position = gap.end() if (gap := between.match(text)) else 0
    position += (array := text.startswith("[", position))
    line, counted = 1, 0
    while (gap := between.match(text, position)) and gap.end() < len(text):
        position = gap.end()
        line += text.count("\n", counted, position)
        counted = position
        if array and text[position] == "]":
            array, position = False, position + 1
            continue
        try:
            value, position = decoder.raw_decode(text, position)
            if nests_too_deep(value):
                raise RecursionError
        except RecursionError:
            raise too_deep(name, line) from None
        except ValueError as error:
            raise InputError(f"{name}:{line}: not valid JSON ({error})") from None
        yield line, value
    if array:
        raise InputError(f"{name}:{line}: the list has no closing ]; is the file cut off?")


class _Loader(yaml.SafeLoader):
    """Keeps `no`, `007` and `1.10` as written: typed settings convert what they need."""


_Loader.yaml_implicit_resolvers = {
    first: [(tag, pattern) for tag, pattern in resolvers if tag.endswith((":null", ":merge"))]
    for first, resolvers in yaml.SafeLoader.yaml_implicit_resolvers.items()
}


class _TypedLoader(yaml.SafeLoader):
    """Reads numbers and booleans as JSON spells them, for values inside a structure."""


_TypedLoader.yaml_implicit_resolvers = {
    first: list(resolvers) for first, resolvers in _Loader.yaml_implicit_resolvers.items()
}
for _kind, _pattern in (
    ("bool", r"true|false"),
    ("int", r"-?(0|[1-9]\d{0,99})"),
    ("float", r"-?(0|[1-9]\d*)\.\d+"),
):
    _TypedLoader.add_implicit_resolver(
        f"tag:yaml.org,2002:{_kind}", re.compile(f"^(?:{_pattern})$"), list("tf-0123456789")
    )


class YamlFile:
    """A YAML document that remembers where each value was written."""

    def __init__(self, text: str, name: str, *, typed: bool = False, repeats: bool = False) -> None:
        """With `repeats`, a key may be given twice, and the last value counts."""
        self.name = name
        try:
            require_bounded_yaml(text, name)
            loader = (_TypedLoader if typed else _Loader)(text)
            self._root = loader.get_single_node()
            if not repeats:
                self._require_distinct_keys(self._root, set())
            self.data: Any = loader.construct_document(self._root) if self._root else None
        except yaml.MarkedYAMLError as error:
            line = error.problem_mark.line + 1 if error.problem_mark else 1
            hint = "; indent with spaces" if "'\\t'" in str(error.problem) else ""
            if pasted := re.search(r"(?m)^[ -]*([\w-]+:)?\xa0", text):
                where = text.count("\n", 0, pasted.end()) + 1
                hint = f"; line {where} has a no-break space, so type a plain one there"
            raise InputError(f"{name}:{line}: not valid YAML ({error.problem}){hint}") from None
        except (yaml.YAMLError, ValueError) as error:
            line = text.count("\n", 0, getattr(error, "position", 0)) + 1
            raise InputError(f"{name}:{line}: not valid YAML ({error})") from None

    def _require_distinct_keys(self, node: yaml.Node | None, visited: set[yaml.Node]) -> None:
        if not isinstance(node, yaml.CollectionNode) or node in visited:
            return
        visited.add(node)
        seen: set[str] = set()
        pairs = node.value if isinstance(node, yaml.MappingNode) else enumerate(node.value)
        for key, child in pairs:
            if isinstance(key, yaml.ScalarNode):
                if key.value in seen and key.value != "<<":
                    line = key.start_mark.line + 1
                    raise InputError(f"{self.name}:{line}: '{key.value}' is given twice")
                seen.add(key.value)
            self._require_distinct_keys(child, visited)

    def line(self, path: Sequence[str | int]) -> int:
        """The line of the deepest part of `path` that the file has."""
        node, line = self._root, 0
        for step in path:
            if isinstance(node, yaml.MappingNode):
                for key, child in node.value:
                    if key.value == step:
                        node, line = child, key.start_mark.line
                        break
            elif isinstance(node, yaml.SequenceNode) and isinstance(step, int):
                node = node.value[step]
                line = node.start_mark.line
        return line + 1
