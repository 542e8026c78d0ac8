"""Every kind of descriptor as a 256-bit code, and brute-force search among such codes."""

from functools import cache
from typing import Any

import numpy as np
from llvmlite import ir

from loopclosure.jit import (
    cgutils,
    inline,
    intrinsic,
    kernel,
    numba,
    popcount,
    vector_call,
    vector_pointer,
    vector_splat,
)

CODE_BITS = 256
INDEX_BITS = 16  # A search result is `distance << INDEX_BITS | index`, so that `min` finds both at once.
INDEX_MASK = (1 << INDEX_BITS) - 1
NOTHING = 0xFFFF_FFFF
BLOCK = 16  # Codes searched for at once, one per vector lane.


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


@inline
def distance_between(code: np.ndarray, other: np.ndarray) -> int:
    distance = 0
    for word in range(8):
        distance += popcount(np.uint32(code[word] ^ other[word]))
    return distance


@intrinsic
def _search_block(_typing: Any, block: Any, codes: Any, among: Any, found: Any) -> Any:
    """`block` is uint32[8, BLOCK]. Fills `found`, uint32[2, BLOCK], from the rows `among` of `codes`.

    Each lane keeps its own two minima, so the loop has no branch, no reduction and no scalar tail.
    """

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        block, codes, among, found = (
            context.make_array(kind)(context, builder, value) for kind, value in zip(signature.args, args, strict=True)
        )
        words, halves, octets = (ir.VectorType(ir.IntType(bits), BLOCK * 32 // bits) for bits in (32, 16, 8))
        wanted = [builder.load(vector_pointer(builder, block.data, BLOCK * i, words), align=4) for i in range(8)]
        minima = [cgutils.alloca_once_value(builder, words([NOTHING] * BLOCK)) for _ in range(2)]
        with cgutils.for_range(builder, among.nitems) as loop:
            index = builder.load(builder.gep(among.data, [loop.index]))
            code = builder.gep(codes.data, [builder.mul(builder.zext(index, cgutils.intp_t), cgutils.intp_t(8))])
            # Counting by bytes is native on NEON, and far cheaper than by words on AVX2.
            counts = octets([0] * octets.count)
            for i, word in enumerate(wanted):
                other = vector_splat(builder, builder.load(builder.gep(code, [cgutils.intp_t(i)])), BLOCK)
                differing = builder.bitcast(builder.xor(word, other), octets)
                counts = builder.add(counts, vector_call(builder, "ctpop", differing))
            counts = builder.bitcast(counts, halves)
            low, high = (
                builder.and_(counts, halves([255] * halves.count)),
                builder.lshr(counts, halves([8] * halves.count)),
            )
            counts = builder.bitcast(builder.add(low, high), words)
            distance = builder.add(counts, builder.shl(counts, words([INDEX_BITS] * BLOCK)))
            distance = builder.and_(distance, words([NOTHING ^ INDEX_MASK] * BLOCK))
            packed = builder.or_(distance, vector_splat(builder, index, BLOCK))
            best, second = (builder.load(minimum) for minimum in minima)
            builder.store(vector_call(builder, "umin", best, packed), minima[0])
            builder.store(vector_call(builder, "umin", second, vector_call(builder, "umax", best, packed)), minima[1])
        for i, minimum in enumerate(minima):
            builder.store(builder.load(minimum), vector_pointer(builder, found.data, BLOCK * i, words), align=4)

    return numba.void(block, codes, among, found), emit


@kernel
def nearest_two(
    codes: np.ndarray, rows: np.ndarray, others: np.ndarray, among: np.ndarray, spans: np.ndarray
) -> np.ndarray:
    """uint32[len(rows), 2]: the nearest and second nearest of `others` to `codes[rows]`, packed.

    Codes are uint32[n, 8], and `rows` and `among` are int32. The b-th BLOCK of rows is compared with
    `others[among[spans[b, 0] : spans[b, 1]]]` only.
    """
    found = np.empty((len(rows), 2), np.uint32)
    block, minima = np.zeros((8, BLOCK), np.uint32), np.empty((2, BLOCK), np.uint32)
    for number in range(len(spans)):
        start = number * BLOCK
        lanes = min(BLOCK, len(rows) - start)
        for lane in range(lanes):
            for word in range(8):
                block[word, lane] = codes[np.uint32(rows[start + lane]), word]
        _search_block(block, others, among[spans[number, 0] : spans[number, 1]], minima)
        for lane in range(lanes):
            found[start + lane, 0], found[start + lane, 1] = minima[0, lane], minima[1, lane]
    return found


@kernel
def nearest_of_all(codes: np.ndarray, others: np.ndarray, step: int) -> np.ndarray:
    """`nearest_two` of every `step`-th code, among all others."""
    rows = np.arange(0, len(codes), step, dtype=np.int32)
    spans = np.zeros((-(-len(rows) // BLOCK), 2), np.int64)
    for number in range(len(spans)):
        spans[number, 1] = len(others)
    return nearest_two(codes, rows, others, np.arange(len(others), dtype=np.int32), spans)
