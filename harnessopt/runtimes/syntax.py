"""Whether a hook, plugin or script parses, found without running it."""

import functools
import os
import re
import shutil
import warnings
from pathlib import PurePosixPath

from harnessopt.core.errors import InputError
from harnessopt.core.files import decode, scratch_folder
from harnessopt.core.text import one_line
from harnessopt.harness.settings import hook_handlers, parse_structured
from harnessopt.harness.snapshot import Harness
from harnessopt.sandbox.process import Limits, run_process

_BY_SUFFIX = {".py": "python", ".sh": "bash", ".bash": "bash"}
_BY_SUFFIX |= dict.fromkeys((".js", ".mjs", ".cjs"), "node")
_SHEBANG = re.compile(rb"#![^\n]*?\b(python|bash|sh|node)[\d.]*(?:\s|$)")
_SETTINGS = (".json", ".jsonc", ".toml")
_SECONDS = 30


def syntax_faults(harness: Harness) -> dict[str, str]:
    """The syntax errors of the harness, by path. A file whose checker is not installed passes."""
    files = harness.on_disk.items()
    faults = {path: _fault(path, file.data) for path, file in files if not file.link}
    return {path: fault for path, fault in faults.items() if fault}


@functools.lru_cache(maxsize=1024)
def _fault(path: str, data: bytes) -> str | None:
    named = _SHEBANG.match(data)
    language = _BY_SUFFIX.get(suffix := PurePosixPath(path).suffix)
    if named and (not suffix or language == "bash"):
        language = named[1].decode()
    try:
        if language == "python":
            with warnings.catch_warnings(action="ignore"):
                compile(data, path, "exec", dont_inherit=True)
        elif suffix in _SETTINGS:
            return _settings_fault(path, data)
        elif language in ("sh", "bash"):
            extended = ["-O", "extglob"] * (language == "bash")  # a script may turn it on
            return _checked([language, *extended, "-n"], path, "script", data)
        elif language == "node":  # a .js file may be a module of either kind
            kinds = [suffix] if suffix in (".mjs", ".cjs") else [".mjs", ".cjs"]
            found = [_checked(["node", "--check"], path, f"script{kind}", data) for kind in kinds]
            return found[0] if all(found) else None
    except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
        line = getattr(error, "lineno", None) or 1
        return f"{path}:{line}: does not parse ({getattr(error, 'msg', error)})"
    return None


def _settings_fault(path: str, data: bytes) -> str | None:
    """What is wrong with a settings file or its hooks.

    Claude Code ignores a settings file that is broken, and its deny rules with it.
    """
    try:
        hooks = hook_handlers(parse_structured(decode(data, path), path))
    except InputError as error:
        return str(error)
    lines = (hook["command"] for hook in hooks if isinstance(hook.get("command"), str))
    named = f"{path}: a hook's command"
    faults = (_checked(["bash", "-n"], named, "hook", line.encode()) for line in lines)
    return next(filter(None, faults), None)


def _checked(checker: list[str], path: str, name: str, data: bytes) -> str | None:
    if not (program := shutil.which(checker[0])):
        return None
    with scratch_folder() as folder:
        (folder / name).write_bytes(data)
        env = {key: os.environ[key] for key in ("PATH", "HOME") if key in os.environ}
        finished = run_process([program, *checker[1:], name], folder, env, Limits(_SECONDS))
    place = re.search(rf"{re.escape(name)}:(?: line)? ?(\d+):? ?(.*)", finished.stderr)
    if not finished.status or not place:
        return None
    cause = re.search(r"SyntaxError: (.*)", finished.stderr)
    return f"{path}:{place[1]}: does not parse ({one_line(cause[1] if cause else place[2], 200)})"
