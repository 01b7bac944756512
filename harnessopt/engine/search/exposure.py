"""Harness files that the user's own unsandboxed code could run, once an edit to them had landed.

That code is `setup`, `teardown`, scorers and environments. It is read, and never run, to find them.
"""

import os
import posixpath
import re
from contextlib import suppress
from pathlib import Path

from harnessopt.core.config import Config
from harnessopt.core.errors import InputError
from harnessopt.core.files import read_text
from harnessopt.core.limits import MEGABYTE
from harnessopt.harness.discovery import PROSE
from harnessopt.harness.settings import STRUCTURED
from harnessopt.harness.snapshot import Harness

_DATA = (*PROSE, *STRUCTURED, ".jsonl", ".csv", ".tsv", ".xlsx", ".parquet")
_ROOT = re.compile(r"[\"']|\$\{?HARNESSOPT_ROOT\}?\"?/")
_IMPORT = re.compile(r"^[ \t]*(?:from|import)[ \t].*", re.MULTILINE)


def exposed_code(root: Path, config: Config, before: Harness, after: Harness) -> str | None:
    written = (path for path in after.changed_from(before) if path in after.on_disk)
    if not (code := [path for path in written if not path.endswith(_DATA)]):
        return None
    suites = [*config.suites, *config.regression_suites]
    scorers = [one for suite in suites for one in (suite.scorer, suite.held_out_scorer) if one]
    lines = [config.setup, config.teardown, *(one.command for one in scorers)]
    commands = "\n".join(filter(None, lines))
    named = map(posixpath.normpath, re.findall(r"[\w./+-]+", _ROOT.sub("", commands)))
    own = {*named, *before.layout.protected}
    own = {path for path in own if os.path.isfile(root / path) and not path.endswith(_DATA)}
    text = "\n".join([commands, *(_text(root / path) for path in own)])
    names = set(re.findall(r"[\w.+-]+", text))
    names |= {f"{name}.py" for name in re.findall(r"\w+", "\n".join(_IMPORT.findall(text)))}
    # Python looks beside a script first, so a new file there could stand in for any module.
    searched = {posixpath.dirname(path) for path in own if path.endswith(".py")}
    for path in code:
        folder, name = posixpath.split(path)
        folder = posixpath.dirname(folder) if name.startswith("__init__.") else folder
        importable = name.endswith((".py", ".pyc", ".so")) and folder in searched
        if name in names or (importable and path not in before.files):
            return f"changes code that your own scorer or commands may run unsandboxed ({path})"
    return None


def _text(path: Path) -> str:
    with suppress(InputError):  # a compiled program names nothing
        return read_text(path, MEGABYTE)
    return ""
