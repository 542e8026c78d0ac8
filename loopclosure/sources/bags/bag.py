"""A whole bag: its parts, its topics and their messages."""

from __future__ import annotations

import shutil
import sqlite3
import tempfile
from collections.abc import Callable, Collection, Iterator
from contextlib import ExitStack, closing
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import zstandard

from loopclosure.errors import SourceError
from loopclosure.sources.bags.locate import METADATA, bag_files, is_zstd, listed_files, recording_name, storage_for
from loopclosure.sources.bags.storage import ZSTD_MAGIC, Record, Storage, Topic, check_length, decompress, zstd_reader
from loopclosure.sources.pixels import MAX_MESSAGE_BYTES

# ROS 1's old tf/tfMessage has the same fields as its successor.
_TYPES = {
    "Image": "sensor_msgs/msg/Image",
    "CompressedImage": "sensor_msgs/msg/CompressedImage",
    "CameraInfo": "sensor_msgs/msg/CameraInfo",
    "PointCloud": "sensor_msgs/msg/PointCloud",
    "Odometry": "nav_msgs/msg/Odometry",
    "PoseStamped": "geometry_msgs/msg/PoseStamped",
    "PoseWithCovarianceStamped": "geometry_msgs/msg/PoseWithCovarianceStamped",
    "TFMessage": "tf2_msgs/msg/TFMessage",
    "tfMessage": "tf2_msgs/msg/TFMessage",
}


class Delivery(NamedTuple):
    """A deserialised message, or the reason why it is lost. `place` is the part's number and the place in it."""

    topic: str
    place: tuple[int, int]
    time_ns: int
    message: Any


class Bag:
    def __init__(self, path: Path) -> None:
        self.path = path.parent if path.name == METADATA else path
        self.files = bag_files(self.path)
        self.topics: dict[str, Topic] = {}
        self._storages: list[Storage] = []
        self._cleanup = ExitStack()
        self._losses: list[str] = []
        try:
            self._open()
        except BaseException:
            self.close()
            raise

    def _open(self) -> None:
        listed = listed_files(self.path) if self.path.is_dir() else []
        present = {file.name.removesuffix(".zstd"): file for file in self.files}
        names = [name.removesuffix(".zstd") for name in listed]
        if any(name in present for name in names):
            self._losses += [f"{self.path / name} is missing" for name in names if name not in present]
            ours = {recording_name(Path(name)) for name in names}
            self.files = [file for file in self.files if recording_name(file) in ours]
        elif len(set(map(recording_name, self.files))) > 1:
            raise SourceError(
                f"{self.path} holds several bags; name one: {', '.join(file.name for file in self.files)}"
            )
        for file in self.files:
            try:
                readable = self._readable(file)
                if not (storage := storage_for(readable)):
                    raise SourceError(f"{file} is {'not a bag' if file.stat().st_size else 'empty'}")
                self._storages.append(part := storage(readable))
                self._cleanup.callback(part.release)
            except SourceError as error:  # Power may fail just as the recorder starts a new part.
                self._losses.append(str(error))
        if not self._storages:
            raise SourceError(self._losses[0])
        for part in self._storages:
            for name, topic in part.topics.items():
                self.topics.setdefault(name, replace(topic, count=0)).count += topic.count

    def _readable(self, file: Path) -> Path:
        """The file, or a temporary copy if it must be unpacked or its write-ahead log applied."""
        log = file.with_name(file.name + "-wal")
        if not is_zstd(file) and not (log.exists() and log.stat().st_size):
            return file
        folder = self._cleanup.enter_context(tempfile.TemporaryDirectory(prefix="loopclosure-"))
        copy = Path(folder, file.name)
        try:
            if is_zstd(file):
                with file.open("rb") as packed, copy.open("wb") as unpacked:
                    shutil.copyfileobj(zstd_reader(packed), unpacked)
            else:
                shutil.copyfile(file, copy)
                shutil.copyfile(log, copy.with_name(log.name))
                with closing(sqlite3.connect(copy)) as database:
                    database.execute("PRAGMA wal_checkpoint")
        except (zstandard.ZstdError, sqlite3.Error) as error:
            self._losses.append(f"{file} is damaged ({error}); reading all that is whole")
        except OSError as error:
            raise SourceError(f"cannot copy {file} to {folder}: {error.strerror}; set TMPDIR") from None
        return copy

    def close(self) -> None:
        self._cleanup.close()

    @property
    def damage(self) -> str | None:
        """The first thing known to be wrong with the bag."""
        parts = (f"{part.path.name} {part.damage}" for part in self._storages if part.damage)
        return next(iter(self._losses), None) or next(parts, None)

    def of_kind(self, *kinds: str) -> list[str]:
        """The topics of standard types that have messages, in order of name."""
        return sorted(name for name, topic in self.topics.items() if topic.kind in kinds and _is_readable(topic))

    def deliveries(self, topic: str, together: Collection[str] = ()) -> Iterator[Delivery]:
        """One topic's messages, in the order they were written."""
        time_ns = 0
        for number, part in enumerate(self._storages):
            for record in part.records(topic, together):
                time_ns = time_ns if record.time_ns is None else record.time_ns
                yield Delivery(topic, (number, record.place), time_ns, _deserialised(part.topics[topic], record))
            part.release()

    def duration(self, topic: str) -> float | None:
        """Seconds of record time from a topic's first message to its last; None if the clock ran backwards."""
        parts = [part for part in self._storages if topic in part.topics and part.topics[topic].count]
        first, last = next(parts[0].records(topic, ())).time_ns, parts[-1].last_time(topic)
        return (last - first) / 1e9 if first is not None and last is not None and last > first else None

    def messages(self, topic: str) -> Iterator[Any]:
        """One topic's readable messages."""
        return (one.message for one in self.deliveries(topic) if not isinstance(one.message, SourceError))

    def merged(self, topics: Collection[str]) -> Iterator[Delivery]:
        """Several topics in order of record time, since converters write one topic after another.

        Where a topic's time jumps back, the clock was reset, and all that was written earlier comes first.
        """
        streams = {topic: self.deliveries(topic, topics) for topic in topics}
        heads = {topic: head for topic, stream in streams.items() if (head := next(stream, None))}
        resets: dict[str, tuple[int, int]] = {}
        while heads:
            earlier = [head for head in heads.values() if head.place < min(resets.values())] if resets else None
            head = min(earlier or heads.values(), key=lambda head: (head.time_ns, head.place))
            yield head
            resets.pop(head.topic, None)
            if (following := next(streams[head.topic], None)) is None:
                del heads[head.topic]
                continue
            heads[head.topic] = following
            if following.time_ns < head.time_ns:
                resets[head.topic] = following.place


