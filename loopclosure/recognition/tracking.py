"""Deciding one keyframe in the light of the revisits that its camera is following."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

from loopclosure.config.recognition import RecognitionConfig
from loopclosure.recognition.claim import Claim
from loopclosure.recognition.findings import Match, Recognition
from loopclosure.recognition.lookalikes import Lookalikes
from loopclosure.recognition.revisit import Outcome, Revisit
from loopclosure.recognition.search import Place, Search
from loopclosure.results import Check, Reason
from loopclosure.retrieval.sequence import Evidence

_BEHIND, _AHEAD, _AHEAD_PER_MISS = 3, 5, 2  # Stored views within which a revisit's next match lies.
_SURE_IN_BARS, _STRONG_IN_BARS, _FAIR_IN_BARS = 8.0, 4.0, 2.0
_FOLLOWED = 3
_CLIMBS = 2  # Steps towards a neighbouring view that matches better.


class Track(NamedTuple):
    """What one camera carries from keyframe to keyframe.

    `distant_lookalikes` leaves out views that the camera had not left, which a map's first keyframes are full of.
    """

    last_key: int | None = None
    evidence: Evidence = Evidence()
    lookalikes: Lookalikes = Lookalikes()
    distant_lookalikes: Lookalikes = Lookalikes()
    revisits: tuple[Revisit, ...] = ()


class Decision:
    """Changes nothing; `conclude` gives the track to go on with.

    `head_after` gives, for a view's key, the slot of its camera's newest view; None for an earlier session's.
    """

    def __init__(
        self, search: Search, track: Track, settings: RecognitionConfig, head_after: Callable[[int], int | None]
    ) -> None:
        self._search, self._track, self._settings, self._head_after = search, track, settings, head_after
        self._evidence = search.ranking.evidence(track.evidence)
        slot_of = search.timeline.slot_of
        self._windows = [
            (
                revisit,
                search.ranking.around(slot_of[revisit.match_key], _BEHIND, _AHEAD + _AHEAD_PER_MISS * revisit.misses),
            )
            for revisit in track.revisits
            if revisit.match_key in slot_of
        ]
        self._bars: dict[float, float] = {}

    def verify(self) -> None:
        """The best view of this frame, of the sequence and of each revisit; then a rival; then near misses."""
        search, ranking = self._search, self._search.ranking
        search.verify(ranking.best_unvisited())
        if len(self._evidence.slots) and not self._is_sure():
            search.verify(self._evidence.slots.item(0))
        for _, window in self._windows:
            if window and search.measured.keys().isdisjoint(window):
                search.verify(max(window, key=ranking.similarities.item))
        search.verify_places(self._settings.places)
        if self._windows:
            self._verify_next_step(self._windows[0][0])
        for _ in range(_CLIMBS):
            if self._is_sure(0.5) and not self._is_sure():
                for slot in ranking.around(search.places[0].slot, 1, 1):
                    search.verify(slot)
        search.merge_close_rival()

    def _verify_next_step(self, revisit: Revisit) -> None:
        """Where words fail, as by night, the match is likeliest one step on for each keyframe, or still the last."""
        search = self._search
        onward = search.ranking.around(search.timeline.slot_of[revisit.match_key], 0, 1 + revisit.misses)
        has_jumped = bool(search.places) and search.places[0].slot not in onward
        if onward and not self._is_sure(_SURE_IN_BARS * (2 if has_jumped else 1)):
            search.verify(onward[-1])
            if not self._is_sure(_FAIR_IN_BARS):
                search.verify(onward[0])

    def _is_sure(self, bars: float = _SURE_IN_BARS) -> bool:
        return bool(self._search.places) and self._search.places[0].agreement.score >= bars * self._bar

    @property
    def _bar(self) -> float:
        """While this camera has seen little, what was learnt where the best place was stored stands in."""
        prior = self._search.timeline.lookalikes[self._search.places[0].slot]
        if prior not in self._bars:
            self._bars[prior] = self._track.lookalikes.bar(prior) * self._settings.strictness
        return self._bars[prior]

    def conclude(self) -> tuple[Recognition, Track]:
        search, track = self._search, self._track
        outcomes, missed = self._follow()
        released = {each.query_key: each for outcome in outcomes.values() for each in outcome.released}
        revisits = [each for each in missed + [outcome.revisit for outcome in outcomes.values()] if not each.is_over]
        revisits.sort(key=lambda each: (not each.confirmed, each.misses, -each.evidence))
        revisits = [each.without(set(released)) for each in revisits[:_FOLLOWED]]

        comparisons = [self._explained(place, outcomes.get(rank)) for rank, place in enumerate(search.places)]
        comparisons.sort(key=lambda each: (each.reason is not Reason.ACCEPTED, each.reason is not Reason.HELD))
        reason = comparisons[0].reason if comparisons else Reason.NO_CANDIDATE
        alive = {*released, *(each.query_key for revisit in revisits for each in revisit.held)}
        if reason is Reason.HELD and search.key not in alive:
            reason = Reason.UNCONFIRMED
        lost = [(revisit, each) for revisit in track.revisits for each in revisit.held if each.query_key not in alive]
        expired = tuple({each.query_key: None for _, each in lost if each.query_key is not None})
        sightings = tuple(replace(each, reason=Reason.ACCEPTED) for each in released.values())

        # What was held and never confirmed was a look-alike after all.
        samples = [each.score for revisit, each in lost if not revisit.confirmed] + self._lookalike(outcomes.get(0))
        distant = track.distant_lookalikes.including([] if reason is Reason.RECENT else samples)
        track = Track(search.key, self._evidence, track.lookalikes.including(samples), distant, tuple(revisits))
        return Recognition(reason, sightings, tuple(comparisons), expired), track

    def _follow(self) -> tuple[dict[int, Outcome], list[Revisit]]:
        """The outcome for each place, by rank, that continues or starts a revisit; and the revisits that found none."""
        places, missed = self._search.places, []
        arrived: dict[int, Revisit] = {}
        for revisit, window in self._windows:
            rank = self._rank_continuing(revisit, window)
            if rank is None:
                missed.append(revisit.missed())
            else:
                arrived[rank] = arrived[rank].absorbing(revisit) if rank in arrived else revisit
        if places and 0 not in arrived and places[0].agreement.score > self._bar:
            arrived[0] = Revisit(self._search.timeline.keys[places[0].slot])
        return {rank: self._extend(revisit, places[rank]) for rank, revisit in arrived.items()}, missed

    def _rank_continuing(self, revisit: Revisit, window: list[int]) -> int | None:
        """Which verified place follows on from a revisit's last match, on that visit to it or another."""
        search, ranking = self._search, self._search.ranking
        last = search.timeline.slot_of[revisit.match_key]
        near = ranking.origins(window) | set(ranking.around(search.timeline.origin(last), _BEHIND, _AHEAD))
        for rank, place in enumerate(search.places):
            is_near = place.slot in near or search.timeline.origin(place.slot) in near
            # In a dense map, one place spans more views than any window.
            is_same = last in place.members and place.agreement.score > _STRONG_IN_BARS * self._bar
            if place.agreement.score and (is_near or is_same):
                return rank
        return None

    def _extend(self, revisit: Revisit, place: Place) -> Outcome:
        search = self._search
        sighting = search.comparison(place)
        head = self._head_after(sighting.match_key)
        if head is not None and (not revisit.confirmed or sighting.match_key >= revisit.valley_key):
            valley_key = search.valley(place, head, self._bar)
            if valley_key is None:
                return Outcome(revisit.missed(), (), Reason.RECENT, ())
            revisit = revisit._replace(valley_key=valley_key)
        claim = Claim(sighting, place.agreement, search.rival_of(place), self._bar, self._settings.strictness)
        return revisit.extended(claim, search.novelty)

    def _explained(self, place: Place, outcome: Outcome | None) -> Match:
        found = self._search.comparison(place)
        if outcome is None:
            return replace(found, checks=(*found.checks, Check("score", found.score, self._bar)))
        return replace(found, reason=outcome.reason, checks=found.checks + outcome.checks)

    def _lookalike(self, outcome: Outcome | None) -> list[float]:
        """The best score among places where the camera is not thought to be."""
        places = self._search.places
        believed = outcome is not None and outcome.reason not in (Reason.RECENT, Reason.LAYOUT)
        return [place.agreement.score for place in places[believed : believed + 1]]
