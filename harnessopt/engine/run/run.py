"""`run`: starting or resuming a search, and its summary."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal

from harnessopt.core.config import Caps, Config, Objective
from harnessopt.core.errors import HarnessChanged, HarnessoptError, InputError
from harnessopt.core.journal.event import Stored
from harnessopt.core.journal.runs import Run, read_runs
from harnessopt.core.journal.store import Journal
from harnessopt.core.nouns import digest
from harnessopt.engine.feature import features
from harnessopt.engine.history.history import run_summary
from harnessopt.engine.project import Project, Watcher, measuring
from harnessopt.engine.project.guidance import read_guidance
from harnessopt.engine.project.identity import cache_identity, model_identity, runtime_identity
from harnessopt.engine.project.proposers import (
    build_proposers,
    prepare_programs,
    proposer_roles,
)
from harnessopt.engine.project.unmetered import subscribers
from harnessopt.engine.run import small_suite
from harnessopt.engine.search import folds, untested
from harnessopt.engine.search.context import Context
from harnessopt.engine.search.learning import keep_lessons
from harnessopt.engine.search.loop import optimize
from harnessopt.engine.search.outages import broken_proposers
from harnessopt.engine.search.plan import make_plan
from harnessopt.evaluate.executor import Placement
from harnessopt.harness.branch import Branch
from harnessopt.harness.discovery import record
from harnessopt.models.base import Model
from harnessopt.propose.base import Proposer

DEFAULT_ROUNDS = 8  # of `train`, and of `learn` with no suite
MOST_ROUNDS = 50  # without `--rounds`, a run ends sooner if its gains dry up


@dataclass(frozen=True)
class RunOptions:
    """None leaves a setting as the resumed run had it, or else at its default."""

    rounds: int | None = None
    caps: Caps = field(default_factory=Caps)
    concurrency: int | None = None
    # For `learn`: the logs' failures that the journal holds after one event and up to another.
    learned: tuple[int, int] | None = field(default=None, kw_only=True)
    seed: int | None = None
    resume: bool = False
    review: bool | None = None
    branch: str | None = None
    sandbox: str = "auto"
    prune: Literal["added", "all"] | None = "added"
    margin: float | None = None
    placement: Placement | None = field(default=None, kw_only=True)
    objective: Objective | None = field(default=None, kw_only=True)
    siblings: int | None = field(default=None, kw_only=True)
    guidance: str | None = field(default=None, kw_only=True)  # text, or the path of a file


def _one_search(context: Context, proposers: Sequence[Proposer]) -> str:
    for feature in features():
        proposers = feature.adapt_proposers(context, proposers)
    return optimize(context, proposers)


@dataclass(frozen=True)
class RunExtension:
    """What another command adds to a run. It shares the run's budget, history and sealed test."""

    command: str = "run"
    drive: Callable[[Context, Sequence[Proposer]], str] = _one_search
    roles: Sequence[str] = ()
    models: Mapping[str, Model] = field(default_factory=dict)  # beside those of its roles
    settings: Mapping[str, Any] = field(default_factory=dict)  # recorded at the start
    searches: int = 1  # rounds of edits in each of its own
    beside: int = 0  # a guess at the rollouts that it plays outside the search
    summary: Callable[[Journal, Run], dict[str, Any]] = lambda journal, run: {}


def dry_run(directory: Path, options: RunOptions) -> dict[str, Any]:
    project = Project(directory, sandbox=options.sandbox)
    project.require_tasks()
    models = measuring.models_for(project, _search_roles(project))
    caps, notes = measuring.caps_for(project, options.caps, models)
    agent = project.agent_to_estimate(project.working_harness())
    rounds = MOST_ROUNDS if options.rounds is None else options.rounds
    config, until_dry = _as_flagged(project.config, vars(options)), options.rounds is None
    coming = small_suite.for_next_run(project, options.seed or 0)
    with project.journal() if project.journal_path.exists() else nullcontext() as journal:
        plan = make_plan(config, coming.suites, agent, models, caps, rounds, 0, journal, until_dry)
    return {"dry_run": True, **plan, "advice": coming.advice, "notes": notes + coming.notes}


