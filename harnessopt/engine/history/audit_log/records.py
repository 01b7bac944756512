"""The journal's records against their seals."""

from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path

from harnessopt.core.errors import HarnessoptError
from harnessopt.core.journal.events import Sealed
from harnessopt.core.journal.upkeep import ReadOnlyJournal
from harnessopt.engine.history.audit_log.findings import Findings, named, some
from harnessopt.harness import seals
from harnessopt.harness.repository import Repository
from harnessopt.harness.seals import FACTS, Entry, Seal, entry_of


@dataclass
class Log:
    """One journal's audit log: the sealed entries, then those that only the journal has."""

    ref: str
    seals: list[Seal]
    own: bool = False  # whether its journal is this work tree's
    unsealed: list[Entry] = field(default_factory=list)

    @property
    def sealed(self) -> list[Entry]:
        return list({entry["digest"]: entry for s in self.seals for entry in s.entries}.values())

    @property
    def entries(self) -> list[Entry]:
        return self.sealed + self.unsealed

    @property
    def unvouched(self) -> list[Entry]:
        """The entries that could have been changed before they were sealed."""
        return [entry for one in self.seals if one.late for entry in one.entries] + self.unsealed


def read_logs(repository: Repository, path: Path, found: Findings) -> list[Log]:
    """Every log of this harness, having checked the journal's own against it."""
    refs = repository.text("for-each-ref", "--format=%(refname)", seals.logs_of(repository)).split()
    logs = {ref: Log(ref, seals.read_seals(repository, ref)) for ref in refs}
    for seal in (seal for log in logs.values() for seal in log.seals if not seal.readable):
        text = f"{seal.commit[:10]} is in the audit log, and is not a seal that harnessopt wrote"
        found.problem("log_rewritten", text, commit=seal.commit)
    try:
        if path.exists():
            with closing(ReadOnlyJournal(path)) as journal:
                _check(journal, _own_log(repository, journal, logs), found)
    except HarnessoptError as error:
        found.problem("unreadable", str(error))
    here = seals.ref_of(repository, path, None).rpartition("-")[0]
    for log in (log for log in logs.values() if not log.own):
        size = f"{len(log.sealed)} records"
        if log.ref.startswith(here) and repository.succeeds("reflog", "exists", log.ref):
            log.own = True
            found.problem(
                "journal_lost",
                f"the journal behind the {size} in {log.ref} was deleted, emptied or replaced. "
                "If you meant that, `git update-ref -d` that ref.",
            )
        else:
            text = f"{log.ref} has {size} from another clone or work tree, whose journal is there"
            found.limit("no_journal", f"{text}. Only its commits were checked.")
    return [log for log in logs.values() if log.seals or log.unsealed]


def _own_log(repository: Repository, journal: ReadOnlyJournal, logs: dict[str, Log]) -> Log:
    notes, first = (
        journal.events(Sealed),
        journal.get(1) or next(iter(journal.events(*FACTS)), None),
    )
    refs = [str(note.data.get("ref")) for note in notes]
    refs += [seals.ref_of(repository, journal.path, first and first.time)]
    ref = next(filter(logs.__contains__, refs), refs[0])
    log = logs.setdefault(ref, Log(ref, []))
    log.own = True
    return log


def _check(journal: ReadOnlyJournal, log: Log, found: Findings) -> None:
    if damage := journal.damage():
        found.problem("unreadable", f"{journal.path} is damaged: {damage}")
    sealed, last = log.sealed, journal.last()
    # The numbers of events that were cut off are given out again, and then sealed a second time.
    latest = {entry["event"]: entry for entry in sealed}
    if cut := [one for one in sealed if one["event"] > last or latest[one["event"]] is not one]:
        text = f"the journal was cut short, and lost {some([named(one) for one in cut])}"
        found.problem("truncated", text, cut[0]["event"])
    for entry in (one for one in latest.values() if one["event"] <= last):
        _compare(entry, journal, found)
    for first, end in journal.gaps():
        if sum(first <= number <= end for number in latest) <= end - first:
            which = f"event {first} was" if first == end else f"events {first} to {end} were"
            found.problem("removed", f"{which} removed from the journal", first)
    _check_notes(journal, log, found)
    through = max(latest, default=0)
    for entry in (entry_of(event) for event in journal.events(*FACTS) if event.id not in latest):
        if entry["event"] < through:
            found.problem("inserted", f"{named(entry)} was put in afterwards", entry["event"])
        else:
            log.unsealed.append(entry)
    _say_what_is_unvouched(log, found)


def _compare(entry: Entry, journal: ReadOnlyJournal, found: Findings) -> None:
    if not (event := journal.get(entry["event"])):
        found.problem("removed", f"{named(entry)} was removed from the journal", entry["event"])
    elif (now := entry_of(event))["digest"] != entry["digest"]:
        shown = ("kind", "run", "time", *FACTS.get(entry["kind"], ()))
        differing = ", ".join(name for name in shown if now.get(name) != entry.get(name))
        how = "edited" if event.data else "cut short or garbled"
        where = f", in its {differing}" if differing and event.data else ""
        found.problem("edited", f"{named(entry)} was {how}{where}", entry["event"])


def _check_notes(journal: ReadOnlyJournal, log: Log, found: Findings) -> None:
    commits = {seal.commit for seal in log.seals}
    for note in (
        one for one in journal.events(Sealed) if str(one.data.get("commit")) not in commits
    ):
        commit, how = str(note.data.get("commit")), "rewritten or cut" if commits else "deleted"
        text = f"{log.ref} was {how}: it lacks the seal {commit[:10]}, which event {note.id} notes"
        found.problem("log_rewritten", text, note.id, commit)
        return  # every later one follows from that


def _say_what_is_unvouched(log: Log, found: Findings) -> None:
    for seal in (one for one in log.seals if one.late):
        when = datetime.fromtimestamp(seal.time).astimezone().strftime("%Y-%m-%d %H:%M %Z")
        found.limit(
            "sealed_late",
            f"{_span(seal.entries)} from an earlier version or a command that was killed, and "
            f"were not sealed until {when}. An edit before then shows only if git contradicts it.",
        )
    if log.unsealed:
        found.limit(
            "unsealed",
            f"{_span(log.unsealed)} from an earlier version, or a command that was killed or is "
            "still at work, and have no seal yet. An edit to them shows only if git contradicts "
            "it. The next `run`, `approve` or `revert` seals them.",
        )


def _span(entries: Sequence[Entry]) -> str:
    numbers = [entry["event"] for entry in entries]
    return f"The records in events {min(numbers, default=0)} to {max(numbers, default=0)} are"
