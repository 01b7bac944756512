"""What a `run` returns: the run's summary, its tests of earlier runs' edits, and any error."""

from harnessopt.core.errors import HarnessoptError
from harnessopt.core.journal.runs import Run
from harnessopt.core.journal.store import Journal
from harnessopt.engine.history.summary import EarlierTest, RunResult, run_summary, sealed_test_of
from harnessopt.engine.project import Project
from harnessopt.engine.search import untested


def summarize(project: Project, journal: Journal, run: Run, error: str | None) -> RunResult:
    """`error` is what stopped the run, if anything did."""
    kept = {(run.id, one.id) for one in run.candidates if one.landed}
    gone = not project.root.is_dir()  # as on a branch without it; git cannot run there
    try:
        summary = run_summary(project, journal, run, (lambda _: kept) if gone else None)
        earlier = [] if gone else _earlier_tests(journal, run)
    except (HarnessoptError, OSError) as failure:
        raise HarnessoptError(error or resumable(failure, run)) from None
    if earlier and run.incumbent == run.baseline:  # it kept nothing, so that test stands for it
        summary.test, summary.rolled_back = earlier[-1].test, earlier[-1].rolled_back
    return RunResult(**dict(summary), earlier=earlier, error=error)


def resumable(error: Exception, run: Run) -> str:
    """The error's message, and how to go on."""
    return f"{error}\nNothing is lost: `harnessopt {run.command} --resume` continues."


def _earlier_tests(journal: Journal, run: Run) -> list[EarlierTest]:
    return [
        EarlierTest(run=one.id, test=sealed_test_of(one), rolled_back=one.rolled_back)
        for one in untested.settled_by(journal, run)
    ]
