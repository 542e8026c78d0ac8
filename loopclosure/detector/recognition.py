"""Place recognition by appearance alone."""

from __future__ import annotations

import time
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from loopclosure.config import Config
from loopclosure.features import Features
from loopclosure.results import Check, Reason
from loopclosure.retrieval.index import Bag, InvertedFile
from loopclosure.retrieval.sequence import Evidence, accumulate, background, strongest
from loopclosure.retrieval.timeline import NEXT, NONE, PREVIOUS, Timeline, slope
from loopclosure.verification.comparison import MIN_INLIERS, measure
from loopclosure.verification.view import View
from loopclosure.vocabulary import Vocabulary

RECORD_VERSION = 1
DUMP: list = []


@dataclass(frozen=True, eq=False)
class Comparison:
    """A query view and a stored one. `pairs` holds the inliers' (query, match) feature indices."""

    query_key: int | None
    match_key: int
    similarity: float
    score: float
    pairs: np.ndarray
    reason: Reason
    checks: tuple[Check, ...] = ()
    learned: bool = False


Sighting = Comparison


@dataclass(frozen=True, eq=False)
class Recognition:
    reason: Reason
    sightings: tuple[Comparison, ...] = ()
    comparisons: tuple[Comparison, ...] = ()
    expired: tuple[int, ...] = ()
    seconds: dict[str, float] = field(default_factory=dict)


class Description(NamedTuple):
    view: View
    bag: Bag


class Track(NamedTuple):
    last_key: int | None = None
    evidence: Evidence = Evidence()


class Step(NamedTuple):
    """`recent` holds the keys that the camera has not yet left."""

    key: int
    track: int
    recognition: Recognition
    record: bytes
    redundancy: float
    recent: list[int]
    state: Track


class Recogniser:
    def __init__(self, vocabulary: Vocabulary, config: Config, load: Callable[[int], View]) -> None:
        self._vocabulary, self._settings, self._load = vocabulary, config.recognition, load
        self._index = InvertedFile(vocabulary, config.recognition.idf == "map")
        self._timeline = Timeline()
        self._tracks: dict[int, Track] = {}

    def describe(self, features: Features) -> Description:
        view = View(features)
        words = np.empty((0, 1), np.int32)
        if len(features):
            words = self._vocabulary.nearest_words(features.descriptors, self._settings.words_per_feature)
        return Description(view, Bag.of(features, view.codes, words))

    def record(self, description: Description) -> bytes:
        """What the store keeps for a view; `observe` gives the same."""
        return bytes([len(description.view) < 30]) + description.bag.to_bytes()

    def observe(self, key: int, description: Description, track: int = 0, excluded: Collection[int] = ()) -> Step:
        state = self._tracks.get(track, Track())
        recognition, evidence, recent = self._search(key, description, state, excluded, None)
        return Step(key, track, recognition, self.record(description), 0.0, recent, Track(key, evidence))

    def _search(self, key, description, state, excluded, allowed):
        line = self._timeline
        if len(description.view) < 30:
            return Recognition(Reason.FEW_FEATURES), state.evidence, []
        if not line.slot_of:
            return Recognition(Reason.NO_CANDIDATE), state.evidence, []
        start = time.perf_counter()
        raw = self._index.similarities(description.bag, len(line.keys))
        scores = raw.copy()
        level, spread = background(raw)
        head = line.slot_of.get(state.last_key, NONE)
        recent = slope(line.links, raw, head, PREVIOUS, level + spread)
        scores[recent] = -1
        scores[line.vacant + [line.slot_of[k] for k in excluded if k in line.slot_of]] = -1
        if allowed is not None:
            keep = [line.slot_of[k] for k in allowed]
            kept = scores[keep]
            scores[:] = -1
            scores[keep] = kept
        evidence = accumulate(state.evidence, scores, line.links, level, spread)
        chosen = list(evidence.slots[:1])
        middle = time.perf_counter()
        while len(chosen) < self._settings.candidates:
            for slot in chosen[-1:]:
                if len(chosen) > 1 or scores.argmax() == slot:
                    for direction in (PREVIOUS, NEXT):
                        scores[slope(line.links, raw, slot, direction, (level + raw[slot]) / 2)] = -1
                scores[slot] = -1
            best = strongest(scores, 1)
            if not len(best):
                break
            chosen.append(best[0])
        found = []
        for slot in chosen:
            agreement = measure(description.view, self._load(line.keys[slot]))
            DUMP.append((key, line.keys[slot], raw[slot], level, spread, len(recent), agreement))
            reason = Reason.FEW_INLIERS if len(agreement.pairs) < MIN_INLIERS else Reason.WEAK
            checks = (Check("inliers", len(agreement.pairs), MIN_INLIERS),)
            found.append(Comparison(key, line.keys[slot], float(raw[slot]), agreement.score, agreement.pairs, reason, checks))
        found.sort(key=lambda c: -c.score)
        if found and found[0].score > 45:
            found[0] = replace(found[0], reason=Reason.ACCEPTED)
        seconds = {"retrieval": middle - start, "verification": time.perf_counter() - middle}
        reason = found[0].reason if found else Reason.NO_CANDIDATE
        recognition = Recognition(reason, tuple(found[:1]) if reason is Reason.ACCEPTED else (), tuple(found), (), seconds)
        return recognition, evidence, [line.keys[s] for s in recent]

    def commit(self, step: Step) -> None:
        self.restore([(step.key, self._tracks.get(step.track, Track()).last_key, step.record)], 1)
        self._tracks[step.track] = step.state

    def query(self, description: Description, excluded: Collection[int] = (), allowed: Collection[int] | None = None) -> Recognition:
        return self._search(None, description, Track(), excluded, allowed)[0]

    def flush(self) -> tuple[Comparison, ...]:
        return ()

    def remove(self, key: int, record: bytes) -> None:
        self._index.remove(self._timeline.remove(key), record[1:])

    def restore(self, rows: Iterable[tuple[int, int | None, bytes]], count: int, loops: Iterable[tuple[int, int]] = ()) -> None:
        """`loops` are the stored loops' (query, match) view keys."""
        for key, previous, record in rows:
            self._index.add([self._timeline.add(key, previous, bool(record[0]))], [record[1:]])

    def compare(self, query: View, match: View) -> Comparison:
        agreement = measure(query, match)
        return Comparison(None, -1, 0.0, agreement.score, agreement.pairs, Reason.WEAK)

    def warm_up(self) -> None:
        pass
