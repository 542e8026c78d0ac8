"""A live map beside copies, links, forks, other programs and people who move its files."""

import gc
import multiprocessing
import os
import random
import resource
import shutil
import signal
import sys
import threading

import pytest

from loopclosure import LoopClosureError
from loopclosure.errors import MapError, OutputError
from loopclosure.store import MapStore, checkpoints, database, is_map, locks
from tests.store.helpers import add, elsewhere, stored_keys
from tests.support import run_cli

pytestmark = pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
FORK = multiprocessing.get_context("fork")
on_linux = pytest.mark.skipif(sys.platform != "linux", reason="needs locks that belong to one descriptor")

VISIT = "c = sqlite3.connect(sys.argv[1]); print(c.execute('SELECT count(*) FROM keyframes').fetchone()[0]); c.close()"


def in_child(function):
    child = FORK.Process(target=function)
    child.start()
    child.join()
    return child.exitcode


@pytest.fixture
def another_writer():
    """Tries to open a map, from a process that was forked before anything was open."""
    ours, theirs = FORK.Pipe()

    def serve():
        while path := theirs.recv():
            try:
                MapStore(path).close()
                theirs.send("opened")
            except MapError as error:
                theirs.send(str(error))

    child = FORK.Process(target=serve)
    child.start()
    yield lambda path: ours.send(path) or ours.recv()
    ours.send(None)
    child.join()


@on_linux
@pytest.mark.parametrize("after_a_kill", [False, True])
def test_copying_the_folder_lets_nobody_remove_the_log(path, another_writer, after_a_kill):
    def map_and_die():
        store = MapStore(path)
        if not after_a_kill:
            add(store, 1)
        shutil.copytree(path.parent, path.parent.with_name("copy"))
        assert "another writer" in another_writer(path)
        assert elsewhere(VISIT, path) == "2"
        add(store, *range(2, 60))
        assert elsewhere(VISIT, path) == "60"
        os.kill(os.getpid(), signal.SIGKILL)

    if after_a_kill:
        in_child(lambda: add(store := MapStore(path), 1) or os._exit(len(store)))
    assert in_child(map_and_die) == -signal.SIGKILL
    assert stored_keys(path) == [*range(60)]


@on_linux
def test_a_writer_is_refused_under_a_hard_link_and_without_the_lock_file(path, another_writer):
    os.link(path, link := path.with_name("link.db"))
    with MapStore(path) as store:
        add(store, 1)
        assert "another writer" in another_writer(link)
        with pytest.raises(MapError, match="another writer"):
            MapStore(link)
        path.with_name("map.db-lock").unlink()
        assert "another writer" in another_writer(path)
    assert another_writer(path) == "opened"


def test_the_lock_file_alone_refuses_a_writer_after_a_copy(path, another_writer, monkeypatch):
    monkeypatch.setattr(locks, "_HAS_DESCRIPTOR_LOCKS", False)
    with MapStore(path) as store:
        add(store, 1)
        shutil.copytree(path.parent, path.parent.with_name("copy"))
        assert "another writer" in another_writer(path)


def test_a_backup_to_a_full_disk_leaves_nothing(path, tmp_path):
    def child():
        resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, 20_000))
        with MapStore(path, read_only=True) as store, pytest.raises(MapError, match=r"cannot copy .* into .*full"):
            store.backup(tmp_path / "full" / "copy.db")

    assert in_child(child) == 0 and not list(tmp_path.glob("full/*"))


def test_a_closing_writer_leaves_a_readers_locks_alone(path):
    with MapStore(path, read_only=True) as reader:
        with MapStore(path) as writer:
            add(writer, 1)
            assert len(reader) == 2
        elsewhere(VISIT, path)
        assert path.with_name("map.db-wal").exists()


def test_a_forked_child_can_neither_write_nor_harm_its_parents_map(path):
    store = MapStore(path)
    add(store, 1)

    def child():
        for attempt in (lambda: add(store, 2), lambda: len(store), lambda: MapStore(path)):
            with pytest.raises(MapError, match="forked"):
                attempt()
        assert stored_keys(path) == [0, 1]
        store.close()
        gc.collect()

    assert in_child(child) == 0
    add(store, 2)
    assert elsewhere(VISIT, path) == "3" and path.with_name("map.db-lock").exists()
    store.close()
    assert list(path.parent.iterdir()) == [path]


def test_a_child_may_use_an_inherited_reader_or_map_in_memory(path, small_vocabulary):
    def child():
        add(temporary, 0)
        with MapStore(path) as writer:
            add(writer, 1)
        assert (len(temporary), len(reader)) == (1, 2)

    with MapStore(None, create=True) as temporary, MapStore(path, read_only=True) as reader:
        temporary.initialise(small_vocabulary, 0)
        assert in_child(child) == 0 and len(temporary) == 0


def test_a_child_that_outlives_the_writer_does_not_keep_its_locks(path):
    (born, tell), (wait, release) = os.pipe(), os.pipe()

    def writer():
        add(store := MapStore(path), 1)
        if not os.fork():
            os.close(release)
            os.write(tell, b".")
            os.read(wait, 1)
        os._exit(len(store) - 2)

    if not (pid := os.fork()):
        try:
            writer()
        finally:
            os._exit(1)
    os.read(born, 1)
    os.waitpid(pid, 0)
    try:
        MapStore(path).close()
        assert list(path.parent.iterdir()) == [path]
    finally:
        for descriptor in (born, tell, wait, release):
            os.close(descriptor)