def _is_readable(topic: Topic) -> bool:
    package = topic.type.partition("/")[0].replace("tf2_msgs", "tf")
    standard = _TYPES.get(topic.kind, "").partition("/")[0].replace("tf2_msgs", "tf")
    return topic.count > 0 and package == standard and topic.serialisation in ("ros1", "cdr")


def _deserialised(topic: Topic, record: Record) -> Any:
    from rosbags.serde import SerdeError

    data = record.data
    if isinstance(data, SourceError):
        return data
    try:
        if topic.serialisation == "cdr" and data[:4] == ZSTD_MAGIC:
            size = zstandard.frame_content_size(data)
            check_length(size, MAX_MESSAGE_BYTES, "message")
            data = decompress(bytes(data), "zstd", size if size >= 0 else MAX_MESSAGE_BYTES)
        return _deserialiser(topic.serialisation)(memoryview(data), _TYPES[topic.kind])
    except SourceError as error:
        return error
    except (SerdeError, zstandard.ZstdError, IndexError):
        return SourceError(f"the message is not a whole {topic.kind}")


@cache
def _deserialiser(serialisation: str) -> Callable[[memoryview, str], Any]:
    """These types are the same in every distribution, so the bag's own definitions, if any, are not needed."""
    from rosbags.typesys import Stores, get_types_from_msg, get_typestore

    if serialisation == "cdr":
        return get_typestore(Stores.ROS2_HUMBLE).deserialize_cdr
    store = get_typestore(Stores.ROS1_NOETIC)
    store.register(get_types_from_msg("geometry_msgs/TransformStamped[] transforms", _TYPES["TFMessage"]))
    return store.deserialize_ros1
