"""Finding an implementation by name: ours first, then other packages' entry points."""

from collections.abc import Iterable, Mapping
from typing import TypeVar, cast

from harnessopt.core.errors import InputError, did_you_mean

T = TypeVar("T")


def find(kind: str, name: str, built_in: Mapping[str, T], also: Iterable[str] = ()) -> T:
    """The implementation of this name.

    `also` are names that the caller serves itself, which an error may suggest.
    """
    if name in built_in:
        return built_in[name]
    from importlib.metadata import entry_points

    added = entry_points(group=f"harnessopt.{kind}")
    if name in added.names:
        return cast(T, added[name].load())
    hint = did_you_mean(name, [*built_in, *also, *added.names])
    raise InputError(f"unknown {kind} '{name}'; {hint}")