@pytest.mark.parametrize("name", ["map.db", "map.db-wal"])
def test_a_file_deleted_under_the_writer_is_noticed_and_can_be_saved(path, name, tmp_path):
    with MapStore(path) as store:
        add(store, 1)
        path.with_name(name).unlink()
        with pytest.raises(MapError, match="moved or deleted"):
            add(store, 2)
        store.backup(tmp_path / "saved.db")
    assert stored_keys(tmp_path / "saved.db") == [0, 1]
    assert name == "map.db" or stored_keys(path) == [0, 1]


def test_the_writer_of_a_deleted_map_spares_the_log_of_its_successor(path, small_vocabulary):
    with MapStore(path) as old:
        add(old, 1)
        shutil.rmtree(path.parent)
        with MapStore(path, create=True) as new:
            new.initialise(small_vocabulary, 0)
            add(new, 7)
            old.close()
            add(new, 8)
            assert elsewhere(VISIT, path) == "2" and path.with_name("map.db-lock").exists()


@pytest.mark.parametrize("read_only", [False, True])
def test_a_backup_restored_over_a_killed_map_is_not_mixed_with_its_log(path, tmp_path, read_only):
    backup = shutil.copy(path, tmp_path)
    with MapStore(path) as store:
        add(store, *range(1, 30))
    in_child(lambda: add(store := MapStore(path), 30) or os._exit(len(store)))
    shutil.copy(backup, path)
    before = {file: file.read_bytes() for file in (path, path.with_name("map.db-wal"))}
    with pytest.raises(MapError, match=r"map\.db-wal is the log of an earlier file"):
        MapStore(path, read_only)
    assert {file: file.read_bytes() for file in before} == before
    path.with_name("map.db-wal").unlink()
    assert stored_keys(path) == [0]


def test_a_reader_is_warned_of_a_killed_map_without_its_log(path, caplog):
    in_child(lambda: add(store := MapStore(path), 1) or os._exit(len(store)))
    path.with_name("map.db-wal").unlink()
    assert stored_keys(path) == [0] and "-wal file is missing" in caplog.text


def test_backups_beside_a_busy_writer_are_whole_and_hold_what_was_stored(path, tmp_path, monkeypatch):
    monkeypatch.setattr(checkpoints, "COMMITS_BETWEEN", 5)
    monkeypatch.setattr(database, "_PAGES_PER_COPY_STEP", 2)
    written, stop = [0], threading.Event()

    def write():
        while not stop.wait(0.001):
            add(store, len(written))
            written.append(len(written))

    with MapStore(path) as store:
        (writer := threading.Thread(target=write)).start()
        try:
            for turn in range(8):
                count, copy = len(written), tmp_path / "backups" / f"{turn}.db"
                assert run_cli("map", "backup", path, "--out", copy) == 0
                assert (keys := stored_keys(copy)) == [*range(len(keys))] and len(keys) >= count
        finally:
            stop.set()
            writer.join()
    assert len(list(copy.parent.iterdir())) == 8 and copy.read_bytes()[18:20] == b"\1\1"
    assert stored_keys(path) == written


@pytest.mark.parametrize("name", ["map.db", "map.db-wal", "other.db-journal", "link.db"])
def test_a_backup_replaces_nothing(path, name):
    path.with_name("link.db").symlink_to(path)
    with MapStore(path) as store, pytest.raises(OutputError):
        store.backup(path.with_name(name))
    assert stored_keys(path) == [0] and len(list(path.parent.iterdir())) == 2


def test_a_snapshot_hides_what_a_writer_does_meanwhile(path):
    with MapStore(path, read_only=True) as reader, MapStore(path) as writer:
        add(writer, 1)
        with reader.snapshot():
            keyframe = reader.keyframe(0, 1)
            with writer.writing():
                writer.remove(keyframe)
            assert reader.observation(keyframe).attachments == {"name": b"hall"}
        assert len(reader) == 1


def test_a_check_does_not_take_a_writers_removal_for_damage(path, monkeypatch):
    def remove_first(keyframe):
        if keyframe.key == 1:
            with writer.writing():
                writer.remove(keyframe)
        return MapStore.observation(reader, keyframe)

    with MapStore(path, read_only=True) as reader, MapStore(path) as writer:
        add(writer, 1)
        monkeypatch.setattr(reader, "observation", remove_first)
        reader.check()
        assert len(reader) == 1


def test_a_damaged_schema_is_an_error_or_harmless(path):
    whole, rng, refused = path.read_bytes(), random.Random(0), 0
    for _ in range(150):
        data = bytearray(whole)
        data[rng.randrange(whole.index(b"CREATE"), 8192)] = rng.choice([rng.randrange(256), ord("x"), ord(" ")])
        path.write_bytes(data)
        assert is_map(path)
        try:
            assert stored_keys(path) == [0]
        except LoopClosureError:
            refused += 1
    assert refused > 100
