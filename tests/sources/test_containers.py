import shutil
import sqlite3
import struct
import subprocess
import tracemalloc
from contextlib import closing, suppress
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from loopclosure.errors import LoopClosureError, SourceError
from loopclosure.sources import open_source
from loopclosure.sources.bags import bag as bag_module
from tests.sources.bagging import (
    CONTAINERS,
    EPOCH,
    SECOND,
    camera_entries,
    cut,
    messages_for,
    number_of,
    numbered,
    storage_file,
    write_bag,
)
from tests.support import require


def read(path):
    with open_source(path) as source:
        frames = list(source)
    assert all(np.array_equal(frame.image, numbered(number_of(frame.image), frame.image.shape)) for frame in frames)
    return [number_of(frame.image) for frame in frames], source


def snapshot(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize("container", CONTAINERS)
def test_every_container(container, tmp_path):
    name = write_bag(tmp_path / "bags", container, camera_entries(container, range(20))).name
    path = (tmp_path / "bags").rename(tmp_path / "bags 100% é?") / name
    with open_source(path) as source:
        assert [(frame.position, frame.stamp_ns) for frame in source] == [(i, EPOCH + i * SECOND) for i in range(20)]
        assert (source.count, source.partial, source.duration()) == (20, None, 19)
        assert [number_of(frame.image) for frame in source.fetch([7, 3])] == [3, 7]
    assert read(storage_file(path))[0] == list(range(20))
    if path.is_dir():
        (path / "screenshot.png").touch()
        assert read(path)[0] == read(path / "metadata.yaml")[0] == list(range(20))
        (path / "screenshot.png").unlink()
        (path / "metadata.yaml").unlink()
        assert read(path)[0] == list(range(20))


@pytest.mark.parametrize("container", CONTAINERS)
@pytest.mark.parametrize("share", [0.5, 0.97])
def test_a_cut_bag_gives_all_that_is_whole_and_stays_as_it_is(container, share, tmp_path, caplog):
    path = write_bag(tmp_path, container, camera_entries(container, range(40), shape=(160, 200)))
    cut(path, share)
    before = snapshot(tmp_path)
    numbers, source = read(path)
    # zstd loses its last block, of up to four of these frames.
    lost = 5 if container.endswith(("file", "storage")) else 1.5
    assert numbers == list(range(len(numbers))) and 40 * share - lost <= len(numbers) < 40
    assert "cut short" in source.partial and caplog.text.count("reading all that is whole") == 1
    assert snapshot(tmp_path) == before


@pytest.mark.parametrize("container", ["ros1", "ros1-lz4", "mcap-lz4", "mcap-unchunked", "sqlite3"])
def test_damage_anywhere_gives_frames_or_a_message(container, tmp_path):
    file = storage_file(write_bag(tmp_path, container, camera_entries(container, range(12))))
    whole, random = file.read_bytes(), np.random.default_rng(0)
    replayed = 0
    for trial in range(60):
        at = int(random.integers(len(whole)))
        tail = (b"", bytes(len(whole) - at), random.bytes(4) + whole[at + 4 :])[trial % 3]
        file.write_bytes(whole[:at] + tail)
        with suppress(LoopClosureError), open_source(file) as source:
            replayed += bool(list(source))
    assert replayed > 10


@pytest.mark.parametrize("container", ["ros1-bz2", "mcap-lz4"])
def test_frames_after_a_damaged_chunk_keep_their_positions(container, tmp_path):
    path = write_bag(tmp_path, container, camera_entries(container, range(11), shape=(160, 200)))
    data = bytearray(path.read_bytes())
    data[len(data) // 2 : len(data) // 2 + 64] = bytes(64)
    path.write_bytes(data)
    with open_source(path) as source:
        assert [(frame.position, number_of(frame.image)) for frame in source] == [(i, i) for i in range(11) if i != 5]
        assert source.skipped == 1 and "unreadable chunk" in source.partial


@pytest.mark.parametrize("container", ["ros1-lz4", "sqlite3", "mcap-file"])
def test_a_split_bag_is_read_in_order(container, tmp_path):
    folder = tmp_path / "split"
    folder.mkdir()
    for part in range(11):
        file = storage_file(write_bag(tmp_path, container, camera_entries(container, [part]), f"run_{part}"))
        shutil.copy(file, folder)
    assert read(folder)[0] == list(range(11))
    numbers, source = read(folder / file.name)
    assert numbers == [10] and "name their folder" in source.notes[0]
    (folder / file.name).write_bytes(b"")
    numbers, source = read(folder)
    assert numbers == list(range(10)) and "empty" in source.partial


def test_a_part_that_the_metadata_lists_is_missed(tmp_path):
    path = write_bag(tmp_path, "sqlite3", camera_entries("sqlite3", range(3)))
    (path / "metadata.yaml").write_text("info:\n  relative_file_paths:\n    - run.db3\n    - run_1.db3\n  version: 5\n")
    assert "run_1.db3 is missing" in read(path)[1].partial


def test_a_folder_of_different_bags_lists_them(tmp_path):
    for name in ("kitchen", "yard"):
        write_bag(tmp_path, "ros1", camera_entries("ros1", [0]), name)
    with pytest.raises(SourceError, match=r"kitchen\.bag, yard\.bag"):
        open_source(tmp_path)


def test_an_old_sqlite_bag_with_rows_only_in_its_write_ahead_log(tmp_path):
    with closing(sqlite3.connect(tmp_path / "live.db3")) as database:
        database.executescript(
            "PRAGMA journal_mode = WAL; CREATE TABLE topics(id INTEGER PRIMARY KEY, name, type, serialization_format);"
            "CREATE TABLE messages(id INTEGER PRIMARY KEY, topic_id, timestamp, data);"
            "INSERT INTO topics VALUES (1, '/image', 'sensor_msgs/msg/Image', 'cdr')"
        )
        for _, time, message in camera_entries("sqlite3", range(5)):
            database.execute("INSERT INTO messages VALUES (NULL, 1, ?, ?)", (time, messages_for().serialise(message)))
        database.commit()
        crashed = shutil.copytree(tmp_path, tmp_path / "crashed")
    before = snapshot(crashed)
    assert read(crashed)[0] == list(range(5)) and snapshot(crashed) == before


@pytest.mark.parametrize("container", ["ros1", "sqlite3", "mcap"])
def test_a_clock_reset_or_repeated_stamps_keep_the_order(container, tmp_path):
    build, seconds = messages_for(container), [5, 6, 6, 7, 1, 2, 5, 6, 4]
    entries = [("/image", at * SECOND, build.image(at * SECOND, numbered(i))) for i, at in enumerate(seconds)]
    assert read(write_bag(tmp_path, container, entries))[0] == list(range(9))


def test_bad_frames_are_skipped_counted_and_named(tmp_path):
    entries = camera_entries("mcap", range(6))
    for at, changes in ((0, {"width": 0, "height": 0, "encoding": ""}), (2, {"step": 3}), (4, {"height": 99})):
        entries[at] = (*entries[at][:2], replace(entries[at][2], **changes))
    with open_source(write_bag(tmp_path, "mcap", entries)) as source:
        assert [frame.position for frame in source] == [1, 3, 5]
        assert source.skipped == 3 and source.skipped_frames[1][0] == 2 and "step" in source.skipped_frames[1][1]


def test_an_absurd_chunk_size_is_refused_before_allocating(tmp_path):
    path = write_bag(tmp_path, "ros1-lz4", camera_entries("ros1", range(3)))
    data = bytearray(path.read_bytes())
    struct.pack_into("<I", data, data.index(b"size=") + 5, 2**32 - 1)
    path.write_bytes(data)
    with pytest.raises(SourceError, match="beyond the limit"):
        open_source(path)


def test_other_topics_are_not_deserialised_and_not_kept(tmp_path, monkeypatch):
    build, peaks, seen = messages_for("ros1"), [], set()
    deserialised = bag_module.deserialised
    monkeypatch.setattr(
        bag_module, "deserialised", lambda topic, record: seen.add(topic.name) or deserialised(topic, record)
    )
    for others in (0, 40, 400):
        chatter = [("/chatter", EPOCH, build.new("std_msgs/String", "x" * 100))] * others
        entries = [
            entry for image in camera_entries("ros1", range(20), shape=(240, 320)) for entry in (image, *chatter)
        ]
        path = write_bag(tmp_path, "ros1", entries, f"with{others}", chunk_bytes=200_000)
        tracemalloc.start()
        with open_source(path) as source:
            assert sum(1 for _ in source) == 20
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert seen == {"/camera/image_raw"} and peaks[2] < 1.1 * peaks[1]


ROSBAG_SCRIPT = """
import os, sys, genpy, rosbag
from sensor_msgs.msg import Image
folder, compression = sys.argv[1:]
pixels = open(folder + "/pixels", "rb").read()
for name in ("whole.bag", "killed.bag.active"):
    bag = rosbag.Bag(folder + "/" + name, "w", compression, chunk_threshold=4096)
    for i in range(13):
        message = Image(height=24, width=32, encoding="mono8", step=32, data=pixels[i * 768 : (i + 1) * 768])
        message.header.stamp = genpy.Time(100 + i)
        bag.write("/camera/image_raw", message, message.header.stamp)
    bag.close() if name == "whole.bag" else bag._file.flush()
os._exit(0)
"""


@pytest.mark.slow
@pytest.mark.parametrize("compression", ["none", "bz2", "lz4"])
def test_bags_of_ros_own_writer(compression, tmp_path):
    python = Path("/usr/bin/python3")
    has_rosbag = python.exists() and subprocess.run([python, "-c", "import rosbag, sensor_msgs"]).returncode == 0
    require(has_rosbag, "needs Debian's python3-rosbag and python3-sensor-msgs")
    (tmp_path / "pixels").write_bytes(b"".join(numbered(i).tobytes() for i in range(13)))
    subprocess.run([python, "-c", ROSBAG_SCRIPT, tmp_path, compression], check=True)
    numbers, source = read(tmp_path / "whole.bag")
    assert numbers == list(range(13)) and source.partial is None
    numbers, source = read(tmp_path / "killed.bag.active")
    # The last chunk's messages reached the disk only if they were not waiting in the compressor.
    assert numbers == list(range(len(numbers))) and len(numbers) >= (13 if compression == "none" else 9)
    assert "never closed" in source.partial
