"""Moving the write-ahead log into the map file on a thread of its own, so that `add` does not wait for the disk."""

import logging
import sqlite3
import threading

logger = logging.getLogger(__name__)

COMMITS_BETWEEN = 512
SECONDS_BETWEEN = 5.0  # About what a power cut can cost.


class Checkpointer:
    """`write_lock` is held by the writer during each transaction."""

    def __init__(self, connection: sqlite3.Connection, write_lock: threading.Lock) -> None:
        self._connection = connection
        connection.execute("PRAGMA synchronous = NORMAL")
        connection.execute("PRAGMA wal_autocheckpoint = 0")
        self._write_lock = write_lock
        self._commits = 0
        self._stopping = False
        self._wake = threading.Event()
        self._thread = threading.Thread(target=self._run, name="loopclosure-checkpoints", daemon=True)
        self._thread.start()

    def committed(self) -> None:
        self._commits += 1
        if self._commits == COMMITS_BETWEEN:
            self._wake.set()

    def stop(self) -> None:
        self._stopping = True
        self._wake.set()
        if threading.current_thread() is not self._thread:  # The garbage collector may close a map from any thread.
            self._thread.join()

    def _run(self) -> None:
        while not self._stopping:
            self._wake.wait(SECONDS_BETWEEN)
            self._wake.clear()
            if self._commits and not self._stopping:
                self._commits = 0
                try:
                    self._catch_up()
                except sqlite3.Error as error:
                    logger.warning("the map's log cannot be moved into its file (%s); it is kept", error)
        self._connection.close()

    def _catch_up(self) -> None:
        # The log starts over only once it is wholly copied. Each pass leaves just what was written during it,
        # so the last one, which holds the writer back, has little or nothing to do.
        for _ in range(3):
            self._connection.execute("PRAGMA wal_checkpoint(PASSIVE)").fetchall()
        with self._write_lock:
            self._connection.execute("PRAGMA wal_checkpoint(PASSIVE)").fetchall()
            # The first write after that restarts the log and waits for the disk, so make one that changes nothing.
            (version,) = self._connection.execute("PRAGMA user_version").fetchone()
            self._connection.execute(f"PRAGMA user_version = {version}")
