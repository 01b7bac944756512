"""The journal as the page reads it."""

from collections.abc import Collection, Iterator
from pathlib import Path
from typing import cast

from harnessopt.core.journal.event import Stored
from harnessopt.core.journal.events import Phase, Played, RolloutEvent, Settled, Stopped
from harnessopt.core.journal.run_events import Judged, Started
from harnessopt.core.journal.store import Journal


class JournalSnapshot(Journal):
    """A read-only journal that stays as it was at its first read, though a run goes on."""

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        self._query("PRAGMA query_only = ON", ())
        self._query("BEGIN", ())

    def last(self) -> int:
        """The id of the latest event."""
        return int(self._query("SELECT coalesce(max(id), 0) FROM events", ())[0][0])

    def span(self, run: str) -> tuple[Stored, Stored]:
        """The run's first event, and the last that it did any work in."""
        kinds = (Started, Phase, Played, Settled, Judged, Stopped)
        found = [event for kind in kinds if (event := self.latest(kind, run))]
        return found[0], max(found, key=lambda event: event.id)

    def earlier_rollouts(
        self, run: str, harnesses: Collection[str], until: int
    ) -> Iterator[tuple[str, Stored[RolloutEvent]]]:
        """Other commands' scored rollouts of these harnesses, each with its cache key."""
        rows = self._query(
            "SELECT id, key, CASE WHEN json_valid(data) THEN json_extract(data, '$.harness') END "
            "FROM events WHERE id IN "
            "(SELECT id FROM events WHERE kind IN ('rollout', 'spared') AND run != ? AND id < ?)",
            (run, until),
        )
        for event_id, key, harness in rows:
            if key and harness in harnesses and (event := self.get(event_id)):
                yield key, cast(Stored[RolloutEvent], event)
