"""The loop: propose, probe, sweep, gate, land."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial

from harnessopt.core.errors import CapReached, HarnessChanged
from harnessopt.core.journal.candidate import PRUNER, Candidate
from harnessopt.core.journal.events import Phase
from harnessopt.core.journal.run_events import Climbed, Judged, Pruned, Searched
from harnessopt.core.nouns import Verdict
from harnessopt.engine.search import folds, line, looks, sealed, sweep
from harnessopt.engine.search.approval import must_wait
from harnessopt.engine.search.candidates import land, register
from harnessopt.engine.search.context import Context
from harnessopt.engine.search.contributions import contributions
from harnessopt.engine.search.judge import at_gate, check, raise_if_outage, vetoed
from harnessopt.engine.search.learning import keep_lessons
from harnessopt.engine.search.probe import probe
from harnessopt.engine.search.prune import find_removals, more_to_prune
from harnessopt.engine.search.reflect import reflect_on_next
from harnessopt.engine.search.rounds import dried_up, fill_round
from harnessopt.models.budget import Spend
from harnessopt.propose.base import Proposer

_CAPPED = Verdict("inconclusive", "cap", "the cap was reached before a verdict")


def optimize(
    context: Context, proposers: Sequence[Proposer], course: Callable[[], str] | None = None
) -> str:
    """Search, prune, then open the sealed test. Returns why the run stopped.

    A `course` takes the place of the one search, and calls `search` as often as it likes.
    """
    course = course or partial(search, context, proposers, context.run.settings.rounds)
    try:
        stopped = context.run.searched or course()
        if stopped != "review":
            context.record(Searched(stopped=stopped))
            stopped = _tidy(context, stopped)
        if stopped != "review":
            sealed.verify(context)
    except HarnessChanged as change:
        context.note(f"The harness was edited, and your version stands: {change}")
        stopped = "edited"
    keep_lessons(context)
    return stopped


def search(context: Context, proposers: Sequence[Proposer], rounds: int, later: int = 0) -> str:
    """Climb until the run has had so many rounds in all, and then gate the line.

    Each pass takes the first step that is due, as the journal has it, so resuming needs no code
    here. `later` is the number of searches still to come in this run, which share its `alpha`.
    """
    run, budget = context.run, context.budget
    share = budget.left if budget.kept_back != Spend() else None
    while True:
        require_untouched(context)
        sealed.set_aside(context, context.tip)
        room = share or budget.limit - budget.set_aside
        if teaching := [*run.line, *run.entrants]:
            context.teach_from(teaching[0].teachers)
        try:
            if run.look:
                looks.finish(context)
            elif line.update(context, hurry=bool(run.climbed)):
                continue
            elif winner := next((c for c in [*run.line, *run.entrants] if c.awaits_landing), None):
                if must_wait(context, winner):
                    return "review"
                land(context.branch, winner, budget.spent.cost)
            elif run.climbed:
                if not looks.begin_last(context, later, room):
                    return _end(context, proposers, later)
            elif looks.begin_early(context):
                continue
            elif why := _climb(context, proposers, rounds, looks.gate_share(context, room)):
                context.record(Climbed(stopped=why))
        except CapReached as cap:
            return _capped(context, cap, run.look.ids if run.look else [])


def _end(context: Context, proposers: Sequence[Proposer], later: int) -> str:
    stopped = str(context.run.climbed)
    with suppress(CapReached):
        while reflect_on_next(context, proposers):
            pass
    if later:
        context.record(Climbed(stopped=None))
    return stopped


def _climb(
    context: Context, proposers: Sequence[Proposer], rounds: int, for_gate: Spend
) -> str | None:
    """One step on train, within what the gate does not need. Says why, if none is left."""
    run, budget = context.run, context.budget
    undecided = [one for one in run.entrants if one.awaits_verdict and not one.prunes]
    try:
        with budget.only(budget.left - for_gate):
            if undecided:
                _probe(context, undecided[0])
            elif run.rounds >= rounds:
                return "rounds"
            elif not looks.alpha_left(context):
                return "exhausted"
            elif sweep.due(context):
                sweep.sweep(context)
            elif reflect_on_next(context, proposers):
                pass
            elif dried_up(context) or not fill_round(context, proposers):
                return "exhausted"
    except CapReached as cap:
        return _capped(context, cap, [one.id for one in undecided])
    return None


def _probe(context: Context, edit: Candidate) -> None:
    if fault := check(context, edit):
        context.record(Judged.of(edit.id, fault))
    elif line.move_to_tip(context, edit):
        judged = probe(context, edit)
        raise_if_outage(context, {edit.id: judged.verdict})
        context.record(judged)


def _capped(context: Context, cap: CapReached, undecided: Sequence[str]) -> str:
    for name in undecided:
        context.record(Judged.of(name, _CAPPED))
    context.note(f"The search has used its share of the cap on {cap}.")
    return "cap"


def _tidy(context: Context, stopped: str) -> str:
    """Prune, and measure what each kept edit contributes, as far as the cap allows."""
    run = context.run
    wanted = run.prunes_all or (run.settings.prune and run.incumbent != run.baseline)
    # Pruning looks at the score alone, and would take out what was added to save money.
    wanted = wanted and not run.line  # or the edits on offer would no longer fit
    if not wanted or context.objective or (run.pruned and run.pruned.commit == run.incumbent):
        return stopped
    require_untouched(context)
    context.record(Phase(phase="prune"))
    folds.settle(context)
    sealed.set_aside(context, context.incumbent)
    try:
        if _prune(context, may_search=stopped != "cap") == "review":
            return "review"
    except CapReached as cap:
        context.note(f"The cap on {cap} left too little to finish pruning.")
        if run.prunes_all:
            return "cap"
    try:
        context.record(Pruned(commit=run.incumbent, contributions=contributions(context)))
    except CapReached as cap:
        context.note(f"The cap on {cap} left too little to measure what each edit contributes.")
    return stopped


def _prune(context: Context, may_search: bool) -> str | None:
    """Take one removal as far as it can go, from wherever a stop left it."""
    run = context.run
    begun = any(one.prunes for one in run.candidates[-1:]) and not more_to_prune(run)
    if may_search and not begun and (edit := find_removals(context)):
        register(context, edit, PRUNER, run.last_proposer)
    for removal in (one for one in run.candidates[-1:] if one.prunes):
        if removal.awaits_verdict:
            _judge_removal(context, removal)
        if removal.awaits_landing:
            if must_wait(context, removal):
                return "review"
            require_untouched(context)
            land(context.branch, removal, context.budget.spent.cost)
            if more_to_prune(run):
                return _prune(context, may_search)
    return None


def require_untouched(context: Context) -> None:
    if context.run.settings.checked_out and not context.branch.checked_out:
        raise HarnessChanged(f"{context.branch.name} is no longer checked out")
    context.branch.require_unchanged(context.run.incumbent)


def _judge_removal(context: Context, removal: Candidate) -> None:
    try:
        verdict = check(context, removal) or at_gate(context, removal, context.config.alpha)
        if verdict.outcome != "rejected" and verdict.stage == "gate":
            verdict = vetoed(context, removal) or verdict
    except CapReached:
        context.record(Judged.of(removal.id, _CAPPED))
        raise
    raise_if_outage(context, {removal.id: verdict})
    context.record(Judged.of(removal.id, verdict))
