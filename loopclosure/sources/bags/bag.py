"""A whole bag: its parts, its topics and their messages."""

from __future__ import annotations

import shutil
import sqlite3
import tempfile
from collections import deque
from collections.abc import Collection, Iterator
from contextlib import ExitStack, closing
from dataclasses import replace
from itertools import islice, pairwise
from pathlib import Path
from typing import Any, NamedTuple

import zstandard

from loopclosure.errors import SourceError
from loopclosure.sources import realsense
from loopclosure.sources.bags.deserialising import deserialised, is_readable
from loopclosure.sources.bags.locate import (
    METADATA,
    bag_files,
    is_zstd,
    listed_files,
    part_number,
    recording_name,
    storage_for,
)
from loopclosure.sources.bags.storage import RawMessage, Storage, Topic, zstd_reader
from loopclosure.sources.message_types import IMAGE, Stream, streams_of
from loopclosure.sources.video_packets import VideoStream

_PROBED_MESSAGES = 3


class Delivery(NamedTuple):
    """A deserialised message, or the reason why it is lost. `place` is the part's number and the place in it."""

    topic: str
    place: tuple[int, int]
    time_ns: int
    message: Any


class BagReader:
    """`topics` are as recorded. Messages are read by stream: most topics give one of their own name, some several."""

    def __init__(self, path: Path) -> None:
        self.path = path.parent if path.name == METADATA else path
        self.files = bag_files(self.path)
        self.topics: dict[str, Topic] = {}
        self._streams: dict[str, tuple[Topic, Stream]] = {}
        self._filled: dict[str, bool] = {}
        self._storages: list[Storage] = []
        self._cleanup = ExitStack()
        self._losses: list[str] = []
        try:
            self._open()
        except BaseException:
            self.close()
            raise

    def _choose_parts(self) -> None:
        """The metadata tells which recording is meant, but may be missing or list only the first parts."""
        listed = listed_files(self.path) if self.path.is_dir() else []
        present = {file.name.removesuffix(".zstd") for file in self.files}
        names = [name.removesuffix(".zstd") for name in listed]
        if any(name in present for name in names):
            self._losses += [f"{self.path / name} is missing" for name in names if name not in present]
            ours = {recording_name(Path(name)) for name in names}
            self.files = [file for file in self.files if recording_name(file) in ours]
            is_one = True
        else:
            is_one = len(set(map(recording_name, self.files))) <= 1
        numbers = [number for number in map(part_number, self.files) if number is not None]
        if not is_one or len(set(numbers)) < len(numbers):
            raise SourceError(
                f"{self.path} holds several bags; name one: {', '.join(file.name for file in self.files)}"
            )
        self._losses += [f"{self.path} lacks part {one + 1}" for one, later in pairwise(numbers) if later > one + 1]

    def _open(self) -> None:
        self._choose_parts()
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
        self._find_streams()

    def _find_streams(self) -> None:
        for topic in filter(is_readable, self.topics.values()):
            for name, stream in streams_of(topic.name, topic.type).items():
                if topic.count and (name == topic.name or name not in self.topics):
                    self._streams[name] = topic, stream
        has_version = realsense.VERSION_TOPIC in self.of_kind("UInt32")
        version = next((one.data for one in self.messages(realsense.VERSION_TOPIC)), 0) if has_version else 0
        adapted = [(topic, realsense.adapted(name, stream, version)) for name, (topic, stream) in self._streams.items()]
        self._streams = {topic.name + stream.suffix: (topic, stream) for topic, stream in adapted}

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
        """The streams of those standard kinds whose topics have messages, in order of name."""
        found = ((name, stream) for name, (_, stream) in sorted(self._streams.items()) if stream.kind in kinds)
        return [name for name, stream in found if not stream.suffix or self._is_filled(name)]

    def _is_filled(self, name: str) -> bool:
        """Whether a topic's first messages hold anything for one of its further streams."""
        if name not in self._filled:
            self._filled[name] = any(one.message for one in islice(self._converted(name, ()), _PROBED_MESSAGES))
        return self._filled[name]

    def topic_of(self, name: str) -> Topic:
        return self._streams[name][0]

    def unread(self) -> list[Topic]:
        """The topics that have messages of a type or serialisation that cannot be read."""
        read = {topic.name for topic, _ in self._streams.values()}
        return [topic for name, topic in sorted(self.topics.items()) if topic.count and name not in read]

    def deliveries(self, name: str, together: Collection[str] = ()) -> Iterator[Delivery]:
        """One stream's messages, in the order they were written."""
        deliveries = (one for one in self._converted(name, together) if one.message is not None)
        return _with_video_frames(deliveries) if self._streams[name][1].kind == IMAGE else deliveries

    def _converted(self, name: str, together: Collection[str]) -> Iterator[Delivery]:
        (topic, stream), time_ns = self._streams[name], 0
        others = [self.topic_of(other).name for other in together]
        for number, part in enumerate(self._storages):
            for record in part.records(topic.name, others):
                time_ns = time_ns if record.time_ns is None else record.time_ns
                yield Delivery(name, (number, record.place), time_ns, _message(part.topics[topic.name], stream, record))
            part.release()

    def duration(self, name: str) -> float | None:
        """Seconds of record time from a stream's first message to its last; None if the clock ran backwards."""
        topic = self.topic_of(name).name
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


def _message(topic: Topic, stream: Stream, record: RawMessage) -> Any:
    if isinstance(record.data, SourceError):
        return record.data
    try:
        return stream.convert(deserialised(topic, record.data))
    except SourceError as error:
        return error
    except (AttributeError, TypeError, ValueError, OverflowError):  # The bag's definition is not the usual one.
        return SourceError(f"the message lacks fields of a {topic.kind}")


def _with_video_frames(deliveries: Iterator[Delivery]) -> Iterator[Delivery]:
    video, held = VideoStream(), deque[Delivery]()
    for delivery in deliveries:
        held.append(delivery._replace(message=None))
        ready = video.push(delivery.message)
        while ready:  # A frame that stayed in the list would count as wanted.
            yield held.popleft()._replace(message=ready.pop(0))
    for message in video.finish():
        yield held.popleft()._replace(message=message)
