"""The stored keyframes' token pyramids, and the search for a view's best place among them."""

import struct
from collections.abc import Callable, Collection, Iterable
from itertools import takewhile
from typing import Any, NamedTuple

import numpy as np

from loopclosure.errors import MapError
from loopclosure.features.learned import GRID
from loopclosure.recognition import Match
from loopclosure.recognition import learned_views as views
from loopclosure.recognition.learned_evidence import LEAST_VIEWS_AGO, LIGHT_CHANGE, bar_over
from loopclosure.recognition.learned_views import LearnedView
from loopclosure.results import Check, Reason
from loopclosure.retrieval.ranking import Ranking
from loopclosure.retrieval.timeline import NEXT, NONE, PREVIOUS, Timeline, walk

_VERSION = 1
_HEADER = struct.Struct("<BIf?")  # Version, the network's fingerprint, the level of look-alikes, blank.
_PLACES = 3
_WIDEST_SUMMIT = 300
_MEAN_VIEWS = 256
# The mean of fewer views than this is mostly their own content.
_LEAST_VIEWS = 5


class Proposal(NamedTuple):
    """The best match, the keys of its place, the score of the second-best place if any, and the score to beat."""

    comparison: Match
    place: set[int]
    rival: float | None
    bar: float
    light_changed: bool


