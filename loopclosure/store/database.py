"""The SQLite connection of a map: opening, locking, transactions and errors."""

import logging
import os
import sqlite3
import struct
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path
from typing import Any

from loopclosure.errors import MapError
from loopclosure.store import schema
from loopclosure.store.checkpoints import Checkpointer

logger = logging.getLogger(__name__)

# What SQLite raises, and what decoding a damaged row does.
_FAULTS = (sqlite3.Error, struct.error, ValueError, TypeError, KeyError, IndexError)
_BUSY_SECONDS = 5.0
MOST_IN_MEMORY = 128 << 20  # Bytes.


def _connect(path: Path, options: str, timeout: float = _BUSY_SECONDS) -> sqlite3.Connection:
    address = f"{path.absolute().as_uri()}?{options}"
    return sqlite3.connect(address, timeout, isolation_level=None, check_same_thread=False, uri=True)


def is_map(path: Path | str) -> bool:
    """Whether a file is marked as a map, even a damaged one."""
    if not Path(path).is_file():
        return False
    # Asked of SQLite, since closing the file any other way would drop the locks that this process holds on it.
    with suppress(sqlite3.Error), closing(_connect(Path(path), "immutable=1")) as connection:
        connection.execute("PRAGMA writable_schema = ON")  # Read the header of a cut file too.
        return bool(connection.execute("PRAGMA application_id").fetchone()[0] == schema.APPLICATION_ID)
    return False


