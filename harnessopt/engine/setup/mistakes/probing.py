"""Scoring made-up replies with no model. A user's scorer gets them in the sandbox, where it can
spend and send nothing."""

import json
import shlex
import sys
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, NoReturn, cast

from harnessopt.core.errors import HarnessoptError, Unscored
from harnessopt.core.files import scratch_folder
from harnessopt.core.nouns import Task
from harnessopt.core.user_code import to_score
from harnessopt.engine.project import Project
from harnessopt.engine.project.env_file import env_paths
from harnessopt.models.meter import Meter
from harnessopt.sandbox.base import Grants, run_sandboxed
from harnessopt.sandbox.choose import choose_sandbox
from harnessopt.suites.suite import SCORERS, Suite

Probe = tuple[Task, str]
Outcome = float | str  # a score, or why there is none
SECONDS = 20
_HOST = Path(__file__).with_name("probe_host.py")


class _NoModel:
    """Stands for the meter, through which a scorer would reach a model or its clock."""

    def __getattr__(self, name: str) -> NoReturn:
        raise Unscored("it needs a model or a sandbox")


def is_custom(suite: Suite) -> bool:
    return bool(suite.config.scorer.python or suite.config.scorer.command)


def outcomes(project: Project, suite: Suite, probes: Sequence[Probe]) -> list[Outcome]:
    if is_custom(suite):
        return _in_sandbox(project, suite, probes)
    if suite.config.scorer.kind not in (*SCORERS, "assertions"):
        return ["it is another package's"] * len(probes)

    def outcome(task: Task, output: str) -> Outcome:
        try:
            return suite.scorer.score(task, output, cast(Meter, _NoModel())).value
        except Unscored as error:
            return str(error)

    return [outcome(*probe) for probe in probes]


def _in_sandbox(project: Project, suite: Suite, probes: Sequence[Probe]) -> list[Outcome]:
    root, scorer, usual = project.root, suite.config.scorer, project.confinement.grants
    file, _, function = (scorer.python or "").partition(":")
    job = {
        "root": str(root),
        "file": file and str((root / file).resolve()),
        "function": function or "score",
        "command": scorer.command,
        "probes": [(task.as_dict(), output) for task, output in probes],
    }
    grants = Grants(
        read=(root, _HOST, *usual.read, *suite.scorer.files),
        hidden=(root / ".git", *(path.resolve() for path in env_paths(root))),
        limits=replace(usual.limits, seconds=SECONDS),
    )
    try:
        sandbox = choose_sandbox()
    except HarnessoptError:
        return ["no sandbox works here"] * len(probes)
    with scratch_folder() as folder:
        command = shlex.join([sys.executable, "-P", str(_HOST)])
        done = run_sandboxed(sandbox, command, folder, grants, stdin=json.dumps(job).encode())
    found: list[Outcome] = []
    with suppress(ValueError):  # a limit cut the last line short
        for line in done.stdout.splitlines()[: len(probes)]:
            found.append(_read(json.loads(line), printed=not file))
    return found + [done.failure or "it gave no result"] * (len(probes) - len(found))


def _read(line: dict[str, Any], printed: bool) -> Outcome:
    if "error" in line:
        return str(line["error"])
    result = line["result"]
    for text in (result.strip().rsplit("\n", 1)[-1].lower(), result) if printed else ():
        with suppress(ValueError, RecursionError):
            result = json.loads(text)
    try:
        return to_score(result).value
    except Unscored as error:
        return str(error)
