"""Rigs: the files that say which wrappers go around which train tasks."""

import json
import posixpath
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Annotated, Any, Self

from pydantic import Field, ValidationError, model_validator

from harnessopt.core.errors import InputError, did_you_mean
from harnessopt.core.files import YamlFile
from harnessopt.core.nouns import Link, Rules, Setup, Task, Wrapper, as_text
from harnessopt.core.settings import Settings, explain
from harnessopt.envs.adapter import typed
from harnessopt.envs.isolated_python import functions_in
from harnessopt.envs.wrappers.layers import HOOKS
from harnessopt.envs.wrappers.stock import STOCK
from harnessopt.features.coevolve.folder import VersionedFile, as_yaml, path_of, read_yaml, text_in
from harnessopt.harness.snapshot import Harness
from harnessopt.sandbox.hooks import HookFailed
from harnessopt.suites.suite import Suites

RIGS = path_of("rigs/")
MOST_WRAPPERS = 16
_MOST_TASKS = 200  # of a rig that names none


class WrapperEntry(Settings):
    setup: Annotated[list[Any], Field(max_length=200)] | None = None
    rules: str | None = None
    options: dict[str, Any] = {}
    link: str | None = None

    @model_validator(mode="after")
    def _one_kind(self) -> Self:
        if sum(one is not None for one in (self.setup, self.rules, self.link)) != 1:
            raise ValueError("give exactly one of setup, rules and link")
        if self.options and not self.rules:
            raise ValueError("only rules take options")
        try:
            json.dumps([self.setup, self.options])
        except TypeError:
            raise ValueError("give text, numbers, lists and mappings, with no !!tag") from None
        return self

    def build(self, code: str, train: Mapping[str, Task]) -> Wrapper:
        """Make the wrapper, or raise ValueError. `code` is that of the file that `rules` names."""
        if self.setup is not None:
            return Setup(tuple(map(_action, self.setup)))
        if self.link is not None:
            return Link(_train_task(self.link, train))
        assert self.rules is not None
        if self.rules.endswith(".py"):
            return _file_rules(self.rules, self.options, code)
        if self.rules not in STOCK:
            raise ValueError(f"unknown rules '{self.rules}'; {did_you_mean(self.rules, STOCK)}")
        try:
            stock = STOCK[self.rules].model_validate(self.options)
        except ValidationError as invalid:
            raise ValueError(f"{self.rules}: {explain(invalid)[1]}") from None
        return Rules(self.rules, stock.model_dump(exclude_unset=True))


class _RigFile(VersionedFile):
    tasks: list[str] | str | None = None
    why: str = ""
    seed: int = 0  # of the first task's Rules
    measured: dict[str, Any] = {}  # for people to read
    wrappers: Annotated[list[WrapperEntry], Field(max_length=MOST_WRAPPERS)] = []


@dataclass(frozen=True)
class Rig:
    path: str
    tasks: list[Task]  # wrapped


def _action(given: Any) -> tuple[str, str | dict[str, str]]:
    if isinstance(given, str) and given.strip():
        name, _, rest = given.strip().partition(" ")
        return name, rest.strip() or {}
    if isinstance(given, dict) and len(given) == 1:
        ((name, value),) = given.items()
        if isinstance(value, dict | None):
            named = (value or {}).items()
            return str(name), {str(k): "" if v is None else as_text(v) for k, v in named}
        if not isinstance(value, list):
            return str(name), as_text(value)
    raise ValueError("write an action as `tool: argument`, or `tool: {name: argument, ...}`")


def _file_rules(name: str, options: Mapping[str, Any], code: str) -> Rules:
    if "/" in name or not code.strip():
        raise ValueError(f"no code in {name}, which must lie beside the rig")
    try:
        if functions_in(name, code).isdisjoint(HOOKS):
            raise ValueError(f"{name} defines none of {', '.join(HOOKS)}")
    except HookFailed as fault:
        raise ValueError(str(fault)) from None
    return Rules(name, typed(dict(options)), code)


