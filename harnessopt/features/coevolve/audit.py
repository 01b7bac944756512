"""`audit`: whether a run's gain is what it seems. It changes no file."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from typing import Any

from harnessopt.core.config import Caps
from harnessopt.core.errors import HarnessoptError, InputError, did_you_mean
from harnessopt.core.journal.events import Phase
from harnessopt.core.journal.runs import Run, read_runs
from harnessopt.core.nouns import Task, digest
from harnessopt.engine.project import Project, Watcher, measuring
from harnessopt.engine.project.proposers import build_proposers, prepare_programs, proposer_roles
from harnessopt.engine.results import SpendSummary, outage
from harnessopt.engine.run.start import changed_since
from harnessopt.engine.search.context import Context
from harnessopt.engine.search.division import Division
from harnessopt.features.coevolve import alarms, control
from harnessopt.features.coevolve.build_sides import roles_for, use_rig_settings
from harnessopt.features.coevolve.crossplay import ablation, cross_play
from harnessopt.features.coevolve.folder import SIDES_LAYOUT
from harnessopt.features.coevolve.rigging.rigger import Rigging
from harnessopt.features.coevolve.rounds import MOST_WATCHED, sampler_of, watched
from harnessopt.features.coevolve.settings import RigConfig
from harnessopt.features.coevolve.side import Turn
from harnessopt.features.coevolve.sides.new_tasks import NewTasks
from harnessopt.features.coevolve.sides.user import User
from harnessopt.features.coevolve.state import CoevolutionState
from harnessopt.harness.branch import Branch
from harnessopt.harness.discovery import as_recorded
from harnessopt.harness.repository import Repository
from harnessopt.models.budget import Budget, Spend, read_spend
from harnessopt.propose.base import Proposer

# Each part's weight in the cap. What one leaves goes to those after it.
PARTS = {"alarms": 3, "ablation": 1, "cross-play": 2, "control": 8}
_COMPARISON = 0.25  # of the control's share, for the test of the two harnesses
_SKIPPED = {"measured": False, "reason": "it was not asked for", "alarm": None}


def audit(
    directory: Path,
    name: str | None = None,
    *,
    only: Sequence[str] = (),
    caps: Caps | None = None,
    concurrency: int | None = None,
    sandbox: str = "auto",
    watch: Watcher | None = None,
) -> dict[str, Any]:
    if unknown := next((part for part in only if part not in PARTS), None):
        raise InputError(f"--only: unknown part '{unknown}'; {did_you_mean(unknown, PARTS)}")
    project = Project(directory, sandbox=sandbox)
    project.require_tasks()
    run = _audited(project, name)
    changed = _as_it_was(project, run)
    names, writes = list(getattr(run.settings, "sides", ())), getattr(run.settings, "writes", False)
    use_rig_settings(project, getattr(run.settings, "rig", {}))
    proposers = build_proposers(project, sandbox) if names else []
    prepare_programs(project, proposers)
    roles = {*(proposer_roles(project) if names else ()), *roles_for(project, names, writes)}
    with measuring.measurement(
        project, watch, caps, concurrency, 0, roles=sorted(roles)
    ) as evaluator:
        budget, journal = evaluator.budget, evaluator.budget.journal
        branch = Branch(project.require_repository(), journal, run.settings.ref)
        division = Division.recorded(run.settings, ())  # rows that taught its edits do not judge
        context = Context(run, project.config, evaluator, branch, division=division)
        context.settle_folds()
        story = CoevolutionState.read(journal, run.id)
        commits = [report["sides"] for report in (story.start, *story.reports) if report]
        files = Repository(project.root, SIDES_LAYOUT).harness(commits[-1] if commits else None)
        turn = Turn(context, files, len(story.reports), sampler_of(evaluator), writes)
        sides = [
            s
            for s in (Rigging(project.config.section(RigConfig)), User(), NewTasks())
            if s.name in names
        ]
        tasks, elsewhere = _tasks(context, story), list[Spend]()
        parts: dict[str, Callable[[], Any]] = {
            "alarms": partial(alarms.examine, turn, sides, project.held_out_suites, tasks, story),
            "ablation": partial(ablation, context, tasks),
            "cross-play": partial(cross_play, context, sides, story, tasks),
            "control": partial(_frozen_control, turn, proposers, story, changed, elsewhere),
        }
        weights = {part: weight for part, weight in PARTS.items() if part in (only or PARTS)}
        if "control" in weights and (changed or not names):
            weights["control"] = 0  # it will spend nothing
        found = {}
        for part in list(weights):
            whole = sum(weights.values())
            with budget.only(budget.left * (weights.pop(part) / whole if whole else 1)):
                found[part] = parts[part]()
        result = {"run": run.id, **_result(found), **SpendSummary.of(budget).as_json()}
        result["warnings"] = list(_warnings(run, changed))
        spent = sum(elsewhere, budget.spent)
        result |= {"cost": spent.cost, "calls": int(spent.calls), "rollouts": int(spent.rollouts)}
        if not (error := outage(journal, budget.run)):  # the report would show "no alarm"
            journal.append(budget.run, "audited", result)
    return result | ({"error": error} if error else {})


def _as_it_was(project: Project, run: Run) -> list[str]:
    """Read the run's commits by its own layout. Returns what else has changed since."""
    changed = changed_since(run, project)
    if "the component paths" in changed:
        raise InputError(f"cannot audit run {run.id}: the component paths changed since it began")
    layout = as_recorded(project.layout, run.settings.layout)
    project.layout = project.require_repository().layout = layout
    return changed


