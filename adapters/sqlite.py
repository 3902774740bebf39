"""A state in a folder: one SQLite file, and a lock that names its owner."""

import os
import socket
import sqlite3
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

from streambandit.errors import StateError, StateLockedError
from streambandit.runtime.store import Entry, Rejection
from streambandit.runtime.urls import local_path

FILE_NAME = "state.sqlite"

_SETUP = """
PRAGMA page_size = 16384;
PRAGMA journal_mode = WAL;
PRAGMA synchronous = FULL;
PRAGMA journal_size_limit = 67108864;
BEGIN;
CREATE TABLE IF NOT EXISTS journal (
    number INTEGER PRIMARY KEY, time REAL NOT NULL, is_setup INTEGER NOT NULL,
    head BLOB NOT NULL, body BLOB NOT NULL);
CREATE INDEX IF NOT EXISTS setups ON journal (number) WHERE is_setup;
CREATE TABLE IF NOT EXISTS rejections (
    number INTEGER NOT NULL, time REAL NOT NULL, source TEXT NOT NULL, position TEXT NOT NULL,
    cause TEXT NOT NULL, line BLOB NOT NULL);
CREATE TABLE IF NOT EXISTS snapshots (
    slot INTEGER NOT NULL, name TEXT NOT NULL, data BLOB NOT NULL, UNIQUE (slot, name));
COMMIT;
"""


class SqliteStore:
    def __init__(self, folder: Path, *, write: bool) -> None:
        self.name = str(folder)
        path = folder / FILE_NAME
        with self._translated(), ExitStack() as stack:
            if write:
                # Contexts can be personal data.
                folder.mkdir(mode=0o700, parents=True, exist_ok=True)
                stack.enter_context(closing(_lock(folder)))
            elif not path.is_file():
                raise StateError(f"there is no state in {folder}")
            self._db = stack.enter_context(closing(_connect(path)))
            self._db.executescript(_SETUP if write else "PRAGMA query_only = ON")
            if not write:
                self._db.execute("BEGIN")
                self.last()  # fixes the moment that this reader sees
            self._resources = stack.pop_all()

    def append(self, entry: Entry, rejections: Sequence[Rejection]) -> None:
        # A lone statement is its own transaction, and gives up the GIL once rather than three times.
        with self._transaction() if rejections else self._translated():
            self._db.execute("INSERT INTO journal VALUES (?, ?, ?, ?, ?)", entry)
            if rejections:
                rows = ((entry.number, *rejection) for rejection in rejections)
                self._db.executemany("INSERT INTO rejections VALUES (?, ?, ?, ?, ?, ?)", rows)

    def last(self) -> Entry | None:
        return next(iter(self._entries("ORDER BY number DESC LIMIT 1")), None)

    def entries(self, after: int) -> Iterator[Entry]:
        # One query each, because an open cursor would keep the write-ahead log from being reused.
        while found := self._entries("WHERE number > ? ORDER BY number LIMIT 1", after):
            after = found[0].number
            yield found[0]

    def setups(self) -> list[Entry]:
        return self._entries("WHERE is_setup ORDER BY number")

    def rejections(self) -> Iterator[Rejection]:
        with self._translated():
            query = "SELECT time, source, position, cause, line FROM rejections ORDER BY rowid"
            yield from map(Rejection._make, self._db.execute(query))

    def prune(self, through: int) -> None:
        with self._transaction():
            self._db.execute("DELETE FROM journal WHERE number <= ? AND NOT is_setup", (through,))
            self._db.execute("DELETE FROM rejections WHERE number <= ?", (through,))

    def save(self, slot: int, parts: Iterable[tuple[str, bytes]], *, clear: bool) -> None:
        with self._transaction():
            if clear:
                self._db.execute("DELETE FROM snapshots WHERE slot = ?", (slot,))
            upsert = "INSERT INTO snapshots VALUES (?, ?, ?) ON CONFLICT DO UPDATE SET data = excluded.data"
            for name, data in parts:
                self._db.execute(upsert, (slot, name, data))

    def part(self, slot: int, name: str) -> bytes | None:
        with self._translated():
            query = "SELECT data FROM snapshots WHERE slot = ? AND name = ?"
            return next((data for (data,) in self._db.execute(query, (slot, name)).fetchall()), None)

    def close(self) -> None:
        with self._translated():
            self._resources.close()

    def _entries(self, clause: str, *values: int) -> list[Entry]:
        with self._translated():
            rows = self._db.execute(f"SELECT * FROM journal {clause}", values).fetchall()
        return [
            Entry(number, time, bool(is_setup), head, body) for number, time, is_setup, head, body in rows
        ]

    @contextmanager
    def _transaction(self) -> Iterator[None]:
        with self._translated(), self._db:
            self._db.execute("BEGIN IMMEDIATE")
            yield

    @contextmanager
    def _translated(self) -> Iterator[None]:
        try:
            yield
        except (sqlite3.Error, OSError) as error:
            raise StateError(f"cannot use the state in {self.name}: {error}") from error


def open_store(url: str, *, write: bool) -> SqliteStore:
    return SqliteStore(local_path(url), write=write)


def _connect(path: Path, timeout: float = 30) -> sqlite3.Connection:
    return sqlite3.connect(path, timeout, isolation_level=None, check_same_thread=False)


def _lock(folder: Path) -> sqlite3.Connection:
    """An open transaction on a second database: a lock that works everywhere, and dies with its process."""
    lock, owner = _connect(folder / "lock", timeout=0), folder / "owner"
    try:
        lock.executescript("PRAGMA journal_mode = OFF; BEGIN EXCLUSIVE")
        owner.write_text(f"process {os.getpid()} on {socket.gethostname()}")
    except BaseException as error:
        lock.close()
        if getattr(error, "sqlite_errorcode", None) != sqlite3.SQLITE_BUSY:
            raise
        holder = owner.read_text() if owner.exists() else "another process"
        raise StateLockedError(f"the state in {folder} is in use by {holder}") from None
    return lock
