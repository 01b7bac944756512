"""The splits that stored runs have used, which later rows and settings must not undo."""

from collections.abc import Iterator
from dataclasses import replace

from harnessopt.core.journal.run_events import Divided, Started
from harnessopt.core.journal.store import Journal
from harnessopt.core.nouns import SPLITS, Split
from harnessopt.suites.splits import least_sealed
from harnessopt.suites.suite import Suites
from harnessopt.suites.tasks import fingerprint


def as_used(suites: Suites, journal: Journal, resume: bool) -> Suites:
    """The suites, with no task in a more sealed split than a stored run had it in."""
    runs = [stored.event for stored in journal.events(Started)]
    if not (runs and (dealer := suites.dealer)):
        return suites
    if resume and runs[-1].splits is None:
        return replace(suites, tasks=dealer.placed(dealer.hashed()))
    earlier = _recorded(journal)
    if unrecorded := [run for run in runs if run.splits is None]:
        # Such a run split by hash alone. Only what its proposers could read must stay.
        hashed = [row for row, split in dealer.hashed().items() if split == "train"]
        shown = (row for run in unrecorded for row in run.teachers or hashed)
        taught = (row for stored in journal.events(Divided) for row in stored.event.teachers)
        held: dict[str, Split] = dict.fromkeys(taught, "validation")
        held |= dict.fromkeys(shown, "train")
        earlier = held | earlier  # a later run's record has allowed for these
    return replace(suites, tasks=dealer.deal(earlier))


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
