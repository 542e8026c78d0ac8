"""The kernels that take descriptors down a tree."""

from typing import Any

import numpy as np
from numba import types
from numba.extending import overload

from loopclosure.jit import inline, kernel, popcount, prefetch

# A key is `distance << 32 | node`: the least key is the nearest node and, as in DBoW2, the first among equals.
NO_KEY = np.iinfo(np.int64).max
NODE_MASK = 0xFFFFFFFF
_AHEAD = 12
_MAX_PREFETCH_BYTES = 768


def _distance(centres: np.ndarray, node: Any, points: np.ndarray, row: Any) -> int:
    """A 31-bit integer that grows with the distance. It exists only inside kernels."""
    raise TypeError("call this from a kernel")


@overload(_distance, jit_options={"fastmath": {"reassoc", "contract", "nsz"}, "forceinline": True})
def _distance_for_type(centres: Any, node: Any, points: Any, row: Any) -> Any:
    def hamming(centres: Any, node: Any, points: Any, row: Any) -> Any:
        if centres.shape[1] == 4:
            return np.int64(
                popcount(centres[node, 0] ^ points[row, 0])
                + popcount(centres[node, 1] ^ points[row, 1])
                + popcount(centres[node, 2] ^ points[row, 2])
                + popcount(centres[node, 3] ^ points[row, 3])
            )
        total = np.uint64(0)
        for lane in range(centres.shape[1]):
            total += popcount(centres[node, lane] ^ points[row, lane])
        return np.int64(total)

    def squared(centres: Any, node: Any, points: Any, row: Any) -> Any:
        total = np.float32(0)
        for axis in range(centres.shape[1]):
            difference = centres[node, axis] - points[row, axis]
            total += difference * difference
        return np.int64(np.float32(total).view(np.int32))  # Positive floats sort as their bits do.

    return hamming if isinstance(centres.dtype, types.Integer) else squared


@inline
def two_nearest(centres: np.ndarray, first: int, end: int, points: np.ndarray, row: int) -> tuple[int, int]:
    """The keys of the two centres in `first:end` that are nearest to a point."""
    best = second = NO_KEY
    for node in range(first, end):
        key = _distance(centres, np.uint64(node), points, np.uint64(row)) << 32 | node
        second = min(second, max(best, key))
        best = min(best, key)
    return best, second


@kernel
def descend(
    centres: np.ndarray, links: np.ndarray, starts: np.ndarray, points: np.ndarray, at: np.ndarray, forks: np.ndarray
) -> None:
    """Move each point from the link in `at` down to a leaf's link.

    Each row of `forks` collects the closest calls on the way, as sorted keys of `margin << 32 | node not taken`.
    All points go down one level at a time, so that the next ones' centres can be fetched in advance.
    """
    count, width = points.shape
    line = 64 // centres.itemsize
    moving = True
    while moving:
        moving = False
        for row in range(count):
            ahead = at[min(row + _AHEAD, count - 1)]
            if ahead > 0:
                first, end = starts[ahead], starts[ahead + 1]
                span = min((end - first) * width, _MAX_PREFETCH_BYTES // centres.itemsize)
                for offset in range(0, span + line - 1, line):
                    prefetch(centres, first * width + offset)
                prefetch(links, first)
                prefetch(links, end - 1)
            block = at[row]
            if block < 0:
                continue
            best, second = two_nearest(centres, np.int64(starts[block]), np.int64(starts[block + 1]), points, row)
            at[row] = links[best & NODE_MASK]
            moving |= at[row] >= 0
            fork = second if second == NO_KEY else second - (best >> 32 << 32)
            for rank in range(forks.shape[1]):
                fork, forks[row, rank] = max(fork, forks[row, rank]), min(fork, forks[row, rank])
