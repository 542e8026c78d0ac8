"""A map file under kills, full disks, second writers and damage."""

import itertools
import multiprocessing
import os
import random
import resource
import shutil
import sqlite3
import time
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest

from loopclosure import LoopClosureError, LoopDetector, Vocabulary
from loopclosure.decision.filter import LoopFilter
from loopclosure.errors import MapError
from loopclosure.merging import reindex_map
from loopclosure.store import MapStore, checkpoints, database, is_map
from tests.mapping.helpers import feed, outcome, random_features

pytestmark = pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
FORK = multiprocessing.get_context("fork")


@pytest.fixture(scope="module")
def vocabulary():
    vocabulary = Vocabulary.train([random_features(seed).descriptors for seed in range(10)], 8, 2)
    feed(LoopDetector(vocabulary), [random_features(seed) for seed in (0, 1, 2, 0)])  # Children inherit the kernels.
    return vocabulary


def sql(path, statement):
    with closing(sqlite3.connect(path)) as connection, connection:
        return connection.execute(statement).fetchall()


def keep_adding(path, vocabulary, first_id, pipe):
    checkpoints.COMMITS_BETWEEN = 3
    ids = itertools.count(first_id)
    while True:
        with LoopDetector(vocabulary, map=path) as detector:
            for id in itertools.islice(ids, 12):
                detector.add(random_features(id, 40), id=id)
                os.write(pipe, b"%d " % id)


def test_a_hundred_kills_lose_no_returned_keyframe(vocabulary, tmp_path):
    """The kills fall on creating, opening, adding, checkpoints and closing."""
    rng, total = random.Random(0), 0
    for turn in range(100):
        if turn % 10 == 0:
            path, returned = tmp_path / f"{turn}.db", set()
        reading, writing = os.pipe()
        child = FORK.Process(target=keep_adding, args=(path, vocabulary, 1000 * turn, writing))
        child.start()
        os.close(writing)
        with open(reading, "rb", buffering=0) as pipe:  # noqa: PTH123
            seen = b"".join(pipe.read(1) for _ in range(rng.choice([0, 0, 1, 20, 60])))
            time.sleep(rng.uniform(0, 0.012))
            child.kill()
            child.join()
            assert child.exitcode == -9
            ids = set(map(int, (seen + pipe.read()).split()))
        returned, total = returned | ids, total + len(ids)
        if returned:
            with MapStore(path, read_only=True) as store:
                store.check()
                stored = {keyframe.id: keyframe.key for keyframe in store.keyframes()}
                assert returned <= set(stored)
                for id in ids:
                    assert np.array_equal(store.view(stored[id]).features.points, random_features(id, 40).points)
    assert total > 200


def fill_the_disk(path, vocabulary, results):
    detector, unlimited = LoopDetector(vocabulary, map=path), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1_000_000, unlimited[1]))
    try:
        for id in itertools.count():
            detector.add(random_features(id), id=id)
    except MapError as error:
        results.send((str(error), id, len(detector), detector.query(random_features(1)).candidates[0].match_id))
    resource.setrlimit(resource.RLIMIT_FSIZE, unlimited)
    detector.add(random_features(id), id=id)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1000, unlimited[1]))
    detector.close()


def test_a_disk_that_takes_no_more_loses_nothing(vocabulary, tmp_path):
    ours, theirs = FORK.Pipe()
    child = FORK.Process(target=fill_the_disk, args=(tmp_path / "map.db", vocabulary, theirs))
    child.start()
    child.join()
    assert child.exitcode == 0
    message, failed_id, count, found = ours.recv()
    assert "disk" in message and "full" in message and "map.db" in message
    assert failed_id == count > 2 and found == 1
    with LoopDetector(map=tmp_path / "map.db") as detector:
        assert len(detector) == count + 1


def test_failed_writes_leave_the_detector_as_it_was(tour, tmp_path):
    calm, troubled = LoopDetector(camera=tour.camera), LoopDetector(camera=tour.camera, map=tmp_path / "map.db")
    connection = troubled._store._db
    for frame, odometry in zip(tour.with_depth, tour.odometry, strict=True):
        connection.first("PRAGMA max_page_count = 1")
        with pytest.raises(MapError, match="full"):
            troubled.add(frame, odometry=odometry)
        connection.first("PRAGMA max_page_count = 1000000")
        assert outcome(troubled.add(frame, odometry=odometry)) == outcome(calm.add(frame, odometry=odometry))
    troubled.close()


