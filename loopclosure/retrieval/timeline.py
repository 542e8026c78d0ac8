"""The order in which stored views were taken, and how far a peak of similarity reaches along it."""

from collections.abc import Iterable

import numpy as np

from loopclosure.errors import MapError
from loopclosure.jit import brief_kernel
from loopclosure.retrieval.postings import MAX_SLOTS

PREVIOUS, NEXT, ORIGIN, BLANK = range(4)
NONE = -1
GAP = 3  # This many dissimilar views end a place; one or two may be a passer-by or a jolt.


class Timeline:
    """Gives each view's key a slot, which is reused after removal, and links each camera's slots in time.

    A row of `links` holds a slot's PREVIOUS and NEXT slots, the ORIGIN slot that first showed its
    place, and whether it is BLANK: too bare to show where the camera was. `lookalikes` has what different
    places scored where each view was taken.
    """

    def __init__(self) -> None:
        self.slot_of: dict[int, int] = {}
        self.keys: list[int] = []
        self.lookalikes: list[float] = []
        self.links = np.empty((256, 4), np.int32)
        self.vacant: list[int] = []

    def add(self, key: int, previous_key: int | None, blank: bool, lookalike: float) -> int:
        if not self.vacant:
            if len(self.keys) == MAX_SLOTS:
                raise MapError(f"a map holds at most {MAX_SLOTS} images")
            if len(self.keys) == len(self.links):
                self.links = np.concatenate([self.links, np.empty_like(self.links)])
            self.vacant.append(len(self.keys))
            self.keys.append(key)
            self.lookalikes.append(lookalike)
        slot = self.slot_of[key] = self.vacant.pop()
        previous = NONE if previous_key is None else self.slot_of.get(previous_key, NONE)
        self.keys[slot], self.lookalikes[slot], self.links[slot] = key, lookalike, (previous, NONE, slot, blank)
        if previous != NONE:
            self.links[previous, NEXT] = slot
        return slot

    def slots(self, keys: Iterable[int]) -> list[int]:
        """The slots of those keys that are still stored."""
        return [self.slot_of[key] for key in keys if key in self.slot_of]

    def origin(self, slot: int) -> int:
        return self.links.item(slot, ORIGIN)

    def surroundings(self, slot: int, limit: int) -> np.ndarray:
        """Up to `limit` slots each way, both counted from `slot` itself."""
        return np.concatenate([walk(self.links, slot, way, limit) for way in (PREVIOUS, NEXT)])

    def previous_key(self, key: int) -> int | None:
        previous = self.links.item(self.slot_of[key], PREVIOUS)
        return None if previous == NONE else self.keys[previous]

    def join(self, key: int, earlier_key: int) -> None:
        if key in self.slot_of and earlier_key in self.slot_of:
            self.links[self.slot_of[key], ORIGIN] = self.links[self.slot_of[earlier_key], ORIGIN]

    def remove(self, key: int) -> int:
        slot = self.slot_of.pop(key)
        previous, following = self.links[slot, PREVIOUS], self.links[slot, NEXT]
        if previous != NONE:
            self.links[previous, NEXT] = following
        if following != NONE:
            self.links[following, PREVIOUS] = previous
        self.links[slot] = NONE, NONE, slot, True
        self.vacant.append(slot)
        return slot


@brief_kernel
def walk(links: np.ndarray, slot: int, direction: int, limit: int) -> np.ndarray:
    """Up to `limit` slots from `slot` on, in one direction."""
    slots, count = np.empty(limit, np.int32), 0
    while slot != NONE and count < limit:
        slots[count] = slot
        slot, count = links[slot, direction], count + 1
    return slots[:count]


@brief_kernel
def slope(links: np.ndarray, scores: np.ndarray, slot: int, direction: int, level: float) -> np.ndarray:
    """The slots from `slot` on, up to where those that score no more than `level` are GAP ahead of the others."""
    start, count, low = slot, 0, 0
    while slot != NONE and low < GAP:
        if not links[slot, BLANK]:
            low = low + 1 if scores[slot] <= level else max(low - 1, 0)
        slot, count = links[slot, direction], count + 1
    return walk(links, start, direction, count)
