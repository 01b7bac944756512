"""The user's own editor, run in a sandboxed copy of the components."""

import json
import os
import stat
import tempfile
from dataclasses import asdict, replace
from pathlib import Path

from harnessopt.core.files import MEGABYTE
from harnessopt.core.nouns import Edit
from harnessopt.core.text import one_line
from harnessopt.harness.snapshot import MAX_BYTES, File, Harness
from harnessopt.models.meter import Meter
from harnessopt.propose.base import Evidence, ProposalFailed
from harnessopt.sandbox.base import Grants, Sandbox, run_sandboxed

EVIDENCE_VERSION = 1
_MAX_NEW_FILES = 1000


class Command:
    name = "command"

    def __init__(self, command: str, sandbox: Sandbox, grants: Grants) -> None:
        self._command, self._sandbox, self._grants = command, sandbox, grants

    def propose(self, evidence: Evidence, meter: Meter) -> Edit | None:
        with tempfile.TemporaryDirectory(prefix="harnessopt-") as scratch:
            copy, traces = Path(scratch, "harness"), Path(scratch, "evidence")
            copy.mkdir()
            evidence.harness.write_to(copy)
            _write_evidence(evidence, traces)
            given = self._grants
            grants = replace(
                given,
                read=(*given.read, traces),
                env={**given.env, "HARNESSOPT_EVIDENCE": str(traces)},
                limits=replace(
                    given.limits, seconds=min(given.limits.seconds, meter.budget.seconds_left())
                ),
            )
            finished = run_sandboxed(
                self._sandbox, self._command, copy, grants, meter.budget.stopping
            )
            if finished.failure:
                meter.budget.seconds_left()  # raises if it was the cap that ended it
                raise ProposalFailed(f"the command failed: {finished.failure}")
            try:
                edit = _changes(evidence.harness, copy)
            except OSError as error:
                raise ProposalFailed(f"cannot read what the command wrote: {error}") from None
        if not edit.files and not edit.defect:
            return None
        reason = (
            one_line(finished.stdout[-2000:], 600) or f"Made by `{one_line(self._command, 60)}`"
        )
        return replace(edit, reason=reason, evidence=tuple(one.id for one in evidence.failures))


def _write_evidence(evidence: Evidence, folder: Path) -> None:
    def write(name: str, data: dict[str, object]) -> None:
        text = json.dumps({"version": EVIDENCE_VERSION, **data}, ensure_ascii=False)
        (folder / name).write_bytes(text.encode("utf-8", "replace") + b"\n")

    folder.mkdir()
    write("history.json", {"attempts": [asdict(attempt) for attempt in evidence.history]})
    for one in evidence.rollouts:
        result = {"output": one.output, "score": one.score, "feedback": one.feedback}
        write(f"trace-{one.id}.json", {"task": one.task.as_dict(), **result, "events": one.trace})


def _changes(harness: Harness, copy: Path) -> Edit:
    found: dict[str, File] = {}
    size, defect = 0, ""
    for folder, folders, names in os.walk(copy):
        folders[:] = [name for name in folders if name != "__pycache__"]
        for path in (Path(folder, name) for name in names + folders):
            name, status = path.relative_to(copy).as_posix(), path.lstat()
            if stat.S_ISREG(status.st_mode):
                size += status.st_size
                if size > MAX_BYTES or len(found) > len(harness.files) + _MAX_NEW_FILES:
                    limits = f"{MAX_BYTES // MEGABYTE} MB or {_MAX_NEW_FILES} new files"
                    return Edit({}, "", defect=f"it passes the size limit of {limits}")
                found[name] = File(path.read_bytes(), bool(status.st_mode & 0o100))
            elif not stat.S_ISDIR(status.st_mode):
                defect = f"{name} is a link or special file, which could lead outside the harness"
    changed = Harness(found, harness.layout).changed_from(harness)
    files = {path: found[path].data if path in found else None for path in changed}
    modes = {path: found[path].executable for path in changed if path in found}
    return Edit(files, "", executable=modes, defect=defect)
