"""Deciding from one frame, as relocalisation must. The map's own keyframes stand in for the frames to come."""

from collections.abc import Sequence
from dataclasses import replace
from statistics import median

from loopclosure.config.recognition import RecognitionConfig
from loopclosure.detector.recognition.findings import Comparison
from loopclosure.detector.recognition.search import Search
from loopclosure.results import Check, Reason
from loopclosure.retrieval.timeline import NEXT, PREVIOUS, walk
from loopclosure.verification.agreement import Agreement

_LEAST, _PER_LOOKALIKE = 18.0, 6.0
_EQUALLY_GOOD = 0.5
_SURROUNDINGS = 50  # Keyframes either way whose look-alike levels describe a place.
_MORE_PLACES = 4  # Tried before giving up.
_ONE_VIEWS_SAY = 0.2  # Of solidity: one very solid view does not outvote neighbours with holes.
_FLAT_SOLIDITY, _FLAT_LAYOUT, _ANY_LAYOUT = 0.05, -0.04, -0.1


def decide(search: Search, settings: RecognitionConfig) -> list[Comparison]:
    """Verify candidates, and return one comparison for each place: the best first, with the verdict."""
    search.verify_places(settings.places + 1)
    for _ in range(_MORE_PLACES):
        if search.places and search.places[0].agreement.score < _LEAST / 2:
            search.verify(search.ranking.best_unvisited())
    # The most similar view of a place need not be the one that matches best. Twice, since the best may move.
    for _ in range(2):
        for place in search.places[:2]:
            if place.agreement.score > max(search.places[0].agreement.score, _LEAST) / 4:
                for slot in search.ranking.around(place.slot, 1, 1):
                    search.verify(slot)
    if not search.places:
        return []
    search.merge_close_rival()
    best, *others = search.places
    timeline = search.timeline
    around = [walk(timeline.links, best.slot, way, _SURROUNDINGS).tolist() for way in (PREVIOUS, NEXT)]
    level = median(timeline.lookalikes[slot] for slot in around[0] + around[1])
    beside = [search.measured[slot] for slot in search.ranking.around(best.slot, 1, 1) if slot in search.measured]
    found = judged(search.comparison(best), best.agreement, beside, search.rival_of(best), level, settings.strictness)
    return [found, *map(search.comparison, others)]


def judged(
    found: Comparison, best: Agreement, beside: Sequence[Agreement], rival: float, level: float, strictness: float
) -> Comparison:
    """`beside` holds the best view and its neighbours, and `level` is what look-alikes scored around there."""
    needed = (_LEAST + _PER_LOOKALIKE * level) * strictness
    if best.score >= _LEAST and rival > _EQUALLY_GOOD * best.score:
        reason = Reason.AMBIGUOUS
    elif best.score < needed:
        reason = best.fault or Reason.WEAK
    else:
        reason = Reason.ACCEPTED if best.is_whole or _is_no_copy(best, beside) else Reason.LAYOUT
    return replace(found, reason=reason, checks=(*found.checks, Check("score", best.score, needed)))


def _is_no_copy(best: Agreement, beside: Sequence[Agreement]) -> bool:
    """Holes that the neighbouring keyframes show too are real; in one view alone they may be a passer-by."""
    margins = (each.score * min(each.solidity - each.expected_solidity, _ONE_VIEWS_SAY) for each in beside)
    solidity, layout = sum(margins) / sum(each.score for each in beside), best.layout - best.expected_layout
    if best.is_flat:
        return solidity >= _FLAT_SOLIDITY and layout >= _FLAT_LAYOUT
    return solidity >= 0 and layout >= _ANY_LAYOUT
