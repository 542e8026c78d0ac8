"""The kernels that take descriptors down a tree."""

from typing import Any

import numpy as np

from loopclosure.jit import kernel, numba, overload, popcount, prefetch

# A key is `distance << 32 | node`: the least key is the nearest node and, as in DBoW2, the first among equals.
NO_KEY = np.int64(2**63 - 1)
NODE_MASK = 0xFFFFFFFF
_AHEAD = 12
_MAX_PREFETCH_BYTES = 768


def nearest_key(centres: np.ndarray, first: int, end: int, points: np.ndarray, row: int) -> int:
    """The least key among the centres `first:end`, for one point. It exists only inside kernels."""
    raise TypeError("call this from a kernel")


# Without reference counts, which would cost as much as the distances.
@overload(nearest_key, jit_options={"fastmath": {"reassoc", "contract", "nsz"}, "forceinline": True, "_nrt": False})
def _nearest_key_for_type(centres: Any, first: Any, end: Any, points: Any, row: Any) -> Any:
    def hamming(centres: Any, first: Any, end: Any, points: Any, row: Any) -> Any:
        best = NO_KEY
        if centres.shape[1] == 4:
            a, b, c, d = points[row, 0], points[row, 1], points[row, 2], points[row, 3]
            for node in range(np.uint64(first), np.uint64(end)):
                bits = popcount(centres[node, 0] ^ a) + popcount(centres[node, 1] ^ b)
                bits += popcount(centres[node, 2] ^ c) + popcount(centres[node, 3] ^ d)
                key = np.int64(bits) << 32 | np.int64(node)
                best = min(best, key)
            return best
        for node in range(np.uint64(first), np.uint64(end)):
            bits = np.uint64(0)
            for lane in range(centres.shape[1]):
                bits += popcount(centres[node, lane] ^ points[row, lane])
            key = np.int64(bits) << 32 | np.int64(node)
            best = min(best, key)
        return best

    def squared(centres: Any, first: Any, end: Any, points: Any, row: Any) -> Any:
        best = NO_KEY
        for node in range(np.uint64(first), np.uint64(end)):
            total = np.float32(0)
            for axis in range(centres.shape[1]):
                difference = centres[node, axis] - points[row, axis]
                total += difference * difference
            # Positive floats sort as their bits do.
            key = np.int64(np.float32(total).view(np.int32)) << 32 | np.int64(node)
            best = min(best, key)
        return best

    return hamming if isinstance(centres.dtype, numba.types.Integer) else squared


@kernel
def descend(centres: np.ndarray, links: np.ndarray, starts: np.ndarray, points: np.ndarray, at: np.ndarray) -> None:
    """Move each point from the link in `at` down to a leaf's link.

    All points go down one level at a time, so that the next ones' centres can be fetched in advance.
    """
    count, width = points.shape
    line, most = 64 // centres.itemsize, _MAX_PREFETCH_BYTES // centres.itemsize
    moving = True
    while moving:
        moving = False
        for row in range(count):
            ahead = at[min(row + _AHEAD, count - 1)]
            if ahead > 0:
                first, end = starts[ahead], starts[ahead + 1]
                offset = first * width
                last = min(end * width, offset + most) - 1
                while offset < last:
                    prefetch(centres, offset)
                    offset += line
                prefetch(centres, last)
                prefetch(links, first)
                prefetch(links, end - 1)
            block = at[row]
            if block < 0:
                continue
            first, end = starts[block], starts[block + 1]
            best = nearest_key(centres, first, end, points, row)
            at[row] = links[best & NODE_MASK]
            moving |= at[row] >= 0
