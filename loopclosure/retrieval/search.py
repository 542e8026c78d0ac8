"""One view's search: every retriever proposes stored views, and ridges say which are worth verifying."""

import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from itertools import chain
from typing import NamedTuple

import numpy as np

from loopclosure.features.structure import light_change
from loopclosure.features.tokens import TokenKind
from loopclosure.jit import brief_kernel
from loopclosure.retrieval.extents import Extent, extents_of
from loopclosure.retrieval.gains import MOST_GAIN, MOST_PROMISE, STANDS_OUT, gains_of, promise_of, unusual, word_chance
from loopclosure.retrieval.index import WordBag
from loopclosure.retrieval.ranking import strongest
from loopclosure.retrieval.retrievers import Retrievers
from loopclosure.retrieval.ridges import DECAY, Ridges
from loopclosure.retrieval.timeline import GAP, LEAST_REACH, NONE, POSITION, lags_of, slope
from loopclosure.retrieval.token_search import HEIGHT, TokenEvidence, TokenSearch
from loopclosure.retrieval.tokens import ShiftedSigns

_SHORTLIST = 12  # Views that each retriever proposes.
_BY_CHANCE = 16  # The rank at which word similarity is taken to be chance.
_SAME_VIEW = 0.2  # Keyframes within this share of a view say the same.
_JUST_PASSED = 15.0  # Views behind the camera whose tokens are alike because the light and the street still are.


class Appearance(NamedTuple):
    """What the retrievers ask with. `earlier` has the signs of views that the camera has since left."""

    bag: WordBag
    signs: Mapping[TokenKind, ShiftedSigns]
    earlier: Sequence[Mapping[TokenKind, ShiftedSigns]]
    step: float
    light: bytes
    descriptor: bytes | None = None


class Scope(NamedTuple):
    """View keys: each camera's `latest` stored one, those ruled out, the only ones allowed, and a caller's own."""

    latest: Collection[int] = ()
    excluded: Collection[int] = ()
    allowed: Collection[int] | None = None
    proposed: Collection[int] = ()


class Trail(NamedTuple):
    """What one camera's search leaves for its next.

    `usual` is how far each slot has lately resembled every query, and `usual_rival` what rivals have scored.
    """

    by_words: Ridges = Ridges()
    by_tokens: Ridges = Ridges()
    usual: np.ndarray = np.empty(0, np.float32)
    usual_rival: float = np.nan
    turn: int = 0


class Proposal(NamedTuple):
    """A stored view, and what retrieval knows of it.

    `word_height` is the log of its similarity over that of chance. Each lead is a height less the best other place's.
    `token_gain` is what the tokens add to the `ridge` that leads here, and `light_change` how far the light differs.
    `lag` is the camera's way from the view to the query, in views; NaN if that is not one path.
    """

    key: int
    extent: Extent
    similarity: float = 0.0
    word_height: float = np.nan
    word_lead: float = np.nan
    token_lead: float = np.nan
    token_gain: float = np.nan
    ridge: float = np.nan
    tokens: TokenEvidence = TokenEvidence()
    light_change: float = np.nan
    lag: float = np.nan


