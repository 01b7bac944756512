"""What every command that calls a model sets up: clients, caps and an evaluator."""

import os
import re
import secrets
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from harnessopt import __version__
from harnessopt.core.config import Caps, Config
from harnessopt.core.nouns import digest
from harnessopt.evaluate.evaluator import Evaluator
from harnessopt.evaluate.executor import Threads
from harnessopt.journal.store import Journal
from harnessopt.models.base import Model
from harnessopt.models.budget import Budget
from harnessopt.models.roles import build_models, settings_for
from harnessopt.operations.project import Project

DEFAULT_MAX_COST = 5.0
_CONCURRENCY, _EMBEDDED_CONCURRENCY = 8, 64
_LOCAL_PORT = re.compile(r"(?<=//)(localhost|127\.0\.0\.1|\[::1\])(:\d+)?")


def new_id(prefix: str) -> str:
    return f"{prefix}{secrets.token_hex(3)}"


def _scoring_roles(project: Project) -> list[str]:
    return ["agent", "judge"] if project.suites.judged else ["agent"]


def models_for(project: Project, extra_roles: Sequence[str] = ()) -> dict[str, Model]:
    return build_models(project.config, [*_scoring_roles(project), *extra_roles], project.root)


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
    if caps != Caps() or not any(model.paid for model in models.values()):
        return caps, []
    note = f"No cap was given, so the default of ${DEFAULT_MAX_COST:.2f} applies (--max-cost)."
    return Caps(max_cost=DEFAULT_MAX_COST), [note]


def _episode_settings(config: Config) -> dict[str, Any]:
    """Only those that are set, so that a run begun without them keeps its identity."""
    shaping: dict[str, Any] = dict.fromkeys(("limits", "setup"), True)
    shaping |= {"model": {"tool_calls"}, "sandbox": {"hosts", "memory", "processes"}}
    given = config.model_dump(include=shaping, exclude_defaults=True)
    given["skills"] = config.runtime_settings.skills.removeprefix("auto")
    given["embedding_model"] = config.embedding_model and config.embedding_model.name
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
        if settings.embedded:  # a folder of weights may be trained again
            weights = (project.root / settings.name.removeprefix("local/")).glob("*.safetensors")
            parts += sorted(file.stat().st_mtime_ns for file in weights)
    parts += filter(None, [_episode_settings(project.config)])
    return digest(parts)


def cache_identity(project: Project) -> str:
    return digest(__version__, model_identity(project))


def make_evaluator(
    project: Project,
    models: Mapping[str, Model],
    journal: Journal,
    run: str,
    caps: Caps,
    concurrency: int | None,
    trials: int | None = None,
    identity: str | None = None,
) -> Evaluator:
    budget = Budget(caps, journal, run)
    embedded = project.config.model.embedded

    def stop() -> None:
        budget.stopping.set()
        for model in models.values():
            model.close()

    executor = Threads(concurrency or (_EMBEDDED_CONCURRENCY if embedded else _CONCURRENCY), stop)
    settings, count = identity or cache_identity(project), trials or project.config.trials
    runtime, suites, confinement = project.runtime, project.suites, project.confinement
    return Evaluator(runtime, suites, models, budget, executor, settings, count, True, confinement)


def spend_summary(budget: Budget) -> dict[str, Any]:
    spent = budget.spent
    return {"cost": spent.cost, "calls": int(spent.calls), "rollouts": int(spent.rollouts)}
