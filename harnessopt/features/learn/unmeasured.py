"""A run with no suite. It touches no branch and no file: its edits wait for `approve`."""

from typing import Any

from harnessopt.core.config import CONFIG_NAME
from harnessopt.core.errors import HarnessoptError, InputError
from harnessopt.core.journal.events import Stopped
from harnessopt.core.journal.run_events import Started
from harnessopt.core.journal.runs import Run, read_runs
from harnessopt.core.journal.store import Journal
from harnessopt.engine.history.summary import run_summary
from harnessopt.engine.project import Project, Watcher, measuring
from harnessopt.engine.project.proposers import build_proposers, proposer_roles
from harnessopt.engine.project.settings import read_guidance
from harnessopt.engine.run.options import DEFAULT_ROUNDS, RunOptions
from harnessopt.engine.search.context import Context
from harnessopt.engine.search.unmeasured import collect
from harnessopt.features.learn.evidence import LOG_READERS, fed_from_logs
from harnessopt.harness.branch import Branch
from harnessopt.harness.discovery import record
from harnessopt.harness.keys import require_no_new_key
from harnessopt.models.base import Model
from harnessopt.models.roles import build_models
from harnessopt.propose.base import Proposer


def run_unmeasured(project: Project, options: RunOptions, watch: Watcher | None) -> dict[str, Any]:
    if options.branch is not None:
        raise InputError("--branch: with no suite nothing is committed, so leave the flag out")
    proposers, models, notes = _proposers(project, options.sandbox)
    with measuring.ready(models), project.exclusive_journal(watch) as journal:
        caps, said = measuring.caps_for(project, options.caps, models)
        run = _start(project, journal, options, {"caps": caps.model_dump(), "notes": notes + said})
        journal.listeners.insert(0, run.follow)
        evaluator = measuring.make_evaluator(
            project, models, journal, run.id, caps, 1, identity="-"
        )
        branch = Branch(project.require_repository(), journal, run.settings.ref)
        context, failure = Context(run, project.config, evaluator, branch), {}
        context.guidance = read_guidance(project.config.guidance, project.root)
        try:
            stopped = collect(context, fed_from_logs(context, proposers))
        except KeyboardInterrupt:
            stopped = "interrupted"
        except HarnessoptError as error:
            stopped = "interrupted"
            failure["error"] = f"{error}\nNo log is lost: the next `harnessopt learn` takes them."
        context.record(Stopped(stopped=stopped, minutes=context.budget.spent.minutes))
        return run_summary(project, journal, run).as_json() | failure


def _proposers(
    project: Project, sandbox: str
) -> tuple[list[Proposer], dict[str, Model], list[str]]:
    """With their models and notes. The agent's own model is never called, so it need not work."""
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


def _start(project: Project, journal: Journal, options: RunOptions, given: dict[str, Any]) -> Run:
    repository, name = project.require_repository(), measuring.new_id("r")
    repository.require_faithful_work_tree()
    require_no_new_key(repository, baseline := repository.resolve("HEAD"))
    working = repository.working_entries()
    if not baseline or repository.entries(baseline) != working:
        baseline = repository.commit(baseline, working, "Record the harness as it was\n")
    repository.git("update-ref", f"refs/harnessopt/{name}/start", baseline)
    settings = {
        "baseline": baseline,
        "ref": repository.current_ref(),
        "checked_out": True,
        "uncommitted": [],
        "seed": options.seed or 0,
        "rounds": DEFAULT_ROUNDS if options.rounds is None else options.rounds,
        "review": False,
        "configured_caps": project.config.budget.model_dump(),
        "identity": {},  # so that `run --resume` never takes it up
        "protected": sorted(project.layout.protected),
        "layout": record(project.layout),
        "learned": options.learned,
    }
    journal.append(name, Started.model_validate(settings | given))
    return read_runs(journal)[-1]