class Search:
    """Changes nothing. `recent` holds the slots, from each camera's `latest` back, that have not yet been left."""

    def __init__(self, retrievers: Retrievers, query: Appearance, scope: Scope, trail: Trail) -> None:
        self.timeline = timeline = retrievers.timeline
        self._query, self._lights, step = query, retrievers.lights, query.step
        self._rate = 1 - DECAY ** (2 * step)  # By which what is usual follows this view.
        self.similarities = retrievers.words.similarities(query.bag, len(timeline.keys))
        self.latest = timeline.slots(scope.latest)
        best = [int(self.similarities.argmax())]
        level, spread = chance = word_chance(timeline, self.similarities, best)
        notable = STANDS_OUT * spread
        if self.latest and self.latest != best:  # Against another site's level, all of the camera's own seems recent.
            chance = max(chance, word_chance(timeline, self.similarities, self.latest), key=sum)
        self.recent = self._behind(chance[0] + STANDS_OUT * chance[1], LEAST_REACH)
        is_available = self._availability(scope)
        is_left = is_available.copy()
        for slots in self._behind(math.inf, _JUST_PASSED):
            is_left[slots] = False
        words, usual = unusual(self.similarities, trail.usual, is_available, timeline.path, level, spread, self._rate)
        by_words, left = strongest(words, _BY_CHANCE), np.flatnonzero(is_left).astype(np.int32)
        self._tokens = TokenSearch(retrievers.tokens, query.signs, query.earlier, left, trail.turn)
        onward = trail.by_words.onward(timeline, step), trail.by_tokens.onward(timeline, step)
        shortlists = by_words[:_SHORTLIST], *onward, *self._tokens.shortlists(_SHORTLIST)
        own = _distinct(np.concatenate(shortlists), is_available, timeline.path)
        # A caller's views come last, and take no part in the ridges, so that wrong ones displace nothing.
        given = timeline.slots(scope.proposed)
        if query.descriptor is not None:
            alike = retrievers.descriptors.similarities(query.descriptor, len(words)) * is_available
            given += strongest(alike, 2).tolist()
        given = [slot for slot in dict.fromkeys(given) if is_available[slot]]
        slots = np.concatenate([own, given], dtype=np.int32) if given else own
        self._slots, self._own = slots, len(own)
        self._extents = extents_of(timeline.links, timeline.path, slots, self.similarities, level, notable)
        self._lags = lags_of(timeline.path, slots, np.array(self.latest, np.int32))
        is_left = is_left[slots]
        self._kinds, self._evidence = self._tokens.table(timeline, slots, is_left)

        least = max(level + notable, words.item(by_words[-1]) if len(by_words) == _BY_CHANCE else 0, 1e-6)
        self._heights, self._word_leads, self._token_leads, word_gains, token_gains = gains_of(
            words[slots], least, self._evidence, self._extents, is_left, len(own)
        )
        word_ridges, word_sums = trail.by_words.extended(timeline, own, word_gains, step, MOST_PROMISE)
        token_ridges, token_sums = trail.by_tokens.extended(timeline, own, token_gains, step, math.inf)
        self._promise = promise_of(word_sums, token_sums, token_gains, self._evidence)
        self._gains, self._token_gains, self._token_sums = word_gains + token_gains, token_gains, token_sums
        self.trail = Trail(word_ridges, token_ridges, usual, trail.usual_rival, trail.turn + 1)

    def _behind(self, level: float, reach: float) -> list[np.ndarray]:
        timeline = self.timeline
        return [slope(timeline.links, timeline.path, self.similarities, slot, level, reach) for slot in self.latest]

    def _availability(self, scope: Scope) -> np.ndarray:
        timeline = self.timeline
        is_available = np.full(len(timeline.keys), scope.allowed is None)
        if scope.allowed is not None:
            is_available[timeline.slots(scope.allowed)] = True
        for slots in self.recent:
            is_available[slots] = False
        is_available[timeline.vacant + timeline.slots(scope.excluded)] = False
        return is_available

    def ranked(self) -> Iterator[tuple[int, Extent, float, float]]:
        """Indices for `proposal`, with extent, similarity and promise: by turns the best on a ridge, and by words.

        Where the retrievers see nothing on a strong ridge, its next views come first, since any may be the match.
        """
        promise = self._promise.tolist()
        on_ridges, by_words = (-self._promise).argsort().tolist(), (-self._heights[: self._own]).argsort().tolist()
        unseen = [index for index in on_ridges[1:GAP] if promise[index] > MOST_GAIN > self._gains.item(index)]
        for index in dict.fromkeys(chain(on_ridges[:1], unseen, *zip(on_ridges, by_words, strict=True))):
            similarity = self.similarities.item(self._slots.item(index))
            yield index, tuple(self._extents[index].tolist()), similarity, promise[index]

    def given(self) -> Iterator[Proposal]:
        """The caller's candidates, and the best by the caller's descriptor. Words say nothing for or against them."""
        for index in range(self._own, len(self._slots)):
            yield self.proposal(index)._replace(word_height=np.nan, word_lead=np.nan)

    def note(self, gains: Mapping[int, float], rival: float) -> None:
        """Leave to the next frame what some keys' features have earned their ridges, and the best match's rival."""
        trail, step, rival = self.trail, self._query.step, 0.0 if math.isnan(rival) else rival
        ridges = trail.by_words.raised(self.timeline.slots(gains), [step * each for each in gains.values()])
        if not math.isnan(usual := trail.usual_rival):  # A geometric mean, so that one twin does not set it.
            rival = (usual + 1) * ((rival + 1) / (usual + 1)) ** self._rate - 1
        self.trail = trail._replace(by_words=ridges, usual_rival=rival)

    def correlation_outside(self, key: int, cells: np.ndarray) -> float:
        """The structure tokens' correlation in the part of the query that is not marked."""
        return self._tokens.correlation_outside(self.timeline.slot_of[key], cells)

    def proposal(self, index: int) -> Proposal:
        slot, tokens, gain, ridge = self._slots.item(index), TokenEvidence(), math.nan, math.nan
        if not math.isnan((row := self._evidence[index].tolist())[HEIGHT]):
            tokens, gain = TokenEvidence(self._kinds[index], *row), self._token_gains.item(index)
            ridge = self._token_sums.item(index) if index < self._own else gain
        return Proposal(
            self.timeline.keys[slot],
            tuple(self._extents[index].tolist()),
            self.similarities.item(slot),
            self._heights.item(index),
            self._word_leads.item(index),
            self._token_leads.item(index),
            gain,
            ridge,
            tokens,
            light_change(self._query.light, self._lights[slot]),
            self._lags.item(index),
        )


@brief_kernel
def _distinct(slots: np.ndarray, is_available: np.ndarray, path: np.ndarray) -> np.ndarray:
    """The first available slot of each view. A slow camera's keyframes would crowd out all others."""
    found, count = np.empty(len(slots), np.int32), 0
    for slot in slots:
        is_new = slot != NONE and is_available[slot]
        for other in found[:count]:
            is_new &= abs(path[other, POSITION] - path[slot, POSITION]) > _SAME_VIEW
        found[count] = slot
        count += is_new
    return found[:count]
