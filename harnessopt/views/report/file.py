"""`report`: writes the page to a file."""

from pathlib import Path

from harnessopt.core.errors import HarnessoptError, InputError
from harnessopt.core.result import CommandResult
from harnessopt.engine.history.destination import check_output, writing
from harnessopt.engine.project import Project
from harnessopt.views.report.answer import Answer
from harnessopt.views.report.page import Contents, build


class ReportResult(CommandResult):
    out: str
    url: str
    bytes: int
    run: str | None
    answer: Answer


def report(directory: Path, contents: Contents, out: Path | None = None) -> ReportResult:
    """Write the page to `out`, or else beside the journal.

    It is kept out of the project, where an agent could read the tasks' answers in it.
    """
    project = Project(directory, measuring=False)
    if out:
        check_output(project, out)
    page = build(project, contents)
    if page.empty:
        raise HarnessoptError(f"{directory} has had no run yet; start one with `harnessopt run`")
    out = (
        out or project.journal_path.with_name(f"report-{page.run or 'training'}.html")
    ).absolute()
    try:
        with writing(out) as file:
            file.write(page.html)
    except OSError as error:
        raise InputError(f"cannot write {out}: {error.strerror}") from None
    size = len(page.html.encode())
    return ReportResult(
        out=str(out), url=out.as_uri(), bytes=size, run=page.run, answer=page.answer
    )