def _tasks(context: Context, story: CoevolutionState) -> list[Task]:
    """Those that the run watched, or else as many as the alarms' share pays for two harnesses."""
    if story.start and story.start["tasks"]:
        return watched(context, story)
    affordable = context.budget.left.rollouts * PARTS["alarms"] / sum(PARTS.values())
    return context.shuffled("validation")[: int(min(max(affordable, 1), MOST_WATCHED))]


def _warnings(run: Run, changed: Sequence[str]) -> Iterator[str]:
    if changed:
        yield f"{' and '.join(changed)} changed since the run, and these figures use today's"
    if run.rolled_back:
        yield "the run was rolled back; this is an audit of the harness that it had reached"
    elif not run.searched:
        yield "the run is unfinished; this is an audit of the harness that it has reached"


def _result(found: Mapping[str, Any]) -> dict[str, Any]:
    findings = found.get("alarms", {})
    return {
        "frozen_control": found.get("control", _SKIPPED),
        "cross_play": found.get("cross-play"),
        "ablation": found.get("ablation", []),
        "held_out_evaluator": findings.get("evaluator_exploitation", _SKIPPED),
        "partners": findings.get("partner_overfitting", _SKIPPED),
        "diversity": findings.get("diversity_collapse", _SKIPPED),
        "alarms": alarms.raised(findings),
    }


def _audited(project: Project, name: str | None) -> Run:
    """By default the last co-evolution, or else the last run."""
    runs: list[Run] = []
    if project.repository and project.journal_path.exists():
        with project.journal() as journal:
            runs = read_runs(journal)
    if name and not (runs := [run for run in runs if run.id == name]):
        raise InputError(f"there is no run {name}; `harnessopt log` lists them")
    if not runs:
        raise HarnessoptError("there is no run to audit yet; `harnessopt coevolve` makes one")
    return next((run for run in reversed(runs) if run.command != "run"), runs[-1])


def _frozen_control(
    turn: Turn,
    proposers: Sequence[Proposer],
    story: CoevolutionState,
    changed: Sequence[str],
    spent: list[Spend],
) -> dict[str, Any]:
    """What its search costs is added to `spent`."""
    context, journal = turn.context, turn.context.journal
    if not (story.reports and story.moves()):
        return {"measured": False, "reason": "no other side moved in this run"}
    if not context.suites.split("validation"):
        return {"measured": False, "reason": "with no validation task it could keep no edit"}
    if changed:
        return {"measured": False, "reason": f"{' and '.join(changed)} changed since the run"}
    name = f"{context.run.id}-control-{len(story.reports)}"
    key = digest(name, story.reports[-1]["spent"]["rollouts"])
    finished = journal.find(key)
    if finished and context.repository.resolve(finished.data["commit"]):
        found = finished.data
    else:
        found = _search_frozen(turn, proposers, story, name, spent)
        journal.append(name, "controlled", found, key if found["equal_budget"] else None)
    harness = context.harness(found["commit"])
    return control.against(context, harness, found["equal_budget"]) | found


def _search_frozen(
    turn: Turn,
    proposers: Sequence[Proposer],
    story: CoevolutionState,
    name: str,
    spent: list[Spend],
) -> dict[str, Any]:
    """It has a budget of its own, under `name`.

    So it gets no rollout free from the cache, and a later audit goes on from this one.
    """
    context, budget, equal = turn.context, turn.context.budget, Spend(**story.reports[-1]["spent"])
    own = Budget(Caps(), budget.journal, name)
    room = (before := read_spend(budget.journal, name)) + budget.left * (1 - _COMPARISON)
    own.limit = replace(room, rollouts=min(room.rollouts, equal.rollouts))
    own.stopping, own.tokens = budget.stopping, budget.tokens
    budget.journal.append(budget.run, Phase(phase="control"))
    evaluator = replace(context.evaluator, budget=own)
    harness, stopped = control.frozen_search(turn, evaluator, proposers, story)
    spent.append(used := replace(own.spent - before, minutes=0))  # the audit's clock ran meanwhile
    budget.kept_back += used
    budget.estimated |= own.estimated
    return {
        "commit": control.keep(context, harness),
        "equal_budget": stopped != "cap" or own.spent.rollouts >= equal.rollouts,
        "stopped": stopped,
        "budget": asdict(equal),
        "spent": asdict(own.spent),
    }
