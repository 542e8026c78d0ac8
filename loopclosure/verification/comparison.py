"""Measuring how well two views agree."""

from typing import NamedTuple

import numpy as np

from loopclosure.results import Check, Reason
from loopclosure.verification.epipolar import SAMPLE, epipolar_inliers
from loopclosure.verification.expectation import expected_layout
from loopclosure.verification.fixtures import fixture_cells, in_scene
from loopclosure.verification.layout import layout_similarity
from loopclosure.verification.matching import match_along_roll
from loopclosure.verification.neighbours import supported
from loopclosure.verification.view import View, X, Y


class Agreement(NamedTuple):
    """`pairs` are the inliers among `matches`. `in_scene` marks the match view's features that are no fixture."""

    matches: int
    pairs: np.ndarray
    in_scene: np.ndarray | None = None
    layout: float = 0.0
    expected_layout: float = 0.0

    @property
    def score(self) -> float:
        return len(self.pairs) * self.layout**2

    @property
    def checks(self) -> tuple[Check, ...]:
        counts = Check("matches", self.matches, SAMPLE), Check("inliers", len(self.pairs), SAMPLE)
        return (*counts, Check("layout", self.layout, max(self.expected_layout, 0))) if self.score else counts

    @property
    def fault(self) -> Reason | None:
        """The first stage that failed."""
        if self.matches < SAMPLE:
            return Reason.FEW_MATCHES
        if len(self.pairs) < SAMPLE:
            return Reason.FEW_INLIERS
        return Reason.LAYOUT if self.layout < self.expected_layout else None


def consistent_matches(query: View, match: View) -> np.ndarray:
    oriented = query.features.angles is not None and match.features.angles is not None
    pairs, roll = match_along_roll(query.codes, query.geometry, match.codes, match.geometry, oriented)
    return supported(pairs, query.geometry, match.geometry, roll)


def measure(query: View, match: View) -> Agreement:
    pairs = consistent_matches(query, match)
    if len(pairs) < SAMPLE:
        return Agreement(len(pairs), pairs[:0])
    fixed = fixture_cells(pairs, query.geometry, match.geometry, *query.extent)
    free, match_free = (in_scene(view.geometry, fixed, *view.extent) for view in (query, match))
    pairs = pairs.compress(free.take(pairs[:, 0]) & match_free.take(pairs[:, 1]), axis=0)
    inliers = epipolar_inliers(pairs, query.geometry, match.geometry)
    if len(inliers) < SAMPLE:
        return Agreement(len(pairs), inliers, match_free)
    own, theirs = inliers.T.copy()
    layout = layout_similarity(query, match, own, theirs, free) + layout_similarity(match, query, theirs, own, match_free)
    expected = expected_layout(inliers, query.codes, query.geometry, match.codes, match.geometry)
    return Agreement(len(pairs), inliers, match_free, layout / 2, expected)


def displacement(query: View, match: View) -> float:
    """How far the scene has moved, in working pixels: the upper quartile, since fixtures stay. Infinite if unknown."""
    pairs = consistent_matches(query, match)
    if len(pairs) < SAMPLE:
        return np.inf
    moves = np.hypot(*(query.geometry[axis, pairs[:, 0]] - match.geometry[axis, pairs[:, 1]] for axis in (X, Y)))
    return float(np.sort(moves)[3 * len(moves) // 4])
