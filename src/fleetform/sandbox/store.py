"""JSON documents by collection, in SQLite: in memory, or in a folder that processes can share."""

import json
import sqlite3
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

Doc = dict[str, Any]

FORMAT = 1
FILE_NAME = "sandbox.sqlite"
TABLES = (
    "CREATE TABLE docs (seq INTEGER PRIMARY KEY AUTOINCREMENT, collection, id, born, body)",
    "CREATE UNIQUE INDEX docs_by_id ON docs (collection, id)",
    "CREATE INDEX docs_in_order ON docs (collection, seq)",
    "CREATE TABLE keys (collection, key, seq, PRIMARY KEY (collection, key, seq)) WITHOUT ROWID",
    "CREATE INDEX keys_by_doc ON keys (seq)",
    "CREATE TABLE counters (name PRIMARY KEY, value) WITHOUT ROWID",
    "CREATE TABLE events (seq INTEGER PRIMARY KEY, due, body)",
    "CREATE INDEX events_in_order ON events (due, seq)",
)
_encode = json.JSONEncoder(separators=(",", ":")).encode


class StoreError(Exception):
    """The data folder cannot be used. The message says why, and what to do."""


def _keep_private(folder: Path) -> None:
    """User data and metadata may hold secrets. SQLite gives new journals the database's mode."""
    folder.mkdir(parents=True, exist_ok=True)
    (folder / FILE_NAME).touch(0o600)
    for path in folder.glob(f"{FILE_NAME}*"):
        with suppress(FileNotFoundError):  # Another process has closed the journal.
            path.chmod(0o600)


