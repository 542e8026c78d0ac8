"""What the store keeps for each view, so that reopening a map needs no features."""

import struct
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from loopclosure.errors import MapError
from loopclosure.features.structure import LIGHT_CELLS
from loopclosure.features.tokens import TOKEN_KINDS, TokenKind
from loopclosure.retrieval.index import DAMAGED

RECORD_VERSION = 4
_HEADER = struct.Struct(f"<f???x{LIGHT_CELLS}s")


class IndexRecord(NamedTuple):
    """`step` is the change of view since the camera's previous keyframe, and `bag` holds the packed words.

    `light` is the mean of the last few views' lights, or zeros if they had none.
    """

    step: float
    blank: bool
    light: bytes
    signs: Mapping[TokenKind, np.ndarray]
    bag: bytes | memoryview

    def to_bytes(self) -> bytes:
        header = _HEADER.pack(self.step, self.blank, *(kind in self.signs for kind in TOKEN_KINDS), self.light)
        return b"".join([header, *(self.signs[kind].data for kind in TOKEN_KINDS if kind in self.signs), self.bag])

    @classmethod
    def from_bytes(cls, data: bytes) -> "IndexRecord":
        try:
            step, blank, *present, light = _HEADER.unpack_from(data)
            signs, offset = {}, _HEADER.size
            for kind in (kind for kind, is_present in zip(TOKEN_KINDS, present, strict=True) if is_present):
                signs[kind] = np.frombuffer(data, "<u8", kind.grid[0] * kind.grid[1] * kind.length // 64, offset)
                offset += signs[kind].nbytes
        except (struct.error, ValueError):
            raise MapError(DAMAGED) from None
        if not 0 <= step <= 1:
            raise MapError(DAMAGED)
        return cls(step, blank, light, signs, memoryview(data)[offset:])
