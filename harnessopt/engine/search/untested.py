"""Edits that an earlier run kept and never tested. The next run tests them before it searches.

The harness as it is now is measured against itself without those edits. So what the user has
changed since is on both sides, and a rollback keeps it.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

from harnessopt.core.errors import HarnessoptError
from harnessopt.core.journal.candidate import UNMEASURED
from harnessopt.core.journal.events import Phase, RolledBack
from harnessopt.core.journal.result_events import Lapsed, Rebased
from harnessopt.core.journal.runs import Run, read_runs
from harnessopt.core.journal.store import Journal
from harnessopt.engine.search import sealed
from harnessopt.engine.search.context import Context
from harnessopt.engine.search.lessons import keep_lessons
from harnessopt.harness.landed import landed_edits
from harnessopt.harness.snapshot import Harness
from harnessopt.harness.undo import without_remnants


def settle(context: Context) -> bool:
    """Test such edits, and roll back harmful ones. False if the cap ended before the test did."""
    if context.run.candidates or not context.suites.split("test"):
        return True
    for earlier in reversed(read_runs(context.journal)):
        _start_from_rollback(context, earlier)
        if earlier.id != context.run.id and _is_owed(earlier, context.branch.ref):
            with _acting_for(earlier, context) as theirs:
                finished = _test(theirs, context)
            _start_from_rollback(context, earlier)
            if not finished:
                return False
    return True


def settled_by(journal: Journal, run: Run) -> list[Run]:
    """The earlier runs whose edits this one tested."""
    return [one for one in read_runs(journal) if one.test and one.test.by == run.id]


def _is_owed(run: Run, ref: str) -> bool:
    """Whether the run's edits on this branch still need a test, or a rollback after one."""
    measured = any(one.landed and one.stage != UNMEASURED for one in run.candidates)
    if not measured or run.prunes_all or run.lapsed:
        return False
    if run.rollbacks:  # one on another branch left the edits on their own
        return ref == run.settings.ref and all(one.ref not in (None, ref) for one in run.rollbacks)
    return not _has_result(run) or sealed.harm(run) is not None


def _has_result(run: Run) -> bool:
    """Whether the run's test stands. One that a later run's small cap cut short does not."""
    test = run.test
    if not test or test.commit != run.incumbent or not test.conclusive:
        return False
    return not test.cut_short or not test.by or test.verified or sealed.harm(run) is not None


@contextmanager
def _acting_for(earlier: Run, context: Context) -> Iterator[Context]:
    """A context with that run's objective, margin and records, on this run's budget."""
    margin = earlier.settings.margin or context.config.margin
    context.journal.listeners.append(earlier.follow)
    try:
        yield replace(
            context, run=earlier, config=context.config.model_copy(update={"margin": margin})
        )
    finally:
        context.journal.listeners.remove(earlier.follow)


def _test(theirs: Context, context: Context) -> bool:
    """Test an earlier run's edits, and roll them back if they harm. False if unfinished."""
    earlier, start = theirs.run, context.run.baseline
    without, names = _without_edits(context, earlier)
    if not names:
        if context.branch.ref == earlier.settings.ref:
            theirs.record(Lapsed())
        return True
    context.branch.require_unchanged(start)
    if not _has_result(earlier):
        context.note(f"Run {earlier.id} kept {names} and did not finish the sealed test.")
        context.record(Phase(phase="test"))
        sealed.measure(theirs, without, context.incumbent, by=context.run)
    if why := sealed.harm(earlier):
        entries = context.repository.store(without, start)
        rollback = RolledBack(over=start, by=context.run.id, ref=context.branch.ref)
        sealed.commit_rollback(theirs, why, entries, rollback)
        context.note(f"Rolled back {names}. {why}")
        keep_lessons(theirs)
    return _has_result(earlier)


def _without_edits(context: Context, earlier: Run) -> tuple[Harness, str]:
    """The harness without what is left of that run's edits, and their names."""
    repository, harness, names = context.repository, context.incumbent, list[str]()
    known = landed_edits(repository, context.run.baseline)
    reverted = {one.candidate for one in known if one.run == earlier.id and not one.in_force}
    for edit in reversed(earlier.candidates):
        commits = edit.parent_commit, edit.commit
        if edit.landed and edit.id not in reverted and all(map(repository.resolve, commits)):
            rest = without_remnants(harness, *map(context.harness, commits))
            if rest.hash != harness.hash and _loads(context, rest):
                harness, names = rest, [edit.id, *names]
    return harness, ", ".join(names)


def _loads(context: Context, harness: Harness) -> bool:
    """Whether the harness loads. It may not, where the user's later work depends on the edit."""
    try:
        context.evaluator.runtime.load(harness)
    except HarnessoptError:
        return False
    return True


def _start_from_rollback(context: Context, earlier: Run) -> None:
    """Move the run's start onto its own rollback of earlier edits, if it made one.

    That is read from the journal, so a kill just after the rollback changes nothing.
    """
    run = context.run
    for rollback in earlier.rollbacks:
        if (rollback.by, rollback.over) == (run.id, run.baseline):
            context.record(Rebased(baseline=rollback.commit))
