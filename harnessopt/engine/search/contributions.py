"""What each kept edit adds to the final harness. It is reported, and decides nothing."""

from harnessopt.core import stats
from harnessopt.core.errors import HarnessoptError
from harnessopt.core.journal.candidate import Candidate
from harnessopt.core.journal.run_events import Contribution
from harnessopt.engine.search.context import Context
from harnessopt.harness.pieces import pieces_of, removal
from harnessopt.harness.snapshot import Harness
from harnessopt.harness.undo import undo

_TASKS = 60


def contributions(context: Context) -> list[Contribution]:
    """The final harness against itself without each edit, on validation tasks."""
    landed = [one for one in context.run.candidates if one.landed]
    kept = [one for one in landed if not one.prunes]
    if len(landed) == 1:  # the gate has measured just that
        return [Contribution(id=one.id, effect=one.effect) for one in kept]
    return [_contribution(context, one) for one in kept]


def _undone(final: Harness, before: Harness, after: Harness, name: str) -> Harness:
    try:
        return undo(final, before, after, after.changed_from(before), name)
    except HarnessoptError:  # pruning may have taken some of it
        old, new = ({(p.path, p.text) for p in pieces_of(one)} for one in (before, after))
        if old - new or not new - old:
            raise
        left = [piece for piece in pieces_of(final) if (piece.path, piece.text) in new - old]
        return final.edited(removal(final, left))


def _contribution(context: Context, edit: Candidate) -> Contribution:
    if len(edit.line) > 1:
        return Contribution(id=edit.id, effect=None, note="it was measured with its line")
    final = context.incumbent
    before, after = context.harness(edit.parent_commit), context.harness(edit.commit)
    try:
        rest = _undone(final, before, after, edit.id)
        context.evaluator.runtime.load(rest)
    except HarnessoptError:
        return Contribution(id=edit.id, effect=None, note="later edits build on it")
    if rest.hash == final.hash:
        return Contribution(id=edit.id, effect=None, note="nothing of it is left")
    without, whole = (context.arm(harness, "incumbent") for harness in (rest, final))
    tasks = context.shuffled("validation")[:_TASKS]
    effect = stats.effect_of(context.evaluator.pairs(without, whole, tasks))
    return Contribution(id=edit.id, effect=effect)