def test_a_failed_flush_keeps_its_loops(monkeypatch):
    detector = LoopDetector(config={"recognition": {"strictness": 10}})
    for seed in (*range(9), 0):
        detector.add(random_features(seed))
    monkeypatch.setattr(LoopFilter, "at_the_end", lambda _, revisits: [held for each in revisits for held in each.held])
    detector._store._db.run("PRAGMA query_only = ON")
    with pytest.raises(MapError):
        detector.flush()
    detector._store._db.run("PRAGMA query_only = OFF")
    assert [(loop.query_id, loop.match_id) for loop in detector.flush()] == [(9, 0)]
    assert detector.flush() == ()


def add_and_die(path, vocabulary):
    detector = LoopDetector(vocabulary, map=path)
    detector.add(random_features(0))
    os._exit(0)


def test_a_killed_writers_log_is_missed_in_a_copy_and_taken_in_by_the_next_writer(vocabulary, tmp_path, caplog):
    path = tmp_path / "map.db"
    child = FORK.Process(target=add_and_die, args=(path, vocabulary))
    child.start()
    child.join()
    copy = shutil.copy(path, tmp_path / "copy.db")
    LoopDetector(map=path).close()
    with LoopDetector(map=path, read_only=True) as reader:
        assert len(reader) == 1 and list(tmp_path.glob("map*")) == [path] and not caplog.text
    LoopDetector(map=copy, read_only=True).close()
    assert "-wal file is missing" in caplog.text


def test_a_link_to_itself_is_no_map(tmp_path):
    (tmp_path / "map.db").symlink_to(tmp_path / "map.db")
    with pytest.raises(MapError, match=r"map\.db"):
        LoopDetector(map=tmp_path / "map.db")


def test_a_temporary_map_moves_to_disk_when_it_grows(vocabulary, monkeypatch):
    monkeypatch.setattr(database, "MOST_IN_MEMORY", 500_000)
    detector = LoopDetector(vocabulary)
    in_memory = detector._store._db._connection
    feed(detector, [random_features(seed) for seed in range(100)])
    assert detector._store._db._connection is not in_memory and len(detector._store) == 100
    detector._store.check()
    assert np.array_equal(detector.features(3).descriptors, random_features(3).descriptors)


def try_to_write(path):
    with pytest.raises(MapError, match="another writer"):
        LoopDetector(map=path)


def test_a_second_writer_is_refused_but_a_reader_is_not(vocabulary, tmp_path):
    path, alias = tmp_path / "map.db", tmp_path / "alias.db"
    alias.symlink_to(path)
    with LoopDetector(vocabulary, map=path) as writer:
        feed(writer, [random_features(seed) for seed in range(5)])
        try_to_write(alias)
        child = multiprocessing.get_context("spawn").Process(target=exec, args=(SECOND_WRITER, {"path": path}))
        child.start()
        child.join()
        assert child.exitcode == 0
        with LoopDetector(map=path, read_only=True) as reader:
            writer.remove(2)
            writer.add(random_features(9))
            assert [loop.match_id for loop in reader.query(random_features(3)).loops] == [3]
            assert not reader.query(random_features(2)).loops
    assert len(LoopDetector(map=path)) == 5


SECOND_WRITER = """
from loopclosure.decision.filter import LoopFilter
from loopclosure.errors import MapError
from loopclosure.store import MapStore
try:
    MapStore(path)
except MapError as error:
    raise SystemExit("another writer" not in str(error))
raise SystemExit(2)
"""


def test_a_forgotten_detector_lets_go_of_its_file(vocabulary, tmp_path):
    for count in range(3):
        assert LoopDetector(vocabulary, map=tmp_path / "map.db").add(random_features(count)).id == 0
    assert [path.name for path in tmp_path.iterdir()] == ["map.db"]


def test_a_closed_map_is_one_file(vocabulary, tmp_path):
    path = tmp_path / "new folder" / "carte été?#%.db"
    with LoopDetector(vocabulary, map=path) as detector:
        detector.add(random_features(0))
    with LoopDetector(map=path, read_only=True) as detector:
        assert detector.vocabulary.fingerprint == vocabulary.fingerprint
        assert list(path.parent.iterdir()) == [path]
    assert is_map(path) and not is_map(path.parent) and not is_map(__file__)


