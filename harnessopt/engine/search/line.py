"""The line: the current harness plus the edits that look good on train, as a chain of commits."""

from collections.abc import Sequence

from harnessopt.core.errors import HarnessChanged
from harnessopt.core.journal.candidate import LINE, OVERTAKEN, Candidate
from harnessopt.core.journal.run_events import Joined, Judged, Position, Restacked
from harnessopt.core.nouns import Verdict
from harnessopt.engine.search.candidates import commit_candidate
from harnessopt.engine.search.checks import content_fault
from harnessopt.engine.search.context import Context
from harnessopt.harness.merge import reapplied
from harnessopt.harness.snapshot import Harness


def applied(context: Context, harness: Harness, edit: Candidate) -> Harness | None:
    """The harness with this edit made on it, or None if the two conflict."""
    old, new = context.harness(edit.parent_commit), context.harness(edit.commit)
    if harness.hash == old.hash:
        return new
    try:
        moved = harness.edited(reapplied(harness, old, new, edit.id))
    except HarnessChanged:
        return None
    faulty = moved.refused or content_fault(
        harness, moved, context.config, context.evaluator.runtime
    )
    return None if faulty else moved


def stacked(context: Context, edits: Sequence[Candidate]) -> Harness | None:
    """The current harness with these edits in turn, or None if one of them no longer fits."""
    harness: Harness | None = context.incumbent
    for edit in edits:
        harness = harness and applied(context, harness, edit)
    return harness


def update(context: Context, hurry: bool = False) -> bool:
    """Take out what was rejected, or put on what passed its probe. False if nothing is due.

    Siblings join once all are probed, the best first. With `hurry`, they do not wait for the rest.
    """
    run = context.run
    if any(one.out for one in run.line):
        rebuild(context, [one for one in run.line if not one.out])
        return True
    passed = [one for one in run.entrants if one.stage == LINE and not one.joined]
    waiting = any(one.awaits_verdict for one in run.entrants)
    if not passed or (waiting and not hurry and not any(one.large for one in passed)):
        return False
    _join(context, max(passed, key=lambda one: one.gain))
    return True


def _join(context: Context, edit: Candidate) -> None:
    """Put an edit on the line, unless its siblings there have fixed all that it fixes."""
    run = context.run
    siblings = [one for one in run.line if (one.round, one.parent) == (edit.round, edit.parent)]
    fixed = {task for one in siblings for task in one.fixed}
    if edit.fixed and fixed.issuperset(edit.fixed) and not context.objective:
        _overtaken(context, edit, f"it fixes nothing beyond {_names(siblings)}")
    elif move_to_tip(context, edit):
        context.record(Joined(id=edit.id))


def move_to_tip(context: Context, edit: Candidate) -> bool:
    """Make an edit again on the line as it now is. One that no longer fits gets its verdict."""
    if context.harness(edit.parent_commit).hash == context.tip.hash:
        return True
    if not (harness := applied(context, context.tip, edit)):
        _overtaken(context, edit, "another edit changed the same lines first")
        return False
    place = _commit(context, edit, harness, context.run.tip)
    context.record(Restacked(edits={edit.id: place}))
    return True


def rebuild(context: Context, edits: Sequence[Candidate]) -> None:
    """Make the line of these edits, in this order. Any that needs a missing one goes too."""
    places, parent = {}, context.run.incumbent
    for edit in edits:
        if harness := applied(context, context.harness(parent), edit):
            places[edit.id] = _commit(context, edit, harness, parent)
            parent = places[edit.id].commit
        else:
            _overtaken(context, edit, "it builds on an edit that was taken out")
    context.record(Restacked(edits=places, line=list(places)))


def _commit(context: Context, edit: Candidate, harness: Harness, parent: str) -> Position:
    if context.harness(edit.parent_commit).hash == context.harness(parent).hash:
        return Position(parent_commit=edit.parent_commit, commit=edit.commit, harness=edit.harness)
    ref = f"{edit.id}-{harness.hash[:8]}"  # the ref of the edit as it was written never moves
    commit = commit_candidate(context, edit.id, edit.rationale, harness, parent, ref)
    return Position(parent_commit=parent, commit=commit, harness=harness.hash)


def _overtaken(context: Context, edit: Candidate, why: str) -> None:
    context.record(Judged.of(edit.id, Verdict("inconclusive", OVERTAKEN, why)))


def _names(edits: Sequence[Candidate]) -> str:
    return ", ".join(one.id for one in edits)
