"""Retrieval, verification and acceptance, over the index of all stored views."""

import math
import time
from collections.abc import Callable, Collection, Iterable
from dataclasses import replace
from itertools import islice
from typing import NamedTuple

import numpy as np

from loopclosure.config import Config
from loopclosure.detector.recognition import lookalikes as L
from loopclosure.detector.recognition import revisit as R
from loopclosure.detector.recognition.findings import Comparison, Recognition
from loopclosure.detector.recognition.lookalikes import Lookalikes
from loopclosure.detector.recognition.records import Record
from loopclosure.detector.recognition.revisit import Revisit
from loopclosure.detector.recognition.search import Place, Search
from loopclosure.features import Features
from loopclosure.results import Check, Reason
from loopclosure.retrieval.index import Bag, InvertedFile
from loopclosure.retrieval.ranking import Ranking
from loopclosure.retrieval.sequence import Evidence
from loopclosure.retrieval.timeline import NONE, Timeline
from loopclosure.verification.comparison import displacement, measure
from loopclosure.verification.view import MIN_FEATURES, View
from loopclosure.vocabulary import Vocabulary

P = dict(hold=0.0, holdc=-0.5, amb=0.6, move=40.0, climb=3.0, copy=-1.0)
LOG: list = []


class Description(NamedTuple):
    view: View
    bag: Bag


class Track(NamedTuple):
    last_key: int | None = None
    evidence: Evidence = Evidence()
    lookalikes: Lookalikes = Lookalikes()
    revisits: tuple[Revisit, ...] = ()


