"""The verification as a whole, and its result."""

from contextlib import closing, suppress
from pathlib import Path

from pydantic import ValidationError, computed_field

from harnessopt.core.errors import HarnessoptError
from harnessopt.core.journal.upkeep import ReadOnlyJournal
from harnessopt.core.result import FAILED
from harnessopt.engine.history.audit_log.changes import ChangeSummary, changes_in
from harnessopt.engine.history.audit_log.commits import Commits
from harnessopt.engine.history.audit_log.findings import Caveat, Findings, Problem
from harnessopt.engine.history.audit_log.records import read_logs
from harnessopt.engine.history.summary import LogResult, log
from harnessopt.engine.project import Project

_TRIES = 3


class VerifyResult(LogResult):
    """The verdict on the audit log. It lists the runs too, unless there is a problem."""

    records: int
    head: str | None  # the last seal
    changes: list[ChangeSummary]
    problems: list[Problem]
    limits: list[Caveat]

    @computed_field  # type: ignore[prop-decorator]
    @property
    def status(self) -> str:
        if self.problems:
            return "broken"
        return "partial" if self.limits else "intact" if self.records else "empty"

    @computed_field  # type: ignore[prop-decorator]
    @property
    def verified(self) -> bool:
        return self.status == "intact"

    @property
    def exit_status(self) -> int:
        return FAILED if self.problems else 0


def verify_log(directory: Path) -> VerifyResult:
    """Check the audit log. It takes no lock and seals nothing, so a run may still be at work."""
    # Without history, since that would be read from the very journal that is in doubt.
    project = Project(directory, measuring=False, history=False)
    for _ in range(_TRIES):
        before, result = _last_event(project), _verified(project)
        if not result.problems or before == _last_event(project):
            break  # or else git may have been read a moment after the journal
    if not result.problems:
        try:
            listed = log(directory)
            result.candidates, result.runs = listed.candidates, listed.runs
        except (KeyError, TypeError, ValueError, StopIteration) as error:
            text = f"the journal's runs cannot be read back ({error!r})"
            Findings(result.problems).problem("unreadable", text)
    return result


def _last_event(project: Project) -> int | None:
    if project.journal_path.exists():
        with suppress(HarnessoptError), closing(ReadOnlyJournal(project.journal_path)) as journal:
            return journal.last()
    return None


def _verified(project: Project) -> VerifyResult:
    repository, found = project.require_repository(), Findings()
    logs = read_logs(repository, project.journal_path, found)
    changes = [change for one in logs for change in changes_in(one)]
    commits = Commits(repository, logs, changes)
    commits.check(found)
    summaries = []
    for change in (one for one in changes if one.done):
        try:
            summaries.append(change.summary(commits.ours.get(change.commit)))
        except ValidationError:
            text = f"the records of {change.name} cannot be read"
            found.problem("unreadable", text, commit=change.commit)
    return VerifyResult(
        records=sum(len(one.entries) for one in logs),
        head=next((one.seals[-1].commit for one in logs if one.own and one.seals), None),
        changes=summaries,
        problems=found.problems,
        limits=found.limits,
        candidates=[],
        runs=[],
    )
