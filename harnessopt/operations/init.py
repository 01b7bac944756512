"""`init`: a new harness, from an example or around the files that are there."""

import json
import re
from pathlib import Path
from typing import Any

from harnessopt.core.config import CONFIG_NAME, EMBEDDED_MODEL, FORMAT_VERSION
from harnessopt.core.errors import InputError, did_you_mean
from harnessopt.harness.layout import NATIVE_PATHS

_PACKAGE = Path(__file__).parents[1]
_SYSTEM = "You are a careful assistant. Answer the question, and add nothing else.\n"
_TASKS = [("What is the capital of France?", "Paris"), ("What is 6 times 7?", "42")]
_CONFIG = f"""\
version: {FORMAT_VERSION}
model: {EMBEDDED_MODEL}
suites:
  - {{path: tasks.jsonl, scorer: contains}}
# budget: {{max_cost: 5.00}}
"""
# A project often has folders of these names for reasons of its own.
_COMMON_NAMES = {"scripts", "plugins"}


def _examples_root() -> Path:
    """Inside the package when installed from a wheel, and beside it in a checkout."""
    return _PACKAGE / "examples" if (_PACKAGE / "examples").is_dir() else _PACKAGE.parent


def _example_files(name: str) -> dict[str, bytes]:
    root = _examples_root()
    names = sorted(path.name for path in (root / "harnesses").iterdir() if path.is_dir())
    if name not in names:
        raise InputError(f"unknown example '{name}'; {did_you_mean(name, names)}")
    folder = root / "harnesses" / name
    files = {
        p.relative_to(folder).as_posix(): p.read_bytes() for p in folder.rglob("*") if p.is_file()
    }
    files |= {path.name: path.read_bytes() for path in (root / "evals" / name).glob("*.jsonl")}
    files[CONFIG_NAME] = files[CONFIG_NAME].replace(f"../../evals/{name}/".encode(), b"")
    return files


def _starter_files(directory: Path) -> dict[str, bytes]:
    rows = "".join(
        json.dumps({"input": question, "target": answer}) + "\n" for question, answer in _TASKS
    )
    starters = {"system.md": _SYSTEM, "tasks.jsonl": rows}
    files = {name: text for name, text in starters.items() if not (directory / name).exists()}
    return {name: text.encode() for name, text in {**files, CONFIG_NAME: _CONFIG}.items()}


def _component_list(directory: Path) -> str:
    if not directory.is_dir() or all(path.name.startswith(".") for path in directory.iterdir()):
        return ""
    listed = (
        f"  {name}: [{paths[0]}]\n"
        for name, paths in NATIVE_PATHS.items()
        if name not in _COMMON_NAMES
    )
    return f"# The only paths that an edit may touch.\ncomponents:\n{''.join(listed)}"


def init(directory: Path, example: str | None = None, model: str | None = None) -> dict[str, Any]:
    if directory.exists() and not directory.is_dir():
        raise InputError(f"{directory}: not a directory")
    files = _example_files(example) if example else _starter_files(directory)
    if present := [
        name
        for name in sorted(files)
        if (directory / name).exists() or (directory / name).is_symlink()
    ]:
        raise InputError(f"{directory / present[0]} already exists; nothing was written")
    config = files[CONFIG_NAME].decode()
    if model:
        name = model if re.fullmatch(r"\w[\w./@-]*(:[\w.-]+)?", model) else json.dumps(model)
        if model != EMBEDDED_MODEL:  # the example's limit on output suits only that model
            config = re.sub(r"(?m)^model:.*$", lambda _: f"model: {name}", config)
    files[CONFIG_NAME] = (config + _component_list(directory)).encode()
    for path, data in files.items():
        (directory / path).parent.mkdir(parents=True, exist_ok=True)
        (directory / path).write_bytes(data)
    return {"directory": str(directory), "files": sorted(files), "example": example}
