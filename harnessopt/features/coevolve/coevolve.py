"""`coevolve` and `rig`: runs in which the other side moves too."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from harnessopt.core.errors import CapReached, InputError
from harnessopt.core.journal.runs import Run, read_runs
from harnessopt.core.journal.store import Journal
from harnessopt.core.nouns import Task
from harnessopt.engine.project import Project, Watcher, measuring
from harnessopt.engine.results import SpendSummary
from harnessopt.engine.run.options import RunOptions
from harnessopt.engine.run.run import RunExtension, start_or_resume
from harnessopt.engine.search.context import Context
from harnessopt.engine.search.leaks import LeakCheck
from harnessopt.engine.search.loop import optimize
from harnessopt.features.coevolve.build_sides import (
    Sides,
    model_writes,
    require_folder,
    roles_for,
    rough_rollouts,
    use_rig_settings,
    usual_switches,
    working_files,
)
from harnessopt.features.coevolve.rigging.files import read_rigs, riggable
from harnessopt.features.coevolve.rigging.validate import refusal, rehearse, sample, text_fault
from harnessopt.features.coevolve.rounds import MOST_WATCHED, Cast, Rounds, sampler_of
from harnessopt.features.coevolve.settings import FOLDER, CoevolveConfig, side_named
from harnessopt.features.coevolve.state import CoevolutionState
from harnessopt.propose.base import Proposer

DEFAULT_ROUNDS = 3
_CHECKED_TASKS = 3  # of each rig
_INTERNAL = ("trajectories", "made", "round")


@dataclass(frozen=True)
class SideOptions:
    """None leaves a setting as the resumed run had it, or else as `harness.yaml` has it."""

    switches: Mapping[str, str] = field(default_factory=dict)  # on, off or plateau, by side
    edits: int | None = None
    writer: str | None = None
    on_alarm: str | None = None
    rig: Mapping[str, Any] = field(default_factory=dict)
    tasks: Sequence[str] = ()  # the ids to rig
    alone: bool = False  # whether every side that `switches` leaves out is off


def coevolve(
    directory: Path, options: RunOptions, sides: SideOptions, watch: Watcher | None = None
) -> dict[str, Any]:
    return _conduct("coevolve", directory, options, sides, watch)


def rig(
    directory: Path, options: RunOptions, sides: SideOptions, watch: Watcher | None = None
) -> dict[str, Any]:
    result = _conduct("rig", directory, replace(options, rounds=1), sides, watch)
    finished = [move for one in result.pop("rounds") for move in one["moves"]]
    moves = finished + result.pop("moves", [])
    rigs = [one for move in moves for one in move["details"].get("rigs", ())]
    del result["start"], result["alarms"], result["paused"]
    return result | {"rigs": rigs, "commit": next((move["commit"] for move in moves), None)}


def _earlier(project: Project, resume: bool) -> Mapping[str, Any]:
    if not (resume and project.repository and project.journal_path.exists()):
        return {}
    with project.journal() as journal:
        return next((run.settings.payload() for run in read_runs(journal)[-1:]), {})


def _chosen(project: Project, names: Sequence[str]) -> list[Task]:
    train = riggable(project.suites)
    if unknown := [name for name in names if name not in train]:
        raise InputError(f"--task: '{unknown[0]}' is not a train task that has an environment")
    return [train[name] for name in dict.fromkeys(names)]


def _settled(
    command: str, project: Project, flags: SideOptions, was: Mapping[str, Any]
) -> dict[str, Any]:
    """Flags, then the resumed run's settings, then `harness.yaml`."""
    usual = project.config.section(CoevolveConfig)
    try:
        flagged = {side_named(name): switch for name, switch in flags.switches.items()}
    except ValueError as error:
        raise InputError(str(error)) from None
    switches = {"rigging": "on"} if command == "rig" else was.get("sides", usual_switches(project))
    switches = flagged if flags.alone else switches | flagged
    settings = {
        "sides": {name: one for name, one in switches.items() if one != "off"},
        "rig": was.get("rig", {}) | {k: v for k, v in flags.rig.items() if v is not None},
        "rigged": list(flags.tasks) or was.get("rigged", []),
    }
    for name in ("edits", "writer", "on_alarm"):
        given = getattr(flags, name)
        settings[name] = was.get(name, getattr(usual, name)) if given is None else given
    changed = [name for name in settings if settings[name] != was.get(name)]
    if changed and was.get("command") == command:
        raise InputError(f"cannot resume with other {changed[0]}; start a new run without --resume")
    return settings


