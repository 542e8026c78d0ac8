"""Deciding from one frame, as relocalisation must. The map's own keyframes stand in for the frames to come."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from statistics import median
from typing import NamedTuple

from loopclosure.config.recognition import RecognitionConfig
from loopclosure.recognition.findings import Match
from loopclosure.recognition.lookalikes import UNKNOWN
from loopclosure.recognition.search import Search
from loopclosure.results import Check, Reason
from loopclosure.retrieval.timeline import Timeline
from loopclosure.verification.agreement import Agreement
from loopclosure.verification.comparison import middle_solidity

_EQUALLY_GOOD = 0.5
_MORE_PLACES = 4  # Tried before giving up.
_BESIDE = 2

# A map shows that its world has no copies by being long, with hardly a strong look-alike along it.
_LONG, _STRONG_LEVEL, _HARDLY = 300, 10.0, 0.05
_SURROUNDINGS = 100  # Keyframes either way whose look-alike levels describe a place.
_PER_LOOKALIKE = 6.0

# Margins over what is expected. Between holed and solid, the middle of the view decides.
_FLAT_LAYOUT, _ANY_LAYOUT = -0.04, -0.1
_HOLED, _MATCHED_MIDDLE = -0.04, 0.78
_TO_JUDGE_THE_MIDDLE = 70.0  # A score. With fewer inliers, their middle may be any one patch.


class Demands(NamedTuple):
    score: float
    solid: float


# Weak views of a place overlap with good views of its copy, so the map must say whether copies are to be feared.
_TRUSTING, _WARY = Demands(18.0, 0.02), Demands(40.0, 0.13)
FOR_ANY_PAIR = _WARY._replace(score=_TRUSTING.score + _PER_LOOKALIKE * UNKNOWN)


def decide(search: Search, settings: RecognitionConfig) -> list[Match]:
    """Verify candidates, and return one comparison for each place: the best first, with the verdict."""
    search.verify_places(settings.places + 1)
    for _ in range(_MORE_PLACES):
        if search.places and search.places[0].agreement.score < _TRUSTING.score / 2:
            search.verify(search.ranking.best_unvisited())
    # The most similar view of a place need not be the one that matches best. Twice, since the best may move.
    for _ in range(2):
        for place in search.places[:2]:
            if place.agreement.score > max(search.places[0].agreement.score, _TRUSTING.score) / 4:
                for slot in search.ranking.around(place.slot, 1, 1):
                    search.verify(slot)
    if not search.places:
        return []
    search.merge_close_rival()
    best, *others = search.places
    demands, middle = _demands(search.timeline, best.slot), partial(_middle_with_neighbours, search, best.slot)
    found = judged(search.comparison(best), best.agreement, middle, search.rival_of(best), demands, settings.strictness)
    return [found, *map(search.comparison, others)]


def _demands(timeline: Timeline, slot: int) -> Demands:
    levels = timeline.lookalikes[:: len(timeline.lookalikes) // 128 + 1]
    is_plain = len(timeline.slot_of) >= _LONG and sum(level >= _STRONG_LEVEL for level in levels) < _HARDLY * len(
        levels
    )
    demands = _TRUSTING if is_plain else _WARY
    level = median(timeline.lookalikes[near] for near in timeline.surroundings(slot, _SURROUNDINGS).tolist())
    return demands._replace(score=max(demands.score, _TRUSTING.score + _PER_LOOKALIKE * level))


def judged(
    found: Match, best: Agreement, middle: Callable[[], float], rival: float, demands: Demands, strictness: float
) -> Match:
    """`middle` gives the query's `middle_solidity`."""
    needed = demands.score * strictness
    if best.score >= _TRUSTING.score and rival > _EQUALLY_GOOD * best.score:
        reason = Reason.AMBIGUOUS
    elif best.score < needed:
        reason = best.fault or Reason.WEAK
    else:
        reason = Reason.ACCEPTED if best.is_whole or _is_no_copy(best, middle, demands) else Reason.LAYOUT
    return replace(found, reason=reason, checks=(*found.checks, Check("score", best.score, needed)))


def _is_no_copy(best: Agreement, middle: Callable[[], float], demands: Demands) -> bool:
    solidity, layout = best.solidity - best.expected_solidity, best.layout - best.expected_layout
    if layout < (_FLAT_LAYOUT if best.is_flat else _ANY_LAYOUT) or solidity < _HOLED:
        return False
    return solidity >= demands.solid or (best.score >= _TO_JUDGE_THE_MIDDLE and middle() >= _MATCHED_MIDDLE)


def _middle_with_neighbours(search: Search, slot: int) -> float:
    """Holes that parallax or a passer-by left are filled by the neighbouring keyframes. Other goods stay holes."""
    beside = search.ranking.around(slot, _BESIDE, _BESIDE)
    return middle_solidity(search.view, [search.agreement(near).pairs for near in beside])
