"""The caller's arguments, checked and put in the form that operations take."""

import json
import os
import re
import secrets
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

from harnessopt.api.agent import AgentFunction, FunctionRuntime
from harnessopt.api.calling import require_takes
from harnessopt.api.fingerprint import Fingerprint
from harnessopt.api.job import Session
from harnessopt.api.scorer import FunctionScorer, ScorerFunction
from harnessopt.core.config import Objective, ScorerConfig
from harnessopt.core.errors import InputError
from harnessopt.core.files import scratch_folder
from harnessopt.core.nouns import digest
from harnessopt.core.settings import Count, Positive, Settings, checked
from harnessopt.engine.project.overrides import OVERRIDES, ApiOverrides
from harnessopt.suites.formats.reading import MAX_TASKS

Tasks = str | os.PathLike[str] | Iterable[Mapping[str, Any]]
Scoring = str | Mapping[str, Any] | ScorerFunction


class Ranges(Settings):
    """The limits on numbers and names that the command line's parser has too."""

    rounds: Count | None = None
    trials: Positive | None = None
    concurrency: Positive | None = None
    seed: int | None = None
    objective: Objective | None = None


@contextmanager
def overriding(
    session: Session,
    agent: AgentFunction | None,
    tasks: Tasks | None,
    scorer: Scoring | None,
    version: str | None,
) -> Iterator[None]:
    """Within this, every `Project` takes these arguments in place of harness.yaml's settings."""
    overrides, functions = ApiOverrides(cancelled=session.cancelled), dict[str, object]()
    if agent is not None:
        require_takes(agent, "agent", ("harness", "input", "model"))
        overrides = replace(overrides, runtime=partial(FunctionRuntime, agent, session.host))
        functions["agent"] = agent
    if isinstance(scorer, str | Mapping):
        overrides = replace(overrides, scorer=checked(ScorerConfig, scorer, "scorer: "))
    elif scorer is not None:
        require_takes(scorer, "scorer", ("output", "task"))
        overrides = replace(overrides, scorer=FunctionScorer(scorer, session.host))
        functions["scorer"] = scorer
    if functions:
        found = Fingerprint(list(functions.values()))
        # No reading of a function shows all that it depends on, so only its author can vouch
        # that it is the same as in an earlier call.
        code = digest(list(functions), found.code, version)
        vouched = secrets.token_hex() if version is None else f"v{version}"
        overrides = replace(overrides, code=code, state=found.state, version=vouched)
    with ExitStack() as stack:
        if isinstance(tasks, str | os.PathLike):
            overrides = replace(overrides, tasks=Path(tasks))
        elif tasks is not None:
            overrides = replace(
                overrides, tasks=stack.enter_context(_saved(tasks)), plain_fields=True
            )
        stack.callback(OVERRIDES.reset, OVERRIDES.set(overrides))
        yield


@contextmanager
def _saved(tasks: Iterable[Mapping[str, Any]]) -> Iterator[Path]:
    """Write the tasks to a file, so that they get the ids, splits and checks of a suite's rows."""
    if isinstance(tasks, Mapping) or not isinstance(tasks, Iterable):
        raise InputError('tasks: give a file, or a list of {"input": ..., "target": ...}')
    with scratch_folder() as folder:
        with (path := folder / "tasks.jsonl").open("w", encoding="utf-8") as file:
            for number, task in enumerate(islice(tasks, MAX_TASKS + 1)):
                file.write(_line(task, f"tasks[{number}]"))
        try:
            yield path
        except InputError as error:
            line = rf"{re.escape(str(path))}:(\d+)"
            text = re.sub(line, lambda found: f"tasks[{int(found[1]) - 1}]", str(error))
            raise InputError(text.replace(str(path), "tasks")) from None


def _line(task: object, where: str) -> str:
    if not isinstance(task, Mapping) or "input" not in task:
        raise InputError(f"{where}: a task is a mapping with 'input'")
    try:
        return json.dumps(dict(task), allow_nan=False) + "\n"
    except (TypeError, ValueError, RecursionError) as error:
        raise InputError(f"{where}: a value cannot be stored as JSON ({error})") from None
