"""What the store keeps for each view, so that reopening a map needs no features."""

import struct
from typing import NamedTuple

from loopclosure.errors import MapError
from loopclosure.retrieval.index import DAMAGED

RECORD_VERSION = 2
_HEADER = struct.Struct("<f?")


class Record(NamedTuple):
    """`lookalike` is what different places scored where the view was taken. `bag` is its packed words."""

    lookalike: float
    blank: bool
    bag: bytes | memoryview

    def to_bytes(self) -> bytes:
        return _HEADER.pack(self.lookalike, self.blank) + self.bag

    @classmethod
    def from_bytes(cls, data: bytes) -> "Record":
        if len(data) < _HEADER.size:
            raise MapError(DAMAGED)
        lookalike, blank = _HEADER.unpack_from(data)
        return cls(lookalike, blank, memoryview(data)[_HEADER.size :])
