"""What every command that calls a model sets up: clients, caps and an evaluator."""

import os
import re
import secrets
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import replace
from typing import Any

from harnessopt.core.config import Caps, Config
from harnessopt.core.errors import InputError
from harnessopt.core.journal.store import Journal
from harnessopt.core.nouns import digest
from harnessopt.core.registry import find
from harnessopt.engine.project.named_files import fingerprints
from harnessopt.engine.project.project import Project, Watcher, make_runtime
from harnessopt.engine.project.unmetered import require_subscriber, unmetered_notes
from harnessopt.evaluate.evaluator import Evaluator
from harnessopt.evaluate.executor import Placement, Site, Threads, Workers
from harnessopt.models.base import Model
from harnessopt.models.budget import Budget
from harnessopt.models.roles import build_models, has_default_limit, settings_for
from harnessopt.runtimes.external import ExternalRuntime
from harnessopt.runtimes.native import Native

DEFAULT_MAX_COST = 5.0
SUBSCRIPTION_CAPS = Caps(max_rollouts=200, max_minutes=120)
_CONCURRENCY, _EMBEDDED_CONCURRENCY, _OUTSIDE_CONCURRENCY = 8, 64, 4
_LOCAL_PORT = re.compile(r"(?<=//)(localhost|127\.0\.0\.1|\[::1\])(:\d+)?")


def new_id(prefix: str) -> str:
    return f"{prefix}{secrets.token_hex(3)}"


def _scoring_roles(project: Project) -> list[str]:
    return ["agent", "judge"] if project.suites.judged else ["agent"]


def models_for(project: Project, extra_roles: Sequence[str] = ()) -> dict[str, Model]:
    roles = [*_scoring_roles(project), *extra_roles]
    require_subscriber(project)
    if subscription := project.subscription:
        return {"agent": subscription, **build_models(project.config, roles[1:], project.root)}
    return build_models(project.config, roles, project.root)


@contextmanager
def ready(models: Mapping[str, Model]) -> Iterator[None]:
    try:
        for model in models.values():
            model.prepare()
        yield
    finally:
        for model in models.values():
            model.close()


def caps_for(
    project: Project, flags: Caps | None, models: Mapping[str, Model]
) -> tuple[Caps, list[str]]:
    """The caps to keep (flags, then settings, then the default), and what to say about them."""
    caps = project.config.budget.overridden_by(flags or Caps())
    notes = list(unmetered_notes(project))
    if caps == Caps() and any(model.paid for model in models.values()):
        caps = Caps(max_cost=DEFAULT_MAX_COST)
        notes += [
            f"No cap was given, so the default of ${DEFAULT_MAX_COST:.2f} applies (--max-cost)."
        ]
    if project.subscription:
        caps = SUBSCRIPTION_CAPS.overridden_by(caps)
        notes += [
            f"It is capped at {caps.max_rollouts} rollouts (--max-rollouts), "
            f"{project.config.limits.steps} turns each (limits.steps) and "
            f"{caps.max_minutes:g} minutes (--max-minutes)."
        ]
    return caps, notes


def runtime_identity(project: Project) -> str | None:
    """Of an outside program, and of a caller's functions. Raises if it could never start."""
    program = project.runtime.identity if isinstance(project.runtime, ExternalRuntime) else None
    return digest(program, code) if (code := project.supplied.code) else program


def _episode_settings(config: Config) -> dict[str, Any]:
    """Only those that are set, so that a run begun without them keeps its identity."""
    shaping: dict[str, Any] = dict.fromkeys(("limits", "setup"), True)
    shaping |= {"model": {"tool_calls"}, "sandbox": {"hosts", "memory", "processes", "disk"}}
    given = config.model_dump(include=shaping, exclude_defaults=True)
    given["skills"] = config.runtime_settings.skills.removeprefix("auto")
    given["embedding_model"] = config.embedding_model and config.embedding_model.name
    given["retrieval_model"] = config.retrieval_model
    return {name: value for name, value in given.items() if value}


def model_identity(project: Project, *, any_local_port: bool = False) -> str:
    """Covers each setting that can change a score, and no price, key or time-out."""
    parts: list[Any] = [project.runtime_name]
    for role in _scoring_roles(project):
        settings = settings_for(project.config, role)
        provider = settings.name.split("/")[0].upper() if "/" in settings.name else "OPENAI"
        redirected = (os.environ.get(f"{provider}_{name}") for name in ("BASE_URL", "API_BASE"))
        base = settings.api_base or next(filter(None, redirected), "")
        parts += [_LOCAL_PORT.sub("local", base) if any_local_port else base]
        parts += [
            settings.name,
            settings.max_tokens,
            settings.temperature,
            settings.reasoning_effort,
        ]
        parts += filter(None, [settings.base_model, settings.params, settings.context_window])
        if settings.embedded:  # a folder of weights may be trained again
            weights = (project.root / settings.name.removeprefix("local/")).glob("*.safetensors")
            parts += sorted(file.stat().st_mtime_ns for file in weights)
    parts += filter(None, [_episode_settings(project.config)])
    parts += ["functions"] * bool(project.supplied.code)  # the command line cannot resume their run
    return digest(parts)