class Store:
    """Use a store inside `transaction()`. The sandbox opens a transaction for each request.

    Reads return copies, so `put` a document back after changing it.
    """

    def __init__(self, folder: Path | None = None) -> None:
        self._lock = threading.RLock()
        self._indexes: dict[str, Callable[[Doc], Iterable[str]]] = {}
        place = str(folder / FILE_NAME) if folder else ":memory:"
        try:
            if folder:
                _keep_private(folder)
            self._db = sqlite3.connect(
                place, timeout=60, isolation_level=None, check_same_thread=False
            )
        except (OSError, sqlite3.Error) as error:
            raise StoreError(f"Cannot open {place}: {error}. Choose another folder.") from error
        try:
            self._prepare()
        except sqlite3.Error as error:
            self._db.close()
            raise StoreError(f"Cannot use {place}: {error}. Delete it to start afresh.") from error

    def _prepare(self) -> None:
        # SQLite does not wait for a lock while it changes the journal mode.
        for tries_left in reversed(range(200)):
            try:
                self._db.execute("PRAGMA journal_mode = WAL")
                break
            except sqlite3.OperationalError as error:
                if not tries_left or "locked" not in str(error):
                    raise
                time.sleep(0.02)
        # A commit reaches the kernel at once, which is enough to outlive a killed process.
        self._db.execute("PRAGMA synchronous = NORMAL")
        with self.transaction():
            found = self._db.execute("PRAGMA user_version").fetchone()[0]
            if found == 0:
                for statement in (*TABLES, f"PRAGMA user_version = {FORMAT}"):
                    self._db.execute(statement)
            elif found != FORMAT:
                raise sqlite3.DatabaseError(f"it has format {found}; this version reads {FORMAT}")

    def close(self) -> None:
        with self._lock:
            self._db.close()

    @contextmanager
    def transaction(self) -> Iterator[None]:
        """Excludes other threads and processes. An exception undoes the writes. May be nested."""
        with self._lock:
            nested = self._db.in_transaction
            self._db.execute("SAVEPOINT part" if nested else "BEGIN IMMEDIATE")
            try:
                yield
            except BaseException:
                if self._db.in_transaction:
                    self._db.execute("ROLLBACK TO part" if nested else "ROLLBACK")
                raise
            finally:
                if self._db.in_transaction:
                    self._db.execute("RELEASE part" if nested else "COMMIT")

    def index(self, collection: str, keys: Callable[[Doc], Iterable[str]]) -> None:
        """Names the keys that `find` knows a document by. Call it before the first `put`."""
        self._indexes[collection] = keys

    def get(self, collection: str, id: str) -> Doc | None:
        query = "SELECT body FROM docs WHERE collection = ? AND id = ?"
        row = self._db.execute(query, (collection, id)).fetchone()
        return json.loads(row[0]) if row else None

    def put(self, collection: str, id: str, doc: Doc, born: float | None = None) -> None:
        """Adds or replaces a document. A new one is born now, unless `born` says otherwise."""
        seq = self.position(collection, id)
        if seq is None:
            row = (collection, id, time.time() if born is None else born, _encode(doc))
            seq = self._db.execute("INSERT INTO docs VALUES (NULL, ?, ?, ?, ?)", row).lastrowid
        else:
            self._db.execute("UPDATE docs SET body = ? WHERE seq = ?", (_encode(doc), seq))
            self._db.execute("DELETE FROM keys WHERE seq = ?", (seq,))
        if keys := self._indexes.get(collection):
            rows = [(collection, key, seq) for key in set(keys(doc))]
            self._db.executemany("INSERT INTO keys VALUES (?, ?, ?)", rows)

    def delete(self, collection: str, id: str) -> None:
        seq = self.position(collection, id)
        self._db.execute("DELETE FROM docs WHERE seq = ?", (seq,))
        self._db.execute("DELETE FROM keys WHERE seq = ?", (seq,))

    def position(self, collection: str, id: str) -> int | None:
        """Where a document stands in the order of creation, for `scan(after=...)`."""
        query = "SELECT seq FROM docs WHERE collection = ? AND id = ?"
        row = self._db.execute(query, (collection, id)).fetchone()
        return row[0] if row else None

    def scan(
        self,
        collection: str,
        *,
        key: str | None = None,
        after: int | None = None,
        newest_first: bool = False,
        lag: float = 0.0,
    ) -> Iterator[Doc]:
        """Documents in order of creation, read as needed, less those younger than `lag` seconds."""
        if key is None:
            source, values = "docs AS t WHERE t.collection = ?", [collection]
        else:
            source = "keys AS t CROSS JOIN docs USING (seq) WHERE t.collection = ? AND key = ?"
            values = [collection, key]
        beyond, order, start = ("<", "DESC", 2**62) if newest_first else (">", "ASC", 0)
        query = (
            f"SELECT t.seq, body FROM {source} AND t.seq {beyond} ? AND born <= ?"
            f" ORDER BY t.seq {order} LIMIT ?"
        )
        latest = time.time() - lag if lag else float("inf")
        last, batch = start if after is None else after, 16
        while True:
            rows = self._db.execute(query, (*values, last, latest, batch)).fetchall()
            yield from (json.loads(body) for _, body in rows)
            if len(rows) < batch:
                return
            last, batch = rows[-1][0], 256

    def find(self, collection: str, key: str) -> list[Doc]:
        return list(self.scan(collection, key=key))

    def has(self, collection: str, key: str) -> bool:
        query = "SELECT 1 FROM keys WHERE collection = ? AND key = ? LIMIT 1"
        return self._db.execute(query, (collection, key)).fetchone() is not None

    def counter(self, name: str, add: int = 0) -> int:
        """A stored number that starts at 0. Returns its value after adding."""
        row = self._db.execute("SELECT value FROM counters WHERE name = ?", (name,)).fetchone()
        value: int = (row[0] if row else 0) + add
        if add:
            self._db.execute("REPLACE INTO counters VALUES (?, ?)", (name, value))
        return value

    def schedule(self, due: float, event: Doc) -> None:
        """Keeps an event until the time `due`. With `due_events`, this replaces timers."""
        self._db.execute("INSERT INTO events VALUES (NULL, ?, ?)", (due, _encode(event)))

    def due_events(self, now: float) -> Iterator[tuple[float, Doc]]:
        """Takes out the events due by `now`, earliest first, and any that they schedule in turn."""
        query = "SELECT seq, due, body FROM events WHERE due <= ? ORDER BY due, seq LIMIT 1"
        while row := self._db.execute(query, (now,)).fetchone():
            self._db.execute("DELETE FROM events WHERE seq = ?", (row[0],))
            yield row[1], json.loads(row[2])
