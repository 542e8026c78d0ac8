"""What the first bytes of an H.264 or H.265 packet tell without decoding. A packet is a row of NAL units."""

import re
from collections.abc import Callable, Container, Iterator
from typing import NamedTuple

START = b"\0\0\1"
# An H.265 video parameter set or an H.264 sequence parameter set. Neither is a valid unit of the other codec.
_FIRST_PARAMETERS = re.compile(START + rb"(?:(\x40\x01)|[\x27\x47\x67])")


class _Syntax(NamedTuple):
    """The unit types of a codec. `leading` pictures follow a key frame, but need the pictures before it."""

    type_of: Callable[[int], int]
    pictures: Container[int]
    keys: Container[int]
    parameters: Container[int]
    leading: Container[int]


_SYNTAX = {
    "h264": _Syntax(lambda byte: byte & 31, range(1, 6), (5,), (7, 8), ()),
    "hevc": _Syntax(lambda byte: byte >> 1 & 63, range(32), range(16, 22), (32, 33, 34), (8, 9)),
}
CODECS = tuple(_SYNTAX)


class PacketContents(NamedTuple):
    """`parameters` are the parameter sets by type, which a decoder needs before any picture."""

    parameters: dict[int, bytes]
    has_picture: bool = False
    is_key: bool = False
    is_leading: bool = False


def is_annex_b(data: bytes) -> bool:
    return data.startswith((START, b"\0" + START))


def codec_of(data: bytes) -> str | None:
    """Known from the first packet with parameter sets. Labels are not trusted: one driver calls all "libx264"."""
    found = _FIRST_PARAMETERS.search(data)
    return found and ("hevc" if found[1] else "h264")


def contents_of(data: bytes, codec: str) -> PacketContents:
    syntax, parameters = _SYNTAX[codec], dict[int, bytes]()
    for start in _unit_starts(data):
        kind = syntax.type_of(data[start + len(START)])
        if kind in syntax.pictures:
            return PacketContents(parameters, True, kind in syntax.keys, kind in syntax.leading)
        if kind in syntax.parameters:
            end = data.find(START, start + 1)
            parameters[kind] = parameters.get(kind, b"") + data[start : end if end > 0 else None]
    return PacketContents(parameters)


def _unit_starts(data: bytes) -> Iterator[int]:
    start = -1
    while (start := data.find(START, start + 1, len(data) - 1)) >= 0:
        yield start