def run(directory: Path, options: RunOptions, watch: Watcher | None = None) -> dict[str, Any]:
    project = Project(directory, sandbox=options.sandbox, resume=options.resume)
    return start_or_resume(project, options, RunExtension(), watch)


def start_or_resume(
    project: Project, options: RunOptions, course: RunExtension, watch: Watcher | None
) -> dict[str, Any]:
    project.require_tasks()
    project.runtime.load(project.working_harness())
    searches = options.prune != "all"
    options = replace(options, guidance=read_guidance(options.guidance, Path()))
    usual_guidance = read_guidance(project.config.guidance, project.root)
    proposers = build_proposers(project, options.sandbox) if searches else []
    roles = dict.fromkeys([*_search_roles(project), *course.roles] if searches else [])
    models = measuring.models_for(project, list(roles)) | dict(course.models)
    prepare_programs(project, proposers)
    elsewhere = measuring.workers_for(project, options.placement, options.concurrency)
    with measuring.ready(models), elsewhere as workers:
        notes = [] if project.repository else [f"Created a git repository in {project.root}."]
        repository = project.repository or project.create_repository()
        with project.exclusive_journal(watch) as journal:
            last = next(reversed(read_runs(journal)), None)
            if not (options.resume and last):
                notes += _unfinished(last, options.resume)
                current = _start(project, journal, options, models, notes, course)
            elif _resume(project, journal, current := last, options, course):
                current = read_runs(journal)[-1]
            else:
                summary = run_summary(project, journal, current) | course.summary(journal, current)
                summary |= _earlier_tests(project, journal, current)
                return summary | broken_proposers(current)

            def follow(event: Stored) -> None:
                if event.run == current.id:
                    current.apply(event)

            journal.listeners.insert(0, follow)
            caps = Caps(**current.settings["caps"])
            evaluator = measuring.make_evaluator(
                project,
                models,
                journal,
                current.id,
                caps,
                options.concurrency,
                identity=current.settings["cache"],
                workers=workers,
            )
            branch = Branch(repository, journal, current.settings["ref"])
            config = _as_flagged(project.config, current.settings)
            probe = measuring.probing(project, evaluator) if searches else None
            context = Context(current, config, evaluator, branch, project.lessons_folder, probe)
            folds.settle(context := small_suite.applied(context, project))
            context.guidance = current.settings.get("guidance") or usual_guidance
            failure = _carry_out(context, proposers, course)
            kept = {(current.id, one.id) for one in current.candidates if one.landed}
            gone = not project.root.is_dir()  # as on a branch without it; git cannot run there
            try:
                summary = run_summary(project, journal, current, (lambda _: kept) if gone else None)
                summary |= {"earlier": []} if gone else _earlier_tests(project, journal, current)
            except (HarnessoptError, OSError) as error:
                raise HarnessoptError(failure.get("error") or _resumable(error, current)) from None
            return summary | course.summary(journal, current) | failure


def _search_roles(project: Project) -> list[str]:
    return list(dict.fromkeys([*proposer_roles(project), *["probe"] * project.config.search.probe]))


def _as_flagged(config: Config, flags: Mapping[str, Any]) -> Config:
    """Flags outrank harness.yaml."""
    siblings = flags.get("siblings") or config.search.siblings
    given = {name: flags[name] for name in ("margin", "objective") if flags.get(name)}
    search = config.search.model_copy(update={"siblings": siblings})
    return config.model_copy(update={**given, "search": search})


def _carry_out(context: Context, proposers: list[Proposer], course: RunExtension) -> dict[str, str]:
    """Returns the error, if one stopped the run."""
    run, evaluator, budget = context.run, context.evaluator, context.budget
    failure: dict[str, str] = {}
    try:
        agent, caps = evaluator.runtime.load(context.incumbent), Caps(**run.settings["caps"])
        rounds = run.settings["rounds"] * course.searches
        given = context.config, context.suites, agent, evaluator.models
        until_dry = run.settings.get("until_dry", False)
        plan = make_plan(*given, caps, rounds, course.beside, context.journal, until_dry)
        plan["sides"] = course.beside > 0
        plan["advice"] = [] if run.rounds else run.settings.get("advice", [])
        if run.prunes_all:
            context.record("measuring", caps=caps.model_dump(), rollouts=0, notes=[])
        else:
            context.record("plan", **plan, rounds=rounds, spent=vars(budget.spent))
        stopped = _drive(context, proposers, course)
        failure = broken_proposers(run)
    except KeyboardInterrupt:
        budget.stopping.set()
        stopped = "interrupted"
    except (HarnessoptError, OSError) as error:
        stopped, failure["error"] = "interrupted", _resumable(error, run)
    try:
        context.record("stopped", stopped=stopped, minutes=budget.spent.minutes)
    except HarnessoptError as error:  # as on a full disk
        raise HarnessoptError(failure.get("error") or _resumable(error, run)) from None
    return failure


