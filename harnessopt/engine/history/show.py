"""`show`: one candidate, one trace, or the traces of a run or a measurement."""

from pathlib import Path
from typing import Any

from harnessopt.core.errors import InputError
from harnessopt.core.journal.rollouts import RolloutRecord
from harnessopt.core.secrets import redacted
from harnessopt.core.text import clip
from harnessopt.engine.history import history
from harnessopt.engine.history.archive import Archive, opened

_LISTED_CHARACTERS = 200


def show(directory: Path, name: str | None = None) -> dict[str, Any]:
    with opened(directory) as archive:
        name = name or archive.latest()
        if event := archive.trace(name):
            return _trace(archive.record(event), name)
        if name not in archive.candidates and (owner := _committed_as(archive, name)):
            name = owner
        traces = list(map(_listed, archive.records(name, outline=True)))
        if name not in archive.candidates:
            return {"kind": "traces", "id": name, "traces": traces}
        changed = history.diff(directory, name)
        candidate = next(one for one in changed["candidates"] if one["id"] == name)
        candidate["evidence"] = redacted(candidate["evidence"])
        candidate["objective"] = archive.runs[candidate["run"]].objective
    shown = {"candidate": candidate, "changes": changed["changes"], "traces": traces}
    return {"kind": "candidate", "id": name, **shown}


def _committed_as(archive: Archive, name: str) -> str | None:
    """The candidate whose commit this hash is. `HEAD` or a branch stands for a whole harness."""
    if len(name) < 7 or not (repository := archive.project.repository):
        return None
    return history.committed_as(repository, list(archive.runs.values()), name)


def _trace(record: RolloutRecord, name: str) -> dict[str, Any]:
    step = name if "." in name else None
    if step and all(event["id"] != step for event in record.events):
        raise InputError(
            f"there is no {step}: trace {record.trace} has {len(record.events)} events"
        )
    trace = vars(record) | {"time": record.ended, "input": record.messages}
    return {"kind": "trace", "id": str(record.trace), "step": step, "trace": trace}


def _listed(record: RolloutRecord) -> dict[str, Any]:
    row = {name: vars(record)[name] for name in ("trace", "task", "split", "candidate", "score")}
    return row | {"error": record.error, "output": clip(record.output, _LISTED_CHARACTERS)}
