"""An exception on each line of the store in turn, with its traceback kept alive, as a debugger or a REPL keeps it."""

import inspect
import itertools
import shutil
import sqlite3
import sys
import threading
from contextlib import closing
from pathlib import Path

import pytest

from loopclosure import store as package
from loopclosure.store import MapStore, database
from tests.store import helpers
from tests.store.helpers import add, stored_keys

WATCHED = (str(Path(package.__file__).parent), helpers.__file__)


def interrupted(action, line):
    """The exception that was raised on that line of the action, or None if it has fewer."""
    lines = itertools.count()

    def trace(frame, event, _):
        is_entry = event == "call" and not frame.f_code.co_flags & inspect.CO_GENERATOR
        if (is_entry or event == "line") and next(lines) == line:
            raise KeyboardInterrupt
        return trace

    before = sys.gettrace()
    sys.settrace(lambda frame, *more: trace(frame, *more) if frame.f_code.co_filename.startswith(WATCHED) else None)
    try:
        action()
    except KeyboardInterrupt as error:
        return error
    finally:
        sys.settrace(before)
    assert next(lines) <= line, "the interrupt was swallowed"
    return None


def in_another_thread(action):
    results = []
    thread = threading.Thread(target=lambda: results.append(action()), daemon=True)
    thread.start()
    thread.join(30)
    assert results


def copies(path):
    for line in itertools.count():
        yield line, shutil.copy(path, path.with_name(f"{line}.db"))


def read_and_add(store, key):
    assert sum(1 for _ in store.keyframes())
    add(store, key)


def test_in_a_write(path):
    with MapStore(path) as store:
        add(store, 1)
        for line in itertools.count():
            key, count = 2 * line + 2, len(store)
            error = interrupted(lambda key=key: add(store, key), line)
            assert not store._db._connection.in_transaction
            assert len(store) - count == (store.attachment(key, "name") is not None)
            in_another_thread(lambda key=key: add(store, key + 1))
            if error is None:
                break
        assert line > 50 and len(stored_keys(path)) == len(store)


@pytest.mark.slow
def test_in_the_first_write_which_turns_the_log_on(path):
    for line, copy in copies(path):
        with MapStore(copy) as store:
            error = interrupted(lambda store=store: read_and_add(store, 1), line)
            assert not store._db._connection.in_transaction
            keys = [keyframe.key for keyframe in store.keyframes()]
            assert keys == stored_keys(copy) and keys in ([0], [0, 1])
            in_another_thread(lambda store=store: add(store, 3))
            with closing(sqlite3.connect(copy)) as other:  # As the checkpointer does; an unfinished read goes stale.
                other.execute("PRAGMA user_version = 2")
            add(store, 4)
        assert stored_keys(copy) == [*keys, 3, 4] and list(path.parent.glob(f"{line}.db*")) == [copy]
        if error is None:
            break
    assert line > 100


def test_a_half_read_cursor_does_not_bar_the_next_write(path):
    with MapStore(path) as store:
        add(store, 1, 2)
        next(unfinished := store.keyframes())
        with closing(sqlite3.connect(path)) as other:
            other.execute("PRAGMA user_version = 2")
        add(store, 3)
        del unfinished
    assert stored_keys(path) == [0, 1, 2, 3]


def test_in_reading_rows(path):
    with MapStore(path) as store:
        add(store, 1, 2)
        for line in range(30):
            error = interrupted(lambda: list(store.keyframes()), line)
            with closing(sqlite3.connect(path)) as other:
                other.execute("PRAGMA user_version = 2")
            add(store, 3 + line)
            assert error is not None


@pytest.mark.slow
def test_in_opening(path):
    for line in itertools.count():
        opened = []
        error = interrupted(lambda opened=opened: opened.append(MapStore(path)), line)
        for store in opened:
            store.close()
        in_another_thread(lambda: MapStore(path).close())
        assert list(path.parent.iterdir()) == [path]
        if error is None:
            break
    assert line > 50 and stored_keys(path) == [0]


@pytest.mark.slow
def test_in_closing(path):
    for line in itertools.count():
        add(store := MapStore(path), line + 1)
        error = interrupted(store.close, line)
        store.close()
        assert list(path.parent.iterdir()) == [path]
        if error is None:
            break
    assert line > 30 and stored_keys(path) == [*range(line + 2)]


def test_in_a_temporary_map_that_moves_to_disk(small_vocabulary, monkeypatch):
    for line in itertools.count():
        monkeypatch.undo()
        with MapStore(None, create=True) as store:
            store.initialise(small_vocabulary, 0)
            monkeypatch.setattr(database, "MOST_IN_MEMORY", 0)
            error = interrupted(lambda store=store: add(store, 0), line)
            add(store, 1)
            store.check()
            assert store.keyframe(0, 1) and store._db._is_spilt
        if error is None:
            break
    assert line > 30


@pytest.mark.slow
def test_in_a_backup(path, tmp_path):
    with MapStore(path) as store:
        for line in itertools.count():
            add(store, line + 1)
            copy = tmp_path / "backups" / "copy.db"
            error = interrupted(lambda copy=copy: store.backup(copy), line)
            if copy.exists():
                assert stored_keys(copy) == [*range(line + 2)]
                copy.unlink()
            if error is None:
                break
    assert line > 100 and stored_keys(path) == [*range(line + 2)]
