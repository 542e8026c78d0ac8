"""What every kind of bag file offers."""

from __future__ import annotations

import bz2
import io
import re
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO, NamedTuple

import lz4.frame
import zstandard

from loopclosure.errors import SourceError
from loopclosure.sources.pixels import MAX_MESSAGE_BYTES

MAX_CHUNK_BYTES = 2 * MAX_MESSAGE_BYTES
ZSTD_MAGIC = b"\x28\xb5\x2f\xfd"


@dataclass
class Topic:
    """`kind` is the type without its package, such as "Image"; `serialisation` is "ros1", "cdr" or another.

    `definition` is the type's, as the bag stores it, if it does.
    """

    name: str
    type: str
    serialisation: str
    definition: bytes = b""
    count: int = 0

    @property
    def kind(self) -> str:
        return re.split("[/.]", self.type)[-1]


class RawMessage(NamedTuple):
    """A serialised message, or the reason why it is lost. `place` grows in the order of writing."""

    place: int
    time_ns: int | None
    data: bytes | memoryview | SourceError


class Storage(ABC):
    """One file, which is never written to. `damage` says what is wrong with it, as far as it has been read."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.topics: dict[str, Topic] = {}
        self.damage: str | None = None

    @abstractmethod
    def records(self, topic: str, together: Collection[str]) -> Iterator[RawMessage]:
        """One topic in the order of writing. The topics in `together` are being read alongside it."""

    @abstractmethod
    def last_time(self, topic: str) -> int | None:
        """The record time of a topic's last message, if that can be read."""

    def release(self) -> None:  # noqa: B027
        """Free what reading has cached or opened."""

    def _count(self, name: str, message_type: str, serialisation: str, definition: bytes, count: int) -> None:
        self.topics.setdefault(name, Topic(name, message_type, serialisation, definition)).count += count


def decompress(data: bytes, compression: str, size: int) -> bytes:
    """At most `size` bytes. Of a stream that was cut, as many as it holds."""
    try:
        if compression in ("", "none"):
            return data
        if compression == "bz2":
            return bz2.BZ2Decompressor().decompress(data, size)
        if compression == "lz4":
            return lz4.frame.LZ4FrameDecompressor().decompress(data, size)
        if compression == "zstd":
            return zstd_reader(io.BytesIO(data)).read(size)
    except (OSError, RuntimeError, zstandard.ZstdError) as error:
        raise SourceError(f"its {compression} data is damaged ({error})") from None
    raise SourceError(f"the compression '{compression}' is not supported")


def zstd_reader(file: BinaryIO) -> zstandard.ZstdDecompressionReader:
    return zstandard.ZstdDecompressor().stream_reader(file, read_across_frames=True)


def check_length(length: int, limit: int, what: str) -> None:
    if length > limit:
        raise SourceError(f"a {what} of {length:,} bytes is beyond the limit of {limit:,}")
