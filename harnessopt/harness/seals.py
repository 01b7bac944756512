"""The audit log: the journal's decisions, sealed in a chain of commits that hold no files.

Each side vouches for the other. A seal has a digest of every record, the journal notes each seal,
and each commit on a branch names the seal that came before it.
"""

import json
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from harnessopt.core.errors import HarnessoptError
from harnessopt.core.journal.event import Stored
from harnessopt.core.journal.events import Sealed
from harnessopt.core.journal.store import Journal
from harnessopt.core.nouns import digest
from harnessopt.harness.repository import Repository

VERSION = 1
TRAILER = "Audit"
MOVES = ("landed", "rolled_back", "reverted", "moved")  # each ends a move of a branch
# The kinds that are sealed, with what a seal repeats of each. None of that is anyone's text.
# All are written under the harness's lock.
FACTS = {
    "started": ("command", "baseline"),
    "resumed": (),
    "proposed": ("id", "proposer", "components", "evidence", "commit"),
    "raced": (),
    "judged": ("id", "outcome", "stage", "effect"),
    "held": ("id",),
    "declined": ("id",),
    "tested": ("commit", "verified", "gain"),
    "landing": ("ref", "to"),
    "not_landed": ("commit",),
    **dict.fromkeys(MOVES, ("id", "side", "approved", "commit", "measured")),
}
# `git replace` would show one commit in place of another.
AS_STORED = {"GIT_NO_REPLACE_OBJECTS": "1"}
_SEALER = {
    f"GIT_{role}_{part}": value
    for role in ("AUTHOR", "COMMITTER")
    for part, value in (("NAME", "harnessopt"), ("EMAIL", "harnessopt@localhost"))
}
Entry = dict[str, Any]


@dataclass
class Seal:
    """One commit of the audit log, with an entry for each event that it covers."""

    commit: str
    time: float = 0
    late: bool = False  # made by a later command than the one that wrote the records
    entries: list[Entry] = field(default_factory=list)
    readable: bool = False


def entry_of(event: Stored) -> Entry:
    """What a seal says of an event. It reads the stored payload, which may be damaged."""
    facts = {name: event.data[name] for name in FACTS.get(event.kind, ()) if name in event.data}
    stamp = digest(event.id, event.time, event.run, event.kind, event.data)
    head = {"event": event.id, "kind": event.kind, "run": event.run, "time": event.time}
    return {**head, **facts, "digest": stamp}


def content_of(repository: Repository, commit: str, form: str = "%an %ae%n%B") -> str | None:
    """A digest of what a rebase keeps: the author, the message and the change. None if gone."""
    arguments = ("-r", "-z", "--root", "--always", f"--format={form}", commit)
    with suppress(HarnessoptError):
        return digest(repository.text("diff-tree", *arguments, stdin=b"", **AS_STORED).split())
    return None


def logs_of(repository: Repository) -> str:
    """The prefix of this harness's audit refs. Each journal has one, so clones never clash."""
    return f"refs/harnessopt/audit/{digest(repository.prefix)[:12]}"


def ref_of(repository: Repository, journal: Path, began: object) -> str:
    """A journal's audit ref. `began`, the time of its first event, tells it from a new one."""
    return f"{logs_of(repository)}/{digest(journal.parent.name)[:8]}-{digest(began)[:12]}"


def read_seals(repository: Repository, ref: str) -> list[Seal]:
    """The seals of one audit log, oldest first."""
    shown = ("--reverse", "--first-parent", "-z", "--no-show-signature", "--format=%H %ct%n%b")
    log = repository.text("log", *shown, ref, "--", stdin=b"", **AS_STORED)
    return [_parsed(text) for text in log.split("\0") if text]


def _parsed(text: str) -> Seal:
    head, *lines = text.strip().split("\n")
    commit, time = head.split()
    with suppress(ValueError, KeyError, TypeError, RecursionError):
        about, *entries = map(json.loads, lines)
        if about["version"] > VERSION:
            raise HarnessoptError(f"the audit log's seal {commit[:10]} needs a newer harnessopt")
        kinds = {"event": int, "kind": str, "run": str, "time": float, "digest": str}
        if all(isinstance(one[name], kind) for one in entries for name, kind in kinds.items()):
            return Seal(commit, float(time), bool(about["late"]), entries, readable=True)
    return Seal(commit)


def seal(repository: Repository, journal: Journal, late: bool = False) -> str | None:
    """Seal what is new, and return the log's last commit. Only under the harness's lock."""
    last = journal.latest(Sealed, "")
    noted, through = (last.event.commit, last.event.through) if last else (None, 0)
    if not (events := journal.since(through, *FACTS)):
        return noted
    first = journal.get(1) or events[0]
    ref = last.event.ref if last else ref_of(repository, journal.path, first.time)
    cited = sorted({number for event in events for number in event.data.get("evidence", ())})
    entries = [entry_of(event) for event in (*filter(None, map(journal.get, cited)), *events)]
    if (tip := repository.resolve(ref)) and tip != noted:  # a kill came before the note, perhaps
        known = {entry["digest"] for one in read_seals(repository, ref) for entry in one.entries}
        entries = [entry for entry in entries if entry["digest"] not in known]
    if entries:
        tip = _extend(repository, ref, tip, entries, late)
    journal.append("", Sealed(version=VERSION, ref=ref, commit=tip, through=events[-1].id))
    return tip


def _extend(
    repository: Repository, ref: str, tip: str | None, entries: list[Entry], late: bool
) -> str:
    for entry in (one for one in entries if one["kind"] == "landing"):
        entry["content"] = content_of(repository, entry["to"])
    rows = "\n".join(map(json.dumps, [{"version": VERSION, "late": late}, *entries]))
    text = f"Seal the audit log up to event {entries[-1]['event']}\n\n{rows}\n".encode()
    tree, parents = repository.text("mktree"), ["-p", tip] if tip else []
    commit = repository.text("commit-tree", tree, *parents, stdin=text, **_SEALER)
    # Nothing else writes this ref, so a lock on it was left by a kill.
    with suppress(OSError):
        (repository.common_dir / f"{ref}.lock").unlink()
    # The reflog tells a log that was made here from one that was fetched.
    repository.git("update-ref", "--create-reflog", ref, commit, tip or "")
    return commit


def with_seal(text: str, repository: Repository, journal: Journal) -> str:
    """A commit's message, ending in the trailer that ties it to the records before it."""
    if not (commit := seal(repository, journal)):
        return text
    has_trailers = text.rstrip("\n").rpartition("\n")[2].startswith("Harnessopt-")
    return text + "\n" * (not has_trailers) + f"Harnessopt-{TRAILER}: {commit}\n"


@contextmanager
def sealing(repository: Repository, journal: Journal) -> Iterator[None]:
    """Seal before and after a command that holds the lock. What fails is sealed by the next."""
    with suppress(HarnessoptError, OSError):
        seal(repository, journal, late=True)
    try:
        yield
    finally:
        with suppress(HarnessoptError, OSError):
            seal(repository, journal)
