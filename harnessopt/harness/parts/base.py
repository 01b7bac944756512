"""What each file format tells about a string in it."""

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass

from harnessopt.core.errors import did_you_mean

_STEP = re.compile(r"""\[(["'])(.*?)\1\]|([^.\[\]]+)""")


@dataclass(frozen=True)
class Literal:
    """A string as a file has it: its place, its value, and how to write another there."""

    start: int
    end: int
    value: str
    # Given a new value and the line end: its source, best first, each with how it should read back.
    spellings: Callable[[str, str], Iterable[tuple[str, str]]]
    comments: str = ""  # those that lie between `start` and `end`


class Misplaced(Exception):
    """There is no string to edit under this key."""

    def __init__(self, line: int, cause: str) -> None:
        super().__init__(cause)
        self.line = line


def steps_of(key: str) -> list[str]:
    """Split a key such as `a.b[0]`, `a.b.0` or `a["b.c"]` into its steps."""
    return [quoted or bare for _, quoted, bare in _STEP.findall(key)]


def missing(step: str, known: Iterable[str], line: int) -> Misplaced:
    some = list(known)[:40]
    return Misplaced(line, f"there is no '{step}'" + f"; {did_you_mean(step, some)}" * bool(some))
