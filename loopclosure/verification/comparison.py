"""Measuring how well two views agree."""

from typing import NamedTuple

import numpy as np

from loopclosure.verification.epipolar import epipolar_inliers
from loopclosure.verification.fixtures import fixture_cells, in_scene
from loopclosure.verification.layout import layout_similarity
from loopclosure.verification.matching import match_along_roll
from loopclosure.verification.neighbours import supported
from loopclosure.verification.view import View

MIN_INLIERS = 8


class Agreement(NamedTuple):
    matches: int
    pairs: np.ndarray
    layout: float
    usable: np.ndarray
    extra: tuple = ()

    @property
    def score(self) -> float:
        return len(self.pairs) * self.layout**2


def measure(query: View, match: View) -> Agreement:
    oriented = query.features.angles is not None and match.features.angles is not None
    pairs, roll = match_along_roll(query.codes, query.geometry, match.codes, match.geometry, oriented)
    pairs = supported(pairs, query.geometry, match.geometry, roll)
    fixed = fixture_cells(pairs, query.geometry, match.geometry, *query.extent)
    free, match_free = (in_scene(view.geometry, fixed, *view.extent) for view in (query, match))
    pairs = pairs[free[pairs[:, 0]] & match_free[pairs[:, 1]]]
    inliers = epipolar_inliers(pairs, query.geometry, match.geometry)
    if len(inliers) < MIN_INLIERS:
        return Agreement(len(pairs), inliers, 0.0, match_free)
    own, theirs = inliers.T.copy()
    extra = layout_similarity(query, match, own, theirs, free), layout_similarity(match, query, theirs, own, match_free)
    return Agreement(len(pairs), inliers, (extra[0][3] + extra[1][3]) / 2, match_free, extra)
