"""The MCAP format, with any profile."""

import struct
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from loopclosure.errors import SourceError
from loopclosure.sources.bags.chunked import MALFORMED, ChunkedStorage, Message
from loopclosure.sources.bags.storage import MAX_CHUNK_BYTES, check_length, decompress

MAGIC = b"\x89MCAP0\r\n"
_FOOTER, _SCHEMA, _CHANNEL, _MESSAGE, _CHUNK, _MESSAGE_INDEX = range(2, 8)
_RECORD = struct.Struct("<BQ")
_CHUNK_START = struct.Struct("<QQQII")
_MESSAGE_START = struct.Struct("<HIQQ")
_INDEX_START = struct.Struct("<HI")
_INDEX_ENTRY_BYTES = 16
_MAX_DEFINITION_BYTES = 2**24
# Messages outside chunks are read in runs of about this size.
_RUN_BYTES = 2**20


class McapStorage(ChunkedStorage):
    def __init__(self, path: Path) -> None:
        self._schemas: dict[int, tuple[str, bytes]] = {}
        super().__init__(path)

    def _scan(self, file: BinaryIO) -> Iterator[tuple[int, dict[int, int]]]:
        file.seek(len(MAGIC))
        chunk: tuple[int, dict[int, int]] | None = None
        is_run = False
        try:
            while True:
                offset = file.tell()
                operation, length = _RECORD.unpack(file.read(_RECORD.size))
                end = file.tell() + length
                if not operation:
                    raise ValueError
                belongs = operation == _MESSAGE_INDEX and not is_run
                if chunk and not (belongs or (is_run and _continues_run(operation, offset - chunk[0]))):
                    yield chunk
                    chunk = None
                if chunk is None and operation in (_CHUNK, _MESSAGE):
                    chunk, is_run = (offset, {}), operation == _MESSAGE
                if end > self._size:
                    raise ValueError
                if operation == _FOOTER:
                    return
                if chunk and operation == _MESSAGE:
                    channel = int.from_bytes(file.read(2), "little")
                    chunk[1][channel] = chunk[1].get(channel, 0) + 1
                elif chunk and operation == _MESSAGE_INDEX:
                    channel, index_bytes = _INDEX_START.unpack(file.read(_INDEX_START.size))
                    if index_bytes:
                        chunk[1][channel] = min(index_bytes, length) // _INDEX_ENTRY_BYTES
                elif operation in (_SCHEMA, _CHANNEL):
                    self._register(operation, file.read(min(length, _MAX_DEFINITION_BYTES)))
                file.seek(end)
        except MALFORMED:
            self._note_break(offset)
        if chunk:
            yield chunk[0], {}

    def _register(self, operation: int, record: bytes) -> None:
        number = int.from_bytes(record[:2], "little")
        if operation == _SCHEMA:
            name, end = _text(record, 2)
            self._schemas[number] = name, record[_text(record, end)[1] + 4 :]
        else:
            name, end = _text(record, 4)
            message_type, definition = self._schemas.get(int.from_bytes(record[2:4], "little"), ("", b""))
            self._channels[number] = name, message_type, _text(record, end)[0], definition

    def _load(self, file: BinaryIO) -> bytes:
        start = file.tell()
        operation, length = _RECORD.unpack(file.read(_RECORD.size))
        if operation == _MESSAGE:
            return self._load_run(file, start)
        _, _, size, checksum, name_length = _CHUNK_START.unpack(file.read(_CHUNK_START.size))
        check_length(max(size, length), MAX_CHUNK_BYTES, "chunk")
        compression = file.read(min(name_length, 32)).decode()
        stored = int.from_bytes(file.read(8), "little")
        data = file.read(min(stored, length, self._size - file.tell()))
        records = decompress(data, compression, size)
        if checksum and len(data) == stored and zlib.crc32(records) != checksum:
            raise SourceError("its checksum is wrong")
        return records

    def _load_run(self, file: BinaryIO, start: int) -> bytes:
        end = start
        while end + _RECORD.size <= self._size:
            file.seek(end)
            operation, length = _RECORD.unpack(file.read(_RECORD.size))
            if not _continues_run(operation, end - start):
                break
            end += _RECORD.size + length
        check_length(end - start, MAX_CHUNK_BYTES, "message")
        file.seek(start)
        return file.read(min(end, self._size) - start)

    def _parse(self, records: memoryview) -> Iterator[Message]:
        position = 0
        while position + _RECORD.size <= len(records):
            operation, length = _RECORD.unpack_from(records, position)
            start = position + _RECORD.size
            position = start + length
            if position > len(records) or not operation:
                return
            if operation == _MESSAGE:
                channel, _, time_ns, _ = _MESSAGE_START.unpack_from(records, start)
                yield channel, time_ns, records[start + _MESSAGE_START.size : position]
            elif operation in (_SCHEMA, _CHANNEL):
                self._register(operation, bytes(records[start:position]))


def _continues_run(operation: int, bytes_so_far: int) -> bool:
    return operation in (_MESSAGE, _SCHEMA, _CHANNEL) and bytes_so_far < _RUN_BYTES


def _text(record: bytes, position: int) -> tuple[str, int]:
    """A string, and where it ends."""
    end = position + 4 + struct.unpack_from("<I", record, position)[0]
    return record[position + 4 : end].decode(), end
