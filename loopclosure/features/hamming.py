"""Every kind of descriptor as a 256-bit code, and brute-force search among such codes."""

from functools import cache

import numpy as np

from loopclosure.jit import inline, kernel, popcount

CODE_BITS = 256
INDEX_BITS = 16  # A search result is `distance << INDEX_BITS | index`, so that `min` finds both at once.
INDEX_MASK = (1 << INDEX_BITS) - 1
NOTHING = 0xFFFF_FFFF
_LANES = 32  # Columns are padded to whole vectors, which leaves loops no scalar tail.


def binary_codes(descriptors: np.ndarray) -> np.ndarray:
    """uint8[n, 32]: ORB as it is, other binary lengths resampled, float descriptors as signs of projections.

    Distances then mean the same for every descriptor, so one matcher and one set of thresholds serve all.
    """
    length = descriptors.shape[1]
    if descriptors.dtype != np.uint8:
        return np.packbits(descriptors @ _projections(length) > 0, axis=1)
    if length * 8 == CODE_BITS:
        return descriptors
    chosen = np.arange(CODE_BITS) * (length * 8) // CODE_BITS
    return np.packbits(np.unpackbits(descriptors, axis=1).take(chosen, axis=1), axis=1)


@cache
def _projections(length: int) -> np.ndarray:
    # RandomState's stream is frozen across NumPy versions, and stored signatures depend on it.
    directions = np.random.RandomState(0).standard_normal((length, CODE_BITS))
    # Histogram descriptors are all positive; their common part says nothing.
    return (directions - directions.mean(axis=0)).astype(np.float32)


@kernel
def as_columns(codes: np.ndarray) -> np.ndarray:
    """uint32[n, 8] to uint32[9, padded n], the layout that vectorises. The last row holds the indices."""
    columns = np.zeros((9, -(-len(codes) // _LANES) * _LANES), np.uint32)
    for index in range(len(codes)):
        for word in range(8):
            columns[word, index] = codes[index, word]
        columns[8, index] = index
    for index in range(len(codes), columns.shape[1]):
        columns[8, index] = 2 * CODE_BITS << INDEX_BITS
    return columns


@inline
def _bits(first: np.uint32, second: np.uint32) -> np.uint32:
    return popcount(np.uint32(first ^ second))


@kernel
def nearest_two(codes: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """uint32[n, 2]: each code's nearest and second nearest column, packed."""
    found = np.empty((len(codes), 2), np.uint32)
    packed = np.empty(columns.shape[1], np.uint32)
    c0, c1, c2, c3, c4 = columns[0], columns[1], columns[2], columns[3], columns[4]
    c5, c6, c7, indices = columns[5], columns[6], columns[7], columns[8]
    for row in range(len(codes)):
        q0, q1, q2, q3 = codes[row, 0], codes[row, 1], codes[row, 2], codes[row, 3]
        q4, q5, q6, q7 = codes[row, 4], codes[row, 5], codes[row, 6], codes[row, 7]
        best = runner_up = np.uint32(NOTHING)
        for j in range(len(packed)):
            distance = _bits(q0, c0[j]) + _bits(q1, c1[j]) + _bits(q2, c2[j]) + _bits(q3, c3[j])
            distance += _bits(q4, c4[j]) + _bits(q5, c5[j]) + _bits(q6, c6[j]) + _bits(q7, c7[j])
            packed[j] = np.uint32((distance << np.uint32(INDEX_BITS)) + indices[j])
            best = min(best, packed[j])
        above = np.uint32(best + np.uint32(1))
        for j in range(len(packed)):
            runner_up = min(runner_up, np.uint32(packed[j] - above))  # The best itself wraps round.
        found[row, 0], found[row, 1] = best, runner_up + above
    return found
