"""Generated Python that must not reach a workspace: Rules, and extra tests."""

import ast
import json
from collections.abc import Mapping
from functools import lru_cache
from typing import Any

from harnessopt.core.files import scratch_folder
from harnessopt.core.limits import MEGABYTE
from harnessopt.core.text import encodable
from harnessopt.envs.box import Confinement
from harnessopt.models.budget import Budget
from harnessopt.sandbox.base import Grants, run_sandboxed
from harnessopt.sandbox.hooks import HOOK_SECONDS, HOST, HOST_COMMAND, HookFailed, read_changes
from harnessopt.sandbox.process import Limits

_LIMITS = {"memory": 1024 * MEGABYTE, "processes": 32, "disk": 64 * MEGABYTE}


@lru_cache(256)
def functions_in(name: str, code: str) -> frozenset[str]:
    """The names that the code defines, without running it. Raises `HookFailed` if it is invalid."""
    try:
        tree = ast.parse(encodable(code), name)
        compile(tree, name, "exec", dont_inherit=True)  # finds a stray `return`
    except SyntaxError as error:
        raise HookFailed(f"{name}:{error.lineno or 1}: not valid Python ({error.msg})") from None
    except (ValueError, RecursionError, MemoryError):
        raise HookFailed(f"{name}:1: nested too deep to load") from None
    defined = (n.name for n in tree.body if isinstance(n, ast.FunctionDef | ast.AsyncFunctionDef))
    targets = (one for node in tree.body if isinstance(node, ast.Assign) for one in node.targets)
    return frozenset([*defined, *(one.id for one in targets if isinstance(one, ast.Name))])


class IsolatedPython:
    """Calls a file's hooks, each in a sandbox of its own with none of the agent's grants."""

    def __init__(self, name: str, code: str, confinement: Confinement, budget: Budget) -> None:
        self._name, self._code, self._confinement, self._budget = name, code, confinement, budget
        self._states: dict[str, Any] = {}

    def call(
        self, hook: str, event: Mapping[str, Any], changeable: Mapping[str, type]
    ) -> dict[str, Any]:
        """What the hook changed in the event. Raises `HookFailed`."""
        if hook not in functions_in(self._name, self._code):
            return {}
        given, seconds = self._confinement.grants, min(HOOK_SECONDS, self._budget.seconds_left())
        grants = Grants((HOST,), given.hidden, given.private, limits=Limits(seconds, **_LIMITS))
        request = {"plugins": [self._name], "hook": hook, "event": event, "states": self._states}
        with scratch_folder() as folder:
            (folder / self._name).write_bytes(self._code.encode("utf-8", "replace"))
            stdin = json.dumps({**request, "root": str(folder)}).encode()
            sandbox, stopping = self._confinement.sandbox(), self._budget.stopping
            finished = run_sandboxed(sandbox, HOST_COMMAND, folder, grants, stopping, stdin)
        self._budget.seconds_left()  # raises if it was the cap that ended it
        changes, self._states = read_changes(finished, event, changeable, f"{hook} in {self._name}")
        return changes
