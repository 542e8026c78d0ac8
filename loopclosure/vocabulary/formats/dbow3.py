"""DBoW3's binary file: a header, a record per node, and a (word id, node id) table."""

import struct

import numpy as np

from loopclosure.errors import VocabularyError
from loopclosure.features.container import MAX_DESCRIPTOR_LENGTH
from loopclosure.vocabulary.contents import Contents
from loopclosure.vocabulary.formats.foreign import dbow_origin, imported, link_dbow_nodes, opencv_type

MAGIC = struct.pack("<Q", 88877711233)
_HEADER = struct.Struct("<8s?I4i")  # Magic, compressed, nodes with the root, branches, levels, scoring, weighting.
_NODE = np.dtype([("id", "<u4"), ("parent", "<u4"), ("weight", "<f8"), ("shape", "<i4", 3)])


def read(data: bytearray) -> Contents:
    if len(data) < _HEADER.size + _NODE.itemsize:
        raise VocabularyError("the file is cut short")
    _, compressed, count, _, _, scoring, weighting = _HEADER.unpack_from(data)
    if compressed:
        raise VocabularyError(
            "this DBoW3 file is QuickLZ-compressed; convert it in C++ with "
            'DBoW3::Vocabulary("in.dbow3").save("out.dbow3", false)'
        )
    shape = length, _, code = np.frombuffer(data, _NODE, 1, _HEADER.size)["shape"][0].tolist()
    if not 0 < length <= MAX_DESCRIPTOR_LENGTH:
        raise VocabularyError(f"it declares descriptors of length {length}")
    record = np.dtype([("node", _NODE), ("centre", opencv_type(code), (length,))])
    words_at = _HEADER.size + (count - 1) * record.itemsize + 4
    if count < 2 or words_at > len(data):
        raise VocabularyError(
            f"it declares {count} nodes, which its {len(data)} bytes cannot hold; it may be cut short"
        )
    (word_count,) = struct.unpack_from("<I", data, words_at - 4)
    if words_at + 8 * word_count != len(data):
        raise VocabularyError(f"it declares {word_count} words, which does not fit its size; it may be cut short")
    records = np.frombuffer(data, record, count - 1, _HEADER.size)
    nodes = records["node"]
    if (nodes["shape"] != shape).any():
        raise VocabularyError("its descriptors differ in type or length")
    word_table = np.frombuffer(data, "<u4", 2 * word_count, words_at).reshape(-1, 2)
    parents, words = link_dbow_nodes(nodes["id"], nodes["parent"], word_table)
    return imported(dbow_origin("DBoW3 binary", scoring, weighting), records["centre"], parents, words, nodes["weight"])
