"""Edits that no suite can judge: they pass the checks, wait, and land in any order."""

from collections.abc import Sequence
from dataclasses import replace

from harnessopt.core.config import Config
from harnessopt.core.errors import CapReached, HarnessChanged
from harnessopt.core.journal.candidate import UNMEASURED, Candidate
from harnessopt.core.journal.events import Phase
from harnessopt.core.journal.run_events import Judged, Searched, Skipped
from harnessopt.core.journal.runs import read_runs
from harnessopt.core.nouns import Verdict
from harnessopt.engine.search.candidates import in_turn, register
from harnessopt.engine.search.checks import content_fault, room_in
from harnessopt.engine.search.context import Context
from harnessopt.engine.search.user_text import lost_text
from harnessopt.harness.branch import Branch
from harnessopt.harness.merge import reapplied
from harnessopt.models.meter import Meter
from harnessopt.propose.base import Attempt, Evidence, ProposalFailed, Proposer
from harnessopt.runtimes.base import Runtime

_REASON = "unmeasured, since there is no suite"


def collect(context: Context, proposers: Sequence[Proposer]) -> str:
    """Propose until the rounds, the ideas or the cap run out. Returns which."""
    stopped = "rounds"
    try:
        while context.run.rounds < context.run.settings.rounds:
            if not _propose(context, proposers):
                stopped = "exhausted"
                break
    except CapReached:
        stopped = "cap"
    context.record(Searched(stopped=stopped))
    return stopped


def _propose(context: Context, proposers: Sequence[Proposer]) -> bool:
    run = context.run
    context.record(Phase(phase="propose", round=run.rounds + 1))
    known = len(run.candidates)
    taken = _take_turn(context, proposers, _evidence(context))
    for candidate in run.candidates[known:]:
        context.record(Judged.of(candidate.id, _checked(context, candidate)))
    return taken


def _evidence(context: Context) -> Evidence:
    config, harness = context.config, context.incumbent
    # One that waits is not to be shown as rejected.
    history = [
        Attempt(c.rationale, c.strategy, "accepted" if c.waits else c.verdict, c.reason, "", True)
        for c in context.run.candidates
    ]
    room, runtime = room_in(harness, config), config.runtime_settings.type
    return Evidence(harness, [], [], history, room, runtime, guidance=context.guidance)


def _checked(context: Context, candidate: Candidate) -> Verdict:
    """An edit's verdict from the checks alone."""
    parent, edited = context.incumbent, context.harness(candidate.commit)
    twins = (
        f"the same edit as {one.id}"
        for run in read_runs(context.journal)
        for one in run.candidates
        if one.harness == candidate.harness and one.stage == UNMEASURED
    )
    fault = (
        (candidate.defect and f"out of scope: {candidate.defect}")
        or content_fault(parent, edited, context.config, context.evaluator.runtime)
        or context.leaks.fault(parent, edited)
        or next(twins, None)
    )
    if fault:
        return Verdict("rejected", "checks", fault)
    lost = lost_text(context.authorship, parent, parent, edited)
    return Verdict("inconclusive", UNMEASURED, f"{_REASON}; it {lost}" if lost else _REASON)


def rebased(
    branch: Branch, candidate: Candidate, config: Config, runtime: Runtime
) -> tuple[Candidate, list[str]]:
    """The same change on the harness as it is now, and the files first committed as a baseline."""
    repository = branch.repository
    now = repository.working_harness() if branch.checked_out else repository.harness(branch.tip)
    old, new = map(repository.harness, (candidate.parent_commit, candidate.commit))
    merged = now.edited(reapplied(now, old, new, candidate.id))
    if fault := merged.refused or content_fault(now, merged, config, runtime):
        raise HarnessChanged(f"{candidate.id} no longer fits the harness: {fault}")
    tip, committed = branch.tip, list[str]()
    if not tip or now.hash != repository.harness(tip).hash:
        tip, committed = branch.commit_baseline(candidate.run)
    commit = repository.commit(tip, repository.store(merged, tip), f"Candidate {candidate.id}\n")
    return replace(candidate, parent_commit=tip, commit=commit), committed


def _take_turn(context: Context, proposers: Sequence[Proposer], evidence: Evidence) -> bool:
    """Spend a round on the next proposer that has something to offer. False if none has."""
    run = context.run
    for turn in in_turn(run, len(proposers)):
        proposer = proposers[turn]
        meter = Meter(context.evaluator.models, context.budget, f"proposal/{run.rounds}/{turn}")
        try:
            edit = proposer.propose(evidence, meter)
        except ProposalFailed as failure:
            context.record(Skipped(turn=turn, proposer=proposer.name, reason=str(failure)))
            return True
        if edit:
            register(context, edit, proposer.name, turn)
            return True
    return False
