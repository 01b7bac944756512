"""The loop: observe, propose, screen, gate, record."""

from collections.abc import Sequence
from dataclasses import asdict, replace

from harnessopt.core.errors import CapReached, Edited, HarnessoptError
from harnessopt.core.nouns import Verdict
from harnessopt.journal.runs import PRUNER, Candidate
from harnessopt.propose.base import Proposer
from harnessopt.propose.situation import situation_of
from harnessopt.search import sealed
from harnessopt.search.candidates import land, register, take_turn
from harnessopt.search.context import Context
from harnessopt.search.contributions import contributions
from harnessopt.search.judge import judge, outage
from harnessopt.search.learning import keep_lessons, with_lessons
from harnessopt.search.observe import gather_evidence
from harnessopt.search.prune import find_removals


def optimize(context: Context, proposers: Sequence[Proposer]) -> str:
    """Search, prune, then open the sealed test. Returns why the run stopped."""
    try:
        stopped = context.run.searched or _search(context, proposers)
        if stopped != "review":
            context.record("searched", stopped=stopped)
            stopped = _tidy(context, stopped)
        if stopped != "review":
            sealed.verify(context)
    except Edited as change:
        context.note(f"The harness was edited, and your version stands: {change}")
        stopped = "edited"
    keep_lessons(context)
    return stopped


def _search(context: Context, proposers: Sequence[Proposer]) -> str:
    run = context.run
    while True:
        _require_untouched(context)
        sealed.set_aside(context, context.incumbent)
        latest = run.candidates[-1] if run.candidates else None
        try:
            if latest and latest.awaits_verdict and latest.parent == run.incumbent_id:
                _decide(context, latest)
            elif latest and latest.awaits_landing:
                if run.settings["review"]:
                    return "review"
                land(context.branch, latest, context.budget.spent.cost)
            elif run.rounds >= run.settings["rounds"]:
                return "rounds"
            elif not _propose(context, proposers):
                return "exhausted"
        except CapReached as cap:
            context.note(f"The search has used its share of the cap on {cap}.")
            return "cap"


def _tidy(context: Context, stopped: str) -> str:
    """Prune, and measure what each kept edit contributes, as far as the cap allows."""
    run = context.run
    wanted = run.prunes_all or (run.settings.get("prune") and run.incumbent != run.baseline)
    if not wanted or (run.pruned and run.pruned["commit"] == run.incumbent):
        return stopped
    _require_untouched(context)
    context.record("phase", phase="prune")
    sealed.set_aside(context, context.incumbent)
    try:
        if _prune(context, may_search=stopped != "cap") == "review":
            return "review"
    except CapReached as cap:
        context.note(f"The cap on {cap} left too little to finish pruning.")
        if run.prunes_all:
            return "cap"
    try:
        context.record("pruned", commit=run.incumbent, contributions=contributions(context))
    except CapReached as cap:
        context.note(f"The cap on {cap} left too little to measure what each edit contributes.")
    return stopped


def _prune(context: Context, may_search: bool) -> str | None:
    """Take one removal as far as it can go, from wherever a stop left it."""
    run = context.run
    begun = any(one.prunes for one in run.candidates[-1:])
    if may_search and not begun and (edit := find_removals(context)):
        register(context, edit, PRUNER, run.last_proposer)
    for removal in (one for one in run.candidates[-1:] if one.prunes):
        if removal.awaits_verdict:
            _decide(context, removal)
        if removal.awaits_landing:
            if run.settings["review"]:
                return "review"
            land(context.branch, removal, context.budget.spent.cost)
    return None


def _require_untouched(context: Context) -> None:
    if context.run.settings["checked_out"] and not context.branch.checked_out:
        raise Edited(f"{context.branch.name} is no longer checked out")
    context.branch.require_unchanged(context.run.incumbent)


def _propose(context: Context, proposers: Sequence[Proposer]) -> bool:
    context.record("phase", phase="observe", round=context.run.rounds + 1)
    evidence = with_lessons(context, gather_evidence(context))
    sealed.set_aside(context, context.incumbent)
    context.record("phase", phase="propose")
    return take_turn(context, proposers, evidence, situation_of(evidence))


def _decide(context: Context, candidate: Candidate) -> None:
    def record(verdict: Verdict) -> None:
        context.record("judged", id=candidate.id, **asdict(verdict))

    try:
        verdict = judge(context, candidate)
        if verdict.stage == "unscored" and (error := outage(context, candidate)):
            record(replace(verdict, stage="outage"))
            raise HarnessoptError(f"rollouts can no longer be scored: {error}")
    except CapReached:
        record(Verdict("inconclusive", "cap", "the cap was reached before a verdict"))
        raise
    record(verdict)