def test_keyframes_reach_the_file_itself_in_the_background(vocabulary, tmp_path, monkeypatch):
    monkeypatch.setattr(checkpoints, "COMMITS_BETWEEN", 10)
    monkeypatch.setattr(checkpoints, "SECONDS_BETWEEN", 1000)
    with LoopDetector(vocabulary, map=tmp_path / "map.db") as detector:
        empty, deadline = (tmp_path / "map.db").stat().st_size, time.monotonic() + 60
        feed(detector, [random_features(seed) for seed in range(10)])
        while (tmp_path / "map.db").stat().st_size < empty + 10 * 200 * 32:
            assert time.monotonic() < deadline
            time.sleep(0.002)


def overwrite(path, offset):
    with path.open("r+b") as file:
        file.seek(offset)
        file.write(b"\xa5" * 300)


DAMAGE = {
    "newer": (lambda path: sql(path, "PRAGMA user_version = 99"), "newer"),
    "foreign": (lambda path: sql(path, "PRAGMA application_id = 0"), "not a map"),
    "text": (lambda path: path.write_text("notes\n" * 100), "not a map"),
    "one byte": (lambda path: path.write_text("\n"), "not a map"),
    "cut": (lambda path: os.truncate(path, path.stat().st_size // 2), "damaged"),
    "header": (lambda path: overwrite(path, 0), "damaged"),
    "vocabulary": (lambda path: overwrite(path, 1_000_000), "damaged"),
    "features": (lambda path: sql(path, "UPDATE shots SET data = zeroblob(99) WHERE key = 7"), "keyframe 7"),
    "record": (lambda path: sql(path, "UPDATE records SET data = zeroblob(99) WHERE key = 7"), "keyframe 7"),
    "pose": (lambda path: sql(path, "UPDATE keyframes SET pose = zeroblob(5)"), "damaged"),
    "session": (lambda path: sql(path, "UPDATE sessions SET description = '{'"), "damaged"),
    "table": (lambda path: sql(path, "DROP TABLE loops"), "loops"),
}


@pytest.mark.parametrize("read_only", [False, True])
@pytest.mark.parametrize("kind", DAMAGE)
def test_a_bad_file_gets_an_error_and_is_not_touched(lap_map, kind, read_only):
    path, (damage, cause) = Path(lap_map), DAMAGE[kind]
    damage(path)
    before = path.read_bytes()
    with pytest.raises(MapError, match=cause) as caught:
        LoopDetector(map=path, read_only=read_only)
    assert "lap.db" in str(caught.value)
    assert path.read_bytes() == before and list(path.parent.iterdir()) == [path]


def test_random_damage_is_an_error_or_harmless(vocabulary, tmp_path):
    path, rng, refused = tmp_path / "map.db", random.Random(1), 0
    with LoopDetector(vocabulary, map=path) as detector:
        feed(detector, [random_features(seed) for seed in range(8)], odometry=[np.eye(4)] * 8)
    whole = path.read_bytes()
    for _ in range(150):
        data, page_end = bytearray(whole), 8192 * rng.randint(1, len(whole) // 8192)
        for _ in range(3):  # Rows fill a page from its end.
            data[page_end - rng.randint(1, rng.choice([100, 2000]))] ^= 1 << rng.randrange(8)
        path.write_bytes(data)
        try:
            with LoopDetector(map=path, read_only=True) as detector:
                assert [loop.match_id for loop in detector.query(random_features(3)).loops] == [3]
                assert np.array_equal(detector.trajectory(0).poses, [np.eye(4)] * 8)
        except LoopClosureError:
            refused += 1
    assert refused > 50


def test_reindexing_rescues_what_is_whole(lap_map, tour, tmp_path, caplog):
    DAMAGE["features"][0](lap_map)
    sql(lap_map, "UPDATE records SET data = zeroblob(99) WHERE key = 20")
    assert reindex_map(lap_map, tmp_path / "saved.db") == tour.first_lap - 1
    assert "keyframe 7" in caplog.text
    with LoopDetector(map=tmp_path / "saved.db") as detector:
        assert detector.query(tour.features[20]).loops[0].match_id == 20


@pytest.mark.parametrize("rebuilt", [False, True])
def test_reindexing_with_the_maps_own_vocabulary_changes_no_answer(lap_map, tour, tmp_path, rebuilt):
    def answers(path):
        with LoopDetector(camera=tour.camera, map=path, read_only=True) as detector:
            return [outcome(detector.query(image)) for image in tour.images[tour.first_lap :: 2]]

    before = answers(lap_map)
    if rebuilt:
        sql(lap_map, "UPDATE records SET data = zeroblob(99) WHERE key = 20")
    reindex_map(lap_map, tmp_path / "again.db")
    assert answers(tmp_path / "again.db") == before and any(loops for *_, loops in before)
