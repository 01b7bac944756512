"""A harness's scripts, and the check that they and its plugins load."""

import ast
import json
import re
import shlex
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath

from harnessopt.core.errors import InputError
from harnessopt.core.files import scratch_folder
from harnessopt.core.text import one_line
from harnessopt.envs.box import Confinement
from harnessopt.harness.snapshot import Harness
from harnessopt.sandbox.base import run_sandboxed
from harnessopt.sandbox.hooks import HOST, HOST_COMMAND

_INTERPRETERS = {".py": "python3", ".sh": "bash", ".js": "node", ".mjs": "node"}
_SYNTAX_CHECKS = {"bash": "bash -n", "sh": "sh -n", "node": "node --check"}
_LOAD_SECONDS = 30


@dataclass(frozen=True)
class Script:
    path: str
    interpreter: list[str]
    description: str


def parse_python(harness: Harness, path: str) -> ast.Module:
    try:
        tree = ast.parse(harness.text(path), path)
        compile(tree, path, "exec", dont_inherit=True)  # finds a stray `return`; runs nothing
    except SyntaxError as error:
        raise InputError(f"{path}:{error.lineno or 1}: not valid Python ({error.msg})") from None
    except (ValueError, RecursionError, MemoryError):
        raise InputError(f"{path}:1: nested too deep to load") from None
    return tree


def scripts_of(harness: Harness) -> list[Script]:
    """The scripts that are tools: those at the top of the component, unless named with `_`."""
    scripts = []
    tops = {root.rstrip("/") for root in harness.layout.paths.get("scripts", [])}
    for path in harness.paths("scripts"):
        file, data = PurePosixPath(path), harness.files[path].data
        if tops.isdisjoint({path, str(file.parent)}) or file.name.startswith(("_", ".")):
            continue
        shebang = data.partition(b"\n")[0][2:].decode("utf-8", "replace").split()
        if file.suffix in _INTERPRETERS:
            interpreter = [_INTERPRETERS[file.suffix]]
        elif data.startswith(b"#!") and shebang:
            interpreter = shebang
        else:
            continue
        docstring = file.suffix == ".py" and ast.get_docstring(parse_python(harness, path))
        comments = re.match(r"(?:#!.*\n)?\s*((?:(?:#|//).*\n?)*)", harness.text(path))
        said = docstring or re.sub(r"(?m)^(#+|//)", "", comments[1] if comments else "")
        scripts.append(Script(path, interpreter, one_line(said, 1000) or f"Runs {file.name}."))
    return scripts


def write_code(harness: Harness, folder: Path) -> None:
    """Write the harness out, with its code in UTF-8 and Unix line ends, as a shell needs."""
    harness.write_to(folder)
    python = [path for path in harness.paths("plugins") if path.endswith(".py")]
    for path in [script.path for script in scripts_of(harness)] + python:
        (folder / path).write_bytes(harness.text(path).encode())


def require_loadable(harness: Harness, plugins: list[str], confinement: Confinement) -> None:
    """In the sandbox, import each plugin and each Python script's imports. No script is run."""
    scripts = scripts_of(harness)
    python = [script.path for script in scripts if script.path.endswith(".py")]
    # What `setup` installs is not there yet, and these variables lead to other packages.
    elsewhere = confinement.config.setup or confinement.grants.env.keys() & {"PATH", "PYTHONPATH"}
    request = {"plugins": plugins, "scripts": [] if elsewhere else python}
    checks = {"": HOST_COMMAND} if any(request.values()) else {}
    for script in scripts:
        if check := _SYNTAX_CHECKS.get(PurePosixPath(script.interpreter[-1]).name):
            checks[f"{script.path}: "] = f"{check} {shlex.quote(f'./{script.path}')}"
    if not checks:
        return
    given = confinement.grants
    limits = replace(given.limits, seconds=_LOAD_SECONDS)
    grants = replace(given, read=(*given.read, HOST), limits=limits)
    with scratch_folder() as folder:
        write_code(harness, folder)
        stdin = json.dumps({"root": str(folder), **request}).encode()
        for name, command in checks.items():
            finished = run_sandboxed(confinement.sandbox(), command, folder, grants, stdin=stdin)
            if finished.failure:
                said = "" if finished.exceeded else one_line(finished.stdout, 400)
                raise InputError(said or f"{name or 'a plugin or script: '}{finished.failure}")
