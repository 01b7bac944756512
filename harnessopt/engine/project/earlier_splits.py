"""The splits that stored runs have used, which later rows and settings must not undo."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from harnessopt.core.journal.run_events import Divided, Started
from harnessopt.core.journal.store import Journal
from harnessopt.core.nouns import SPLITS, Split, Task
from harnessopt.suites.splits import least_sealed
from harnessopt.suites.suite import Suites
from harnessopt.suites.tasks import fingerprint, split_at


def as_used(suites: Suites, journal: Journal, resume: bool) -> Suites:
    """The suites, with no task in a more sealed split than a stored run had it in."""
    runs = [stored.event for stored in journal.events(Started)]
    if not (runs and (dealer := suites.dealer)):
        return suites
    if resume and runs[-1].splits is None:
        return replace(suites, tasks=dealer.placed(dealer.hashed()))
    earlier = _recorded(journal)
    if unrecorded := [run for run in runs if run.splits is None]:
        # A later run's record has allowed for these already.
        earlier = _shown(suites.tasks, unrecorded, journal) | earlier
    return replace(suites, tasks=dealer.deal(earlier))


def _shown(tasks: Sequence[Task], runs: Sequence[Started], journal: Journal) -> dict[str, Split]:
    """The rows that proposers could read in runs that recorded no splits, and split by hash alone.

    Such a run may have known a row by its input column, without its choices or its context.
    """
    names = [(fingerprint(t), fingerprint(replace(t, input=t.cell or t.input))) for t in tasks]
    hashed = [name for both in names for name in both if split_at(name) == "train"]
    taught = (row for stored in journal.events(Divided) for row in stored.event.teachers)
    held: dict[str, Split] = dict.fromkeys(taught, "validation")
    held |= dict.fromkeys((row for run in runs for row in run.teachers or hashed), "train")
    return least_sealed((both[0], held[name]) for both in names for name in both if name in held)


def to_record(suites: Suites, journal: Journal) -> dict[Split, list[str]]:
    """The fingerprints of the rows that are new in each split, for a run that starts now."""
    earlier = _recorded(journal)
    now = least_sealed([*earlier.items(), *((fingerprint(t), t.split) for t in suites.tasks)])
    new = sorted(now.items() - earlier.items())
    return {split: [row for row, own in new if own == split] for split in SPLITS}


def _recorded(journal: Journal) -> dict[str, Split]:
    def rows() -> Iterator[tuple[str, Split]]:
        for stored in journal.events(Started):
            for split, found in (stored.event.splits or {}).items():
                yield from ((row, split) for row in found)

    return least_sealed(rows())
