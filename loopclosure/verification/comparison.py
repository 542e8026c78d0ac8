"""Measuring how well two views agree."""

import numpy as np

from loopclosure.verification.agreement import WHOLE_LAYOUT, Agreement
from loopclosure.verification.epipolar import SAMPLE, epipolar_inliers
from loopclosure.verification.coverage import flatness, haze, solidity
from loopclosure.verification.fixtures import fixture_signs, in_scene
from loopclosure.verification.layout import layout_similarity
from loopclosure.verification.matching import match_along_roll
from loopclosure.verification.neighbours import supported
from loopclosure.verification.view import View, X, Y


def consistent_matches(query: View, match: View) -> np.ndarray:
    oriented = query.features.angles is not None and match.features.angles is not None
    pairs, roll = match_along_roll(query.codes, query.geometry, match.codes, match.geometry, oriented)
    return supported(pairs, query.geometry, match.geometry, roll)


def measure(query: View, match: View) -> Agreement:
    pairs = consistent_matches(query, match)
    if len(pairs) < SAMPLE:
        return Agreement(len(pairs), pairs[:0])
    signs, is_still = fixture_signs(pairs, query.codes, query.geometry, match.codes, match.geometry, query.extent)
    free, match_free = (in_scene(view.geometry, signs, view.extent) for view in (query, match))
    pairs = pairs.compress(free.take(pairs[:, 0]) & match_free.take(pairs[:, 1]), axis=0)
    inliers = epipolar_inliers(pairs, query.geometry, match.geometry)
    if len(inliers) < SAMPLE:
        return Agreement(len(pairs), inliers, match_free)
    own, theirs = inliers.T.copy()
    layout = layout_similarity(query, match, own, theirs, free) + layout_similarity(
        match, query, theirs, own, match_free
    )
    agreement = Agreement(
        len(pairs), inliers, match_free, is_still, layout / 2, haze(inliers, query.codes, match.codes)
    )
    if agreement.layout >= WHOLE_LAYOUT:
        return agreement
    solid = (solidity(own, query.geometry, free) + solidity(theirs, match.geometry, match_free)) / 2
    flat = flatness(inliers, query.geometry, match.geometry) if agreement.layout < agreement.expected_layout else 0.0
    return agreement._replace(solidity=solid, flatness=flat)


def displacement(query: View, match: View) -> float:
    """How far the scene has moved, in working pixels: the upper quartile, since fixtures stay. Infinite if unknown."""
    pairs = consistent_matches(query, match)
    if len(pairs) < SAMPLE:
        return np.inf
    moves = np.hypot(*(query.geometry[axis, pairs[:, 0]] - match.geometry[axis, pairs[:, 1]] for axis in (X, Y)))
    return float(np.sort(moves)[3 * len(moves) // 4])
