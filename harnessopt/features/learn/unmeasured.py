"""A run with no suite. It touches no branch and no file: its edits wait for `approve`."""

from collections.abc import Sequence

from harnessopt.core.config import CONFIG_NAME, Caps
from harnessopt.core.errors import CapReached, HarnessoptError, InputError
from harnessopt.core.journal.candidate import UNMEASURED, Candidate
from harnessopt.core.journal.events import Phase, Stopped
from harnessopt.core.journal.result_events import Searched
from harnessopt.core.journal.run_events import Judged, Skipped, Started
from harnessopt.core.journal.runs import Run, read_runs
from harnessopt.core.journal.store import Journal
from harnessopt.core.nouns import Verdict
from harnessopt.engine.history.summary import run_summary
from harnessopt.engine.project import Project, Watcher, measuring
from harnessopt.engine.project.earlier_splits import to_record
from harnessopt.engine.project.proposers import build_proposers, proposer_roles
from harnessopt.engine.project.settings import read_guidance
from harnessopt.engine.run.options import DEFAULT_ROUNDS, RunOptions
from harnessopt.engine.search.candidates import in_turn, register
from harnessopt.engine.search.checks import content_fault, room_in
from harnessopt.engine.search.context import Context
from harnessopt.engine.search.user_text import lost_text
from harnessopt.features.learn.proposers import LOG_READERS, fed_from_logs
from harnessopt.features.learn.results import UnmeasuredRun
from harnessopt.harness.branch import Branch
from harnessopt.harness.discovery import record
from harnessopt.harness.keys import require_no_new_key
from harnessopt.models.base import Model
from harnessopt.models.meter import Meter
from harnessopt.models.roles import build_models
from harnessopt.propose.base import Attempt, Evidence, ProposalFailed, Proposer

_REASON = "unmeasured, since there is no suite"


def run_unmeasured(
    project: Project, options: RunOptions, span: tuple[int, int], watch: Watcher | None
) -> UnmeasuredRun:
    if options.branch is not None:
        raise InputError("--branch: with no suite nothing is committed, so leave the flag out")
    proposers, models, notes = _proposers(project, options.sandbox)
    with measuring.ready(models), project.exclusive_journal(watch) as journal:
        caps, said = measuring.caps_for(project, options.caps, models)
        run = _start(project, journal, options, span, caps, notes + said)
        journal.listeners.insert(0, run.follow)
        evaluator = measuring.make_evaluator(
            project, models, journal, run.id, caps, 1, identity="-"
        )
        branch = Branch(project.require_repository(), journal, run.settings.ref)
        context, failure = Context(run, project.config, evaluator, branch), None
        context.guidance = read_guidance(project.config.guidance, project.root)
        try:
            stopped = _collect(context, fed_from_logs(context, proposers))
        except KeyboardInterrupt:
            stopped = "interrupted"
        except HarnessoptError as error:
            stopped = "interrupted"
            failure = f"{error}\nNo log is lost: the next `harnessopt learn` takes them."
        context.record(Stopped(stopped=stopped, minutes=context.budget.spent.minutes))
        return UnmeasuredRun(**dict(run_summary(project, journal, run)), error=failure)


def _proposers(
    project: Project, sandbox: str
) -> tuple[list[Proposer], dict[str, Model], list[str]]:
    """The proposers, their models, and notes. The agent's own model is never called."""
    proposers = [one for one in build_proposers(project, sandbox) if one.name in LOG_READERS]
    try:
        roles = proposer_roles(project) if proposers else []
        models = build_models(project.config, roles, project.root)
        for model in models.values():
            model.prepare()
    except HarnessoptError as error:
        if (project.root / CONFIG_NAME).exists():  # the user chose that model
            raise
        return [], {}, [f"Edits are made by rule, for want of a model: {error}"]
    return proposers, models, []


def _start(
    project: Project,
    journal: Journal,
    options: RunOptions,
    span: tuple[int, int],
    caps: Caps,
    notes: list[str],
) -> Run:
    """Record a new run. Its baseline is a commit on no branch, if the harness is uncommitted."""
    repository, name = project.require_repository(), measuring.new_id("r")
    repository.require_faithful_work_tree()
    require_no_new_key(repository, baseline := repository.resolve("HEAD"))
    working = repository.working_entries()
    if not baseline or repository.entries(baseline) != working:
        baseline = repository.commit(baseline, working, "Record the harness as it was\n")
    repository.git("update-ref", f"refs/harnessopt/{name}/start", baseline)
    started = Started(
        baseline=baseline,
        ref=repository.current_ref(),
        checked_out=True,
        seed=options.seed or 0,
        rounds=DEFAULT_ROUNDS if options.rounds is None else options.rounds,
        caps=caps,
        configured_caps=project.config.budget,
        splits=to_record(project.suites, journal),
        identity={},  # so that `run --resume` never takes it up
        protected=sorted(project.layout.protected),
        layout=record(project.layout),
        learned=span,
        notes=notes,
    )
    journal.append(name, started)
    return read_runs(journal)[-1]


def _collect(context: Context, proposers: Sequence[Proposer]) -> str:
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
    """Reject the candidate if it fails a check, or else mark it unmeasured."""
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
