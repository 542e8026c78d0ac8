"""Retrieval, verification and acceptance, over the index of all stored views."""

import time
from collections.abc import Callable, Collection, Iterable
from dataclasses import replace
from functools import partial
from itertools import starmap
from typing import NamedTuple

import numpy as np

from loopclosure.config import Config
from loopclosure.features import Features
from loopclosure.recognition import one_frame
from loopclosure.recognition.findings import Match, Recognition
from loopclosure.recognition.lookalikes import UNKNOWN
from loopclosure.recognition.records import Record
from loopclosure.recognition.search import Search
from loopclosure.recognition.tracking import Decision, Track
from loopclosure.recognition.warm_up import warm_up
from loopclosure.results import Reason
from loopclosure.retrieval.index import Bag, InvertedFile
from loopclosure.retrieval.ranking import Ranking
from loopclosure.retrieval.timeline import NONE, Timeline
from loopclosure.retrieval.voting import plain_weights, signature_weights
from loopclosure.verification.comparison import measure, middle_solidity
from loopclosure.verification.view import MIN_FEATURES, IndexedFeatures
from loopclosure.vocabulary import Vocabulary


class Description(NamedTuple):
    view: IndexedFeatures
    bag: Bag


class Step(NamedTuple):
    """What a new view recognised, and what `commit` will store.

    `redundancy`, from 0 to 1, says how well another view covers it. `recent` are the keys not yet left.
    """

    key: int
    track: int
    recognition: Recognition
    record: bytes
    redundancy: float
    recent: list[int]
    state: Track


