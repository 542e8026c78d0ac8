"""One query's similarities, read as places: runs of neighbouring views that stand above the background."""

from collections.abc import Collection

import numpy as np

from loopclosure.retrieval.sequence import Evidence, accumulate, background
from loopclosure.retrieval.timeline import NEXT, NONE, ORIGIN, PREVIOUS, Timeline, slope, walk

_UNAVAILABLE = -1.0
_SURROUNDINGS = 128


class Ranking:
    """`recent` holds the slots, from `head` back, that the camera has not yet left. They are no candidates."""

    def __init__(
        self,
        timeline: Timeline,
        similarities: np.ndarray,
        head: int,
        excluded: Collection[int],
        allowed: Collection[int] | None,
    ) -> None:
        self._links, self.similarities = timeline.links, similarities
        # In a large map, the whole of the query's own street or building stands above the rest.
        nearby = timeline.surroundings(int(similarities.argmax()), _SURROUNDINGS)
        self.level, self.spread = max(background(similarities), background(similarities[nearby]), key=sum)
        self.recent = slope(self._links, similarities, head, PREVIOUS, self.level + self.spread)
        self._available = similarities.copy()
        if allowed is not None:
            self._available[:], kept = _UNAVAILABLE, timeline.slots(allowed)
            self._available[kept] = similarities[kept]
        self._available[self.recent] = _UNAVAILABLE
        if excluded or timeline.vacant:
            self._available[timeline.vacant + timeline.slots(excluded)] = _UNAVAILABLE
        self._unvisited = self._available.copy()

    def evidence(self, before: Evidence) -> Evidence:
        return accumulate(before, self._available, self._links, self.level, self.spread)

    def best_unvisited(self) -> int:
        """The most similar view outside the places visited so far, or NONE."""
        slot = int(self._unvisited.argmax())
        return slot if self._unvisited[slot] > 0 else NONE

    def around(self, slot: int, behind: int, ahead: int) -> list[int]:
        """The available slots near one, in time order."""
        before, after = walk(self._links, slot, PREVIOUS, behind + 1), walk(self._links, slot, NEXT, ahead + 1)
        return [near for near in before[:0:-1].tolist() + after.tolist() if self._available.item(near) >= 0]

    def origins(self, slots: list[int]) -> set[int]:
        """Some slots, and those that first showed their places."""
        return {*slots, *self._links[slots, ORIGIN].tolist()}

    def visit(self, slot: int) -> set[int]:
        """Strike out the place around a slot, and return it: its slots, and those of earlier visits to them."""
        foot = self.level + max(self.spread, (float(self.similarities[slot]) - self.level) / 4)
        place = np.concatenate([slope(self._links, self.similarities, slot, way, foot) for way in (PREVIOUS, NEXT)])
        self._unvisited[place] = _UNAVAILABLE
        return self.origins(place.tolist())
