"""The incremental inverted file."""

import weakref
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from loopclosure.encoding.pyramid import pyramid_cells
from loopclosure.errors import MapError
from loopclosure.features import Features
from loopclosure.features.container import MAX_FEATURES
from loopclosure.retrieval import postings
from loopclosure.retrieval.voting import CELLS, TURNS, VoteWeights, vote
from loopclosure.vocabulary import Vocabulary

DAMAGED = "the map's index is damaged; `loopclosure map reindex` rebuilds it"
_POSTING_BYTES = 12
_BATCH_POSTINGS = 500_000  # Several for each list that a batch visits, in 12 MB of buffers.
_GROWTH = 1.1  # Of a full list. What is spare then averages 5% of the postings.
# A query reads this many postings, and some more for each stored view. Common words are left out first.
_BUDGET, _BUDGET_PER_VIEW = 250_000, 16


class WordBag(NamedTuple):
    """An image's words, and beside each 64 bits of its descriptor and a tag for its angle and cell."""

    words: np.ndarray
    signatures: np.ndarray
    tags: np.ndarray

    @classmethod
    def of(cls, features: Features, codes: np.ndarray, words: np.ndarray) -> "WordBag":
        tags = pyramid_cells(features.points, features.image_size, 2)
        if features.angles is not None:
            tags += (
                (features.angles % np.float32(360) * np.float32(TURNS / 360)).astype(np.int32) & (TURNS - 1)
            ) * CELLS
        return cls(words, codes.view(np.uint64)[:, 0].copy(), tags.astype(np.uint8))

    def subset(self, kept: np.ndarray) -> "WordBag":
        return WordBag(self.words[kept], self.signatures[kept], self.tags[kept])

    def to_bytes(self) -> bytes:
        """Twelve bytes a feature: the signature, then `word << 8 | tag`."""
        packed = np.empty((len(self.tags), 3), np.uint32)
        packed[:, :2] = self.signatures.view(np.uint32).reshape(-1, 2)
        packed[:, 2] = self.words.view(np.uint32) << postings.TAG_BITS | self.tags
        return packed.tobytes()


class InvertedFile:
    """Scores a query against all stored views, which the caller numbers with small reusable slots."""

    def __init__(self, vocabulary: Vocabulary, live_idf: bool, weights: VoteWeights) -> None:
        self._weights = weights
        self._trained_idf, self._live_idf = vocabulary.weights, live_idf
        self._table = np.zeros((vocabulary.size, 3), np.int64)
        self._views = 0
        # At exit a worker thread may still be reading the lists.
        weakref.finalize(self, postings.release, self._table).atexit = False

    def add(self, slot: int, bag: bytes | memoryview) -> None:
        """Store a bag that `WordBag.to_bytes` has just packed."""
        postings.insert(self._table, np.frombuffer(bytearray(bag), np.uint32).reshape(-1, 3), slot, _GROWTH)
        self._views += 1

    def restore(self, bags: Iterable[tuple[int, bytes | memoryview]], count: int) -> None:
        """Store `count` slots' bags from a file, in batches that pass through the same two buffers."""
        packed, ordered = np.empty((2, _BATCH_POSTINGS + MAX_FEATURES, 3), np.uint32)
        staged, bags, total = packed.data.cast("B"), iter(bags), self._views + count
        while True:
            slots, ends = [], [0]
            for slot, bag in bags:
                rows, rest = divmod(len(bag), _POSTING_BYTES)
                if rest or rows > MAX_FEATURES:
                    raise MapError(DAMAGED)
                staged[ends[-1] * _POSTING_BYTES : (ends[-1] + rows) * _POSTING_BYTES] = bag
                slots.append(slot)
                ends.append(ends[-1] + rows)
                if ends[-1] >= _BATCH_POSTINGS:
                    break
            if not slots:
                return
            self._views += len(slots)
            # Knowing how many will follow saves growing each list again and again.
            foresight = max(_GROWTH, total / self._views)
            if not postings.insert_many(self._table, packed, np.array(ends[1:]), np.array(slots), foresight, ordered):
                raise MapError(DAMAGED)

    def remove(self, slot: int, bag: bytes | memoryview) -> None:
        words = np.unique(np.frombuffer(bag, np.uint32)[2::3] >> postings.TAG_BITS)
        postings.erase(self._table, words[words < len(self._table)], slot)
        self._views -= 1

    def clear(self) -> None:
        postings.release(self._table)
        self._views = 0

    def similarities(self, bag: WordBag, slots: int) -> np.ndarray:
        """float32[slots], from 0 to about 1 for a copy of the query. It changes nothing."""
        scores = np.zeros(slots, np.float32)
        budget = _BUDGET + _BUDGET_PER_VIEW * self._views
        ideal = vote(self._table, *bag, self._trained_idf, self._views * self._live_idf, *self._weights, budget, scores)
        scores *= np.float32(1 / max(ideal, 1e-6))
        return scores
