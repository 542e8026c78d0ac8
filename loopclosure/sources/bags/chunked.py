"""Files that keep their messages in chunks, each followed by an index: ROS 1 bags and MCAP."""

from __future__ import annotations

import struct
from abc import abstractmethod
from array import array
from collections import Counter, OrderedDict, defaultdict
from collections.abc import Collection, Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import BinaryIO

from loopclosure.errors import SourceError
from loopclosure.sources.bags.storage import RawMessage, Storage, check_length
from loopclosure.sources.pixels import MAX_MESSAGE_BYTES

# What parsing nonsense raises.
MALFORMED = (struct.error, KeyError, ValueError, IndexError)

_CACHED_CHUNKS = 8
_CACHED_BYTES = 2**26
# A small message is copied, so that it does not keep its whole chunk in memory.
_COPIED_BYTES = 65_536
_PLACES_IN_CHUNK = 2**31

Message = tuple[int, int, memoryview]
"""Channel, record time and data."""


class ChunkedStorage(Storage):
    """Hops from chunk to chunk, so it needs no summary at the file's end, and remembers 16 bytes for each."""

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        self._channels: dict[int, tuple[str, str, str, bytes]] = {}
        self._offsets = array("q")
        self._contents: list[tuple[tuple[int, int], ...]] = []
        self._cache: OrderedDict[int, tuple[int, set[int], dict[int, list[RawMessage]]]] = OrderedDict()
        self._size = path.stat().st_size
        self._file: BinaryIO | None = None
        totals: Counter[int] = Counter()
        shared: dict[tuple[tuple[int, int], ...], tuple[tuple[int, int], ...]] = {}
        with path.open("rb") as file, ExitStack() as afterwards:
            afterwards.callback(self.release)
            for offset, counts in self._scan(file):
                # A chunk is opened only if its index is lost or it introduces a channel.
                if not counts or not counts.keys() <= self._channels.keys():
                    counts = self._inspect(offset) or counts
                content = tuple(sorted(counts.items()))
                self._offsets.append(offset)
                self._contents.append(shared.setdefault(content, content))
                totals.update(counts)
        for channel, description in self._channels.items():
            self._count(*description, totals[channel])

    @abstractmethod
    def _scan(self, file: BinaryIO) -> Iterator[tuple[int, dict[int, int]]]:
        """Each chunk's offset and its messages per channel, or {} if no whole index tells. Sets `damage`."""

    @abstractmethod
    def _load(self, file: BinaryIO) -> bytes:
        """The uncompressed records of the chunk that starts here."""

    @abstractmethod
    def _parse(self, records: memoryview) -> Iterator[Message]:
        """The whole messages among a chunk's records. Registers the channels."""

    def _messages(self, offset: int) -> Iterator[Message]:
        try:
            # It stays open: each system call hands the interpreter to another thread, and must wait to get it back.
            self._file = self._file or self.path.open("rb")
            self._file.seek(offset)
            yield from self._parse(memoryview(self._load(self._file)))
        except MALFORMED:
            raise SourceError("its records are damaged") from None

    def _inspect(self, offset: int) -> dict[int, int]:
        counts: Counter[int] = Counter()
        try:
            for channel, _, _ in self._messages(offset):
                counts[channel] += 1
        except SourceError as error:
            if not self.damage:
                self._note_bad_chunk(offset, error)
                return {}
        return counts

    def _note_break(self, offset: int) -> None:
        self.damage = f"is cut short, damaged or was never closed (from byte {offset:,}); reading all that is whole"

    def _note_bad_chunk(self, offset: int, error: SourceError) -> None:
        self.damage = self.damage or f"has an unreadable chunk at byte {offset:,}: {error}"

    def records(self, topic: str, together: Collection[str]) -> Iterator[RawMessage]:
        own, wanted = self._channels_of([topic]), self._channels_of([topic, *together])
        for offset, content in zip(self._offsets, self._contents, strict=True):
            if expected := sum(count for channel, count in content if channel in own):
                by_channel = self._chunk(offset, wanted, _CACHED_CHUNKS if wanted != own else 1)
                found = sorted((record for channel in own for record in by_channel[channel]), key=lambda one: one.place)
                yield from found
                # Messages that the index lists keep their positions.
                for _ in range(expected - len(found)):
                    self._note_bad_chunk(offset, SourceError("it lacks messages that its index lists"))
                    yield RawMessage((offset + 1) * _PLACES_IN_CHUNK - 1, None, SourceError("its chunk is damaged"))

    def last_time(self, topic: str) -> int | None:
        own = self._channels_of([topic])
        for offset, content in zip(reversed(self._offsets), reversed(self._contents), strict=True):
            if any(channel in own for channel, _ in content):
                by_channel = self._chunk(offset, own)
                return max((record.time_ns or 0 for channel in own for record in by_channel[channel]), default=None)
        return None

    def _channels_of(self, topics: Collection[str]) -> set[int]:
        return {channel for channel, (name, *_) in self._channels.items() if name in topics}

    def _chunk(self, offset: int, wanted: set[int], kept: int = 1) -> dict[int, list[RawMessage]]:
        """Topics that are read side by side mostly share their chunks, so the last few are kept."""
        if offset in self._cache and wanted <= self._cache[offset][1]:
            self._cache.move_to_end(offset)
            return self._cache[offset][2]
        by_channel: dict[int, list[RawMessage]] = defaultdict(list)
        size = 0
        try:
            for place, (channel, time_ns, data) in enumerate(self._messages(offset), offset * _PLACES_IN_CHUNK):
                size += len(data)
                if channel in wanted:
                    check_length(len(data), MAX_MESSAGE_BYTES, "message")
                    by_channel[channel].append(
                        RawMessage(place, time_ns, data if len(data) > _COPIED_BYTES else bytes(data))
                    )
        except SourceError as error:
            self._note_bad_chunk(offset, error)
        self._cache[offset] = size, wanted, by_channel
        while len(self._cache) > kept or (
            len(self._cache) > 1 and sum(entry[0] for entry in self._cache.values()) > _CACHED_BYTES
        ):
            self._cache.popitem(last=False)
        return by_channel

    def release(self) -> None:
        self._cache.clear()
        if self._file:
            self._file.close()
            self._file = None
