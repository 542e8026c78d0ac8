"""FBoW's file: its C++ parameter struct, then a block of fixed size for each node that has children."""

import struct
from typing import NamedTuple

import numpy as np

from loopclosure.errors import VocabularyError
from loopclosure.features.container import MAX_DESCRIPTOR_LENGTH
from loopclosure.vocabulary.contents import Contents
from loopclosure.vocabulary.descriptors import KINDS
from loopclosure.vocabulary.formats.foreign import OPENCV_TYPES, imported, opencv_type, weights_of_nodes

MAGIC = struct.pack("<Q", 55824124)
_HEADER = struct.Struct("<8s50s2xII4x5QiiI4x")
_LEAF = np.uint32(2**31)
_CHILD = np.dtype([("link", "<u4"), ("weight", "<f4")])
_BLOCK_HEADER_BYTES = 8
_MAX_BRANCHES = 2**16 - 1
_MAX_BYTES = 2**31 - 1  # FBoW allocates its blocks with an int.


class _Header(NamedTuple):
    magic: bytes
    name: bytes
    alignment: int
    blocks: int
    centre_stride: int
    block_bytes: int
    centres_at: int
    children_at: int
    total_bytes: int
    centre_type: int
    centre_bytes: int
    branches: int

    def block_type(self) -> np.dtype:
        centres = ("u1", (self.branches, self.centre_stride))
        return np.dtype(
            {
                "names": ["count", "only_leaves", "parent", "centres", "children"],
                "formats": ["<u2", "<u2", "<u4", centres, (_CHILD, (self.branches,))],
                "offsets": [0, 2, 4, self.centres_at, self.children_at],
                "itemsize": self.block_bytes,
            }
        )


def read(data: bytearray) -> Contents:
    header = _read_header(data)
    blocks = np.frombuffer(data, header.block_type(), header.blocks, _HEADER.size)
    if (blocks["count"] > header.branches).any():
        raise VocabularyError("a block has more nodes than there are branches")
    used = np.arange(header.branches) < blocks["count"][:, None]
    centres = np.ascontiguousarray(blocks["centres"][used][:, : header.centre_bytes])
    children = blocks["children"][used]
    leaves, targets = children["link"] >= _LEAF, (children["link"] & ~_LEAF).astype(np.int64)
    if not np.array_equal(np.sort(targets[~leaves]), np.arange(1, header.blocks)):
        raise VocabularyError("the blocks do not form a tree: one is missing, shared or part of a cycle")
    owners = np.full(header.blocks, -1)
    owners[targets[~leaves]] = np.flatnonzero(~leaves)
    parents = np.repeat(owners, blocks["count"])
    centres = centres.view(opencv_type(header.centre_type))
    name = header.name.split(b"\0")[0].decode("ascii", "replace").lower()
    binary = centres.dtype == np.uint8
    descriptor = name if KINDS.get(name) in ((binary, centres.shape[1]), (binary, None)) else None
    words = np.where(leaves, targets, -1)
    return imported({"format": "FBoW"}, centres, parents, words, children["weight"], descriptor)


def write(contents: Contents) -> bytes:
    tree = contents.tree
    header = _header_for(contents)
    if header.branches > _MAX_BRANCHES or header.total_bytes > _MAX_BYTES:
        raise VocabularyError(f"FBoW holds at most {_MAX_BRANCHES} branches and {_MAX_BYTES} bytes")
    data = bytearray(_HEADER.pack(*header) + bytes(header.total_bytes))
    blocks = np.frombuffer(data, header.block_type(), header.blocks, _HEADER.size)
    blocks["count"] = np.diff(tree.starts)
    blocks["only_leaves"] = np.maximum.reduceat(tree.links, tree.starts[:-1]) < 0
    blocks["parent"][1:] = np.flatnonzero(tree.links >= 0) + 1
    used = np.arange(header.branches) < blocks["count"][:, None]
    blocks["centres"][:, :, : header.centre_bytes][used] = tree.centres.view(np.uint8)
    blocks["children"]["link"][used] = np.where(tree.links < 0, ~tree.links | _LEAF, tree.links)
    blocks["children"]["weight"][used] = weights_of_nodes(contents)
    return bytes(data)


def _read_header(data: bytearray) -> _Header:
    if len(data) < _HEADER.size:
        raise VocabularyError("the file is cut short")
    header = _Header(*_HEADER.unpack_from(data))
    if not 0 < header.blocks * header.block_bytes == header.total_bytes == len(data) - _HEADER.size:
        raise VocabularyError(
            f"it declares {header.blocks} blocks of {header.block_bytes} bytes, {header.total_bytes} in all, "
            f"and holds {len(data) - _HEADER.size}; the file is cut short or damaged"
        )
    length, remainder = divmod(header.centre_bytes, opencv_type(header.centre_type).itemsize)
    sound = (
        0 < length <= MAX_DESCRIPTOR_LENGTH
        and not remainder
        and header.centre_bytes <= header.centre_stride
        and 0 < header.branches <= _MAX_BRANCHES
        and _BLOCK_HEADER_BYTES <= header.centres_at <= header.children_at - header.branches * header.centre_stride
        and header.children_at + header.branches * _CHILD.itemsize <= header.block_bytes
    )
    if not sound:
        raise VocabularyError("the header's sizes contradict each other")
    return header


def _header_for(contents: Contents) -> _Header:
    tree = contents.tree
    alignment = 8 if tree.centres.dtype == np.uint8 else 32

    def aligned(size: int) -> int:
        return size + -size % alignment

    stride, centres_at = aligned(tree.centres[0].nbytes), aligned(_BLOCK_HEADER_BYTES)
    children_at = centres_at + tree.branches * stride
    block_bytes = aligned(children_at + tree.branches * _CHILD.itemsize)
    return _Header(
        magic=MAGIC,
        name=contents.descriptor.encode(),
        alignment=alignment,
        blocks=len(tree.starts) - 1,
        centre_stride=stride,
        block_bytes=block_bytes,
        centres_at=centres_at,
        children_at=children_at,
        total_bytes=block_bytes * (len(tree.starts) - 1),
        centre_type=next(code for code, dtype in OPENCV_TYPES.items() if dtype == tree.centres.dtype),
        centre_bytes=tree.centres[0].nbytes,
        branches=tree.branches,
    )
