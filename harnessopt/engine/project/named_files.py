"""The files that the user's own commands and code name, found without running them."""

import ast
import hashlib
import os
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from harnessopt.engine.project.project import Project

_IN_ROOT = re.compile(r"""(>\s*)?["']?\$\{?HARNESSOPT_ROOT\}?["']?/([^\s"';&|<>)]+)""")
_WRITES = re.compile(
    r"""\bopen\([^\n]*["'][wax][bt+]*["']|\.write_(text|bytes)\(|FileHandler|filename="""
)


def fingerprints(project: Project) -> list[str]:
    """Of the files that `setup`, Python scorers and environments read, for the cache's key."""
    named = _IN_ROOT.findall(project.config.setup or "")
    files = [project.root / name for written, name in named if not written]
    files += _read_by(file for file in project.suites.files if file.suffix == ".py")
    known = {*project.suites.files}
    return [
        _fingerprint(file)
        for file in sorted({file.resolve() for file in files} - known)
        if file.is_file() and not project.layout.holds(os.path.relpath(file, project.root))
    ]


def _read_by(modules: Iterable[Path]) -> Iterator[Path]:
    """Modules beside these that they import, however late, and files that their strings name."""
    waiting, seen = list(modules), set[Path]()
    while waiting:
        if (module := waiting.pop()) in seen or not os.path.isfile(module):
            continue
        seen.add(module)
        yield module
        with suppress(SyntaxError, ValueError, RecursionError):
            source = module.read_bytes()
            # A log of its own changes with every rollout, and cannot be told from its data.
            writes = _WRITES.search(source.decode("utf-8", "replace"))
            for node in ast.walk(ast.parse(source)):
                waiting += (module.parent / f"{name}.py" for name in _imported(node))
                if not writes and (name := _file_name(node)):
                    yield from filter(os.path.isfile, [module.parent / name])


def _imported(node: ast.AST) -> list[str]:
    names = [one.name for one in node.names] if isinstance(node, ast.Import) else []
    names += [node.module] if isinstance(node, ast.ImportFrom) and node.module else []
    return [name.replace(".", "/") for name in names]


def _file_name(node: ast.AST) -> str | None:
    """A string that looks like one, or strings that `/` joins into a path."""
    if isinstance(node, ast.BinOp) and isinstance(node.op, ast.Div):
        return "/".join(filter(None, map(_file_name, (node.left, node.right))))
    text = node.value if isinstance(node, ast.Constant) else None
    return text if isinstance(text, str) and re.fullmatch(r"[\w./ -]{1,200}", text) else None


def _fingerprint(file: Path) -> str:
    with file.open("rb") as content:
        return hashlib.file_digest(content, "sha256").hexdigest()
