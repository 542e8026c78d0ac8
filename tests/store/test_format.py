"""Maps of the first format, and the columns that the second adds."""

import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest

from loopclosure.store import Link, MapStore, Odometry

FORMAT_1 = Path(__file__).parents[1] / "mapping" / "fixtures" / "format1.db"


def tables(path):
    with closing(sqlite3.connect(f"file:{path}?mode=ro", uri=True)) as connection:
        names = [name for (name,) in connection.execute("SELECT name FROM sqlite_master WHERE type = 'table'")]
        return {name: connection.execute(f"SELECT * FROM {name}").fetchall() for name in names}


@pytest.fixture
def old_map(tmp_path):
    return Path(shutil.copy(FORMAT_1, tmp_path))


@pytest.mark.parametrize("read_only", [True, False])
def test_reading_the_first_format_does_not_change_it(old_map, read_only):
    with MapStore(old_map, read_only) as store:
        store.check()
        assert [link.probability for link in store.links()] == [None] * 5
        assert [stored.odometry_covariance for stored in store.playback()] == [None] * 10
    assert old_map.read_bytes() == FORMAT_1.read_bytes()


def test_the_first_change_migrates_and_keeps_every_value(old_map):
    with MapStore(old_map) as store, store.writing():
        assert store.format_version == 2
    before, after = tables(FORMAT_1), tables(old_map)
    assert before.keys() == after.keys()
    for name, rows in before.items():
        for old, new in zip(rows, after[name], strict=True):
            assert new == old + (None,) * (len(new) - len(old))


def test_a_failed_first_change_leaves_the_first_format(old_map):
    with MapStore(old_map) as store:
        with pytest.raises(KeyboardInterrupt), store.writing():
            raise KeyboardInterrupt
        assert store.format_version == 1 and tables(old_map) == tables(FORMAT_1)
        with store.writing():
            store.add_link(Link(1, 0, 1.0, 20, "features"))
        assert store.format_version == 2


def test_a_reader_follows_a_writer_that_migrates_beside_it(old_map):
    covariance = np.diag(np.arange(1.0, 7.0))
    with MapStore(old_map, read_only=True) as reader, MapStore(old_map) as writer:
        last, key = list(reader.keyframes())[-1], writer.next_key()
        odometry = Odometry(np.eye(4), key, 0.0, 0.0, 2 * covariance, np.arange(18.0).reshape(3, 6).T, covariance)
        new = last._replace(key=key, id=999, odometry=odometry)
        with writer.writing():
            writer.add_keyframe(new, writer.observation(last), [writer.record(view) for view in last.view_keys])
            writer.add_link(Link(key, 0, 1.0, 20, "features", probability=0.75))
        assert all(map(np.array_equal, reader.keyframe(new.session, 999).odometry, odometry))
        assert np.array_equal(list(reader.playback())[-1].odometry_covariance, covariance)
        assert [link.probability for link in reader.links_of(key)] == [0.75]


def test_a_session_is_updated_and_a_segment_split(old_map):
    with MapStore(old_map) as store:
        before, session = list(store.keyframes()), store.sessions()[1]._replace(range_scale=0.001)
        with store.writing():
            store.update_session(1, session)
            store.split_segment(before[2].key)
        assert [each.range_scale for each in store.sessions().values()] == [1.0, 0.001]
        for old, new in zip(before, store.keyframes(), strict=True):
            moved = old.key >= before[2].key and old.session == 0
            expected = (before[2].key,) * 2 if moved else (old.odometry.segment, old.origin)
            assert (new.odometry.segment, new.origin) == expected