def _conduct(
    command: str, directory: Path, options: RunOptions, flags: SideOptions, watch: Watcher | None
) -> dict[str, Any]:
    project = Project(directory, sandbox=options.sandbox, resume=options.resume)
    project.require_tasks()
    require_folder(project)
    was = _earlier(project, options.resume)
    settled = _settled(command, project, flags, was)
    use_rig_settings(project, settled["rig"])
    names, builder = list(settled["sides"]), Sides(project, _chosen(project, settled["rigged"]))
    sides, writes = builder.build(names), model_writes(project, settled["writer"])
    flagged = {name: settled[name] for name in ("edits", "on_alarm")}
    settings, checked = (
        project.config.section(CoevolveConfig).model_copy(update=flagged),
        command != "rig",
    )
    cast = Cast(sides, settled["sides"], settings, writes, project.held_out_suites, checked)
    rounds = was.get("rounds", DEFAULT_ROUNDS) if options.rounds is None else options.rounds
    awake = [name for name, switch in settled["sides"].items() if switch == "on"]
    watched = min(len(project.suites.split("validation")), MOST_WATCHED) * checked

    def drive(context: Context, proposers: Sequence[Proposer]) -> str:
        return optimize(context, proposers, Rounds(context, proposers, cast).run)

    course = RunExtension(
        command,
        drive,
        roles=roles_for(project, names, writes),
        models=builder.models,
        settings=settled | {"writes": writes},
        searches=settings.edits,
        beside=rounds * (rough_rollouts(project, awake) + watched) + watched,
    )
    options = replace(options, rounds=rounds, prune=None, objective="quality")
    result = start_or_resume(project, options, course, watch)
    with project.journal() as journal:
        run = next(one for one in read_runs(journal) if one.id == result.run)
        return result.as_json() | summary(journal, run)


def summary(journal: Journal, run: Run) -> dict[str, Any]:
    story = CoevolutionState.read(journal, run.id)

    def moves(number: int) -> list[dict[str, Any]]:
        made = story.rounds[number - 1].moves.values()
        return [{k: v for k, v in move.items() if k not in _INTERNAL} for move in made]

    rounds = [report | {"moves": moves(report["round"])} for report in story.reports]
    alarms = [alarm | {"round": one["round"]} for one in rounds for alarm in one["alarms"]]
    last = journal.events("paused", "resumed", run=run.id)[-1:]
    unfinished = {"moves": moves(len(story.rounds))} if len(story.rounds) > len(rounds) else {}
    return {
        "sides": run.settings.payload()["sides"],
        "start": story.start,
        "rounds": rounds,
        "alarms": alarms,
        "paused": any(event.kind == "paused" for event in last),  # by an alarm
        **unfinished,
    }


def check_rigs(
    directory: Path, options: RunOptions, flags: SideOptions, watch: Watcher | None = None
) -> dict[str, Any]:
    """Put the rigs that are on disk through the same validation. It changes nothing."""
    project = Project(directory, sandbox=options.sandbox)
    project.require_tasks()
    settings = use_rig_settings(project, flags.rig)
    wanted, harness = {task.id for task in _chosen(project, flags.tasks)}, project.working_harness()
    if not (rigs := read_rigs(working_files(project), project.suites)):
        raise InputError(
            f"{project.root / FOLDER / 'rigs'}: no rig here; `harnessopt rig` writes some"
        )
    cases = [(one.path, task) for one in rigs for task in one.tasks if task.origin in wanted]
    if not wanted:
        cases = [(one.path, task) for one in rigs for task in one.tasks[:_CHECKED_TASKS]]
    leaks, rows, stopped, faulty = LeakCheck.of(project.suites), [], None, False
    roles, count = roles_for(project, ["rigging"], False), len(cases) * settings.fresh
    with measuring.measurement(
        project, watch, options.caps, options.concurrency, count, 1, roles=roles
    ) as evaluator:
        sampler = sampler_of(evaluator)
        try:
            for path, task in cases:
                fault = text_fault(task, leaks) or rehearse(evaluator, harness, task)[1]
                (played,) = (
                    [[]] if fault else sample(sampler, harness, [task], settings.fresh, "check")
                )
                faulty |= bool(fault) or any(one.score is None for one in played)
                fault = fault or refusal(played, settings.band)
                passed = sum(one.score == 1 for one in played)
                rows += [
                    {
                        "file": path,
                        "task": task.origin,
                        "passed": passed,
                        "rollouts": len(played),
                        "refusal": fault or None,
                        "trace": played[0].trace if played else [],
                    }
                ]
        except CapReached:
            stopped = "cap"
    result = {"checked": rows, "stopped": stopped, **SpendSummary.of(evaluator.budget).as_json()}
    # A pass rate outside the band is no fault: chance alone often puts it there.
    return result | {"status": "broken" if faulty else "partial" if stopped else "intact"}
