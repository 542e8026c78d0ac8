"""The order in which stored views were taken, and which of them show one place.

Lengths along a camera's path are in views: one view is as much change as makes an image new evidence.
"""

import math
from collections.abc import Iterable

import numpy as np

from loopclosure.errors import MapError
from loopclosure.jit import brief_kernel
from loopclosure.retrieval.postings import MAX_SLOTS

PREVIOUS, NEXT, BLANK = range(3)
POSITION, ORIGIN, STEP = range(3)
NONE = -1
LEAST_REACH = 5.0  # Views over which a place reaches, even where words see nothing.
GAP = 3  # This many dissimilar views end a place; one or two may be a passer-by or a jolt.


class Timeline:
    """Gives each view's key a slot, which is reused after removal, and links each camera's slots in time.

    A row of `links` holds a slot's PREVIOUS and NEXT slots, and whether it is BLANK: too bare to show where the
    camera was. A row of `path` holds its POSITION along its camera's path, the STEP from the view before, and as
    ORIGIN the position at which a loop says that its place was first seen, or NaN. Paths lie far apart.
    """

    def __init__(self) -> None:
        self.slot_of: dict[int, int] = {}
        self.keys: list[int] = []
        self.links, self.path = np.empty((256, 3), np.int32), np.empty((256, 3))
        self.vacant: list[int] = []
        self._paths = 0

    def add(self, key: int, previous_key: int | None, blank: bool, step: float) -> int:
        if not self.vacant:
            if len(self.keys) == MAX_SLOTS:
                raise MapError(f"a map holds at most {MAX_SLOTS} images")
            if len(self.keys) == len(self.links):
                self.links, self.path = np.vstack([self.links, self.links]), np.vstack([self.path, self.path])
            self.vacant.append(len(self.keys))
            self.keys.append(key)
        slot = self.slot_of[key] = self.vacant.pop()
        previous = NONE if previous_key is None else self.slot_of.get(previous_key, NONE)
        if previous == NONE:
            self._paths += 1
            position = 2.0 * MAX_SLOTS * self._paths
        else:
            position, self.links[previous, NEXT] = self.path.item(previous, POSITION) + step, slot
        self.keys[slot], self.links[slot], self.path[slot] = key, (previous, NONE, blank), (position, math.nan, step)
        return slot

    def slots(self, keys: Iterable[int]) -> list[int]:
        """The slots of those keys that are still stored."""
        return [self.slot_of[key] for key in keys if key in self.slot_of]

    def previous_key(self, key: int) -> int | None:
        previous = self.links.item(self.slot_of[key], PREVIOUS)
        return None if previous == NONE else self.keys[previous]

    def join(self, key: int, earlier_key: int) -> None:
        """Visits that a loop joins are one place, and no rivals of each other."""
        if key in self.slot_of and earlier_key in self.slot_of:
            self.path[self.slot_of[key], ORIGIN] = origin_of(self.links, self.path, self.slot_of[earlier_key])

    def remove(self, key: int) -> int:
        slot = self.slot_of.pop(key)
        previous, following = self.links[slot, PREVIOUS], self.links[slot, NEXT]
        if previous != NONE:
            self.links[previous, NEXT] = following
        if following != NONE:
            self.links[following, PREVIOUS] = previous
            self.path[following, STEP] += self.path[slot, STEP]
        self.links[slot] = NONE, NONE, True
        self.vacant.append(slot)
        return slot


@brief_kernel
def origin_of(links: np.ndarray, path: np.ndarray, slot: int) -> float:
    """The position of the first visit to a view's place. One without a loop shares that of a close neighbour."""
    origin, before, after = path[slot, ORIGIN], slot, slot
    for _ in range(GAP):
        if origin != origin and (before := before if links[before, PREVIOUS] < 0 else links[before, PREVIOUS]) >= 0:
            origin = path[before, ORIGIN]
        if origin != origin and (after := after if links[after, NEXT] < 0 else links[after, NEXT]) >= 0:
            origin = path[after, ORIGIN]
    return origin if origin == origin else path[slot, POSITION]


@brief_kernel
def lags_of(path: np.ndarray, slots: np.ndarray, latest: np.ndarray) -> np.ndarray:
    """The views from each slot to whichever of the `latest` is on its path; NaN if none is."""
    lags = np.empty(len(slots))
    for index, slot in enumerate(slots):
        lags[index] = np.nan
        for end in latest:
            lag = path[end, POSITION] - path[slot, POSITION]
            if 0 <= lag < MAX_SLOTS:
                lags[index] = lag
    return lags


@brief_kernel
def along(links: np.ndarray, path: np.ndarray, slots: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    """int32[slots, offsets]: the first slot that is at least so many views ahead, or behind if negative; or NONE."""
    found = np.empty((len(slots), len(offsets)), np.int32)
    for index, start in enumerate(slots):
        for column, offset in enumerate(offsets):
            slot = start
            while slot != NONE and abs(path[slot, POSITION] - path[start, POSITION]) < abs(offset):
                slot = links[slot, NEXT if offset > 0 else PREVIOUS]
            found[index, column] = slot
    return found


@brief_kernel
def walk(links: np.ndarray, slot: int, limit: int) -> np.ndarray:
    """Up to `limit` slots from `slot` back in time."""
    slots, count = np.empty(limit, np.int32), 0
    while slot != NONE and count < limit:
        slots[count] = slot
        slot, count = links[slot, PREVIOUS], count + 1
    return slots[:count]


@brief_kernel
def slope(links: np.ndarray, path: np.ndarray, scores: np.ndarray, slot: int, level: float, reach: float) -> np.ndarray:
    """The slots from `slot` back for `reach` views, and on until those that score at most `level` lead by GAP."""
    start, count, low = slot, 0, 0
    while slot != NONE and (low < GAP or path[start, POSITION] - path[slot, POSITION] < reach):
        if path[slot, STEP] and not links[slot, BLANK]:
            low = low + 1 if scores[slot] <= level else max(low - 1, 0)
        slot, count = links[slot, PREVIOUS], count + 1
    return walk(links, start, count)
