"""The SQLite connection of a map: opening, transactions, errors and closing."""

import ctypes
import logging
import os
import sqlite3
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, closing, contextmanager, nullcontext, suppress
from functools import partial
from pathlib import Path
from typing import Any, cast

from loopclosure.errors import MapError
from loopclosure.store import schema
from loopclosure.store.checkpoints import Checkpointer
from loopclosure.store.connecting import FAULTS, LOG_SETTINGS, SETTINGS, address_of, connect, format_of
from loopclosure.store.locks import FileLocks
from loopclosure.store.transaction import Transaction

logger = logging.getLogger(__name__)

_PAGES_PER_COPY_STEP = 1024
MOST_IN_MEMORY = 128 << 20  # Bytes.

_open_databases: set["Database"] = set()


class Database:
    """One connection, to a temporary map without a path. Its owner lets one thread use it at a time.

    Opening changes nothing. The first transaction turns the write-ahead log on, and closing turns it off,
    so that a map at rest is one plain file, which opens from a read-only folder too.

    An exception may fall on any line. So each step can be repeated, and is marked as done only once it is.
    """

    def __init__(self, path: Path | None, read_only: bool) -> None:
        self.path, self.read_only = path, read_only
        self.name = "the temporary map" if path is None else f"map {path}"
        self.file = None if path is None else Path(os.path.realpath(path))
        self.belongs_to_parent = False  # Only ever in a forked child.
        self._connection = connect(":memory:", *SETTINGS)
        self._locks: FileLocks | None = None
        self._checkpointer: Checkpointer | None = None
        self._cursors: set[sqlite3.Cursor] = set()
        self._watch: list[object] = []
        self._version = 0
        self._is_logging = self._must_end_log = self._is_closed = self._is_spilt = False
        self._may_spill, self._may_close = path is None, True

    @property
    def is_blank(self) -> bool:
        return self._version == 0

    @property
    def is_moved(self) -> bool:
        """Whether the map's name no longer leads to all that it holds."""
        return self._locks is not None and (self._locks.is_moved or self._locks.has_lost_log)

    def open(self, create: bool) -> None:
        """After an error, `close` must follow."""
        _open_databases.add(self)
        if self.path is None or self.file is None:
            return
        create = create and not self.read_only
        with self.translating():
            if self.file.exists() and not self.file.is_file():
                raise MapError(f"{self.path} is not a file, so it cannot be a map")
            if not create and not self.file.exists():
                raise MapError(f"{self.name} does not exist")
            if create:
                self.file.parent.mkdir(parents=True, exist_ok=True)
            self._use(connect(address_of(self.file, "mode=ro" if self.read_only else "mode=rwc"), *SETTINGS))
            self._locks = locks = FileLocks(self.file)
            self._lock(locks)
            had_log = Path(f"{self.file}-wal").exists()
            self._version = format_of(self._connection, self.path)
            if self._uses_log() and not self.read_only:
                locks.protect_log()
            if self._uses_log() and not had_log:
                logger.warning("%s was never closed and its -wal file is missing, so it may lack keyframes", self.name)
        if self.is_blank and not create:
            raise MapError(f"{self.path} is empty, and not a map")
        self._must_end_log = not self.read_only  # A killed writer's log counts too.

    def _use(self, connection: sqlite3.Connection) -> None:
        self._connection, previous = connection, self._connection
        previous.close()

    def _lock(self, locks: FileLocks) -> None:
        locks.hold()
        if not self.read_only and locks.is_inherited:
            raise self._forked()
        if not self.read_only and not locks.exclude_writers():
            raise MapError(f"{self.name} is in use by another writer; close that, or open it read-only")
        if locks.has_foreign_log():
            raise MapError(
                f"{self.file}-wal is the log of an earlier file of that name, and would damage {self.name}; "
                "move it away, or delete it if you have restored a backup"
            )

    def damage(self, what: str) -> MapError:
        return MapError(f"{self.name} is damaged: {what}. `loopclosure map reindex` copies what is whole to a new file")

    def _forked(self) -> MapError:
        return MapError(
            f"{self.name} was open when this process was forked, so only its parent may write it; "
            "open it after the fork, or start processes with 'spawn'"
        )

    def require_usable(self) -> None:
        if self.belongs_to_parent:
            raise self._forked()
        if self._is_closed:
            raise MapError(f"{self.name} is closed")

    def _translated(self, error: Exception) -> MapError:
        self.require_usable()
        if isinstance(error, sqlite3.OperationalError | sqlite3.IntegrityError | sqlite3.ProgrammingError | OSError):
            hint = " (is the disk full?)" if "I/O" in str(error) else ""
            hint += " (another program is in a long read or write; try again)" if "is locked" in str(error) else ""
            return MapError(f"cannot use {self.name}: {error}{hint}")
        if "not a database" in str(error):
            return MapError(f"{self.path} is not a map, or its start is damaged")
        return MapError(f"{self.name} is damaged: {error}")

    @contextmanager
    def translating(self) -> Iterator[None]:
        try:
            yield
        except (*FAULTS, OSError) as error:
            raise self._translated(error) from error

    def run(self, statement: str, values: tuple[Any, ...] = ()) -> None:
        try:
            self._connection.execute(statement, values)
        except (sqlite3.Error, UnicodeDecodeError) as error:
            raise self._translated(error) from error

    def rows(self, query: str, values: tuple[Any, ...] = (), decode: Callable[[Any], Any] = tuple) -> Iterator[Any]:
        """Rows that are still unread when a transaction begins are lost."""
        try:
            self._cursors.add(cursor := self._connection.cursor())
            try:
                yield from map(decode, cursor.execute(query, values))
            finally:
                self._end_read(cursor)
        except FAULTS as error:
            raise self._translated(error) from error

    def first(self, query: str, values: tuple[Any, ...] = (), decode: Callable[[Any], Any] = tuple) -> Any:
        """The first row, or None."""
        try:
            row = self._connection.execute(query, values).fetchone()
            return None if row is None else decode(row)
        except FAULTS as error:
            raise self._translated(error) from error

    def _end_read(self, cursor: sqlite3.Cursor) -> None:
        """A traceback keeps a half-read cursor alive, and its old view of the file would bar every write."""
        with suppress(sqlite3.ProgrammingError):  # Its connection is closed.
            cursor.close()
        self._cursors.discard(cursor)

    def _end_reads(self) -> None:
        for cursor in list(self._cursors):
            self._end_read(cursor)

    def _block(self, begin: Callable[[], object], commit: Callable[[], object]) -> AbstractContextManager[None]:
        return cast(AbstractContextManager[None], Transaction(self._connection, begin, commit, self._watch))

    def snapshot(self, brief: bool) -> AbstractContextManager[None]:
        """The block reads the map as of one moment, whatever a writer beside it does.

        Holding a map that has no log yet makes a starting writer wait, so only a `brief` block does that.
        """
        if not self.read_only or self._connection.in_transaction:
            return nullcontext()
        if not brief:
            self.first("PRAGMA schema_version")  # Notices a log that has been turned on since the last read.
            if not self._uses_log():
                return nullcontext()
        return self._block(partial(self.run, "BEGIN"), partial(self.run, "COMMIT"))

    def transaction(self) -> AbstractContextManager[None]:
        """All of the block is stored, or none of it. The first one also brings the tables up to date."""
        self.require_usable()
        if self.read_only:
            raise MapError(f"{self.name} is open read-only")
        if self._connection.in_transaction:
            raise RuntimeError("transactions do not nest")
        if self.is_moved:
            raise MapError(
                f"{self.name} or its -wal file was moved or deleted while open, so a kill would lose new keyframes; "
                "backup() still saves all that it holds"
            )
        if self._cursors:
            self._end_reads()
        if self.file is not None and not self._is_logging and not self.is_blank:
            with self.translating():
                self._start_log(self.file)
        if self._may_spill and self.first("PRAGMA page_count")[0] * schema.PAGE_BYTES > MOST_IN_MEMORY:
            self._spill()
        return self._block(self._begin, self._commit)

    def _begin(self) -> None:
        if self._checkpointer is not None:
            self._checkpointer.await_turn()
        self.run("BEGIN IMMEDIATE")
        if self._version < schema.FORMAT_VERSION:
            for statement in schema.upgrade(self.first("PRAGMA user_version")[0]):
                self.run(statement)

    def _commit(self) -> None:
        if self._checkpointer is not None:
            self._checkpointer.committed()
        self.run("COMMIT")
        self._version = schema.FORMAT_VERSION

    def _spill(self) -> None:
        """Move a map from memory to a nameless file. One with a cache this large would slow each commit instead."""
        file = connect("")
        try:
            self._connection.backup(file)
            file.execute("PRAGMA journal_mode = MEMORY")
            file.execute("PRAGMA secure_delete = OFF")
        except sqlite3.Error as error:
            logger.warning("the map stays in memory, since no temporary file can be written (%s)", error)
            file.close()
        else:
            self._is_spilt = True
            self._watch.clear()
            self._use(file)
        self._may_spill = False

    def _uses_log(self) -> bool:
        return bool(self.first("PRAGMA journal_mode") == ("wal",))

    def _start_log(self, file: Path) -> None:
        assert self._locks is not None
        if self._checkpointer is not None:
            self._checkpointer.stop()
        for setting in LOG_SETTINGS:
            self.first(f"PRAGMA {setting}")
        # Switching changes only the header. A journal for that, left by a kill, would shut readers out.
        if not self._uses_log():
            self.first("PRAGMA journal_mode = OFF")
        if self.first("PRAGMA journal_mode = WAL") != ("wal",):
            raise MapError(f"cannot write {self.name}: its file system does not support SQLite's write-ahead log")
        self.first("PRAGMA schema_version")  # The first read makes the log's files.
        self._locks.protect_log()
        self._checkpointer = Checkpointer(self._connection, partial(connect, address_of(file, "mode=rw"), *SETTINGS))
        self._checkpointer.start(LOG_SETTINGS)
        self._is_logging = True

    def copy_to(self, target: Path) -> None:
        """Write the map, as of one moment, into a new file of its own."""

        def pin_once_logged(*_: int) -> None:
            # Each of a writer's commits would start the copy again. Steps let such a writer, and Ctrl-C, in.
            self.first("PRAGMA schema_version")
            if self.read_only and not self._connection.in_transaction and self._uses_log():
                self.run("BEGIN")
                self.first("PRAGMA schema_version")

        self.require_usable()
        try:
            with closing(connect(address_of(target, "mode=rwc"), "journal_mode = OFF")) as copy:
                with self._block(begin=pin_once_logged, commit=self._connection.rollback):
                    self._connection.backup(copy, pages=_PAGES_PER_COPY_STEP, progress=pin_once_logged)
                copy.execute("PRAGMA schema_version").fetchall()
                copy.execute("PRAGMA journal_mode = OFF").fetchall()  # The copied header says that it has a log.
        except FAULTS as error:
            raise MapError(f"cannot copy {self.name} into {target.parent}: {error}") from error

    def close(self) -> None:
        """May be repeated."""
        try:
            self._close()
        except BaseException:
            self._close()
            raise

    def _close(self) -> None:
        self._is_closed = True
        if self._checkpointer is not None:
            self._checkpointer.stop()
        if self._may_close:
            self._end_reads()
            if self._must_end_log:
                self._end_log()
                self._must_end_log = False
            self._watch.clear()
            self._connection.close()
        if self._locks is not None:
            self._locks.release()
        _open_databases.discard(self)

    def _end_log(self) -> None:
        assert self._locks is not None
        try:
            if self._connection.execute("PRAGMA journal_mode").fetchone() == ("wal",):
                self._connection.execute("PRAGMA wal_checkpoint(PASSIVE)").fetchall()
                if not self._locks.is_moved:  # Else a log of that name may be another map's by now.
                    self._locks.stop_protecting_log()
                    self._connection.execute("PRAGMA busy_timeout = 0")
                    self._connection.execute("PRAGMA journal_mode = OFF").fetchall()
        except sqlite3.Error as error:
            logger.warning("%s is whole only together with its -wal file, if any (%s)", self.name, error)

    def leave_to_parent(self) -> None:
        """In a forked child. A map in memory is now the child's own copy, and a reader can do no harm."""
        if self.file is None and not self._is_spilt:
            return
        # Even closing a connection may remove the parent's log, so they must outlive the interpreter's clean-up.
        ctypes.pythonapi.Py_IncRef(ctypes.py_object((self._connection, self._checkpointer, list(self._cursors))))
        self._checkpointer, self._may_close = None, False
        if not self.read_only:
            self.belongs_to_parent, self._connection = True, sqlite3.connect(":memory:", check_same_thread=False)
            self._connection.close()


def _after_fork() -> None:
    for database in list(_open_databases):
        database.leave_to_parent()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
