"""The posting lists of an inverted file.

Each word's list is one block of memory that grows by itself, so no insertion ever copies the index, and
a query reads each list in one sweep. A row of the table holds a block's ADDRESS, COUNT and CAPACITY. The
block is `capacity` signatures (uint64) followed by as many labels (uint32): `slot << TAG_BITS | tag`.
"""

from typing import Any

import numba
import numpy as np
from numba.extending import intrinsic

from loopclosure.features.ordering import counting_order
from loopclosure.jit import inline, kernel

ADDRESS, COUNT, CAPACITY = range(3)
TAG_BITS = 8
MAX_SLOTS = 1 << (32 - TAG_BITS)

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
    address = _realloc(table[word, ADDRESS], 12 * capacity)
    if address == 0:
        raise MemoryError("no memory left for the inverted file")
    table[word, ADDRESS] = address
    old = posting_list(table, word)[1]
    table[word, CAPACITY] = capacity
    new = posting_list(table, word)[1]
    for i in range(len(old) - 1, -1, -1):
        new[i] = old[i]


@kernel
def insert(table: np.ndarray, words: np.ndarray, signatures: np.ndarray, labels: np.ndarray, foresight: float) -> None:
    """Append postings. A full list grows to `foresight` times what it needs now."""
    if len(words) < len(table):
        for i, word in enumerate(words):
            count = table[word, COUNT]
            if count == table[word, CAPACITY]:
                _grow(table, word, int((count + 1) * foresight) + 4)
            table[word, COUNT] = count + 1
            stored_signatures, stored_labels = posting_list(table, word)
            stored_signatures[count], stored_labels[count] = signatures[i], labels[i]
        return
    # A large batch is sorted first, so that each list is visited once.
    order, starts = counting_order(words, len(table))
    for word in range(len(table)):
        count, arriving = table[word, COUNT], order[starts[word] : starts[word + 1]]
        if count + len(arriving) > table[word, CAPACITY]:
            _grow(table, word, int((count + len(arriving)) * foresight) + 4)
        table[word, COUNT] = count + len(arriving)
        stored_signatures, stored_labels = posting_list(table, word)
        for i, source in enumerate(arriving):
            at = np.uint64(count + i)
            stored_signatures[at], stored_labels[at] = signatures[np.uint32(source)], labels[np.uint32(source)]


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