class LearnedIndex:
    """Pyramids are in memory; `load(key)` gives a keyframe's tokens."""

    def __init__(self, fingerprint: int, load: Callable[[int], bytes]) -> None:
        self._fingerprint, self._load = fingerprint, load
        self._timeline = Timeline()
        self._pyramids = np.zeros((256, views.PYRAMID_LENGTH), np.int8)
        self._session: dict[int, int] = {}  # For each of its keys, the distinct views until then.
        self._mean = np.zeros((GRID * GRID, views.LENGTH), np.float32)
        self._averaged, self._last_averaged = 0, self._mean.copy()
        # The first loop must not wait for the compiler.
        tokens = np.random.default_rng(0).standard_normal(self._mean.shape, np.float32)
        views.compare(*[LearnedView(tokens, np.zeros(len(tokens), np.uint8))] * 2)
        views.similarities(views.pooled(tokens), self._pyramids[:1], self._mean)

    def record(self, view: LearnedView, level: float) -> bytes:
        header = _HEADER.pack(_VERSION, self._fingerprint, level, view.blank)
        return header + np.rint(views.pooled(view.tokens)).astype(np.int8).tobytes()

    def add(self, key: int, record: bytes, tokens: bytes) -> None:
        """A keyframe of this session."""
        if self._insert(key, self._head(), record):
            self._average(LearnedView.from_bytes(tokens).tokens)
        self._session[key] = self._averaged

    def restore(self, rows: Iterable[tuple[int, int | None, bytes]]) -> None:
        shown = [key for key, previous, record in rows if self._insert(key, previous, record)]
        for key in shown[:: len(shown) // _MEAN_VIEWS + 1]:
            self._average(LearnedView.from_bytes(self._load(key)).tokens)

    def join(self, loops: Iterable[tuple[Any, int]]) -> None:
        """Visits that a loop joins are one place, and not each other's rivals."""
        for query_key, match_key in loops:
            self._timeline.join(query_key, match_key)

    def remove(self, key: int) -> None:
        if key in self._timeline.slot_of:
            self._timeline.remove(key)
            self._session.pop(key, None)

    def propose(
        self,
        key: int | None,
        view: LearnedView,
        level: float,
        excluded: Collection[int],
        allowed: Collection[int] | None,
    ) -> Proposal | None:
        """`key` is None for a query, which follows no keyframe. `level` is what look-alikes have scored of late."""
        line = self._timeline
        if view.blank or self._averaged < _LEAST_VIEWS or not line.slot_of:
            return None
        similarities = views.similarities(views.pooled(view.tokens), self._pyramids[: len(line.keys)], self._mean)
        head = NONE if key is None or (last := self._head()) is None else line.slot_of[last]
        ranking = Ranking(line, similarities, head, excluded, allowed)
        query = view.centred(self._mean)
        places: list[tuple[views.Agreement, int, set[int]]] = []
        while len(places) < _PLACES and (peak := ranking.best_unvisited()) != NONE:
            ranking.visit(peak)
            slots = [peak] if places else ranking.around(peak, 1, 1)
            compared = [(views.compare(query, self._centred(slot)), slot) for slot in slots]
            places.append((*max(compared, key=lambda each: each[0].score), self._summit(ranking, peak)))
        if not places:
            return None
        places.sort(key=lambda place: -place[0].score)
        (agreement, slot, members), rivals = places[0], []
        for other, _, others in places[1:]:
            if members.isdisjoint(others):
                rivals.append(other.score)
            else:  # Another visit to the same place.
                members = members | others
        match_key, rival = line.keys[slot], max(rivals, default=None)
        bar = bar_over(max(level, line.lookalikes[slot]), rival)
        checks = (
            Check("learned inliers", agreement.inliers, None),
            Check("learned layout", agreement.layout, None),
            Check("learned score", agreement.score, bar),
            Check("change of light", agreement.light_change, LIGHT_CHANGE),
        )
        no_pairs, similarity = np.empty((0, 2), np.int32), float(similarities[slot])
        found = Match(
            key, match_key, similarity, agreement.score, no_pairs, Reason.WEAK, checks, confirmed_by="learned"
        )
        long_ago = match_key not in self._session or self._averaged - self._session[match_key] >= LEAST_VIEWS_AGO
        place = {line.keys[member] for member in members}
        return Proposal(found, place, rival, bar, long_ago and agreement.light_change >= LIGHT_CHANGE)

    def around(self, key: int, reach: int) -> set[int]:
        """The keys up to `reach` keyframes before and after one; none if it was removed."""
        line = self._timeline
        slots = (walk(line.links, line.slot_of.get(key, NONE), way, reach + 1) for way in (PREVIOUS, NEXT))
        return {line.keys[each] for side in slots for slot in side for each in (slot, line.origin(slot))}

    def _summit(self, ranking: Ranking, peak: int) -> set[int]:
        """The slots beside a peak that are more than half as high, and those that first showed their place."""
        half = (ranking.level + ranking.similarities[peak]) / 2
        sides = (walk(self._timeline.links, peak, way, _WIDEST_SUMMIT) for way in (PREVIOUS, NEXT))
        high = (int(slot) for side in sides for slot in takewhile(lambda s: ranking.similarities[s] > half, side))
        return ranking.origins([peak, *high])

    def _head(self) -> int | None:
        return next(reversed(self._session), None)

    def _centred(self, slot: int) -> LearnedView:
        return LearnedView.from_bytes(self._load(self._timeline.keys[slot])).centred(self._mean)

    def _insert(self, key: int, previous_key: int | None, record: bytes) -> bool:
        """Returns whether the keyframe shows anything."""
        if len(record) != _HEADER.size + views.PYRAMID_LENGTH or record[0] != _VERSION:
            raise MapError("the map's learned descriptors are damaged, or from a newer release")
        _, fingerprint, level, blank = _HEADER.unpack_from(record)
        if fingerprint != self._fingerprint:
            raise MapError("the map's learned descriptors are from another network: name that one as learned.model")
        slot = self._timeline.add(key, previous_key, blank, level)
        if slot == len(self._pyramids):
            self._pyramids = np.concatenate((self._pyramids, np.zeros_like(self._pyramids)))
        self._pyramids[slot] = np.frombuffer(record, np.int8, offset=_HEADER.size)
        return not blank

    def _average(self, tokens: np.ndarray) -> None:
        """A parked camera must not become the mean."""
        if not self._averaged or views.has_moved(tokens, self._last_averaged):
            self._averaged, self._last_averaged = self._averaged + 1, tokens
            self._mean += (tokens - self._mean) / np.float32(min(self._averaged, _MEAN_VIEWS))
