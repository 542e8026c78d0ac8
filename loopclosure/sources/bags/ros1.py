"""The ROS 1 bag format, version 2.0."""

import struct
from collections.abc import Iterator
from typing import BinaryIO

from loopclosure.errors import SourceError
from loopclosure.sources.bags.chunked import MALFORMED, ChunkedStorage, Message
from loopclosure.sources.bags.storage import MAX_CHUNK_BYTES, check_length, decompress

MAGIC = b"#ROSBAG V"
_VERSION = b"#ROSBAG V2.0\n"
_MESSAGE, _BAG_HEADER, _INDEX, _CHUNK, _CHUNK_INFO, _CONNECTION = (bytes([code]) for code in range(2, 8))
_MAX_HEADER_BYTES = 2**24
_INDEX_ENTRY_BYTES = 12
_LENGTH = struct.Struct("<I")
_TIME = struct.Struct("<II")


class Ros1Storage(ChunkedStorage):
    def _scan(self, file: BinaryIO) -> Iterator[tuple[int, dict[int, int]]]:
        if file.read(len(_VERSION)) != _VERSION:
            raise SourceError(f"{self.path} is not a version 2.0 bag; `rosbag fix` converts older ones")
        chunk: tuple[int, dict[int, int]] | None = None
        unsummarised, offset = None, 0
        try:
            while (offset := file.tell()) < self._size:
                fields, length = _read_header(file)
                operation, end = fields[b"op"], file.tell() + length
                if chunk and operation != _INDEX:
                    yield chunk
                    chunk = None
                if operation == _CHUNK:
                    chunk = offset, {}
                # The recorder fills in a chunk's length when it has finished it.
                if end > self._size or (operation == _CHUNK and not length):
                    raise ValueError
                if operation == _BAG_HEADER:
                    if fields.get(b"encryptor"):
                        raise SourceError(f"{self.path} is encrypted; `rosbag decrypt` opens it")
                    unsummarised = _number(fields[b"chunk_count"]) if _number(fields[b"index_pos"]) else None
                elif operation == _INDEX and chunk:
                    chunk[1][_number(fields[b"conn"])] = length // _INDEX_ENTRY_BYTES
                elif operation == _CONNECTION and length < _MAX_HEADER_BYTES:
                    self._register(fields, file.read(length))
                elif operation == _CHUNK_INFO and unsummarised:
                    unsummarised -= 1
                file.seek(end)
        except MALFORMED:
            unsummarised = None
        if unsummarised != 0:
            self._note_break(offset)
        if chunk:
            yield chunk[0], {}

    def _register(self, fields: dict[bytes, bytes], details: bytes) -> None:
        about = _fields(details)
        channel = fields[b"topic"].decode(), about[b"type"].decode(), "ros1", about.get(b"message_definition", b"")
        self._channels.setdefault(_number(fields[b"conn"]), channel)

    def _load(self, file: BinaryIO) -> bytes:
        fields, length = _read_header(file)
        size, rest = _number(fields[b"size"]), self._size - file.tell()
        check_length(max(size, length), MAX_CHUNK_BYTES, "chunk")
        data = file.read(min(length or MAX_CHUNK_BYTES, rest))
        # An unfinished chunk does not state its size, and lz4 allocates all that it is allowed.
        return decompress(data, fields[b"compression"].decode(), size or min(255 * len(data) + 2**24, MAX_CHUNK_BYTES))

    def _parse(self, records: memoryview) -> Iterator[Message]:
        position = 0
        while position + 4 <= len(records):
            header_end = position + 4 + _LENGTH.unpack_from(records, position)[0]
            if header_end + 4 > len(records):
                return
            end = header_end + 4 + _LENGTH.unpack_from(records, header_end)[0]
            if end > len(records):
                return
            fields = _fields(bytes(records[position + 4 : header_end]))
            if fields[b"op"] == _MESSAGE:
                seconds, nanoseconds = _TIME.unpack(fields[b"time"])
                yield _number(fields[b"conn"]), seconds * 10**9 + nanoseconds, records[header_end + 4 : end]
            elif fields[b"op"] == _CONNECTION:
                self._register(fields, bytes(records[header_end + 4 : end]))
            position = end


def _read_header(file: BinaryIO) -> tuple[dict[bytes, bytes], int]:
    """A record's fields, and the length of its data."""
    (length,) = _LENGTH.unpack(file.read(4))
    if length > _MAX_HEADER_BYTES:
        raise ValueError
    return _fields(file.read(length)), _LENGTH.unpack(file.read(4))[0]


def _fields(header: bytes) -> dict[bytes, bytes]:
    fields, position = {}, 0
    while position < len(header):
        start = position + 4
        position = start + _LENGTH.unpack_from(header, position)[0]
        name, _, value = header[start:position].partition(b"=")
        fields[name] = value
    return fields


def _number(field: bytes) -> int:
    return int.from_bytes(field, "little")
