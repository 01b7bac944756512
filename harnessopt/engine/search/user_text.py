"""Keeping the user's text: it is put back into an edit that drops it, or else the edit waits."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

from harnessopt.core import stats
from harnessopt.core.errors import CapReached
from harnessopt.core.nouns import Edit, Task
from harnessopt.core.text import one_line
from harnessopt.engine.search.checks import edit_fault, placeholders_fault
from harnessopt.engine.search.context import Context
from harnessopt.engine.search.observe import BATCH
from harnessopt.evaluate.evaluator import Arm
from harnessopt.harness.authorship import Authorship
from harnessopt.harness.merge import overlaid
from harnessopt.harness.snapshot import Harness


def lost_text(known: Authorship, start: Harness, parent: Harness, edited: Harness) -> str | None:
    """Why the edit must wait, if it loses text of the user's. `known` is as of `start`."""
    if not (lost := known.after(start, parent).lost(parent, edited)):
        return None
    (path, sentence), more = lost[0], f", and {len(lost) - 1} more" * (len(lost) > 1)
    return f"removes or changes your text ({path}: {one_line(sentence, 100)}{more})"


def put_back(known: Authorship, start: Harness, parent: Harness, edit: Edit) -> Edit | None:
    """The edit with the user's text restored. None if it lost none, or not all can be restored."""
    known, edited = known.after(start, parent), parent.edited(edit)
    if not known.lost(parent, edited):
        return None
    files = known.put_back(parent, edited)
    modes = {path: parent.files[path].executable for path in files if path not in edited.files}
    restored = overlaid(parent, replace(edit, executable={**edit.executable, **modes}), files)
    return None if known.lost(parent, parent.edited(restored)) else restored


def keeping_user_text(context: Context, parent: Harness, edit: Edit) -> Edit:
    """The form of the edit to measure: with the user's text, unless its gain needs that gone."""
    written = parent.edited(edit)
    if "user_text" in context.config.auto_approve or not context.suites.tasks:
        return edit  # with no suite, the user reads and approves each edit anyway
    if written.refused or placeholders_fault(parent, written):
        return edit  # for the checks to refuse
    if not (lost := lost_text(context.authorship, context.incumbent, parent, written)):
        return edit
    restored = put_back(context.authorship, context.incumbent, parent, edit)
    if not restored or _better_as_written(context, parent, edit, restored):
        context.note(f"An edit {lost}, so it cannot be kept without `approve`.")
        return edit
    context.note(f"An edit {lost}, so that was put back before it is measured.")
    return restored


def _better_as_written(context: Context, parent: Harness, edit: Edit, restored: Edit) -> bool:
    """Whether putting the user's text back would spoil the edit."""
    config, runtime = context.config, context.evaluator.runtime
    if edit_fault(parent, restored, config, runtime):  # as when all it did was remove
        return True
    if edit_fault(parent, edit, config, runtime):
        return False
    written, whole = parent.edited(edit), parent.edited(restored)
    if context.run.objective in ("cost", "tokens", "latency"):
        return written.size() < parent.size() <= whole.size()
    with suppress(CapReached):
        return _needs_it_gone(context, _failed(context, parent, edit), whole, written)
    return False


def _failed(context: Context, parent: Harness, edit: Edit) -> list[Task]:
    """Some train tasks that the parent is known to fail, those that the edit names first."""
    seen = context.run.seen
    failed = [t for t in context.fair_train(parent) if t.id in seen and seen[t.id].score != 1]
    return sorted(failed, key=lambda task: task.id not in edit.predicted)[:BATCH]


def _needs_it_gone(
    context: Context, failed: Sequence[Task], restored: Harness, written: Harness
) -> bool:
    """Whether the edit mends these tasks as written, and clearly less with the user's text."""

    def scores(harness: Harness) -> list[float | None]:
        return [one.score for one in context.evaluator.once(Arm(harness), failed)]

    with_text = scores(restored)
    if all(score in (None, 1) for score in with_text):
        return False
    gains = stats.differences(list(zip(with_text, scores(written), strict=True)))
    mends_none = not any(with_text) and sum(gains) > stats.TIE
    return mends_none or stats.p_value(gains) <= context.config.alpha
