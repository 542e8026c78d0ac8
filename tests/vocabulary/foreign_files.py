"""Other libraries' files, written field by field without the writers under test."""

import struct

import cv2
import numpy as np


def numbers(centre):
    return "".join(f"{value} " for value in centre.tolist())


def opencv_type(nodes):
    return cv2.CV_8UC1 if nodes.centres.dtype == np.uint8 else cv2.CV_32FC1


def orbslam_text(nodes):
    rows = zip(nodes.parents, nodes.leaves, nodes.centres, nodes.node_weights, strict=True)
    lines = [f"{parent + 1} {leaf:d} {numbers(centre)} {weight}\n" for parent, leaf, centre, weight in rows]
    return ("10 6  0 0\n" + "".join(lines)).encode()


def listing_order(nodes):
    """DBoW writes a node's children together, and takes the parents from a stack."""
    stack = [-1]
    while stack:
        children = np.flatnonzero(nodes.parents == stack.pop()).tolist()
        yield from children
        stack += children


def dbow_yaml(nodes, text=numbers):
    storage = cv2.FileStorage(".yml", cv2.FILE_STORAGE_WRITE | cv2.FILE_STORAGE_MEMORY)

    def record(**fields):
        storage.startWriteStruct("", cv2.FILE_NODE_MAP | cv2.FILE_NODE_FLOW)
        for name, value in fields.items():
            storage.write(name, value)
        storage.endWriteStruct()

    storage.startWriteStruct("vocabulary", cv2.FILE_NODE_MAP)
    for name, value in {"k": 10, "L": 6, "scoringType": 1, "weightingType": 2}.items():
        storage.write(name, value)
    storage.startWriteStruct("nodes", cv2.FILE_NODE_SEQ)
    for node in listing_order(nodes):
        parent, weight = int(nodes.parents[node]), float(nodes.node_weights[node])
        record(nodeId=node + 1, parentId=parent + 1, weight=weight, descriptor=text(nodes.centres[node]))
    storage.endWriteStruct()
    storage.startWriteStruct("words", cv2.FILE_NODE_SEQ)
    for word, node in enumerate(np.flatnonzero(nodes.leaves).tolist()):
        record(wordId=word, nodeId=node + 1)
    storage.endWriteStruct()
    storage.endWriteStruct()
    return storage.releaseAndGetString().encode()


def dbow3_yaml(nodes, mark="dbw3 "):
    return dbow_yaml(nodes, lambda centre: f"{mark}{opencv_type(nodes)} {len(centre)} {numbers(centre)}")


def dbow3_binary(nodes):
    data = struct.pack("<Q?I4i", 88877711233, False, len(nodes.parents) + 1, 10, 6, 0, 0)
    for node in listing_order(nodes):
        data += struct.pack("<IId", node + 1, nodes.parents[node] + 1, nodes.node_weights[node])
        data += struct.pack("<3i", nodes.centres.shape[1], 1, opencv_type(nodes)) + nodes.centres[node].tobytes()
    leaves = np.flatnonzero(nodes.leaves)
    data += struct.pack("<I", len(leaves))
    return data + b"".join(struct.pack("<II", word, node + 1) for word, node in enumerate(leaves))


def fbow(nodes, name=b"features"):
    alignment = 8 if nodes.centres.dtype == np.uint8 else 32
    owners = sorted(set(nodes.parents.tolist()))
    families = [np.flatnonzero(nodes.parents == owner) for owner in owners]
    branches, size = max(map(len, families)), nodes.centres[0].nbytes
    stride = -(-size // alignment) * alignment
    children_at = alignment + branches * stride
    block_bytes = -(-(children_at + 8 * branches) // alignment) * alignment
    data = struct.pack("<Q", 55824124) + struct.pack(
        "@50sII5QiiI0Q",  # The C++ struct, with the compiler's padding.
        *(name, alignment, len(owners), stride, block_bytes, alignment, children_at, block_bytes * len(owners)),
        *(opencv_type(nodes), size, branches),
    )
    for owner, family in zip(owners, families, strict=True):
        block = bytearray(block_bytes)
        struct.pack_into("<HHI", block, 0, len(family), int(nodes.leaves[family].all()), owner + 1)
        for slot, node in enumerate(family):
            struct.pack_into(f"{size}s", block, alignment + slot * stride, nodes.centres[node].tobytes())
            link = 2**31 + int(nodes.words[node]) if nodes.leaves[node] else owners.index(node)
            struct.pack_into("<If", block, children_at + 8 * slot, link, nodes.node_weights[node])
        data += block
    return data


def opencv_matrix(centres, suffix=".yml"):
    storage = cv2.FileStorage(suffix, cv2.FILE_STORAGE_WRITE | cv2.FILE_STORAGE_MEMORY)
    storage.write("vocabulary", centres)
    return storage.releaseAndGetString().encode()
