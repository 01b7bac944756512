"""Telling a failed provider or proposer from a search that finds nothing."""

from collections.abc import Callable
from typing import TypeVar

from harnessopt.core.journal.events import Phase, Played
from harnessopt.core.journal.runs import Run
from harnessopt.engine.search.context import Context
from harnessopt.propose.base import ProviderDown

T = TypeVar("T")
_TRIES = 3  # each with the model's own retries
_FEW, _PATCHY = 4, 0.4  # unscored tasks, and their share, that are more than some odd ones


def outlasting(context: Context, propose: Callable[[], T]) -> T:
    """Ask again after a short outage. A longer one stops the run, with its round unspent."""
    for _ in range(_TRIES - 1):
        try:
            return propose()
        except ProviderDown as error:
            context.note(f"Asking again, since {error}")
    return propose()


def patchy_service(context: Context) -> str | None:
    """The last error, if in the latest probe or gate much of the incumbent went unscored too."""
    journal, phase = context.evaluator.journal, context.journal.latest(Phase, context.run.id)
    if not phase or journal is not context.journal:  # a scratch search, whose ids are its own
        return None
    runnable = {task.id for task in context.suites.everything if not task.obstacles}
    played = [one.event for one in journal.since(phase.id, Played) if one.run == context.run.id]
    errors = {
        one.task: one.error
        for one in played
        if one.error and one.harness == context.incumbent.hash and one.task in runnable
    }
    compared = {one.task for one in played if one.harness != context.incumbent.hash}
    many = len(errors) >= max(_FEW, _PATCHY * len(compared))
    return errors.popitem()[1] if many else None


def broken_proposer(run: Run) -> str | None:
    """The error of a run that gained nothing, if a proposer broke in every round that it had."""
    worked = {one.proposer for one in run.candidates}
    worked |= {one.proposer for one in run.skipped if not one.broke}
    broken = [one for one in run.skipped if one.proposer not in worked]
    if not broken or any(one.landed or one.awaits_landing for one in run.candidates):
        return None
    last = broken[-1]
    return f"the {last.proposer} proposer failed in every round: {last.reason}"
