"""Every retriever's index over the same stored views."""

from collections.abc import Iterable
from itertools import starmap

from loopclosure.config.recognition import RecognitionConfig
from loopclosure.features.tokens import TOKEN_KINDS
from loopclosure.retrieval.descriptors import DescriptorIndex
from loopclosure.retrieval.index import InvertedFile
from loopclosure.retrieval.records import IndexRecord
from loopclosure.retrieval.timeline import Timeline
from loopclosure.retrieval.tokens import TokenIndex
from loopclosure.retrieval.voting import plain_weights, signature_weights
from loopclosure.vocabulary import Vocabulary


class Retrievers:
    """Words, dense tokens and a caller's descriptors, all numbered by the slots of one timeline."""

    def __init__(self, vocabulary: Vocabulary, settings: RecognitionConfig) -> None:
        weights = signature_weights() if settings.signatures else plain_weights()
        self.timeline = Timeline()
        self.words = InvertedFile(vocabulary, settings.idf == "map", weights)
        self.tokens = {kind: TokenIndex(kind) for kind in TOKEN_KINDS}
        self.lights: dict[int, bytes] = {}
        self.descriptors = DescriptorIndex()

    def add(self, key: int, previous_key: int | None, record: bytes) -> None:
        self._reserve(1)
        self.words.add(*self._enter(key, previous_key, record))

    def restore(self, rows: Iterable[tuple[int, int | None, bytes]], count: int) -> None:
        """Index `count` stored views, as (key, the same camera's previous key, record)."""
        self._reserve(count)
        self.words.restore(starmap(self._enter, rows), count)

    def _reserve(self, more: int) -> None:
        for index in self.tokens.values():
            index.reserve(len(self.timeline.keys) + more)

    def _enter(self, key: int, previous_key: int | None, data: bytes) -> tuple[int, bytes | memoryview]:
        record = IndexRecord.from_bytes(data)
        slot = self.timeline.add(key, previous_key, record.blank, record.step)
        self.lights[slot] = record.light
        for kind, words in record.signs.items():
            self.tokens[kind].add(slot, words)
        return slot, record.bag

    def remove(self, key: int, record: bytes) -> None:
        self.words.remove(self.timeline.slot_of[key], IndexRecord.from_bytes(record).bag)
        slot = self.timeline.remove(key)
        self.descriptors.remove(slot)
        for index in self.tokens.values():
            index.remove(slot)
