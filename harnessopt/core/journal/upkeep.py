"""Open the journal read-only and tolerating damage (`log --verify`), or exclusively (`gc`)."""

import json
import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from harnessopt.core.errors import HarnessoptError
from harnessopt.core.journal.event import Stored
from harnessopt.core.journal.store import Journal

_WAIT_MILLISECONDS = 1000


class ReadOnlyJournal(Journal):
    """Reads the journal as of one moment. A row that is not a JSON object has no data."""

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        self._db.text_factory = lambda data: data.decode("utf-8", "replace")
        self._query("PRAGMA query_only = ON", ())
        self._query("BEGIN", ())

    def _create(self) -> None:
        raise sqlite3.DatabaseError("it is empty")

    def _decoded(self, text: str) -> Any:
        with suppress(ValueError, TypeError, RecursionError):
            if isinstance(data := json.loads(text), dict):
                return data
        return {}

    def last(self) -> int:
        return int(self._query("SELECT coalesce(max(id), 0) FROM events", ())[0][0])

    def gaps(self) -> list[tuple[int, int]]:
        """The first and last of each stretch of missing ids. Nothing of ours deletes a row."""
        before = "SELECT lag(id, 1, 0) OVER (ORDER BY id) AS before, id FROM events"
        return self._query(f"SELECT before + 1, id - 1 FROM ({before}) WHERE id > before + 1", ())

    def damage(self) -> str | None:
        """What SQLite finds wrong, such as an index that would hide rows from other commands."""
        found = self._query("PRAGMA integrity_check(1)", ())[0][0]
        return None if found == "ok" else " ".join(found.split())


class ExclusiveJournal(Journal):
    """It opens only if no other command has the journal open, and keeps them out until closed."""

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        try:
            self._db.execute(f"PRAGMA busy_timeout = {_WAIT_MILLISECONDS}")
            self._db.executescript("PRAGMA locking_mode = EXCLUSIVE; BEGIN EXCLUSIVE; COMMIT")
        except sqlite3.Error as error:
            self.close()
            if error.sqlite_errorcode != sqlite3.SQLITE_BUSY:
                raise self._failure("open", error) from None
            raise HarnessoptError(
                "another harnessopt command is using this harness, so nothing was dropped"
            ) from None

    def rewrite(self, events: Iterable[Stored]) -> None:
        """Store new data for these events, all or none, and take them out of the cache."""
        self._query("BEGIN", ())
        for event in events:
            given = json.dumps(event.data), event.id
            self._query("UPDATE events SET data = ?, key = NULL WHERE id = ?", given)
        self._query("COMMIT", ())

    def shrink(self) -> None:
        self._query("VACUUM", ())
        self._query("PRAGMA wal_checkpoint(TRUNCATE)", ())

    def files(self) -> Iterator[Path]:
        return (path for path in (self.path, Path(f"{self.path}-wal")) if path.exists())