class Recogniser:
    """`load` gives a stored view back. Only `describe` is safe beside a change; the caller locks the rest."""

    def __init__(self, vocabulary: Vocabulary, config: Config, load: Callable[[int], IndexedFeatures]) -> None:
        self._vocabulary, self._settings, self._load = vocabulary, config.recognition, load
        weights = signature_weights() if self._settings.signatures else plain_weights()
        self._index = InvertedFile(vocabulary, self._settings.idf == "map", weights)
        self._timeline = Timeline()
        self._tracks: dict[int, Track] = {}
        self._track_of: dict[int, int] = {}

    def describe(self, features: Features) -> Description:
        view = IndexedFeatures(features)
        words = self._vocabulary.words(features.descriptors) if len(features) else np.empty(0, np.int32)
        return Description(view, Bag.of(features, view.codes, words))

    def record(self, description: Description, lookalike: float = UNKNOWN) -> bytes:
        return Record(lookalike, description.view.is_blank(), description.bag.to_bytes()).to_bytes()

    def observe(
        self,
        key: int,
        description: Description,
        track: int = 0,
        excluded: Collection[int] = (),
        proposed: Collection[int] = (),
    ) -> Step:
        """Recognise the next view of camera `track`. It changes nothing."""
        state = self._tracks.get(track, Track())
        if reason := self._why_not_search(description):
            record = self.record(description, state.distant_lookalikes.level())
            return Step(key, track, Recognition(reason), record, 0.0, [], state._replace(last_key=key))
        start = time.perf_counter()
        search = self._search(key, description, self._head(track), excluded, None)
        decision = Decision(search, state, self._settings, self._head_after)
        retrieved = time.perf_counter()
        decision.verify()
        for slot in self._timeline.slots(proposed):
            if search.ranking.around(slot, 0, 0):
                search.verify(slot)
        recognition, state = decision.conclude()
        recognition.seconds.update(retrieval=retrieved - start, verification=time.perf_counter() - retrieved)
        redundancy = min(float(search.ranking.similarities.max()), 1.0)
        recent = [self._timeline.keys[slot] for slot in search.ranking.recent.tolist()]
        return Step(
            key,
            track,
            recognition,
            self.record(description, state.distant_lookalikes.level()),
            redundancy,
            recent,
            state,
        )

    def query(
        self, description: Description, excluded: Collection[int] = (), allowed: Collection[int] | None = None
    ) -> Recognition:
        """Recognise a view from itself alone, among all stored views or the `allowed` ones. It changes nothing."""
        if reason := self._why_not_search(description):
            return Recognition(reason)
        start = time.perf_counter()
        search = self._search(None, description, NONE, excluded, allowed)
        retrieved = time.perf_counter()
        comparisons = tuple(one_frame.decide(search, self._settings))
        seconds = {"retrieval": retrieved - start, "verification": time.perf_counter() - retrieved}
        reason = comparisons[0].reason if comparisons else Reason.NO_CANDIDATE
        return Recognition(reason, comparisons[:1] if reason is Reason.ACCEPTED else (), comparisons, (), seconds)

    def compare(self, query: IndexedFeatures, match: IndexedFeatures) -> Match:
        """Any two views, judged as `query` would in an environment of which nothing is known."""
        agreement = measure(query, match)
        found = Match(None, -1, 0.0, agreement.score, agreement.pairs, Reason.WEAK, agreement.checks)
        middle = partial(middle_solidity, query, [agreement.pairs])
        return one_frame.judged(found, agreement, middle, 0.0, one_frame.FOR_ANY_PAIR, self._settings.strictness)

    def _why_not_search(self, description: Description) -> Reason | None:
        if len(description.view) < MIN_FEATURES:
            return Reason.FEW_FEATURES
        return None if self._timeline.slot_of else Reason.NO_CANDIDATE

    def _search(
        self,
        key: int | None,
        description: Description,
        head: int,
        excluded: Collection[int],
        allowed: Collection[int] | None,
    ) -> Search:
        similarities = self._index.similarities(description.bag, len(self._timeline.keys))
        ranking = Ranking(self._timeline, similarities, head, excluded, allowed)
        return Search(key, description.view, ranking, self._timeline, self._load)

    def _head(self, track: int) -> int:
        last_key = self._tracks[track].last_key if track in self._tracks else None
        return NONE if last_key is None else self._timeline.slot_of[last_key]

    def _head_after(self, key: int) -> int | None:
        return self._head(self._track_of[key]) if key in self._track_of else None

    def commit(self, step: Step) -> None:
        self._index.add(*self._enter(step.key, self._tracks.get(step.track, Track()).last_key, step.record))
        self._tracks[step.track], self._track_of[step.key] = step.state, step.track

    def resume(self, keys: range) -> None:
        """Go on after the views of a restored keyframe."""
        for track, key in enumerate(keys):
            self._tracks[track], self._track_of[key] = Track(last_key=key), track

    def _enter(self, key: int, previous_key: int | None, data: bytes) -> tuple[int, bytes | memoryview]:
        record = Record.from_bytes(data)
        return self._timeline.add(key, previous_key, record.blank, record.lookalike), record.bag

    def join(self, query_key: int, match_key: int) -> None:
        """Note an accepted loop. Visits that loops join are one place, and no rivals of each other."""
        self._timeline.join(query_key, match_key)

    def flush(self) -> tuple[Match, ...]:
        """Decide what is still held, and return what is accepted."""
        released: list[Match] = []
        for track, state in self._tracks.items():
            released += [each for revisit in state.revisits for each in revisit.at_the_end()]
            self._tracks[track] = state._replace(revisits=tuple(each._replace(held=()) for each in state.revisits))
        return tuple(replace(each, reason=Reason.ACCEPTED) for each in released)

    def remove(self, key: int, record: bytes) -> None:
        bag, previous_key = Record.from_bytes(record).bag, self._timeline.previous_key(key)
        self._index.remove(self._timeline.slot_of[key], bag)
        slot = self._timeline.remove(key)
        self._track_of.pop(key, None)
        for track, state in self._tracks.items():
            last_key = previous_key if state.last_key == key else state.last_key
            self._tracks[track] = state._replace(last_key=last_key, evidence=state.evidence.without(slot))

    def restore(
        self, rows: Iterable[tuple[int, int | None, bytes]], count: int, loops: Iterable[tuple[int, int]] = ()
    ) -> None:
        """Index `count` stored views, as (key, the same camera's previous key, record), and their loops' keys."""
        self._index.restore(starmap(self._enter, rows), count)
        for query_key, match_key in loops:
            self.join(query_key, match_key)

    def close(self) -> None:
        """Free the index now. The garbage collector does not see its size, so it may take its time."""
        self._index.clear()

    def warm_up(self) -> None:
        warm_up(self._vocabulary)
