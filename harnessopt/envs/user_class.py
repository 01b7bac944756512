"""The user's own environment class. No edit can reach it, so it runs unsandboxed."""

import copy
import inspect
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from harnessopt.core.config import SuiteConfig
from harnessopt.core.errors import InputError, Unscored
from harnessopt.core.nouns import Score, Task, as_text
from harnessopt.core.text import one_line
from harnessopt.core.user_code import UserCode, to_score
from harnessopt.envs.adapter import ACT, Worker, typed
from harnessopt.envs.base import Action, Step, Tool
from harnessopt.envs.box import Box


class UserClass:
    runs_code = False

    def __init__(self, suite: SuiteConfig, root: Path, tasks: Sequence[Task]) -> None:
        assert suite.environment
        file, _, name = (suite.environment.python or "").partition(":")
        code = UserCode(root / file, "environment")
        self.path, self.identity = code.path, code.identity
        self.files: Sequence[Path] = code.files
        self.kind, self.options = code.get(name or "Environment"), typed(suite.environment.options)
        for method in ("reset", "step", "verify")[: 2 + suite.verified]:
            if not callable(getattr(self.kind, method, None)):
                raise InputError(f"{code.path}: {name or 'Environment'} has no {method}() method")

    def check(self, task: Task) -> None:
        """Only the user's code knows what a task needs."""

    def open(self, task: Task, box: Box) -> "_Instance":
        return _Instance(self, task, box)


def _with_named(function: Callable[..., Any], offered: dict[str, Any], **given: Any) -> Any:
    """Call it with those of the offered arguments that it names."""
    wanted = inspect.signature(function).parameters
    return function(**{name: offered[name] for name in offered.keys() & wanted.keys()}, **given)


def _as_tool(given: Any) -> Tool:
    if isinstance(given, Tool):
        return given
    optional = frozenset(given.get("optional", ()))
    name, parameters = given["name"], given.get("parameters", {})
    if not isinstance(parameters, dict) or not all(isinstance(v, str) for v in parameters.values()):
        raise TypeError(f"the parameters of {name} must map each name to a description")
    return Tool(name, given.get("description", ""), parameters, optional)


class _Instance:
    def __init__(self, world: UserClass, task: Task, box: Box) -> None:
        self._world, self._worker = world, Worker(box, world.path)
        self._offered = {"task": copy.deepcopy(task.as_dict()), "box": box}
        self._object: Any = None
        self.tools: Sequence[Tool] = ()

    def reset(self) -> str:
        def start() -> Any:
            self._object = _with_named(self._world.kind, self._offered, **self._world.options)
            seen = _with_named(self._object.reset, self._offered)
            self.tools = list(map(_as_tool, getattr(self._object, "tools", [ACT])))
            return "" if seen is None else as_text(seen)

        return str(self._worker.call("reset", start))

    def step(self, action: Action) -> Step:
        def advance() -> Step:
            plain = self.tools == [ACT]
            result = self._object.step(action.arguments["action"] if plain else action)
            if isinstance(result, Step):
                return result
            seen, *flags = result if isinstance(result, tuple) else (result,)
            if len(flags) > 2:
                shown = one_line(repr(result), 100)
                raise TypeError(f"return text, (text, done) or (text, done, invalid), not {shown}")
            return Step("" if seen is None else as_text(seen), *map(bool, flags))

        return self._worker.call("step", advance)

    def observe(self) -> str:
        """What the class's `observe` shows, or nothing if it has no such method."""
        seen = self._worker.call("observe", getattr(self._object, "observe", str))
        return "" if seen is None else as_text(seen)

    def verify(self, answer: str) -> Score:
        offered = {**self._offered, "answer": answer}
        result = self._worker.call("verify", lambda: _with_named(self._object.verify, offered))
        try:
            return to_score(result, "verifier")
        except Unscored as error:
            raise Unscored(f"{self._world.path}: {error}") from None

    def close(self) -> None:
        self._worker.close(getattr(self._object, "close", lambda: None))
