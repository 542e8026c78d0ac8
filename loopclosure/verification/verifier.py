"""Verifying one view's candidates."""

import math
from collections.abc import Callable
from itertools import islice

import numpy as np

from loopclosure.retrieval.extents import Extent, apart, is_one_place
from loopclosure.retrieval.search import Proposal, Search
from loopclosure.retrieval.timeline import BLANK, GAP, STEP, walk
from loopclosure.verification.comparison import Agreement, PairMatcher, measure
from loopclosure.verification.epipolar import SAMPLE
from loopclosure.verification.match import Match
from loopclosure.verification.view import IndexedFeatures

TWIN_SHARE = 0.6  # Another place with this share of the best score fits about as well.
TELLING_SCORE = 10.0  # Unrelated views seldom score more. Below it, nothing is a twin, a copy or a recent view.
_SURE = 30.0  # A score that leaves no need to try another view of its place.
_FOLLOWING = 4.0  # What a ridge gains for each factor of e in inliers, which outweigh a retriever's guess.
_CLEARLY_MORE = 1.25  # Times the word similarity. Such a view mostly has more inliers, and so a better pose.
_PROMISING = 0.5  # A view that has less promise seldom has inliers.
_FAR = 10.0  # Views from a match at which another no longer shares its sights, and is a rival.
_UPRIGHT = 4.0  # Tokens agree by this height only if neither view is rolled against the other.
_MOST_TRIED = 48  # Proposals that are looked through for other places.
_LEFT = 0.25  # The camera has left a view if one between them scores under this share of it.
_LOOKED_BACK = 256  # Keyframes in which to look for that one.


class Verifier:
    """One query view against stored ones, which `load` gives by key. Its `travelling` cells count for nothing."""

    def __init__(
        self,
        key: int,
        query: IndexedFeatures,
        travelling: np.ndarray | None,
        load: Callable[[int], IndexedFeatures],
        matcher: PairMatcher | None,
    ) -> None:
        self._key, self._query, self._travelling, self._load, self._matcher = key, query, travelling, load, matcher
        self._measured: dict[int, Agreement] = {}

    def verify(self, search: Search, places: int) -> list[Match]:
        """The most promising views of `places` places, and of more while they are twins; then the caller's."""
        matches: list[Match] = []
        found, best, has_twin = 0, 0.0, False
        for rank, (index, extent, similarity, promise) in enumerate(islice(search.ranked(), _MOST_TRIED)):
            if found >= places and not has_twin and rank > GAP:
                break
            near, is_promising = [match for match in matches if _shares_place(extent, match)], promise > _PROMISING
            if near:
                is_tried = _is_worth_trying(near, similarity, may_climb=rank < GAP and best < _SURE) and is_promising
            elif found == places - 1 and not (best or is_promising):
                found, is_tried = places, False  # The last place is only a rival, and a hopeless match needs none.
            else:
                # Look-alikes on a ridge must not crowd out a view that words clearly favour.
                is_tried = found < places or has_twin or (is_promising and _is_favoured(similarity, matches))
            if is_tried:
                matches.append(match := self._examined(search.proposal(index), search))
                if not match.is_recent:
                    found, best = found + (not near), max(best, match.agreement.score)
                    has_twin = match.agreement.score > max(TWIN_SHARE * best, TELLING_SCORE)
        usual_rival, tried = search.trail.usual_rival, {match.match_key for match in matches}
        given = [self._examined(proposal, search) for proposal in search.given() if proposal.key not in tried]
        rivalled = [each._replace(rival=_rival(each, matches), usual_rival=usual_rival) for each in matches + given]
        strongest = max((each for each in rivalled[: len(matches)] if not each.is_recent), key=_score, default=None)
        search.note({match.match_key: _earned(match) for match in matches}, strongest.rival if strongest else math.nan)
        return rivalled

    def match(self, proposal: Proposal) -> Match:
        spread = (self._query.spread + self._load(proposal.key).spread) / 2
        return Match(
            self._key,
            proposal,
            self._agreement(proposal.key, 0.0 if proposal.tokens.height > _UPRIGHT else None),
            spread,
            0.0 if self._travelling is None else self._travelling.mean(),
        )

    def _agreement(self, key: int, roll: float | None = None) -> Agreement:
        if key not in self._measured:
            self._measured[key] = measure(self._query, self._load(key), self._travelling, self._matcher, roll)
        return self._measured[key]

    def _examined(self, proposal: Proposal, search: Search) -> Match:
        match = self.match(proposal)
        if search.timeline.links[search.timeline.slot_of[proposal.key], BLANK] and match.agreement.stillness > 0.5:
            return match._replace(is_recent=True)  # A covered lens again, with the same caption or body.
        if match.agreement.score < TELLING_SCORE / 2:
            return match
        cells = self._query.around(match.pairs[:, 0])
        return match._replace(
            area=np.count_nonzero(cells) / cells.size,
            rest=search.correlation_outside(match.match_key, cells),
            is_recent=not self._has_left(match, search),
        )

    def _has_left(self, match: Match, search: Search) -> bool:
        """Whether some views between the match and the query show another place. A covered lens does not."""
        timeline, slot = search.timeline, search.timeline.slot_of[match.match_key]
        for latest, recent in zip(search.latest, search.recent, strict=True):
            between = walk(timeline.links, latest, len(recent) + _LOOKED_BACK)
            if len(end := np.flatnonzero(between == slot)):
                return self._shows_another_place(between[: end[0]], match, search)
        return True

    def _shows_another_place(self, between: np.ndarray, match: Match, search: Search) -> bool:
        timeline = search.timeline
        between = between[timeline.links[between, BLANK] == 0]
        if len(between) < GAP:
            return False
        similarities = search.similarities[between]
        peaks = np.maximum.reduce([similarities[start : len(between) - GAP + 1 + start] for start in range(GAP)])
        start = int(peaks.argmin())
        valley = between.item(start + similarities[start : start + GAP].argmax())
        # A camera that has stood still since has more likely been blocked than away.
        steps = timeline.path[np.append(between, walk(timeline.links, timeline.slot_of[match.match_key], GAP)), STEP]
        if not steps.all():
            is_parked = np.convolve(steps, np.ones(2 * GAP - 1))[GAP - 1 : 1 - GAP] == 0
            has_waited = is_parked.mean() > _LEFT
            if match.agreement.stillness > 0.5 and (has_waited or is_parked[-2 * GAP :].any()):
                return False
            if has_waited and is_parked[start : start + GAP].any():
                return False
        if peaks[start] < _LEFT**2 * match.proposal.similarity:
            return True
        elsewhere = np.fmax(_LEFT * match.agreement.score, 3 * search.trail.usual_rival)  # Look-alikes score too.
        return bool(self._agreement(timeline.keys[valley]).score < min(elsewhere, 2 * TELLING_SCORE))