def _train_task(name: str, train: Mapping[str, Task]) -> Task:
    if name not in train:
        raise ValueError(f"'{name}' is not the id of a train task that has an environment")
    return train[name]


def riggable(suites: Suites) -> dict[str, Task]:
    """The train tasks that have an environment, by id. Held-out tasks stay untouched."""
    return {task.id: task for task in suites.split("train") if suites.each[task.suite].world}


def read_rigs(files: Harness, suites: Suites) -> list[Rig]:
    listed = (path for path in sorted(files.files) if path.startswith(RIGS))
    paths = [path for path in listed if path.lower().endswith((".yaml", ".yml"))]
    train = riggable(suites) if paths else {}
    return [_read_rig(files, path, train) for path in paths]


def _read_rig(files: Harness, path: str, train: Mapping[str, Task]) -> Rig:
    given, wrappers = read_yaml(files, path, _RigFile), list[Wrapper]()
    where: list[str | int] = []
    try:
        for number, entry in enumerate(given.wrappers):
            where, beside = ["wrappers", number], posixpath.dirname(path)
            wrappers.append(entry.build(text_in(files, f"{beside}/{entry.rules}"), train))
        where = ["tasks"]
        tasks = _named(given.tasks, wrappers, train)
        if not wrappers:
            where = ["wrappers"]
            raise ValueError("a rig lists at least one wrapper under `wrappers`")
    except ValueError as error:
        line = YamlFile(text_in(files, path), path).line(where)
        raise InputError(f"{path}:{line}: {error}") from None
    name = path.removeprefix(RIGS).rpartition(".")[0]
    # With one seed, every task would meet the same trouble at the same step.
    numbered = enumerate(tasks, given.seed)
    return Rig(path, [task.variant(name, wrappers=seeded(wrappers, n)) for n, task in numbered])


def _named(
    names: list[str] | str | None, wrappers: Sequence[Wrapper], train: Mapping[str, Task]
) -> list[Task]:
    linked = {one.task.suite for one in wrappers if isinstance(one, Link)}
    if names is None:
        tasks = [task for task in train.values() if task.suite in linked or not linked]
    else:
        listed = [names] if isinstance(names, str) else names
        tasks = [_train_task(name, train) for name in dict.fromkeys(listed)]
    if any(linked - {task.suite} for task in tasks):
        raise ValueError("a link joins two tasks of one suite")
    return tasks[:_MOST_TASKS] if names is None else tasks


def seeded(wrappers: Sequence[Wrapper], seed: int) -> tuple[Wrapper, ...]:
    return tuple(replace(one, seed=seed) if isinstance(one, Rules) else one for one in wrappers)


def entry_of(wrapper: Wrapper) -> dict[str, Any]:
    """The wrapper as a rig's file has it."""
    if isinstance(wrapper, Link):
        return {"link": wrapper.task.id}
    if isinstance(wrapper, Rules):
        return {"rules": wrapper.name, **({"options": wrapper.options} if wrapper.options else {})}
    return {"setup": [{name: given} for name, given in wrapper.actions]}


def rig_files(
    name: str, task: Task, wrappers: Sequence[Wrapper], why: str, measured: Mapping[str, Any]
) -> dict[str, bytes]:
    """The files of a new rig, by path. Its YAML file comes first."""
    files, entries = {}, [entry_of(one) for one in wrappers]
    for number, (wrapper, entry) in enumerate(zip(wrappers, entries, strict=True), 1):
        if isinstance(wrapper, Rules) and wrapper.code:
            entry["rules"] = f"{name}-{number}.py"
            files[RIGS + entry["rules"]] = wrapper.code.encode("utf-8", "replace")
    data = {"tasks": [task.id], "why": why, "measured": dict(measured), "wrappers": entries}
    seed = max((one.seed for one in wrappers if isinstance(one, Rules)), default=0)
    return {f"{RIGS}{name}.yaml": as_yaml({**data, "seed": seed} if seed else data), **files}
