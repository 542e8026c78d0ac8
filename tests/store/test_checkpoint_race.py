"""SQLite's "WAL-reset" race, forced: the writer commits just after a checkpoint has read the log's header."""

import _sqlite3
import ctypes
import sqlite3
import sys
from contextlib import closing, contextmanager

import pytest

from loopclosure.errors import MapError
from loopclosure.store import MapStore, checkpoints
from tests.store.helpers import add, stored_keys

SQLITE = ctypes.CDLL(getattr(_sqlite3, "__file__", None))
_SET_SYSTEM_CALL = 18  # In `sqlite3_vfs`, counted in pointers.

pytestmark = pytest.mark.skipif(
    sys.platform != "linux" or not hasattr(SQLITE, "sqlite3_vfs_find"), reason="needs SQLite's C interface"
)


@contextmanager
def at_the_next_unmapping(action):
    """A checkpoint unmaps its connection's view of the file just then, and SQLite lets tests hook the call."""
    signature = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.c_size_t)
    unmap, actions = signature(("munmap", ctypes.CDLL(None))), [action]

    @signature
    def hook(address, size):
        if actions:
            actions.pop()()
        return unmap(address, size)

    SQLITE.sqlite3_vfs_find.restype = ctypes.POINTER(ctypes.c_void_p)
    vfs = SQLITE.sqlite3_vfs_find(None)
    replace = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.c_char_p, ctypes.c_void_p)(vfs[_SET_SYSTEM_CALL])
    assert replace(vfs, b"munmap", hook) == 0
    try:
        yield
    finally:
        replace(vfs, b"munmap", None)
    assert not actions


def race(path, copier_and_checkpoint):
    with MapStore(path) as store:
        add(store, *range(1, 5))
        copier, checkpoint = copier_and_checkpoint(store)
        copier.execute("PRAGMA mmap_size = 100000000")
        copier.execute("SELECT * FROM vocabulary").fetchall()
        add(store, 5)
        store._db.first("PRAGMA wal_checkpoint(PASSIVE)")  # The next commit may now restart the log.
        with at_the_next_unmapping(lambda: add(store, 6)):
            checkpoint()
        add(store, *range(7, 20))
    assert stored_keys(path) == [*range(20)], "keyframes are lost"


@pytest.fixture(autouse=True)
def _no_timed_checkpoints(monkeypatch):
    monkeypatch.setattr(checkpoints, "SECONDS_BETWEEN", 1000)


def test_the_checkpointer_loses_nothing(path):
    race(path, lambda store: (store._db._checkpointer._copier, store._db._checkpointer._catch_up))


@pytest.mark.skipif(not (3, 31) <= sqlite3.sqlite_version_info < (3, 44), reason="later ones may have the fix")
def test_a_bare_checkpoint_does_lose_commits_in_that_race(path):
    with closing(sqlite3.connect(path)) as copier, pytest.raises((MapError, AssertionError), match=r"damaged|lost"):
        race(path, lambda _: (copier, lambda: copier.execute("PRAGMA wal_checkpoint(PASSIVE)").fetchall()))
