"""The stored keyframes' token pyramids, and the search for a view's best place among them."""

import struct
from collections.abc import Callable, Collection, Iterable
from typing import NamedTuple

import numpy as np

from loopclosure.detector import learned_views as views
from loopclosure.detector.learned_evidence import bar_over
from loopclosure.detector.learned_views import LearnedView
from loopclosure.detector.recognition import Comparison
from loopclosure.errors import MapError
from loopclosure.features.learned import GRID
from loopclosure.results import Check, Reason
from loopclosure.retrieval.ranking import Ranking
from loopclosure.retrieval.timeline import NONE, Timeline

_VERSION = 1
_HEADER = struct.Struct("<BIf?")  # Version, the network's fingerprint, the level of look-alikes, blank.
_PLACES = 3
_MEAN_VIEWS = 256
# The mean of fewer views than this is mostly their own content.
_LEAST_VIEWS = 5


class Proposal(NamedTuple):
    """The best match, the keys of its place, the score of the second-best place, and the score to beat."""

    comparison: Comparison
    place: set[int]
    rival: float
    bar: float


class LearnedIndex:
    """Pyramids are in memory; `load(key)` gives a keyframe's tokens."""

    def __init__(self, fingerprint: int, load: Callable[[int], bytes]) -> None:
        self._fingerprint, self._load = fingerprint, load
        self._timeline = Timeline()
        self._pyramids = np.zeros((256, views.PYRAMID_LENGTH), np.int8)
        self._levels: dict[int, float] = {}
        self._session: dict[int, None] = {}
        self._mean = np.zeros((GRID * GRID, views.LENGTH), np.float32)
        self._averaged, self._last_averaged = 0, self._mean.copy()
        # The first loop must not wait for the compiler.
        tokens = np.random.default_rng(0).standard_normal(self._mean.shape, np.float32)
        views.compare(tokens, tokens)
        views.similarities(views.pooled(tokens), self._pyramids[:1], self._mean)

    def record(self, view: LearnedView, level: float) -> bytes:
        header = _HEADER.pack(_VERSION, self._fingerprint, level, view.blank)
        return header + np.rint(views.pooled(view.tokens)).astype(np.int8).tobytes()

    def add(self, key: int, record: bytes, tokens: bytes) -> None:
        """A keyframe of this session."""
        if self._insert(key, self._head(), record):
            self._average(views.unpacked(tokens))
        self._session[key] = None

    def restore(self, rows: Iterable[tuple[int, int | None, bytes]]) -> None:
        shown = [key for key, previous, record in rows if self._insert(key, previous, record)]
        for key in shown[:: len(shown) // _MEAN_VIEWS + 1]:
            self._average(views.unpacked(self._load(key)))

    def remove(self, key: int) -> None:
        if self._levels.pop(key, None) is not None:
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
        query = views.centred(view.tokens, self._mean)
        places: list[tuple[views.Agreement, int, set[int]]] = []
        while len(places) < _PLACES and (peak := ranking.best_unvisited()) != NONE:
            members = ranking.visit(peak)
            slots = [peak] if places else ranking.around(peak, 1, 1)
            compared = [(views.compare(query, self._centred(slot)), slot) for slot in slots]
            places.append((*max(compared, key=lambda each: each[0].score), members))
        if not places:
            return None
        (agreement, slot, members), rival = places[0], max((other.score for other, *_ in places[1:]), default=0.0)
        match_key = line.keys[slot]
        bar = bar_over(max(level, self._levels[match_key]), rival)
        checks = (
            Check("learned inliers", agreement.inliers, None),
            Check("learned layout", agreement.layout, None),
            Check("learned score", agreement.score, bar),
        )
        no_pairs, similarity = np.empty((0, 2), np.int32), float(similarities[slot])
        found = Comparison(key, match_key, similarity, agreement.score, no_pairs, Reason.WEAK, checks, learned=True)
        return Proposal(found, {line.keys[member] for member in members}, rival, bar)

    def _head(self) -> int | None:
        return next(reversed(self._session), None)

    def _centred(self, slot: int) -> np.ndarray:
        return views.centred(views.unpacked(self._load(self._timeline.keys[slot])), self._mean)

    def _insert(self, key: int, previous_key: int | None, record: bytes) -> bool:
        """Returns whether the keyframe shows anything."""
        if len(record) != _HEADER.size + views.PYRAMID_LENGTH or record[0] != _VERSION:
            raise MapError("the map's learned descriptors are damaged, or from a newer release")
        _, fingerprint, level, blank = _HEADER.unpack_from(record)
        if fingerprint != self._fingerprint:
            raise MapError("the map's learned descriptors are from another network: name that one as learned.model")
        slot = self._timeline.add(key, previous_key, blank)
        if slot == len(self._pyramids):
            self._pyramids = np.concatenate((self._pyramids, np.zeros_like(self._pyramids)))
        self._pyramids[slot], self._levels[key] = np.frombuffer(record, np.int8, offset=_HEADER.size), level
        return not blank

    def _average(self, tokens: np.ndarray) -> None:
        """A parked camera must not become the mean."""
        if not self._averaged or views.has_moved(tokens, self._last_averaged):
            self._averaged, self._last_averaged = self._averaged + 1, tokens
            self._mean += (tokens - self._mean) / np.float32(min(self._averaged, _MEAN_VIEWS))
