"""Which of the machine's paths a command may read."""

import os
import sys
from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from pathlib import Path

_PROGRAMS = "/usr /bin /sbin /lib /lib32 /lib64 /nix/store"
_SETTINGS = (  # in /etc
    "alternatives ld.so.cache localtime passwd group hosts nsswitch.conf services protocols "
    "os-release mime.types ssl/openssl.cnf ssl/certs ssl/cert.pem pki/tls/certs pki/tls/cert.pem "
    "pki/ca-trust/extracted ca-certificates/extracted crypto-policies"
)
# Not all of /System, which holds the data volume, nor of Homebrew, which holds its databases.
_MACOS = (
    "/System/Library /System/Cryptexes /System/Volumes/Preboot/Cryptexes /Library/Apple "
    "/Library/Frameworks /Library/Developer/CommandLineTools /Applications/Xcode.app "
    "/private/var/db/timezone /private/var/db/dyld /private/var/select"
)
_HOMEBREW = "bin sbin lib opt share include Cellar Frameworks etc/openssl@3 etc/ca-certificates"
_PACKAGE = Path(__file__).resolve().parents[1]


@cache
def system_paths() -> tuple[Path, ...]:
    paths = [*map(Path, _PROGRAMS.split()), *(Path("/etc", name) for name in _SETTINGS.split())]
    if sys.platform == "darwin":
        paths += map(Path, _MACOS.split())
        paths += (Path("/opt/homebrew", name) for name in _HOMEBREW.split())
    return tuple(filter(os.path.exists, paths))


def bundled_suites() -> list[Path]:
    """The examples' answers: inside an installed package, and beside it in a checkout."""
    checkout = (_PACKAGE.parent / "harnesses").is_dir()
    return [_PACKAGE / "examples", *([_PACKAGE.parent / "evals"] if checkout else [])]


def real_paths(paths: Iterable[Path]) -> list[Path]:
    """The paths that exist, with their links resolved."""
    return [_real(path) for path in paths if os.path.exists(path)]


def _real(path: Path) -> Path:
    real = os.path.realpath(path)
    return path if real == str(path) else Path(real)  # a new Path costs more than the look-up


def is_within(path: Path, folders: Iterable[Path]) -> bool:
    parts = path.parts  # `is_relative_to` takes ten times as long
    return any(parts[: len(folder.parts)] == folder.parts for folder in folders)


def outermost(paths: Iterable[Path]) -> list[Path]:
    """The paths that lie inside none of the others."""
    kept: list[Path] = []
    for path in sorted(paths, key=lambda one: one.parts):
        if not is_within(path, kept[-1:]):
            kept.append(path)
    return kept


def links_among(paths: Sequence[Path]) -> dict[Path, Path]:
    """The links to make, so that each path leads to its real one once those are mounted.

    A link must stay a link, since a program finds its libraries from where it really is.
    """
    real = {path.absolute(): _real(path) for path in paths}
    moved = [path for path in real if real[path] != path and not is_within(path, real.values())]
    return {path: real[path] for path in outermost(moved)}


def without(paths: Iterable[Path], hidden: Sequence[Path]) -> Iterator[Path]:
    """The fewest paths that cover `paths` and leave out the `hidden` ones, which are real."""
    for path in paths:
        real = _real(path) if hidden else path
        if is_within(real, hidden):
            continue
        if inside := [secret for secret in hidden if is_within(secret, [real])]:
            # A link may lead out of what was granted.
            yield from without((one for one in path.iterdir() if not one.is_symlink()), inside)
        else:
            yield path
