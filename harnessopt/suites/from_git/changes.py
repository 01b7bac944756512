"""The commits of a history, and what each did to code and to tests."""

import re
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from harnessopt.core.errors import InputError
from harnessopt.envs.workspace.commits import SourceRepository
from harnessopt.envs.workspace.tampering import belongs_to_tests

_PROSE = re.compile(r"(?i)\.(md|rst|adoc)$|(^|/)(changelog|changes|news|licen[sc]e)(\.txt)?$")


class Dropped(Exception):
    """Why a commit makes no task."""


@dataclass(frozen=True)
class SourceCommit:
    id: str
    parents: list[str]
    message: str

    @property
    def subject(self) -> str:
        return self.message.partition("\n")[0]


@dataclass(frozen=True)
class Change:
    """What a commit did. Paths are relative to `folder`. A rename is a removal and an addition."""

    commit: SourceCommit
    folder: str | None
    code: list[str]
    tests: list[str]
    removed: frozenset[str]


def list_commits(
    history: SourceRepository, since: str | None, paths: Sequence[str]
) -> Iterator[SourceCommit]:
    """The commits, newest first. `since` is a revision or a date."""
    asked = ["-z", "--format=%H %P%n%B", "--encoding=UTF-8", "--no-show-signature", "--no-follow"]
    asked += ["--full-history", *_since(history, since), "HEAD", "--"]
    log = history.text("log", *asked, *(f":(literal){path}" for path in paths))
    for record in log.split("\0")[:-1]:
        ids, _, message = record.encode("utf-8", "replace").decode().partition("\n")
        yield SourceCommit(ids.split()[0], ids.split()[1:], message.strip())


def _since(history: SourceRepository, since: str | None) -> list[str]:
    if since is None:
        return []
    try:
        return [f"^{history.resolve(since)}"]
    except ValueError:
        day = re.fullmatch(r"\d{4}-\d\d-\d\d", since)  # git would add the time that it is now
        age = history.text("rev-parse", f"--since={since}{' 00:00' if day else ''}").strip()
    # Git reads any text as a date, and nonsense as now.
    dated = re.search(r"\d{4}-\d|\b(19|20)\d\d\b|(minute|hour|day|week|month|year)s?\b", since)
    if not dated or int(age.partition("=")[2]) > time.time() - 30:
        raise InputError(f"--since: '{since}' is neither a revision nor a date in the past")
    return [age]


def change_of(
    history: SourceRepository,
    commit: SourceCommit,
    folder: str | None,
    is_component: Callable[[str], bool],
) -> Change:
    """Sort a commit's files into code and tests. Raises `Dropped` if it can make no task.

    Components are no part of a solution, since the candidate's are laid over them.
    """
    if len(commit.parents) > 1:
        raise Dropped("it is a merge")
    if not commit.parents:
        raise Dropped("it has no parent here (the first commit, or the edge of a shallow clone)")
    asked = ("-r", "-z", "--name-status", "--no-renames", commit.parents[0], commit.id)
    fields, prefix = history.text("diff-tree", *asked).split("\0"), f"{folder}/" if folder else ""
    statuses = {
        path.removeprefix(prefix): status
        for status, path in zip(fields[::2], fields[1::2], strict=False)
        if path.startswith(prefix) and not is_component(path)
    }
    tests = list(filter(belongs_to_tests, statuses))
    code = [path for path in statuses if not belongs_to_tests(path)]
    removed = frozenset(path for path, status in statuses.items() if status == "D")
    if removed.issuperset(tests):
        raise Dropped("it adds or changes no test")
    if all(map(_PROSE.search, code)):
        raise Dropped("it changes no code")
    return Change(commit, folder, code, tests, removed)


def is_prose(path: str) -> bool:
    return bool(_PROSE.search(path))