# The release that last changed how a rollout is played or scored. Raising it empties every cache.
_PLAYED_SINCE = "0.2.0"


def cache_identity(project: Project) -> str:
    """A grant can mend a failure, and an unconfined agent may have read the answers."""
    confined = project.config.sandbox, project.sandbox_name == "none"
    parts = _PLAYED_SINCE, model_identity(project), runtime_identity(project), confined
    # Up to 0.3.0 our default limit could cut a reply off, so those scores are not reused.
    grows = [role for role in _scoring_roles(project) if has_default_limit(project.config, role)]
    return digest(*parts, *filter(None, [project.supplied.version, grows]), *fingerprints(project))


def _default_concurrency(project: Project) -> int:
    if project.subscription:  # a plan's rate limits are made for one person
        return 2
    if isinstance(project.runtime, ExternalRuntime):  # each rollout is a process of some 500 MB
        return min(max(os.cpu_count() or 0, 2), _OUTSIDE_CONCURRENCY)
    return _EMBEDDED_CONCURRENCY if project.config.model.embedded else _CONCURRENCY


def _ray_workers(site: Site) -> AbstractContextManager[Workers]:
    from harnessopt.evaluate.ray import ray_workers

    return ray_workers(site)


EXECUTORS: dict[str, Callable[[Site], AbstractContextManager[Workers]]] = {"ray": _ray_workers}


def workers_for(
    project: Project, placement: Placement | None, concurrency: int | None
) -> AbstractContextManager[Workers | None]:
    """Started and checked on entry, before any spend. The local executor has none."""
    name, address = (placement.executor, placement.address) if placement else (None, None)
    if name in (None, "local") and address is None:
        return nullcontext()
    if name == "local":
        raise InputError("--ray-address needs --executor ray")
    start = find("executor", "ray" if name is None else name, EXECUTORS, also=["local"])
    playing = project.runtime, make_runtime, project.suites, project.confinement
    usual = _default_concurrency(project)
    return start(Site(*playing, project.working_harness(), address, concurrency, usual))


def make_evaluator(
    project: Project,
    models: Mapping[str, Model],
    journal: Journal,
    run: str,
    caps: Caps,
    concurrency: int | None,
    trials: int | None = None,
    identity: str | None = None,
    workers: Workers | None = None,
    shared: Budget | None = None,
) -> Evaluator:
    """With a `shared` budget, only the rollouts go to this journal."""
    budget, supplied = shared or Budget(caps, journal, run), project.supplied
    budget.stopping = supplied.cancelled or budget.stopping

    def stop() -> None:
        budget.stopping.set()
        for model in models.values():
            model.close()
        if workers:
            workers.stop()

    if workers:
        concurrency = workers.concurrency
        journal.append(run, "note", {"text": workers.description})
    executor = Threads(concurrency or _default_concurrency(project), stop, supplied.cancelled)
    settings, count = identity or cache_identity(project), trials or project.config.trials
    runtime, suites, confinement = project.runtime, project.suites, project.confinement
    if isinstance(runtime, Native):
        runtime.prepare()
    if isinstance(runtime, ExternalRuntime):  # as they are now, which a resumed run need not match
        settings = digest(settings, runtime.surroundings(project.layout))
    settings = digest(settings, supplied.state) if supplied.state else settings
    given = runtime, suites, models, budget, executor, settings, count, True, confinement, workers
    return Evaluator(*given, home=journal if shared else None)


def probing(project: Project, evaluator: Evaluator) -> Evaluator | None:
    """The same evaluator with the probe model as the agent's, if edits are screened on it."""
    if not project.config.search.probe:
        return None
    if project.subscription:
        raise InputError("search.probe: a subscription has no second model to screen on")
    shaping = {"name", "api_base", "max_tokens", "temperature", "reasoning_effort", "tool_calls"}
    settings = settings_for(project.config, "probe")
    own = settings.model_dump(include=shaping)
    own |= settings.model_dump(include={"base_model", "params"}, exclude_defaults=True)
    return replace(evaluator.played_by("probe", "probe", own), probing=True)


@contextmanager
def measurement(
    project: Project,
    watch: Watcher | None,
    flags: Caps | None,
    concurrency: int | None,
    scores: int,
    trials: int | None = None,
    cache: bool = True,
    roles: Sequence[str] = (),
    placement: Placement | None = None,
) -> Iterator[Evaluator]:
    """An evaluator with a budget of its own. `scores` is how many it is expected to give."""
    models, run = models_for(project, roles), new_id("e")
    caps, notes = caps_for(project, flags, models)
    with (
        ready(models),
        workers_for(project, placement, concurrency) as workers,
        project.journal(watch) as journal,
    ):
        evaluator = make_evaluator(
            project, models, journal, run, caps, concurrency, trials, workers=workers
        )
        evaluator.reuse = cache
        plan = {"caps": caps.model_dump(), "rollouts": scores * evaluator.trials, "notes": notes}
        journal.append(run, "measuring", plan)
        yield evaluator


def spend_summary(budget: Budget) -> dict[str, Any]:
    spent = budget.spent
    return {
        "cost": spent.cost,
        "cost_estimated": budget.estimated,
        "calls": int(spent.calls),
        "rollouts": int(spent.rollouts),
        **budget.tokens,
    }