def _drive(context: Context, proposers: list[Proposer], course: RunExtension) -> str:
    if context.run.rolled_back:
        return _wind_up(context)
    try:
        if not untested.settle(context):
            return "cap"
    except HarnessChanged as change:
        context.note(f"The harness was edited, and your version stands: {change}")
        return "edited"
    return course.drive(context, proposers)


def _earlier_tests(project: Project, journal: Journal, run: Run) -> dict[str, Any]:
    """Its tests of earlier runs' edits. If it kept none of its own, the latest is its `test`."""
    summaries = (run_summary(project, journal, one) for one in untested.settled_by(journal, run))
    earlier = [{key: one[key] for key in ("run", "test", "rolled_back")} for one in summaries]
    shown = earlier[-1] if earlier and run.incumbent == run.baseline else {}
    return {key: shown[key] for key in shown.keys() - {"run"}} | {"earlier": earlier}


def _resumable(error: Exception, run: Run) -> str:
    return f"{error}\nNothing is lost: `harnessopt {run.command} --resume` continues."


def _wind_up(context: Context) -> str:
    """For a run that was stopped just after its rollback. Only an alarm's precedes `searched`."""
    keep_lessons(context)
    return context.run.searched or "alarm"


def _unfinished(last: Run | None, resume: bool) -> list[str]:
    if resume:
        return ["There is no run to resume, so a new one starts."]
    if last and last.stopped in (None, "interrupted", "review"):
        return [f"Run {last.id} was left unfinished. Its rollouts are reused where they apply."]
    return []


def _identity(project: Project) -> dict[str, str]:
    """What must not change within a run, by the name that an error gives it."""
    suites, config = project.suites, project.config
    tasks = (digest(t.as_dict(), t.split, t.critical) for t in suites.tasks + suites.regression)
    runtime = runtime_identity(project)
    return {
        **({"the runtime": runtime} if runtime else {}),  # its command, arguments or version
        "the model settings": model_identity(project, any_local_port=True),
        "the tasks": digest(sorted(tasks)),
        "the scorers": digest([suite.scoring for suite in suites.each]),
        "the component paths": digest(config.components),
        "trials or alpha": digest(config.trials, config.alpha),
        **small_suite.identity(config),
    }


def changed_since(run: Run, project: Project) -> list[str]:
    was, now = run.settings["identity"], _identity(project)
    return [name for name in now | was if was.get(name) != now.get(name)]


