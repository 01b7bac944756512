"""The SQLite file: one table of events, only ever appended to."""

import json
import sqlite3
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import Any, cast, overload

from harnessopt.core.disk import is_full
from harnessopt.core.errors import HarnessoptError
from harnessopt.core.journal.event import E, E_co, Event, Stored
from harnessopt.core.locks import locked
from harnessopt.core.secrets import OwnKeys

Kind = type[Event] | str  # a name serves where the class is not known, as for a feature's kind
FORMAT_VERSION = 1
IN_MEMORY = Path(":memory:")  # a journal that writes no file
_PAGE = 200
_SCHEMA = f"""
BEGIN IMMEDIATE;
CREATE TABLE IF NOT EXISTS events (
    id INTEGER PRIMARY KEY, time REAL NOT NULL, run TEXT NOT NULL,
    kind TEXT NOT NULL, key TEXT, data TEXT NOT NULL
);
CREATE INDEX IF NOT EXISTS events_by_key ON events (key) WHERE key IS NOT NULL;
CREATE INDEX IF NOT EXISTS events_by_kind ON events (kind, run);
PRAGMA user_version = {FORMAT_VERSION};
COMMIT;
"""


class Journal:
    """Safe to share between threads. An event is on disk when `append` returns."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.listeners: list[Callable[[Stored], None]] = []
        self._lock, self._keys = threading.RLock(), OwnKeys()
        try:
            path.parent.mkdir(0o700, parents=True, exist_ok=True)  # it holds the user's tasks
            self._db = sqlite3.connect(path, 30, isolation_level=None, check_same_thread=False)
            version = self._db.execute("PRAGMA user_version").fetchone()[0]
            if version > FORMAT_VERSION:
                raise HarnessoptError(f"{path}: journal version {version} needs a newer harnessopt")
            if version == 0:
                self._create()
        except (sqlite3.Error, OSError) as error:
            raise self._failure("open", error) from None

    def _create(self) -> None:
        """In turns: of two commands that begin together, SQLite would fail one and not wait."""
        lock = self.path.with_name("creating.lock")
        with nullcontext() if self.path == IN_MEMORY else locked(lock):
            self._db.execute("PRAGMA journal_mode = WAL")
            self._db.executescript(_SCHEMA)

    def _failure(self, verb: str, error: Exception) -> HarnessoptError:
        cause = "the disk is full" if is_full(self.path.parent) else error
        return HarnessoptError(f"{self.path}: cannot {verb} the journal ({cause})")

    def append(self, run: str, event: E, *, key: str | None = None) -> Stored[E]:
        """Store an event, and tell the listeners. `find` looks it up by `key`."""
        stored = self.append_raw(run, event.kind, event.payload(), key, type(event))
        return cast("Stored[E]", stored)

    def append_raw(
        self,
        run: str,
        kind: str,
        data: dict[str, Any],
        key: str | None = None,
        model: type[Event] | None = None,
    ) -> Stored:
        """Store a payload as it is. Outside `append`, for one that the journal itself held."""
        now, (data, text) = time.time(), self._keys.masked_json(data)
        with self._lock:
            (row,) = self._query(
                "INSERT INTO events (time, run, kind, key, data) VALUES (?,?,?,?,?)",
                (now, run, kind, key, text),
                inserting=True,
            )
            stored: Stored = Stored(row[0], now, run, kind, data, model)
            for listener in self.listeners:
                listener(stored)
        return stored

    @overload
    def events(self, *kinds: type[E], run: str | None = None) -> list[Stored[E]]: ...
    @overload
    def events(self, *kinds: Kind, run: str | None = None) -> list[Stored]: ...
    def events(self, *kinds: Kind, run: str | None = None) -> Sequence[Stored]:
        """Every event of these kinds, oldest first."""
        return self._select(*_of_kinds(kinds, run), kinds)

    @overload
    def stream(self, *kinds: type[E], run: str | None = None) -> Iterator[Stored[E]]: ...
    @overload
    def stream(self, *kinds: Kind, run: str | None = None) -> Iterator[Stored]: ...
    def stream(self, *kinds: Kind, run: str | None = None) -> Iterator[Stored]:
        """As `events`, for kinds that are too many to hold. No lock is held between pages."""
        condition, values = _of_kinds(kinds, run)
        ids = [row[0] for row in self._query(f"SELECT id FROM events WHERE {condition}", values)]
        for start in range(0, len(ids), _PAGE):
            page = ids[start : start + _PAGE]
            yield from self._select(f"id IN ({_marks(page)}) ORDER BY id", page, kinds)

    @overload
    def since(self, event_id: int, *kinds: type[E]) -> list[Stored[E]]: ...
    @overload
    def since(self, event_id: int, *kinds: Kind) -> list[Stored]: ...
    def since(self, event_id: int, *kinds: Kind) -> Sequence[Stored]:
        """The events of these kinds that came after this one."""
        condition, values = _of_kinds(kinds, None)
        return self._select(f"id > ? AND {condition}", (event_id, *values), kinds)

    def latest(self, kind: type[E_co] | str, run: str) -> Stored[E_co] | None:
        """The run's last event of this kind."""
        condition = "kind = ? AND run = ? ORDER BY id DESC LIMIT 1"
        return next(iter(self._select(condition, (_name(kind), run), [kind])), None)

    def find(self, key: str) -> Stored | None:
        """The latest event filed under `key`."""
        return next(iter(self._select("key = ? ORDER BY id DESC LIMIT 1", (key,))), None)

    def get(self, event_id: int) -> Stored | None:
        return next(iter(self._select("id = ?", (event_id,))), None)

    def _select(
        self, condition: str, values: Sequence[object], kinds: Sequence[Kind] = ()
    ) -> list[Stored[Any]]:
        models = {kind.kind: kind for kind in kinds if not isinstance(kind, str)}
        query = f"SELECT id, time, run, kind, data FROM events WHERE {condition}"
        return [
            Stored(number, at, str(run), str(kind), self._decoded(data), models.get(kind))
            for number, at, run, kind, data in self._query(query, values)
        ]

    def _decoded(self, text: str) -> Any:
        return json.loads(text)

    def _query(self, sql: str, values: Sequence[object], inserting: bool = False) -> list[Any]:
        try:
            with self._lock:
                cursor = self._db.execute(sql, values)
                return [(cursor.lastrowid,)] if inserting else cursor.fetchall()
        except sqlite3.Error as error:
            raise self._failure("use", error) from None

    def close(self) -> None:
        with self._lock:
            self._db.close()


def _marks(values: Sequence[object]) -> str:
    return ",".join("?" * len(values))


def _name(kind: Kind) -> str:
    return kind if isinstance(kind, str) else kind.kind


def _of_kinds(kinds: Sequence[Kind], run: str | None) -> tuple[str, Sequence[str]]:
    names = list(map(_name, kinds))
    condition = f"kind IN ({_marks(names)})" + (" AND run = ?" if run else "")
    return f"{condition} ORDER BY id", [*names, run] if run else names
