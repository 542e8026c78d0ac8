"""One query's search: which stored views to verify, grouped by place."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from loopclosure.retrieval.ranking import Ranking
from loopclosure.retrieval.timeline import BLANK, GAP, NONE, PREVIOUS, Timeline, walk
from loopclosure.verification.comparison import Agreement, measure
from loopclosure.verification.view import View

_VALLEY_DEPTH = 0.25


class Place(NamedTuple):
    """The slots of one place, over all its visits, and the best of those verified."""

    members: set[int]
    slot: int
    agreement: Agreement


class Search:
    def __init__(self, view: View, ranking: Ranking, timeline: Timeline, load: Callable[[int], View]) -> None:
        self.view, self.ranking, self._timeline, self._load = view, ranking, timeline, load
        self.places: list[Place] = []
        self.measured: dict[int, Agreement] = {}

    def agreement(self, slot: int) -> Agreement:
        if slot not in self.measured:
            self.measured[slot] = measure(self.view, self._load(self._timeline.keys[slot]))
        return self.measured[slot]

    def verify(self, slot: int) -> None:
        """Compare the query with a stored view, and keep `places` sorted best first."""
        if slot == NONE or slot in self.measured:
            return
        place = Place(self.ranking.visit(slot), slot, self.agreement(slot))
        for known in self.places:
            if not known.members.isdisjoint(place.members):
                self.places.remove(known)
                better = max(known, place, key=lambda each: each.agreement.score)
                place = better._replace(members=known.members | place.members)
                break
        self.places = sorted([*self.places, place], key=lambda each: -each.agreement.score)

    def verify_next_place(self) -> None:
        self.verify(self.ranking.best_unvisited())

    def valley(self, place: Place, head: int, bar: float) -> int:
        """A view between a place and `head` that shares nothing with the query, and so shows that the camera left.

        Blank views do not count, nor do views of nothing but fixtures: the lens may only have been covered.
        """
        links, since = self._timeline.links, self._timeline.keys[place.slot]
        for limit in (len(self.ranking.recent) + 256, len(self._timeline.keys)):
            between = walk(links, head, PREVIOUS, limit)
            end = np.flatnonzero(between == place.slot)
            between = between[: end[0]] if len(end) else between
            between = between[links[between, BLANK] == 0]
            for slot in self._dissimilar(between):
                agreement, key = measure(self.view, self._load(self._timeline.keys[slot])), self._timeline.keys[slot]
                deep = agreement.score <= min(_VALLEY_DEPTH * place.agreement.score, bar)
                if deep and key > since and not self._load(key).is_blank(agreement.in_scene):
                    return key
            if len(end):
                break
        return NONE

    def _dissimilar(self, slots: np.ndarray) -> list[int]:
        """Of the least similar run of GAP views, and of the least similar in each third, its most similar view."""
        if len(slots) < GAP:
            return []
        runs = np.lib.stride_tricks.sliding_window_view(self.ranking.similarities[slots], GAP)
        peaks = runs.max(axis=1)
        thirds = [part[peaks[part].argmin()] for part in np.array_split(np.arange(len(peaks)), 3) if len(part)]
        return [int(slots[start + runs[start].argmax()]) for start in sorted(thirds, key=peaks.__getitem__)]
