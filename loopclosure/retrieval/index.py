"""The incremental inverted file."""

import weakref
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from loopclosure.encoding.pyramid import pyramid_cells
from loopclosure.errors import MapError
from loopclosure.features import Features
from loopclosure.retrieval import postings
from loopclosure.retrieval.voting import CELLS, TURNS, VoteWeights, vote
from loopclosure.vocabulary import Vocabulary

DAMAGED = "the map's index is damaged; `loopclosure map reindex` rebuilds it"
_GROWTH = 1.2
# A query reads this many postings, and some more for each stored view. Common words are left out first.
_BUDGET, _BUDGET_PER_VIEW = 250_000, 12


class Bag(NamedTuple):
    """An image's words, and beside each 64 bits of its descriptor and a tag for its angle and cell."""

    words: np.ndarray
    signatures: np.ndarray
    tags: np.ndarray

    @classmethod
    def of(cls, features: Features, codes: np.ndarray, words: np.ndarray) -> "Bag":
        tags = pyramid_cells(features.points, features.image_size, 2)
        if features.angles is not None:
            tags += ((features.angles * np.float32(TURNS / 360)).astype(np.int32) & (TURNS - 1)) * CELLS
        return cls(words, codes.view(np.uint64)[:, 0].copy(), tags.astype(np.uint8))

    def to_bytes(self) -> bytes:
        """Twelve bytes a feature: the signature, then `word << 8 | tag`."""
        packed = np.empty((len(self.tags), 3), "<u4")
        packed[:, :2] = self.signatures.view(np.uint32).reshape(-1, 2)
        packed[:, 2] = self.words.view(np.uint32) << postings.TAG_BITS | self.tags
        return packed.tobytes()


_PACKED = np.dtype([("signature", "<u8"), ("word_and_tag", "<u4")])


class InvertedFile:
    """Scores a query against all stored views, which the caller numbers with small reusable slots."""

    def __init__(self, vocabulary: Vocabulary, live_idf: bool, weights: VoteWeights) -> None:
        self._weights = weights
        self._trained_idf, self._live_idf = vocabulary.weights, live_idf
        self._table = np.zeros((vocabulary.size, 3), np.int64)
        self._views = 0
        # At exit a worker thread may still be reading the lists.
        weakref.finalize(self, postings.release, self._table).atexit = False

    def add(self, slots: Sequence[int], bags: Sequence[bytes | memoryview], views_to_come: int = 0) -> None:
        """Store packed bags. Knowing how many will follow saves growing each list again and again."""
        if any(len(bag) % _PACKED.itemsize for bag in bags):
            raise MapError(DAMAGED)
        packed = np.frombuffer(b"".join(bags), _PACKED)
        words, labels = self._words(packed), packed["word_and_tag"] & 0xFF
        counts = [len(bag) // _PACKED.itemsize for bag in bags]
        labels |= np.repeat(np.array(slots, np.uint32) << postings.TAG_BITS, counts)
        self._views += len(slots)
        foresight = max(_GROWTH, 1 + views_to_come / max(self._views, 1))
        postings.insert(self._table, words, packed["signature"].copy(), labels, foresight)

    def remove(self, slot: int, bag: bytes | memoryview) -> None:
        postings.erase(self._table, np.unique(self._words(np.frombuffer(bag, _PACKED))), slot)
        self._views -= 1

    def similarities(self, bag: Bag, slots: int) -> np.ndarray:
        """float32[slots], from 0 to about 1 for a copy of the query. It changes nothing."""
        scores = np.zeros(slots, np.float32)
        budget = _BUDGET + _BUDGET_PER_VIEW * self._views
        ideal = vote(self._table, *bag, self._trained_idf, self._views * self._live_idf, *self._weights, budget, scores)
        scores *= np.float32(1 / max(ideal, 1e-6))
        return scores

    def _words(self, packed: np.ndarray) -> np.ndarray:
        words = (packed["word_and_tag"] >> postings.TAG_BITS).view(np.int32)
        if words.max(initial=0) >= len(self._table):
            raise MapError(DAMAGED)
        return words