def _start(
    project: Project,
    journal: Journal,
    options: RunOptions,
    models: dict[str, Model],
    notes: list[str],
    course: RunExtension,
) -> Run:
    repository, name = project.require_repository(), measuring.new_id("r")
    ref = repository.current_ref() if options.branch is None else f"refs/heads/{options.branch}"
    if options.branch is not None:
        if (
            options.branch.startswith("-")
            or options.branch == "HEAD"
            or not repository.succeeds("check-ref-format", ref)
        ):
            raise InputError(f"--branch: '{options.branch}' is not a valid branch name")
        if ref == repository.current_ref():
            raise InputError(f"--branch: {options.branch} is checked out; leave the flag out")
        if repository.resolve(ref):
            notes.append(f"{options.branch} exists, so the run starts from the harness there.")
    caps, said = measuring.caps_for(project, options.caps, models)
    branch = Branch(repository, journal, ref)
    baseline, committed = branch.commit_baseline(name)
    if committed:
        listed = ", ".join(committed[:5]) + (" and more" if len(committed) > 5 else "")
        notes.append(
            f"Committed uncommitted harness files as the baseline {baseline[:10]}: {listed}"
        )
    if repository.resolve(staged := f"refs/harnessopt/{name}/staged"):
        notes.append(f"What you had staged differed from the files. It is kept at {staged}.")
    notes += _unseen(project, ref)
    settings = {
        "baseline": baseline,
        "ref": ref,
        "checked_out": branch.checked_out,
        "uncommitted": committed,
        "seed": options.seed or 0,
        "rounds": MOST_ROUNDS if options.rounds is None else options.rounds,
        "until_dry": options.rounds is None,
        "review": bool(options.review),
        "prune": options.prune,
        "margin": options.margin,
        "objective": options.objective or _usual_objective(project, options),
        "siblings": options.siblings,
        "guidance": options.guidance,
        "caps": caps.model_dump(),
        "configured_caps": project.config.budget.model_dump(),
        "identity": _identity(project),
        "protected": sorted(project.layout.protected),
        "layout": record(project.layout),
        "cache": cache_identity(project),
        "cost_estimated": bool(subscribers(project)),
        "notes": notes + said,
        "learned": options.learned,
        "command": course.command,
        **course.settings,
    }
    settings |= small_suite.begin(project, journal, settings)
    journal.append(name, "started", settings)
    return read_runs(journal)[-1]


def _unseen(project: Project, ref: str) -> list[str]:
    """What the user may not expect of their repository."""
    notes = []
    if ref == "HEAD":
        notes += ["HEAD is detached, so kept edits will be on no branch until you make one."]
    if ignored := sorted(project.require_repository().ignored(project.working_files())):
        listed = ", ".join(ignored[:5]) + (" and more" if len(ignored) > 5 else "")
        notes += [f"Ignored by git or in a submodule, so not part of the harness: {listed}"]
    return notes


def _usual_objective(project: Project, options: RunOptions) -> Objective:
    """`prune` and `learn` have aims of their own."""
    return "quality" if options.prune == "all" or options.learned else project.config.objective


def _resume(
    project: Project, journal: Journal, last: Run, options: RunOptions, course: RunExtension
) -> bool:
    """Record the resumption. False if the run has nothing left to do."""
    if last.command != course.command:
        raise InputError(f"continue run {last.id} with `harnessopt {last.command} --resume`")
    was, configured = last.settings, project.config.budget.model_dump()
    changed = changed_since(last, project)
    changed += ["--seed"] * (options.seed not in (None, was["seed"]))
    changed += ["--branch"] * (options.branch not in (None, was["ref"].removeprefix("refs/heads/")))
    changed += ["--objective"] * (options.objective not in (None, last.objective))
    changed += ["--margin"] * (options.margin not in (None, was.get("margin")))
    if changed:
        raise InputError(
            f"cannot resume run {last.id}: {' and '.join(changed)} changed since it began. "
            "Nothing was deleted. Put that back, or start a new run without --resume."
        )
    if last.prunes_all and options.rounds:  # its edits would never meet the sealed test
        raise InputError(f"{last.id} only prunes; to search, start a new run without --resume")
    caps = project.config.budget.on_resuming(was, options.caps).model_dump()
    rounds = was["rounds"] if options.rounds is None else options.rounds
    finished = last.stopped == last.searched is not None
    if last.rolled_back and last.stopped in (None, "interrupted"):
        journal.append(last.id, "resumed", {"caps": was["caps"], "rounds": was["rounds"]})
        return True
    if last.rolled_back or (
        finished and not last.needs_test and (caps, rounds) == (was["caps"], was["rounds"])
    ):
        more = not (last.rolled_back or last.prunes_all)
        text = f"Run {last.id} is finished." + " To search on, raise --rounds or a cap." * more
        journal.append(last.id, "note", {"text": text})
        return False
    review = was["review"] if options.review is None else options.review
    settings = {"caps": caps, "configured_caps": configured, "rounds": rounds, "review": review}
    settings |= {"until_dry": False} if options.rounds is not None else {}
    settings |= {name: one for name in ("siblings", "guidance") if (one := getattr(options, name))}
    if not (options.prune or last.prunes_all):
        settings["prune"] = None
    journal.append(last.id, "resumed", settings)
    return True
