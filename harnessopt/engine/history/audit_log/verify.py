"""The verification as a whole, and its result."""

from collections.abc import Mapping
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

from harnessopt.core.errors import HarnessoptError
from harnessopt.core.journal.upkeep import ReadOnlyJournal
from harnessopt.engine.history import history
from harnessopt.engine.history.audit_log.changes import Change, changes_in
from harnessopt.engine.history.audit_log.commits import Commits
from harnessopt.engine.history.audit_log.findings import Findings
from harnessopt.engine.history.audit_log.records import read_logs
from harnessopt.engine.project import Project
from harnessopt.harness.deltas import Commit

_TRIES = 3


def verify(directory: Path) -> dict[str, Any]:
    """It takes no lock and seals nothing, so it may follow a run that is still at work."""
    # Without history, since that would be read from the very journal that is in doubt.
    project = Project(directory, measuring=False, history=False)
    for _ in range(_TRIES):
        before, result = _last_event(project), _verified(project)
        if not result["problems"] or before == _last_event(project):
            break  # or else git may have been read a moment after the journal
    listed: dict[str, Any] = {"candidates": [], "runs": []}
    if not result["problems"]:
        try:
            listed = history.log(directory)
        except (KeyError, TypeError, ValueError, StopIteration) as error:
            found = Findings(result["problems"])
            found.problem("unreadable", f"the journal's runs cannot be read back ({error!r})")
    status = "partial" if result["limits"] else "intact" if result["records"] else "empty"
    status = "broken" if result["problems"] else status
    return {"status": status, "verified": status == "intact", **result, **listed}


def _last_event(project: Project) -> int | None:
    if project.journal_path.exists():
        with suppress(HarnessoptError), closing(ReadOnlyJournal(project.journal_path)) as journal:
            return journal.last()
    return None


def _verified(project: Project) -> dict[str, Any]:
    repository, found = project.require_repository(), Findings()
    logs = read_logs(repository, project.journal_path, found)
    changes = [change for log in logs for change in changes_in(log)]
    commits = Commits(repository, logs, changes)
    commits.check(found)
    head = next((log.seals[-1].commit for log in logs if log.own and log.seals), None)
    return {
        "records": sum(len(log.entries) for log in logs),
        "head": head,
        "changes": [one.described() | _approval(one, commits.ours) for one in changes if one.done],
        **vars(found),
    }


def _approval(change: Change, commits: Mapping[str, Commit]) -> dict[str, Any]:
    """Who ran the command is the commit's author, whom its hash pins."""
    commit = commits.get(change.commit)
    approved = (change.done or {}).get("approved", commit and "Approved" in commit.trailers)
    how = "approved" if approved else "requested" if change.kind == "reverted" else "automatic"
    return {"approval": how, "by": commit and commit.author}
