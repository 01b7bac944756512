"""What a `run` returns: the run's summary, its tests of earlier runs' edits, and any error."""

from typing import Any

from harnessopt.core.errors import HarnessoptError
from harnessopt.core.journal.runs import Run
from harnessopt.core.journal.store import Journal
from harnessopt.engine.history.history import run_summary
from harnessopt.engine.project import Project
from harnessopt.engine.search import untested


def summarize(project: Project, journal: Journal, run: Run, error: str | None) -> dict[str, Any]:
    """`error` is what stopped the run, if anything did."""
    kept = {(run.id, one.id) for one in run.candidates if one.landed}
    gone = not project.root.is_dir()  # as on a branch without it; git cannot run there
    try:
        summary = run_summary(project, journal, run, (lambda _: kept) if gone else None)
        summary |= {"earlier": []} if gone else _earlier_tests(project, journal, run)
    except (HarnessoptError, OSError) as failure:
        raise HarnessoptError(error or resumable(failure, run)) from None
    return summary | ({"error": error} if error else {})


def resumable(error: Exception, run: Run) -> str:
    """The error's message, and how to go on."""
    return f"{error}\nNothing is lost: `harnessopt {run.command} --resume` continues."


def _earlier_tests(project: Project, journal: Journal, run: Run) -> dict[str, Any]:
    """Its tests of earlier runs' edits. If it kept none of its own, the latest is its `test`."""
    summaries = (run_summary(project, journal, one) for one in untested.settled_by(journal, run))
    earlier = [{key: one[key] for key in ("run", "test", "rolled_back")} for one in summaries]
    shown = earlier[-1] if earlier and run.incumbent == run.baseline else {}
    return {key: shown[key] for key in shown.keys() - {"run"}} | {"earlier": earlier}
