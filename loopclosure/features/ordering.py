"""Sorting by small integer keys, in linear time."""

import numpy as np

from loopclosure.jit import kernel


@kernel
def counting_order(keys: np.ndarray, levels: int) -> tuple[np.ndarray, np.ndarray]:
    """The stable argsort of int32 keys below `levels`, and where each key starts in it (with a final end)."""
    starts = np.zeros(levels + 2, np.int32)
    for key in keys:
        starts[np.uint32(key + 2)] += 1
    for key in range(levels):
        starts[key + 2] += starts[key + 1]
    order = np.empty(len(keys), np.int32)
    for index, key in enumerate(keys):
        following = np.uint32(key + 1)
        order[np.uint32(starts[following])] = index
        starts[following] += 1
    return order, starts[:-1]
