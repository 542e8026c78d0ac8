"""Moving the write-ahead log into the map file on a thread of its own, so that `add` does not wait for the disk."""

import logging
import sqlite3
import threading
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from queue import Empty, SimpleQueue

from loopclosure.store import schema
from loopclosure.store.locks import exclusive

logger = logging.getLogger(__name__)

COMMITS_BETWEEN = 512
SECONDS_BETWEEN = 5.0  # About what a power cut can cost.
_PASSES_BESIDE_THE_WRITER = 3
_POLL_SECONDS, _MOST_POLLS = 1e-4, 2000


class Checkpointer:
    """The writer takes no lock here, so an interrupt cannot leave one held."""

    def __init__(self, writer: sqlite3.Connection, connect: Callable[[], sqlite3.Connection]) -> None:
        """The connections touch the file only after `start`, so until then they need no `stop`."""
        self._writer, self._copier, self._reader = writer, connect(), connect()
        self._commits = 0
        self._stopping = False
        self._wake: SimpleQueue[None] = SimpleQueue()
        self._resume: SimpleQueue[None] | None = None
        self._thread = threading.Thread(target=self._run, name="loopclosure-checkpoints", daemon=True)

    def start(self, settings: Iterable[str]) -> None:
        for setting in (*settings, "busy_timeout = 0"):
            self._copier.execute(f"PRAGMA {setting}").fetchall()
        self._thread.start()

    def await_turn(self) -> None:
        """Before each transaction."""
        if (resume := self._resume) is not None:
            resume.get()

    def committed(self) -> None:
        self._commits += 1
        if self._commits >= COMMITS_BETWEEN and self._wake.empty():
            self._wake.put(None)

    def stop(self) -> None:
        """May be repeated."""
        self._stopping = True
        self._wake.put(None)
        # The garbage collector may close a map from any thread, and inside any exclusive function.
        self._disconnect()
        if self._thread.is_alive() and threading.current_thread() is not self._thread:
            self._thread.join(1.0)

    @exclusive
    def _disconnect(self) -> None:
        self._reader.close()
        self._copier.close()

    def _run(self) -> None:
        while not self._stopping:
            with suppress(Empty):
                self._wake.get(timeout=SECONDS_BETWEEN)
            if self._commits:
                self._commits = 0
                try:
                    self._catch_up()
                except sqlite3.Error as error:
                    if not self._stopping:
                        logger.warning("the map's log cannot be moved into its file (%s); it is kept", error)

    @exclusive
    def _catch_up(self) -> None:
        # The log starts over only once it is wholly copied. Each pass leaves just what was written during it,
        # so the last one, which holds the writer back, has little or nothing to do.
        for _ in range(_PASSES_BESIDE_THE_WRITER):
            self._copy()
        resume: SimpleQueue[None] = SimpleQueue()
        self._resume = resume
        try:
            for _ in range(_MOST_POLLS):
                if not self._writer.in_transaction:
                    self._restart_log()
                    return
                time.sleep(_POLL_SECONDS)
        finally:
            self._resume = None
            resume.put(None)

    def _copy(self) -> bool:
        """Whether all of the log is now in the file.

        Up to 3.51.2, SQLite loses commits if the writer restarts the log just as a checkpoint begins (its "WAL-reset"
        bug). An open read rules that out: one that uses the log prevents the restart, and one that does not, the copy.
        """
        with self._reader:
            self._reader.execute("BEGIN")
            self._reader.execute("PRAGMA schema_version").fetchall()
            _, written, copied = self._copier.execute("PRAGMA wal_checkpoint(PASSIVE)").fetchone()
        return bool(written == copied)

    def _restart_log(self) -> None:
        """The first write after a whole copy restarts the log and waits for the disk. This one changes nothing."""
        if self._copy():
            with suppress(sqlite3.OperationalError):  # The writer was quicker.
                self._copier.execute(f"PRAGMA application_id = {schema.APPLICATION_ID}")
