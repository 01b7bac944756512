"""Our end of `host.py`: how to start it, and how to read what a hook left."""

import json
import shlex
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from harnessopt.core.files import nests_too_deep
from harnessopt.core.limits import MAX_DEPTH
from harnessopt.core.text import one_line
from harnessopt.sandbox.process import Finished

HOST = Path(__file__).with_name("host.py")
HOST_COMMAND = shlex.join([sys.executable, "-I", "-B", "-X", "utf8", str(HOST)])
HOOK_SECONDS = 30


class HookFailed(Exception):
    """The message names the file and the cause."""


def read_changes(
    finished: Finished, event: Mapping[str, Any], changeable: Mapping[str, type], blamed: str
) -> tuple[dict[str, Any], dict[str, Any]]:
    """What the hook changed of the keys that it may change, and each file's state."""
    if finished.failure:
        said = "" if finished.exceeded else one_line(finished.stdout, 400)
        raise HookFailed(said or f"{blamed}: {finished.failure}")
    try:
        answer = json.loads(finished.stdout)
        states, after = dict(answer["states"]), dict(answer["event"])
        json.dumps(after, ensure_ascii=False).encode()
    except (ValueError, KeyError, TypeError, RecursionError):
        raise HookFailed(f"{blamed} gave no usable result") from None
    if nests_too_deep(states):  # it could be read, but might not be written for the next call
        raise HookFailed(f"{blamed}: its state is nested more than {MAX_DEPTH} deep")
    changes = {k: after[k] for k in changeable if after.get(k) not in (None, event.get(k))}
    for key, value in changes.items():
        if not isinstance(value, changeable[key]):
            raise HookFailed(f"{blamed}: '{key}' must be a {changeable[key].__name__}")
    return changes, states
