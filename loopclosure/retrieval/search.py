"""One view's search: every retriever proposes stored views, and ridges say which are worth verifying."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from itertools import chain
from typing import NamedTuple

import numpy as np

from loopclosure.features.tokens import STRUCTURE, TokenKind
from loopclosure.retrieval.crests import CHANCE_HEIGHT, TokenEvidence, light_change
from loopclosure.retrieval.extents import Extent, best_elsewhere, extents_of
from loopclosure.retrieval.index import WordBag
from loopclosure.retrieval.ranking import background, strongest
from loopclosure.retrieval.retrievers import Retrievers
from loopclosure.retrieval.ridges import Ridges, TokenSearch
from loopclosure.retrieval.timeline import BLANK, GAP, NONE, ORIGIN, Timeline, along, slope
from loopclosure.retrieval.tokens import ShiftedSigns

_SHORTLIST = 16  # Views that each retriever proposes.
_LATER_VISIT = 0.7  # A loop to the first visit takes out the most drift, so a later one must be clearly better.
_STANDS_OUT = 3.0  # Deviations of word similarity, whose chance values have a long tail.
_SAMPLES = 128
_SURROUNDINGS = np.arange(-64.0, 65.0, 2.0)  # Views either way that show what the site itself scores.
_GAINS = (-1.0, 3.0)  # So that no one frame makes or breaks a ridge.


class Appearance(NamedTuple):
    """What the retrievers ask with. `earlier` has the signs of views that the camera has since left."""

    bag: WordBag
    signs: Mapping[TokenKind, ShiftedSigns]
    earlier: Mapping[TokenKind, Sequence[ShiftedSigns]]
    step: float
    light: bytes
    descriptor: bytes | None = None


class Scope(NamedTuple):
    """View keys: each camera's `latest` stored one, those ruled out, the only ones allowed, and a caller's own."""

    latest: Collection[int] = ()
    excluded: Collection[int] = ()
    allowed: Collection[int] | None = None
    proposed: Collection[int] = ()


class Proposal(NamedTuple):
    """A stored view, and what retrieval knows of it.

    `word_height` is the log of its similarity over that of chance. Each lead is a height less the best other place's.
    `ridge` adds up the tokens' heights on the way here, and `light_change` says how far the light differs.
    """

    key: int
    extent: Extent
    similarity: float = 0.0
    word_height: float = np.nan
    word_lead: float = np.nan
    token_lead: float = np.nan
    tokens: TokenEvidence = TokenEvidence()
    ridge: float = np.nan
    light_change: float = np.nan


class Search:
    """Changes nothing. `recent` holds the slots, from each camera's `latest` back, that have not yet been left."""

    def __init__(self, retrievers: Retrievers, query: Appearance, scope: Scope, ridges: Ridges, turn: int) -> None:
        self.timeline = timeline = retrievers.timeline
        self._light, self._lights, self._crests = query.light, retrievers.lights, ridges.crests.aged(query.step)
        self.similarities = retrievers.words.similarities(query.bag, len(timeline.keys))
        self.latest = timeline.slots(scope.latest)
        level, spread = _chance(timeline, self.similarities, len(self.latest) or 1)
        self.recent = [
            slope(timeline.links, timeline.path, self.similarities, slot, level + _STANDS_OUT * spread)
            for slot in self.latest
        ]
        is_available = self._availability(scope)
        available = np.flatnonzero(is_available).astype(np.int32)

        usual, blocks = ridges.blocks(np.clip(self.similarities - level, -spread, _STANDS_OUT * spread), query.step)
        words = np.maximum(self.similarities - np.maximum(usual, 0), 0) * is_available
        words[timeline.path[: len(words), ORIGIN] > 0] *= _LATER_VISIT
        by_words = strongest(words, _SHORTLIST)
        self._tokens = searches = {
            kind: TokenSearch(retrievers.tokens[kind], signs, query.earlier[kind], available, turn)
            for kind, signs in query.signs.items()
        }
        own = [by_words, ridges.onward(timeline, query.step), *(each.best(_SHORTLIST) for each in searches.values())]
        own_slots = np.unique(np.concatenate(own))
        own_slots = own_slots[(own_slots != NONE) & is_available[own_slots]]
        # A caller's views come last, and take no part in the ridges, so that wrong ones displace nothing.
        given = timeline.slots(scope.proposed)
        if query.descriptor is not None:
            given += strongest(
                retrievers.descriptors.similarities(query.descriptor, len(words)) * is_available, 2
            ).tolist()
        given = [slot for slot in dict.fromkeys(given) if is_available[slot]]
        self._slots = slots = np.concatenate([own_slots, np.array(given, np.int32)])
        self._own = len(own_slots)
        self._extents = extents_of(
            timeline.positions(slots),
            timeline.links,
            timeline.path,
            slots,
            self.similarities - np.float32(level),
            _STANDS_OUT * spread,
        )
        heights = np.fmax.reduce(
            [np.full(len(slots), np.nan, np.float32), *(each.heights(slots) for each in searches.values())]
        )

        chance = max(level + _STANDS_OUT * spread, words.item(by_words[-1]) if len(by_words) == _SHORTLIST else 0, 1e-6)
        self._words = np.log(words[slots] / np.float32(chance) + np.float32(0.1))
        self._gains = gains = np.clip(2 * self._words, *_GAINS) + np.clip(
            np.nan_to_num(heights - CHANCE_HEIGHT), *_GAINS
        )
        self.ridges, self._promise = ridges._replace(usual=blocks, crests=self._crests).extended(
            timeline, own_slots, gains[: self._own], query.step
        )
        self._word_lead, self._token_lead = (self._lead(values) for values in (self._words, heights))

    def _availability(self, scope: Scope) -> np.ndarray:
        timeline = self.timeline
        is_available = np.full(len(timeline.keys), scope.allowed is None)
        if scope.allowed is not None:
            is_available[timeline.slots(scope.allowed)] = True
        for slots in self.recent:
            is_available[slots] = False
        is_available[timeline.vacant + timeline.slots(scope.excluded)] = False
        return is_available

    def _lead(self, values: np.ndarray) -> np.ndarray:
        rivals = values.copy()
        rivals[self._own :] = np.nan
        return values - best_elsewhere(rivals, self._extents)

    def ranked(self) -> Iterator[tuple[int, Extent, float]]:
        """Indices for `proposal`, with extent and similarity: by turns the best on a ridge, and by this frame's words.

        Where the retrievers see nothing on a strong ridge, its next views come first, since any may be the match.
        """
        on_ridges, by_words = np.argsort(-self._promise).tolist(), np.argsort(-self._words[: self._own]).tolist()
        unseen = [index for index in on_ridges[1:GAP] if self._promise[index] > _GAINS[1] > self._gains[index]]
        for index in dict.fromkeys(chain(on_ridges[:1], unseen, *zip(on_ridges, by_words, strict=True))):
            yield index, tuple(self._extents[index].tolist()), self.similarities.item(self._slots.item(index))

    def given(self) -> Iterator[Proposal]:
        """The caller's candidates, and the best by the caller's descriptor. Words say nothing for or against them."""
        for index in range(self._own, len(self._slots)):
            yield self.proposal(index)._replace(word_height=np.nan, word_lead=np.nan)

    def note(self, proposal: Proposal, gain: float) -> None:
        """Carry a verified view to the next frame, with the `gain` that its features have earned its ridge."""
        raised = self.ridges.raised(self.timeline.slot_of[proposal.key], gain * self._crests.step)
        self.ridges = raised._replace(crests=raised.crests.including(proposal.extent, proposal.ridge))

    def correlation_outside(self, key: int, cells: np.ndarray) -> float:
        """The structure tokens' correlation in the part of the query that is not marked."""
        search = self._tokens.get(STRUCTURE)
        return np.nan if search is None else search.correlation_outside(self.timeline.slot_of[key], cells)

    def proposal(self, index: int) -> Proposal:
        slot, extent = self._slots.item(index), tuple(self._extents[index].tolist())
        found = [each for search in self._tokens.values() if (each := search.evidence(self.timeline, slot)).kind]
        tokens = max(found, key=lambda each: each.height, default=TokenEvidence())
        similarity, height = self.similarities.item(slot), self._words.item(index)
        ridge, change = self._crests.sum_at(extent, tokens), light_change(self._light, self._lights[slot])
        leads = self._word_lead.item(index), self._token_lead.item(index)
        return Proposal(self.timeline.keys[slot], extent, similarity, height, leads[0], leads[1], tokens, ridge, change)


def _chance(timeline: Timeline, similarities: np.ndarray, cameras: int) -> tuple[float, float]:
    """The level and spread of unrelated views. In a large map, the query's whole site stands above the rest."""
    stride = len(similarities) // (_SAMPLES * cameras) * cameras + 1  # A rig's views alternate, so meet each in turn.
    everywhere = np.arange(0, len(similarities), stride)
    levels = [background(similarities[everywhere[timeline.links[everywhere, BLANK] == 0]])]
    around = along(timeline.links, timeline.path, np.array([similarities.argmax()], np.int32), _SURROUNDINGS)[0]
    if len(around := around[around != NONE]) > _SHORTLIST / 2 and len(similarities) > 2 * _SAMPLES:
        levels.append(background(similarities[around]))
    return (0.0, 0.0) if np.isnan(levels[0][0]) else max(levels, key=sum)
