"""Measuring how well two views agree."""

import numpy as np

from loopclosure.jit import kernel
from loopclosure.verification.agreement import MOST_CAUTION, WHOLE_LAYOUT, Agreement
from loopclosure.verification.coverage import flatness, haze, solidity
from loopclosure.verification.epipolar import SAMPLE, epipolar_inliers
from loopclosure.verification.fixtures import fixture_signs, in_scene
from loopclosure.verification.layout import layout_similarity
from loopclosure.verification.matching import MAX_DISTANCE, match_along_roll
from loopclosure.verification.neighbours import supported
from loopclosure.verification.view import Extent, IndexedFeatures, X, Y

_SPREAD_OUT, _PACKED = 0.46, 0.36
_CROWDED_CUT = 18  # Bits. Packed features share their pixels, so poor matches come in groups that vouch for each other.
_MIDDLE = 0.6  # Of the inliers' root-mean-square distance from their centre.
_CROWDED_DISCOUNT = 0.25
_USUAL_COUNT = 1000


def _crowding(query: IndexedFeatures, match: IndexedFeatures) -> float:
    """From 0 to 1: how far the features are packed into a small part of the images, as OpenCV's ORB packs them."""
    return min(max((_SPREAD_OUT - (query.spread + match.spread) / 2) / (_SPREAD_OUT - _PACKED), 0.0), 1.0)


def consistent_matches(query: IndexedFeatures, match: IndexedFeatures) -> np.ndarray:
    oriented = query.features.angles is not None and match.features.angles is not None
    limit = round(MAX_DISTANCE - _CROWDED_CUT * _crowding(query, match))
    pairs, roll = match_along_roll(query.codes, query.geometry, match.codes, match.geometry, oriented, limit)
    return supported(pairs, query.geometry, match.geometry, roll)


def measure(query: IndexedFeatures, match: IndexedFeatures) -> Agreement:
    pairs = consistent_matches(query, match)
    if len(pairs) < SAMPLE:
        return Agreement(len(pairs), pairs[:0])
    views = query.codes, query.geometry, query.extent, match.codes, match.geometry, match.extent
    crowding = _crowding(query, match)
    caution = MOST_CAUTION * crowding
    worth = min(_USUAL_COUNT / (len(query) * len(match)) ** 0.5, 1.0) * (1 - _CROWDED_DISCOUNT * crowding)
    return Agreement(*_agreement(pairs, *views, WHOLE_LAYOUT + caution), caution, worth)


@kernel
def _agreement(
    pairs: np.ndarray,
    codes: np.ndarray,
    first: np.ndarray,
    first_extent: Extent,
    others: np.ndarray,
    second: np.ndarray,
    second_extent: Extent,
    whole_layout: float,
) -> tuple[int, np.ndarray, np.ndarray, bool, float, int, float, float]:
    """The fields of an `Agreement`, in one call: Python between the stages would cost as much as they do."""
    signs, is_still = fixture_signs(pairs, codes, first, others, second, first_extent)
    first_free, second_free = in_scene(first, signs, first_extent), in_scene(second, signs, second_extent)
    kept, count = np.empty_like(pairs), 0
    for i in range(len(pairs)):
        kept[count, 0], kept[count, 1] = pairs[i, 0], pairs[i, 1]
        count += first_free[pairs[i, 0]] & second_free[pairs[i, 1]]
    inliers = epipolar_inliers(kept[:count], first, second)
    layout, solid, flat = 0.0, 1.0, 0.0
    if len(inliers) >= SAMPLE:
        own, theirs = inliers[:, 0].copy(), inliers[:, 1].copy()
        layout += layout_similarity(own, first, first_extent, first_free, theirs, second, second_extent) / 2
        layout += layout_similarity(theirs, second, second_extent, second_free, own, first, first_extent) / 2
        if layout < whole_layout:
            solid = (solidity(own, first, first_free) + solidity(theirs, second, second_free)) / 2
            flat = flatness(inliers, first, second)
    return count, inliers, second_free, is_still, layout, haze(inliers, codes, others), solid, flat


def middle_solidity(query: IndexedFeatures, inliers: list[np.ndarray]) -> float:
    """`solidity` in the middle of the query's inliers with several views: the far things, which should match best."""
    own = np.unique(np.concatenate(inliers)[:, 0])
    points = query.geometry[[X, Y]].T
    distances = ((points - points[own].mean(axis=0)) ** 2).sum(axis=1)
    return solidity(own, query.geometry, distances <= _MIDDLE**2 * distances[own].mean())


def displacement(query: IndexedFeatures, match: IndexedFeatures) -> float:
    """How far the scene has moved, in working pixels: the upper quartile, since fixtures stay. Infinite if unknown."""
    pairs = consistent_matches(query, match)
    if len(pairs) < SAMPLE:
        return np.inf
    moves = np.hypot(*(query.geometry[axis, pairs[:, 0]] - match.geometry[axis, pairs[:, 1]] for axis in (X, Y)))
    return float(np.sort(moves)[3 * len(moves) // 4])
