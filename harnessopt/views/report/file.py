"""`report`: the page as a file."""

from dataclasses import asdict
from pathlib import Path
from typing import Any

from harnessopt.core.errors import HarnessoptError, InputError
from harnessopt.engine.history.destination import check_output, writing
from harnessopt.engine.project import Project
from harnessopt.views.report.page import Contents, build


def report(directory: Path, contents: Contents, out: Path | None = None) -> dict[str, Any]:
    """By default it goes beside the journal: in the project, an agent could read its answers."""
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
    return {
        "out": str(out),
        "url": out.as_uri(),
        "bytes": len(page.html.encode()),
        "run": page.run,
        "answer": asdict(page.answer),
    }
