"""One query's search: which stored views to verify, grouped by place."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from loopclosure.recognition.findings import Match
from loopclosure.results import Reason
from loopclosure.retrieval.ranking import Ranking
from loopclosure.retrieval.timeline import BLANK, GAP, NEXT, NONE, PREVIOUS, Timeline, walk
from loopclosure.verification.agreement import Agreement
from loopclosure.verification.comparison import displacement, measure
from loopclosure.verification.view import IndexedFeatures

_VALLEY_DEPTH = 0.25
_NEW_VIEW = 25.0  # Working pixels that the scene must move for a view to count in full.
_LATER_VISIT = 0.7  # A loop to the first visit takes out the most drift, so a later one must be clearly better.
_RIVAL, _LONGEST_PLACE = 20.0, 300
_OTHER_VISITS = 1  # Tries that may be spent on further visits to a place that is already verified.


class Place(NamedTuple):
    """The slots of one place, over all its visits, and the best of those verified."""

    members: set[int]
    slot: int
    agreement: Agreement


class Search:
    """`places` holds what has been verified so far, best first."""

    def __init__(
        self,
        key: int | None,
        view: IndexedFeatures,
        ranking: Ranking,
        timeline: Timeline,
        load: Callable[[int], IndexedFeatures],
    ) -> None:
        self.key, self.ranking, self.timeline = key, ranking, timeline
        self.view, self._load = view, load
        self.places: list[Place] = []
        self.measured: dict[int, Agreement] = {}

    def verify(self, slot: int) -> None:
        if slot == NONE or slot in self.measured:
            return
        self.measured[slot] = self.agreement(slot)
        place = Place(self.ranking.visit(slot), slot, self.measured[slot])
        for index, known in enumerate(self.places):
            if not known.members.isdisjoint(place.members):
                better = max(self.places.pop(index), place, key=self._merit)
                place = better._replace(members=known.members | place.members)
                break
        self.places = sorted([*self.places, place], key=lambda each: -each.agreement.score)

    def _merit(self, place: Place) -> float:
        is_first_visit = self.timeline.origin(place.slot) == place.slot
        return place.agreement.score * (1 if is_first_visit else _LATER_VISIT)

    def agreement(self, slot: int) -> Agreement:
        """With any stored view, without making it a candidate."""
        return self.measured.get(slot) or measure(self.view, self._stored(slot))

    def _stored(self, slot: int) -> IndexedFeatures:
        return self._load(self.timeline.keys[slot])

    def verify_places(self, count: int) -> None:
        """Verify the most similar views until there are `count` different places."""
        for _ in range(count - len(self.places) + _OTHER_VISITS):
            if len(self.places) < count:
                self.verify(self.ranking.best_unvisited())

    def merge_close_rival(self) -> None:
        """In a dense map, one place's similarities may dip and rise again. It is one if the view between agrees."""
        while len(self.places) > 1 and self.places[1].agreement.score > max(self.places[0].agreement.score / 4, _RIVAL):
            best, rival, *others = self.places
            if not self._is_one_place(best, rival):
                return
            self.places = [best._replace(members=best.members | rival.members), *others]

    def _is_one_place(self, best: Place, rival: Place) -> bool:
        for way in (PREVIOUS, NEXT):
            slots = walk(self.timeline.links, best.slot, way, _LONGEST_PLACE)
            for end in np.flatnonzero(slots == rival.slot):
                between = slots[: end + 1]
                lowest = between.item(self.ranking.similarities[between].argmin())
                if self.agreement(lowest).score < rival.agreement.score / 2:
                    return False
                # Between two equal bays the view matches too, but has moved.
                moved, *ends = (displacement(self.view, self._stored(slot)) for slot in (lowest, best.slot, rival.slot))
                return moved <= max(ends) + _NEW_VIEW / 2
        return False

    def rival_of(self, place: Place) -> float:
        return next((other.agreement.score for other in self.places if other is not place), 0.0)

    def comparison(self, place: Place) -> Match:
        """As it stands before any bar is applied."""
        agreement, similarity = place.agreement, self.ranking.similarities.item(place.slot)
        figures = similarity, agreement.score, agreement.pairs, agreement.fault or Reason.WEAK, agreement.checks
        return Match(self.key, self.timeline.keys[place.slot], *figures)

    def novelty(self, earlier_key: int | None) -> float:
        """From 0 to 1: how far the query has moved on from an earlier view."""
        if earlier_key is None or earlier_key not in self.timeline.slot_of:
            return 1.0
        moved = displacement(self.view, self._load(earlier_key)) / _NEW_VIEW
        return min(moved, 1.0) if moved > 0.25 else 0.0

    def valley(self, place: Place, head: int, bar: float) -> int | None:
        """The key of a view between a place and `head` that shares little with the query: the camera has left.

        Blank views do not count, nor do views of nothing but fixtures: the lens may only have been covered.
        """
        # A camera that stood here, and is here to the pixel, has more likely been blocked than away.
        if place.agreement.is_still and self._was_parked(self.view, place.slot):
            return None
        for slot in self._dissimilar_since(place.slot, head):
            agreement = self.agreement(slot)
            if agreement.score > min(_VALLEY_DEPTH * place.agreement.score, bar):
                continue
            view = self._stored(slot)
            # Had the camera not moved at all, what seem to be fixtures would be the scene behind a passer-by.
            # So would a view at which it stood, if the passer-by has taken all of the query's features.
            is_hidden = place.agreement.is_still and (agreement.has_many_fixtures or self._was_parked(view, slot))
            if not is_hidden and not view.is_blank(agreement.in_scene):
                return self.timeline.keys[slot]
        return None

    def _was_parked(self, view: IndexedFeatures, slot: int) -> bool:
        """Whether a view, which equals the one in `slot`, also equals that one's neighbours."""
        beside = [near for near in self.timeline.links[slot, [PREVIOUS, NEXT]].tolist() if near != NONE]
        agreements = (measure(view, self._stored(near)) for near in beside)
        return any(agreement.is_still or agreement.has_many_fixtures for agreement in agreements)

    def _dissimilar_since(self, slot: int, head: int) -> Iterator[int]:
        """In each third of the way, of the least similar run of GAP views, the most similar. The near past first."""
        links = self.timeline.links
        for limit in (len(self.ranking.recent) + 256, len(self.timeline.keys)):
            between = walk(links, head, PREVIOUS, limit)
            end = np.flatnonzero(between == slot)
            between = between[: end[0]] if len(end) else between
            between = between[links[between, BLANK] == 0]
            if len(between) >= GAP:
                runs = np.lib.stride_tricks.sliding_window_view(self.ranking.similarities[between], GAP)
                peaks = runs.max(axis=1)
                thirds = np.array_split(np.arange(len(peaks)), min(3, len(peaks)))
                for start in sorted((third[peaks[third].argmin()] for third in thirds), key=peaks.__getitem__):
                    yield between.item(start + runs[start].argmax())
            if len(end):
                return