class Step(NamedTuple):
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
        self._levels: dict[int, float] = {}
        self._track_of: dict[int, int] = {}
        self._tracks: dict[int, Track] = {}

    def describe(self, features: Features) -> Description:
        view = View(features)
        words = np.empty((0, 1), np.int32)
        if len(features):
            words = self._vocabulary.nearest_words(features.descriptors, self._settings.words_per_feature)
        return Description(view, Bag.of(features, view.codes, words))

    def record(self, description: Description, lookalike: float = L.UNKNOWN) -> bytes:
        return Record(lookalike, description.view.is_blank(), description.bag.to_bytes()).to_bytes()

    def _search(self, description, head, excluded, allowed):
        line = self._timeline
        similarities = self._index.similarities(description.bag, len(line.keys))
        return Search(description.view, Ranking(line, similarities, head, excluded, allowed), line, self._load)

    def _comparison(self, key, search, slot, reason=Reason.WEAK, checks=()):
        a = search.measured[slot]
        return Comparison(key, self._timeline.keys[slot], float(search.ranking.similarities[slot]), a.score, a.pairs, a.fault or reason, a.checks + checks)

    def observe(self, key: int, description: Description, track: int = 0, excluded: Collection[int] = ()) -> Step:
        state, line = self._tracks.get(track, Track()), self._timeline
        if len(description.view) < MIN_FEATURES or not line.slot_of:
            reason = Reason.FEW_FEATURES if len(description.view) < MIN_FEATURES else Reason.NO_CANDIDATE
            return Step(key, track, Recognition(reason), self.record(description, state.lookalikes.level()), 0.0, [], state._replace(last_key=key))
        search = self._search(description, line.slot_of.get(state.last_key, NONE), excluded, None)
        ranking = search.ranking
        evidence = ranking.evidence(state.evidence)
        revisits = [r for r in state.revisits if r.match_key in line.slot_of]
        windows = [ranking.around(line.slot_of[r.match_key], 2, 3 + 2 * r.misses) for r in revisits]
        search.verify_next_place()
        if len(evidence.slots):
            search.verify(int(evidence.slots[0]))
        for r, window in zip(revisits, windows):
            if window and not any(s in search.measured for s in window):
                search.verify(max(window, key=ranking.similarities.__getitem__))
        for _ in range(3):
            if len(search.places) < 2:
                search.verify_next_place()
        if not search.places:
            return Step(key, track, Recognition(Reason.NO_CANDIDATE), self.record(description, state.lookalikes.level()), 0.0, [], state._replace(last_key=key))
        bar = state.lookalikes.bar(self._levels[line.keys[search.places[0].slot]]) * self._settings.strictness
        for r, window in list(zip(revisits, windows))[:1]:
            if max([search.measured[s].score for s in window if s in search.measured], default=0) < bar * 2 ** P["climb"]:
                for s in ranking.around(line.slot_of[r.match_key], 0, 1 + r.misses)[-1:]:
                    search.verify(s)
        top = search.places[0]
        if 0.5 * bar < top.agreement.score < bar * 2 ** P["climb"]:
            for s in ranking.around(top.slot, 1, 1):
                search.verify(s)
        places = search.places
        rival = places[1].agreement.score if len(places) > 1 else 0.0
        top = places[0]
        after, taken, sightings = [], set(), []
        reason = top.agreement.fault or Reason.WEAK
        todo = list(zip(revisits, windows))
        for r, window in [*todo, (None, None)]:
            if r is None:
                if 0 in taken or top.agreement.score <= bar:
                    break
                index, r = 0, Revisit(line.keys[top.slot])
            else:
                index = next((i for i, p in enumerate(places) if (line.slot_of[r.match_key] in p.members or p.slot in window) and p.agreement.score), None)
                if index is None:
                    after.append(r.missed())
                    continue
                if index in taken:
                    continue
            taken.add(index)
            place = places[index]
            a = place.agreement
            other = rival if index == 0 else top.agreement.score
            bits = math.log2(a.score / max(bar, other * P["amb"] * 2))
            match_key = line.keys[place.slot]
            if match_key in self._track_of and match_key >= r.valley_key:
                head = line.slot_of.get(self._tracks[self._track_of[match_key]].last_key, NONE)
                valley = search.valley(place, head, bar)
                if valley == NONE:
                    reason = Reason.NO_CANDIDATE if index == 0 else reason
                    continue
                r = r._replace(valley_key=valley)
            ambiguous = a.score > 2 * bar and other > P["amb"] * a.score
            if a.fault is Reason.LAYOUT:
                bits = min(bits, 0.0 if r.confirmed else P["copy"])
            novelty = 1.0
            if r.counted_key in line.slot_of and 0 < bits < R.ALONE:
                moved = displacement(description.view, self._load(r.counted_key)) / P["move"]
                novelty = min(moved, 1.0) if moved > 0.25 else 0.0
            holds = index == 0 and not ambiguous and bits >= (P["holdc"] if r.confirmed else P["hold"])
            sighting = replace(self._comparison(key, search, place.slot), reason=Reason.ACCEPTED)
            r, released = r.extended(sighting, bits, novelty, holds).released()
            sightings += released
            after.append(r)
            if index == 0:
                reason = Reason.AMBIGUOUS if ambiguous else Reason.ACCEPTED if released and holds else Reason.HELD if holds and not r.is_over else reason
        after = tuple(sorted((r for r in after if not r.is_over), key=lambda r: (not r.confirmed, -r.evidence)))[:3]
        waiting = {h.query_key for r in after for h in r.held} | {h.query_key for h in sightings}
        expired = tuple(h.query_key for r in state.revisits for h in r.held if h.query_key not in waiting)
        lookalikes = state.lookalikes.including(rival) if len(places) > 1 else state.lookalikes
        LOG.append((key, line.keys[top.slot], top.agreement, rival, bar, reason, [(r.match_key, round(r.evidence, 1), r.confirmed) for r in after], len(search.measured)))
        comparisons = [self._comparison(key, search, p.slot) for p in places]
        comparisons[0] = replace(comparisons[0], reason=reason)
        recognition = Recognition(reason, tuple(sightings), tuple(comparisons), expired)
        record = self.record(description, lookalikes.level())
        return Step(key, track, recognition, record, 0.0, [line.keys[s] for s in ranking.recent], Track(key, evidence, lookalikes, after))

    def commit(self, step: Step) -> None:
        self.restore([(step.key, self._tracks.get(step.track, Track()).last_key, step.record)], 1)
        self._tracks[step.track] = step.state
        self._track_of[step.key] = step.track

    def join(self, query_key: int, match_key: int) -> None:
        self._timeline.join(query_key, match_key)

    def query(self, description: Description, excluded: Collection[int] = (), allowed: Collection[int] | None = None) -> Recognition:
        if len(description.view) < MIN_FEATURES:
            return Recognition(Reason.FEW_FEATURES)
        if not self._timeline.slot_of:
            return Recognition(Reason.NO_CANDIDATE)
        search = self._search(description, NONE, excluded, allowed)
        for _ in range(3):
            search.verify_next_place()
        found = [self._comparison(None, search, p.slot) for p in search.places]
        if not found:
            return Recognition(Reason.NO_CANDIDATE)
        if found[0].reason is Reason.WEAK and found[0].score > 40:
            ambiguous = len(found) > 1 and found[1].score > 0.6 * found[0].score
            found[0] = replace(found[0], reason=Reason.AMBIGUOUS if ambiguous else Reason.ACCEPTED)
        return Recognition(found[0].reason, tuple(found[:1]) if found[0].reason is Reason.ACCEPTED else (), tuple(found))

    def flush(self) -> tuple[Comparison, ...]:
        return ()

    def remove(self, key: int, record: bytes) -> None:
        self._index.remove(self._timeline.remove(key), Record.from_bytes(record).bag)

    def restore(self, rows: Iterable[tuple[int, int | None, bytes]], count: int, loops: Iterable[tuple[int, int]] = ()) -> None:
        for key, previous, data in rows:
            record = Record.from_bytes(data)
            self._levels[key] = record.lookalike
            self._index.add([self._timeline.add(key, previous, record.blank)], [record.bag])
        for pair in loops:
            self.join(*pair)

    def compare(self, query: View, match: View) -> Comparison:
        a = measure(query, match)
        return Comparison(None, -1, 0.0, a.score, a.pairs, a.fault or Reason.WEAK, a.checks)

    def warm_up(self) -> None:
        pass
