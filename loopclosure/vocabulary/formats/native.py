"""Our own format: a JSON header and four arrays that are used straight from the mapped file."""

import json
import mmap
import struct
import zlib
from typing import Any

import numpy as np
import xxhash

from loopclosure.errors import VocabularyError
from loopclosure.features.container import MAX_DESCRIPTOR_LENGTH
from loopclosure.vocabulary.contents import Contents
from loopclosure.vocabulary.descriptors import KINDS, name_for
from loopclosure.vocabulary.tree import MAX_NODES, Tree

MAGIC = b"\x89LCVOC\r\n"
VERSION = 1
ALIGNMENT = 64
_PREFIX = struct.Struct("<8sIII")  # Magic, version, and the header's length and CRC-32.


def fingerprint(contents: Contents) -> str:
    """A hash of all that decides words and weights. The origin is left out."""
    digest = xxhash.xxh3_128(f"{contents.descriptor} {contents.tree.centres.shape[1]}".encode())
    for array in _arrays(contents):
        digest.update(array.data)
    return digest.hexdigest()


def write(contents: Contents) -> bytes:
    tree = contents.tree
    fields = {
        "descriptor": contents.descriptor,
        "length": tree.centres.shape[1],
        "nodes": len(tree.links),
        "blocks": len(tree.starts) - 1,
        "words": len(contents.weights),
        "fingerprint": fingerprint(contents),
        "origin": contents.origin,
    }
    header = json.dumps(fields).encode()
    data = bytearray(_PREFIX.pack(MAGIC, VERSION, len(header), zlib.crc32(header)) + header)
    for array in _arrays(contents):
        data += bytes(-len(data) % ALIGNMENT)
        data += array.data
    return bytes(data)


def read(buffer: bytearray | mmap.mmap) -> Contents:
    data = np.frombuffer(buffer, np.uint8)
    fields, offset = _header(data)
    nodes, length = fields["nodes"], fields["length"]
    centre_type = "u1" if KINDS[fields["descriptor"]][0] else "<f4"
    layout = [(centre_type, nodes * length), ("<i4", nodes), ("<i4", fields["blocks"] + 1), ("<f4", fields["words"])]
    arrays = []
    for dtype, count in layout:
        start = offset + -offset % ALIGNMENT
        end = start + count * np.dtype(dtype).itemsize
        if end > len(data):
            raise VocabularyError("the file is cut short")
        if data[offset:start].any():
            raise VocabularyError("the file is damaged: its padding is not blank")
        arrays.append(data[start:end].view(dtype))
        offset = end
    centres, links, starts, weights = arrays
    tree = Tree(centres.reshape(nodes, length), links, starts)
    descriptor = name_for(tree.centres, fields["descriptor"])
    contents = Contents(tree, weights, descriptor, fields["origin"], fields["fingerprint"])
    if offset != len(data) or fingerprint(contents) != contents.fingerprint:
        raise VocabularyError("the file is damaged: its contents do not match its fingerprint")
    tree.check(len(weights))
    return contents


def _arrays(contents: Contents) -> tuple[np.ndarray, ...]:
    return contents.tree.centres, contents.tree.links, contents.tree.starts, contents.weights


def _header(data: np.ndarray) -> tuple[dict[str, Any], int]:
    if len(data) < _PREFIX.size:
        raise VocabularyError("the file is cut short")
    magic, version, length, checksum = _PREFIX.unpack_from(data.data)
    if magic != MAGIC:
        raise VocabularyError("it is not a loopclosure vocabulary")
    if version != VERSION:
        raise VocabularyError(f"it has format version {version}, and this release reads {VERSION}; upgrade loopclosure")
    header = data[_PREFIX.size : _PREFIX.size + length].tobytes()
    if len(header) < length:
        raise VocabularyError("the file is cut short")
    limits = {"length": MAX_DESCRIPTOR_LENGTH, "nodes": MAX_NODES, "blocks": MAX_NODES, "words": MAX_NODES}
    try:
        fields = json.loads(header)
        sound = (
            zlib.crc32(header) == checksum
            and fields["descriptor"] in KINDS
            and isinstance(fields["origin"], dict)
            and isinstance(fields["fingerprint"], str)
            and all(type(fields[name]) is int and 0 < fields[name] <= most for name, most in limits.items())
        )
    except (ValueError, TypeError, KeyError, RecursionError):
        sound = False
    if not sound:
        raise VocabularyError("the file's header is damaged")
    return fields, _PREFIX.size + length
