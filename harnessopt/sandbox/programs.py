"""Installed programs, and what must be readable for one to run."""

import os
import re
import shutil
from collections.abc import Iterator
from pathlib import Path

from harnessopt.core.errors import HarnessoptError
from harnessopt.sandbox.paths import outermost

_MOST_LINKS = 40
_HEAD_BYTES = 512
# An installation that has a prefix to itself holds one of these beside its `bin`.
_PREFIX_MARKS = ("pyvenv.cfg", "conda-meta", "lib/python3*/os.py", "include/node/node.h")
_VERSION_MANAGERS = ("libexec/pyenv", "libexec/rbenv", "libexec/nodenv")


def on_path(name: str) -> str:
    """A program's full path. A command's own PATH and folder may hold another of that name."""
    if not (found := shutil.which(name)):
        raise HarnessoptError(f"{name} is not on PATH")
    return os.path.abspath(found)


def installation_of(program: Path) -> list[Path]:
    """The paths to grant so that `program` runs: never a home folder, or one that holds it."""
    found = _needs(Path(os.path.abspath(program)), set())
    home = Path.home().resolve()
    shared = {home, *home.parents, home / ".local", Path("/usr"), Path("/usr/local")}
    return outermost(path for path in found if path.exists() and path.resolve() not in shared)


def _needs(program: Path, seen: set[Path]) -> Iterator[Path]:
    """`program` itself, then what each link on the way to its file belongs to."""
    if program in seen or len(seen) > _MOST_LINKS:
        return
    seen.add(program)
    yield program
    yield from _npm_packages(program)
    yield from _prefix(program, seen)
    for cellar in (folder for folder in program.parents if folder.name == "Cellar"):  # Homebrew
        yield from (cellar, cellar.with_name("opt"), cellar.with_name("lib"))
    if program.is_symlink():
        target = program.parent.resolve() / program.readlink()
        yield from _needs(Path(os.path.normpath(target)), seen)
    elif program.resolve() != program:
        yield from _needs(program.resolve(), seen)
    elif interpreter := _interpreter(program):
        yield from _needs(interpreter, seen)


def _npm_packages(program: Path) -> list[Path]:
    """The outermost `node_modules`: dependencies and platform packages lie anywhere in it."""
    return [folder for folder in program.parents if folder.name == "node_modules"][-1:]


def _prefix(program: Path, seen: set[Path]) -> Iterator[Path]:
    prefix = program.parent.parent
    if program.parent.name == "shims" and any((prefix / one).exists() for one in _VERSION_MANAGERS):
        yield prefix
    if program.parent.name != "bin":
        return
    if any(any(prefix.glob(mark)) for mark in _PREFIX_MARKS):
        yield prefix
    if (prefix / "pyvenv.cfg").is_file():
        yield from _needs(prefix / "bin/python", seen)
        settings = (prefix / "pyvenv.cfg").read_text("utf-8", "replace")
        for base in re.findall(r"(?m)^home *= *(/.*?)\s*$", settings):  # if Python was copied
            yield from _needs(Path(base, "python3"), seen)


def _interpreter(script: Path) -> Path | None:
    try:
        with open(os.open(script, os.O_RDONLY | os.O_NONBLOCK), "rb") as file:
            head = os.fsdecode(file.read(_HEAD_BYTES) or b"")
    except OSError:
        return None
    if not head.startswith("#!") or "\0" in head.partition("\n")[0]:
        return None
    words = head[2:].partition("\n")[0].split()
    if words and words[0].endswith("/env"):
        words = [word for word in words[1:] if not word.startswith("-") and "=" not in word]
    found = shutil.which(words[0]) if words else None
    return Path(os.path.abspath(found)) if found else None