class Database:
    """One connection, to a temporary map without a path. Its owner lets one thread use it at a time.

    Opening changes nothing. The first transaction turns the write-ahead log on, and closing turns it off,
    so that a map at rest is one plain file, which opens from a read-only folder too.
    """

    def __init__(self, path: Path | None, read_only: bool, create: bool) -> None:
        self.path, self.read_only = path, read_only
        self.name = "the temporary map" if path is None else f"map {path}"
        self._write_lock = threading.Lock()
        self._checkpointer: Checkpointer | None = None
        self._closed, self._may_spill = False, path is None
        with ExitStack() as resources, self.translating():
            had_log = path is not None and Path(f"{os.path.realpath(path)}-wal").exists()
            self._connection = self._open(create and not read_only, resources)
            self._version = self._identify()
            if self._uses_log() and not had_log:
                logger.warning("%s was never closed and its -wal file is missing, so it may lack keyframes", self.name)
            if self.is_blank and (read_only or not create):
                raise MapError(f"{path} is empty, and not a map")
            self._resources = resources.pop_all()

    @property
    def is_blank(self) -> bool:
        return self._version == 0

    def _open(self, create: bool, resources: ExitStack) -> sqlite3.Connection:
        if self.path is None:
            connection = sqlite3.connect(":memory:", isolation_level=None, check_same_thread=False)
        else:
            self._file = Path(os.path.realpath(self.path))
            if self._file.exists() and not self._file.is_file():
                raise MapError(f"{self.path} is not a file, so it cannot be a map")
            if not create and not self._file.exists():
                raise MapError(f"{self.name} does not exist")
            if not self.read_only:
                self._file.parent.mkdir(parents=True, exist_ok=True)
                self._exclude_other_writers(resources)
            connection = _connect(self._file, "mode=ro" if self.read_only else "mode=rwc")
        resources.callback(connection.close)
        connection.execute("PRAGMA trusted_schema = OFF")
        connection.execute("PRAGMA secure_delete = OFF")
        connection.execute(f"PRAGMA page_size = {schema.PAGE_BYTES}")
        return connection

    def _exclude_other_writers(self, resources: ExitStack) -> None:
        """SQLite's lock on an empty file beside the map: it holds between threads too, and dies with the process."""
        lock_file = self._file.with_name(self._file.name + "-lock")
        lock = resources.enter_context(closing(_connect(lock_file, "mode=rwc", timeout=0)))
        try:
            lock.execute("PRAGMA journal_mode = OFF")
            lock.execute("BEGIN EXCLUSIVE")
        except sqlite3.OperationalError as error:
            if "locked" not in str(error):
                raise
            raise MapError(f"{self.name} is in use by another writer; close that, or open it read-only") from None
        resources.callback(_remove, lock_file)

    def _identify(self) -> int:
        """The format's version, or 0 for a database with nothing in it. Refuses what this release cannot read."""
        mark, version, tables = (
            self._connection.execute(question).fetchone()[0]
            for question in ("PRAGMA application_id", "PRAGMA user_version", "SELECT count(*) FROM sqlite_master")
        )
        if not (mark or version or tables):
            # SQLite takes a file of one byte for an empty one.
            if self.path is not None and self._file.stat().st_size:
                raise MapError(f"{self.path} is not a map")
            return 0
        if mark != schema.APPLICATION_ID:
            raise MapError(f"{self.path} is another program's SQLite database, and not a map")
        if version > schema.FORMAT_VERSION:
            raise MapError(
                f"{self.name} has format {version}, newer than this release's {schema.FORMAT_VERSION}; "
                "upgrade loopclosure"
            )
        if version < 1:
            raise MapError(f"{self.name} is damaged: its format is {version}")
        return int(version)

    def damage(self, what: str) -> MapError:
        return MapError(f"{self.name} is damaged: {what}. `loopclosure map reindex` copies what is whole to a new file")

    def _translated(self, error: Exception) -> MapError:
        if self._closed:
            return MapError(f"{self.name} is closed")
        if isinstance(error, sqlite3.OperationalError | sqlite3.IntegrityError | OSError):
            hint = " (is the disk full?)" if "I/O" in str(error) else ""
            return MapError(f"cannot use {self.name}: {error}{hint}")
        if "not a database" in str(error):
            return MapError(f"{self.path} is not a map, or its start is damaged")
        return MapError(f"{self.name} is damaged: {error}")

    @contextmanager
    def translating(self) -> Iterator[None]:
        try:
            yield
        except (sqlite3.Error, OSError) as error:
            raise self._translated(error) from error

    def run(self, statement: str, values: tuple[Any, ...] = ()) -> None:
        try:
            self._connection.execute(statement, values)
        except sqlite3.Error as error:
            raise self._translated(error) from error

    def rows(self, query: str, values: tuple[Any, ...] = (), decode: Callable[[Any], Any] = tuple) -> Iterator[Any]:
        try:
            yield from map(decode, self._connection.execute(query, values))
        except _FAULTS as error:
            raise self._translated(error) from error

    def first(self, query: str, values: tuple[Any, ...] = (), decode: Callable[[Any], Any] = tuple) -> Any:
        """The first row, or None."""
        try:
            row = self._connection.execute(query, values).fetchone()
            return None if row is None else decode(row)
        except _FAULTS as error:
            raise self._translated(error) from error

    @contextmanager
    def transaction(self) -> Iterator[None]:
        """All of the block is stored, or none of it. The first one also brings the tables up to date."""
        if self.read_only:
            raise MapError(f"{self.name} is open read-only")
        if self.path is not None and self._checkpointer is None and not self.is_blank:
            with self.translating():
                self._start_log()
        if self._may_spill and self.first("PRAGMA page_count")[0] * schema.PAGE_BYTES > MOST_IN_MEMORY:
            self._spill()
        with self._write_lock:
            try:
                self.run("BEGIN IMMEDIATE")
                if self._version < schema.FORMAT_VERSION:
                    for statement in schema.upgrade(self.first("PRAGMA user_version")[0]):
                        self.run(statement)
                yield
                self.run("COMMIT")
            except BaseException:
                with suppress(sqlite3.Error):
                    self._connection.rollback()
                raise
        self._version = schema.FORMAT_VERSION
        if self._checkpointer is not None:
            self._checkpointer.committed()

    def _spill(self) -> None:
        """Move a map from memory to a nameless file. One with a cache this large would slow each commit instead."""
        self._may_spill = False
        file = self._resources.enter_context(
            closing(sqlite3.connect("", isolation_level=None, check_same_thread=False))
        )
        try:
            self._connection.backup(file)
            file.execute("PRAGMA journal_mode = MEMORY")
            file.execute("PRAGMA secure_delete = OFF")
        except sqlite3.Error as error:
            logger.warning("the map stays in memory, since no temporary file can be written (%s)", error)
            file.close()
        else:
            self._connection.close()
            self._connection = file

    def _uses_log(self) -> bool:
        return bool(self._connection.execute("PRAGMA journal_mode").fetchone() == ("wal",))

    def _start_log(self) -> None:
        # A commit then reaches the operating system, which is enough to survive a kill, without waiting for the disk.
        self.first("PRAGMA synchronous = NORMAL")
        self.first("PRAGMA wal_autocheckpoint = 0")
        # Switching changes only the header. A journal for that, left by a kill, would shut readers out.
        if not self._uses_log():
            self.first("PRAGMA journal_mode = OFF")
        if self.first("PRAGMA journal_mode = WAL") != ("wal",):
            raise MapError(f"cannot write {self.name}: its file system does not support SQLite's write-ahead log")
        self._checkpointer = Checkpointer(_connect(self._file, "mode=rw"), self._write_lock)

    def close(self) -> None:
        if self._closed:
            return
        self._closed = True
        with self._resources:
            if self._checkpointer is not None:
                self._checkpointer.stop()
            try:
                if not self.read_only and self._uses_log():  # A killed writer's log counts too.
                    self._connection.execute("PRAGMA wal_checkpoint(PASSIVE)").fetchall()
                    self._connection.execute("PRAGMA busy_timeout = 0")
                    self._connection.execute("PRAGMA journal_mode = OFF").fetchall()
            except sqlite3.Error as error:
                logger.warning("%s is whole only together with its -wal file, if any (%s)", self.name, error)


def _remove(path: Path) -> None:
    with suppress(OSError):  # Windows cannot remove an open file, and a lock file that stays does no harm.
        path.unlink()