def _score(match: Match) -> float:
    return match.agreement.score


def _earned(match: Match) -> float:
    return -1.0 if match.is_recent else _FOLLOWING * math.log(max(match.agreement.strength, SAMPLE) / 10)


def _shares_place(extent: Extent, match: Match) -> bool:
    """A view that has not been left stands for its own visit only, and not for earlier ones to its place."""
    own = match.proposal.extent
    return (
        is_one_place((own[0], own[0], *own[2:]), (extent[0], extent[0], *extent[2:]))
        if match.is_recent
        else is_one_place(own, extent)
    )


def _is_favoured(similarity: float, tried: list[Match]) -> bool:
    return similarity > _CLEARLY_MORE * max((match.proposal.similarity for match in tried), default=0.0)


def _is_worth_trying(near: list[Match], similarity: float, may_climb: bool) -> bool:
    """Another view of a place that has been verified: if words favour it, or if nothing has led to the right one."""
    is_unguided = may_climb and not near[0].is_recent and not near[0].proposal.token_lead > 1
    return _is_favoured(similarity, near) or is_unguided


def is_elsewhere(first: Proposal, second: Proposal) -> bool:
    return not is_one_place(first.extent, second.extent)


def is_far(first: Proposal, second: Proposal) -> bool:
    return apart(first.extent, second.extent) > _FAR and is_elsewhere(first, second)


def _rival(match: Match, others: list[Match]) -> float:
    """The best score of a far place, which is what a look-alike scores here."""
    rivals = (other for other in others if not other.is_recent and is_far(other.proposal, match.proposal))
    return max(map(_score, rivals), default=math.nan)
