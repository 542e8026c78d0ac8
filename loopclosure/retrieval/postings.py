"""The posting lists of an inverted file.

Each word's list is one block of memory that grows by itself, so no insertion ever copies the index, and
a query reads each list in one sweep. A row of the table holds a block's ADDRESS, COUNT and CAPACITY. The
block is `capacity` signatures (uint64) followed by as many labels (uint32): `slot << TAG_BITS | tag`.
"""

from typing import Any

import numpy as np

from loopclosure.jit import inline, int64, intrinsic, kernel, numba, prefetch

ADDRESS, COUNT, CAPACITY = range(3)
TAG_BITS = 8
MAX_SLOTS = 1 << (32 - TAG_BITS)
_AHEAD = 8  # Lists that are prefetched, to hide the wait for memory.
_NO_MEMORY = "no memory left for the inverted file"

# An array object per word would cost more memory and cache misses than a young map's postings.
_realloc = numba.types.ExternalFunction("realloc", numba.intp(numba.intp, numba.intp))
_free = numba.types.ExternalFunction("free", numba.void(numba.intp))


@intrinsic
def _as_pointer(_typing: Any, address: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.inttoptr(args[0], context.get_value_type(signature.return_type))

    return numba.types.voidptr(numba.intp), emit


@inline
def posting_list(table: np.ndarray, word: int) -> tuple[np.ndarray, np.ndarray]:
    """A word's signatures and labels, valid until the table changes."""
    address, count = table[word, ADDRESS], table[word, COUNT]
    labels = numba.carray(_as_pointer(address + 8 * table[word, CAPACITY]), count, np.uint32)
    return numba.carray(_as_pointer(address), count, np.uint64), labels


@inline
def _grow(table: np.ndarray, word: int, capacity: int) -> None:
    """Leaves the list as it is if there is no memory."""
    address = _realloc(table[word, ADDRESS], 12 * capacity)
    if address:
        table[word, ADDRESS] = address
        old = posting_list(table, word)[1]
        table[word, CAPACITY] = capacity
        new = posting_list(table, word)[1]
        for i in range(len(old) - 1, -1, -1):
            new[i] = old[i]


@inline
def _append(table: np.ndarray, word: int, postings: np.ndarray, start: int, end: int, foresight: float) -> bool:
    count = table[word, COUNT]
    needed = count + end - start
    if needed > table[word, CAPACITY]:
        _grow(table, word, int(needed * foresight) + 4)
    fits = needed <= table[word, CAPACITY]
    table[word, COUNT] = needed if fits else count
    signatures, labels = posting_list(table, word)
    for i in range(len(labels) - count):
        at, row = np.uint64(count + i), np.uint64(start + i)
        signatures[at], labels[at] = np.uint64(postings[row, 1]) << np.uint64(32) | postings[row, 0], postings[row, 2]
    return fits


@inline
def _prefetch_end(table: np.ndarray, word: int) -> None:
    signatures, labels = posting_list(table, word)
    prefetch(signatures, len(signatures))
    prefetch(labels, len(labels))


@inline
def _label(slot: int, word_and_tag: int) -> int:
    return slot << TAG_BITS | word_and_tag & ((1 << TAG_BITS) - 1)


@kernel
def insert(table: np.ndarray, packed: np.ndarray, slot: int, foresight: float) -> None:
    """Append one view's postings. A full list grows to `foresight` times what it needs now.

    The rows of `packed` are uint32: a signature's two halves, and `word << TAG_BITS | tag`. It is overwritten.
    """
    last, fits = len(packed) - 1, True
    for i in range(len(packed)):
        prefetch(table, 3 * (packed[min(i + 2 * _AHEAD, last), 2] >> TAG_BITS))
        _prefetch_end(table, packed[min(i + _AHEAD, last), 2] >> TAG_BITS)
        word, packed[i, 2] = packed[i, 2] >> TAG_BITS, _label(slot, packed[i, 2])
        fits &= _append(table, word, packed, i, i + 1, foresight)
    if not fits:
        raise MemoryError(_NO_MEMORY)


@kernel
def insert_many(
    table: np.ndarray, packed: np.ndarray, ends: np.ndarray, slots: np.ndarray, foresight: float, ordered: np.ndarray
) -> bool:
    """As `insert`, for views whose rows stop at `ends`. Returns False, having done nothing, if a row names no word.

    They are sorted into the scratch `ordered` first, so that each list is visited once.
    """
    cursors = np.zeros(len(table) + 1, np.uint32)
    for i in range(ends[-1]):
        cursors[np.uint32(min(packed[i, 2] >> TAG_BITS, len(table)))] += 1
    if cursors[len(table)]:
        return False
    start = 0
    for word in range(len(table)):
        cursors[word], start = start, start + cursors[word]
    start = 0
    for view in range(len(ends)):
        for i in range(np.uint64(start), np.uint64(ends[view])):
            bucket = np.uint32(packed[i, 2] >> TAG_BITS)
            at, cursors[bucket] = cursors[bucket], cursors[bucket] + 1
            ordered[at, 0], ordered[at, 1], ordered[at, 2] = (
                packed[i, 0],
                packed[i, 1],
                _label(slots[view], packed[i, 2]),
            )
        start = ends[view]
    start, fits = 0, True
    for word in range(len(table)):
        _prefetch_end(table, min(word + _AHEAD, len(table) - 1))
        fits &= _append(table, word, ordered, start, int64(cursors[word]), foresight)
        start = int64(cursors[word])
    if not fits:
        raise MemoryError(_NO_MEMORY)
    return True


@kernel
def erase(table: np.ndarray, words: np.ndarray, slot: int) -> None:
    """Take a slot's postings, which lie side by side, out of the lists of `words`."""
    for word in words:
        signatures, labels = posting_list(table, word)
        first, found = len(labels), 0
        for i in range(len(labels)):
            matches = labels[i] >> TAG_BITS == slot
            first = min(first, i if matches else len(labels))
            found += matches
        signatures, labels = signatures[first:], labels[first:]
        later_signatures, later_labels = signatures[found:], labels[found:]
        for i in range(len(later_labels)):
            signatures[i], labels[i] = later_signatures[i], later_labels[i]
        table[word, COUNT] -= found


@kernel
def release(table: np.ndarray) -> None:
    for word in range(len(table)):
        if table[word, ADDRESS]:
            _free(table[word, ADDRESS])
            table[word, ADDRESS] = table[word, COUNT] = table[word, CAPACITY] = 0
