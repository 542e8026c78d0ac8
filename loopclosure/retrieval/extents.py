"""How far the place round a stored view reaches, as one query sees it. What lies beyond is a rival."""

import numpy as np

from loopclosure.jit import brief_kernel, inline, int64
from loopclosure.retrieval.timeline import GAP, LEAST_REACH, NEXT, NONE, POSITION, PREVIOUS, STEP, origin_of

Extent = tuple[float, float, float, float]
"""A view's own position and its first visit's, and the views that its place reaches behind and ahead of it."""

_FOOT = 0.25  # A place ends where the similarity has fallen to this share of the view's own.
_MOST_KEYFRAMES = 300  # Each way, so that a parked camera's keyframes cost nothing.


def apart(first: Extent, second: Extent) -> float:
    """How many views lie between two views, on any of their visits."""
    return min(
        abs(first[0] - second[0]), abs(first[1] - second[1]), abs(first[0] - second[1]), abs(first[1] - second[0])
    )


def is_one_place(first: Extent, second: Extent) -> bool:
    """Whether either lies within the other's reach, on any of their visits."""
    behind, ahead = max(first[2], second[3]), max(first[3], second[2])
    return (
        -behind <= second[0] - first[0] <= ahead
        or -behind <= second[1] - first[1] <= ahead
        or -behind <= second[0] - first[1] <= ahead
        or -behind <= second[1] - first[0] <= ahead
    )


_is_one_place = inline(is_one_place)


@brief_kernel
def extents_of(
    links: np.ndarray, path: np.ndarray, slots: np.ndarray, similarities: np.ndarray, level: float, least: float
) -> np.ndarray:
    """A row for each slot. `level` is the median of all slots' `similarities`, and `least` what chance adds to it."""
    extents = np.empty((len(slots), 4))
    for index, start in enumerate(slots):
        extents[index, 0], extents[index, 1] = path[start, POSITION], origin_of(links, path, int64(start))
        foot = level + max(_FOOT * (similarities[start] - level), least)
        for column, way in enumerate((PREVIOUS, NEXT)):
            slot, last, low = start, start, GAP * (similarities[start] < level + least)
            for _ in range(_MOST_KEYFRAMES):
                if low >= GAP or links[slot, way] == NONE:
                    break
                slot = links[slot, way]
                if path[slot, STEP]:
                    last, low = (slot, max(low - 1, 0)) if similarities[slot] > foot else (last, low + 1)
            extents[index, 2 + column] = max(abs(path[last, POSITION] - path[start, POSITION]) + GAP, LEAST_REACH)
    return extents


@brief_kernel
def leads(values: np.ndarray, rivals: np.ndarray, extents: np.ndarray) -> np.ndarray:
    """Each value less the largest of the first rows' `rivals` that is at another place; NaN if there is none."""
    found = np.empty_like(values)
    for i in range(len(values)):
        best = np.nan
        for j, rival in enumerate(rivals):
            if rival == rival and not rival <= best and not _is_one_place(extents[i], extents[j]):
                best = rival
        found[i] = values[i] - best
    return found
