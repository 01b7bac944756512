"""Adding to the suite file and to `harness.yaml`, without losing what either holds."""

import fcntl
import json
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import yaml

from harnessopt.core.config import Config, SuiteConfig, parse_settings
from harnessopt.core.errors import InputError
from harnessopt.core.files import json_records, read_text
from harnessopt.envs.workspace.spec import FROM_GIT_VERSION
from harnessopt.suites.readers import MAX_BYTES


def saved_commits(path: Path) -> set[str]:
    """Refuses a file that is something else."""
    if path.suffix != ".jsonl":
        raise InputError(f"{path}: the suite is a .jsonl file")
    rows = list(json_records(read_text(path, MAX_BYTES), str(path))) if path.exists() else []
    ours = [(line, row) for line, row in rows if isinstance(row, dict) and "from_git" in row]
    if rows and not ours:
        raise InputError(
            f"{path}: is another suite, and was left alone; name a new file with --out"
        )
    for line, row in ours:
        if row["from_git"] != FROM_GIT_VERSION:
            raise InputError(f"{path}:{line}: version {row['from_git']} needs a newer harnessopt")
    return {str(row.get("verify_commit")) for _, row in ours}


def add_task(path: Path, row: dict[str, Any]) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    lock = os.open(path.parent, os.O_RDONLY)
    try:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if row["verify_commit"] not in saved_commits(path):
            held = read_text(path, MAX_BYTES).rstrip() if path.exists() else ""
            _replace(path, f"{held}\n{json.dumps(row)}\n".lstrip("\n"))
    finally:
        os.close(lock)


def suite_entry(path: str) -> str:
    return yaml.safe_dump(
        _entry(path), default_flow_style=True, sort_keys=False, width=9999
    ).strip()


def _entry(path: str) -> dict[str, str]:
    return {"path": path, "environment": "workspace"}


def list_suite(settings: Path, path: str) -> bool:
    """Inserts text, and keeps the result only if it reads as the same settings plus the suite."""
    try:
        text = settings.read_bytes().decode("utf-8")
        old = parse_settings(Config, text, str(settings))
        suites = [*old.suites, SuiteConfig.model_validate(_entry(path))]
        edited = _with_suite(text, path)
        if parse_settings(Config, edited, "").model_dump() != old.model_dump() | {
            "suites": [suite.model_dump() for suite in suites]
        }:
            return False
        _replace(settings.resolve(), edited)
    except (OSError, ValueError, InputError):
        return False
    return True


def _with_suite(text: str, path: str) -> str:
    root, newline = yaml.compose(text, yaml.SafeLoader), "\r\n" if "\r\n" in text else "\n"
    is_json = isinstance(root, yaml.MappingNode) and root.flow_style
    item = json.dumps(_entry(path)) if is_json else suite_entry(path)
    pairs = root.value if isinstance(root, yaml.MappingNode) else []
    node = next((value for key, value in pairs if key.value == "suites"), None)

    def insert(position: int, new: str) -> str:
        return text[:position] + new + text[position:]

    def line_after(position: int, new: str) -> str:
        if (end := text.find("\n", position - 1)) < 0:
            return text + newline * bool(text) + new + newline
        return insert(end + 1, new + newline)

    if node is None and root and is_json:
        return insert(root.start_mark.index + 1, f'"suites": [{item}]' + ", " * bool(pairs))
    if node is None:
        return line_after(len(text), f"suites:{newline}  - {item}")
    start, end = node.start_mark.index, node.end_mark.index
    if start == end:
        return line_after(end, f"  - {item}")
    if not isinstance(node, yaml.SequenceNode):
        return f"{text[:start]}[{text[start:end]}, {item}]{text[end:]}"
    if node.flow_style:
        last = node.value[-1].end_mark.index if node.value else start + 1
        return insert(last, ", " * bool(node.value) + item)
    return line_after(max(_ends(node)), f"{' ' * node.start_mark.column}- {item}")


def _ends(node: yaml.Node) -> Iterator[int]:
    """Where its text ends. A block's own end lies past the comments that follow it."""
    if isinstance(node, yaml.CollectionNode) and not node.flow_style:
        for child in node.value:
            yield from _ends(child[1] if isinstance(child, tuple) else child)
    elif node.end_mark:
        yield node.end_mark.index


def _replace(path: Path, text: str) -> None:
    staged = path.with_name(f".{path.name}.{os.getpid()}")
    try:
        with staged.open("wb") as file:
            file.write(text.encode())
            file.flush()
            os.fsync(file.fileno())
        if path.exists():
            staged.chmod(path.stat().st_mode)
        staged.replace(path)
    finally:
        staged.unlink(missing_ok=True)
