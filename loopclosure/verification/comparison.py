"""Measuring how well two views' features agree, and whether that is the whole place or a copy of a part of it."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from loopclosure.features import Features
from loopclosure.jit import kernel
from loopclosure.verification.coverage import descriptor_distance, flatness, solidity
from loopclosure.verification.epipolar import SAMPLE, epipolar_inliers
from loopclosure.verification.layout import layout_similarity
from loopclosure.verification.matching import consistent_among, consistent_matches
from loopclosure.verification.view import IndexedFeatures, Size, X, Y, is_still

PairMatcher = Callable[[Features, Features], np.ndarray]

_USUAL_COUNT = 1000  # Features. With more, inliers count for less, so that scores keep their meaning.


class Agreement(NamedTuple):
    """`pairs` are the inliers among `matches`, and `strength` is their number at the usual count of features.

    `layout` and `coverage` say how evenly they fill the common view, by features and by area. `solidity` is low if
    they enclose unmatched holes, `flatness` is the share in one plane, and `stillness` the share that has not moved.
    `distance` is between their descriptors, in bits. `motion` is their typical move in working pixels, and the shift
    their mean move in shares of the image. These are NaN with too few inliers.
    """

    matches: int
    pairs: np.ndarray
    strength: float = 0.0
    layout: float = np.nan
    coverage: float = np.nan
    solidity: float = np.nan
    flatness: float = np.nan
    distance: float = np.nan
    stillness: float = np.nan
    density: float = np.nan
    zoom: float = np.nan
    motion: float = np.nan
    shift_x: float = np.nan
    shift_y: float = np.nan
    tightness: float = np.nan

    @property
    def inlier_share(self) -> float:
        return len(self.pairs) / self.matches if self.strength else np.nan

    @property
    def score(self) -> float:
        return self.strength * self.layout**2 if self.strength else 0.0


def measure(
    query: IndexedFeatures,
    stored: IndexedFeatures,
    travelling: np.ndarray | None = None,
    matcher: PairMatcher | None = None,
    roll: float | None = None,
) -> Agreement:
    """Features in the `travelling` cells count for nothing. A known `roll` saves finding it."""
    if matcher is None or min(len(query), len(stored)) < SAMPLE:
        pairs = consistent_matches(query, stored, roll)
    else:
        pairs = consistent_among(matcher(query.features, stored.features), query, stored)
    if len(pairs) < SAMPLE:
        return Agreement(len(pairs), pairs[:0])
    first, second = ((view.codes, view.geometry, view.size, view.outside(travelling)) for view in (query, stored))
    matches, inliers, figures = _agreement(pairs, *first, *second)
    if len(inliers) < SAMPLE:
        return Agreement(matches, inliers)
    worth = min(_USUAL_COUNT / (len(query) * len(stored)) ** 0.5, 1.0)
    return Agreement(matches, inliers, len(inliers) * worth, *figures.tolist())


@kernel
def _agreement(
    pairs: np.ndarray,
    codes: np.ndarray,
    first: np.ndarray,
    first_size: Size,
    first_free: np.ndarray,
    others: np.ndarray,
    second: np.ndarray,
    second_size: Size,
    second_free: np.ndarray,
) -> tuple[int, np.ndarray, np.ndarray]:
    """In one call: Python between the stages would cost as much as they do."""
    kept, count = np.empty_like(pairs), 0
    for i in range(len(pairs)):
        kept[count, 0], kept[count, 1] = pairs[i, 0], pairs[i, 1]
        count += first_free[pairs[i, 0]] & second_free[pairs[i, 1]]
    inliers, tightness = epipolar_inliers(kept[:count], first, second)
    if len(inliers) < SAMPLE:
        return count, inliers, np.empty(0)
    own, theirs, still, motion, shift = inliers[:, 0].copy(), inliers[:, 1].copy(), 0, 0.0, 0j
    for i in range(len(own)):
        a, b = own[i], theirs[i]
        still += is_still(first, a, second, b)
        motion += math.log(1 + math.hypot(second[X, b] - first[X, a], second[Y, b] - first[Y, a]))
        shift += complex(
            second[X, b] / second_size[0] - first[X, a] / first_size[0],
            second[Y, b] / second_size[1] - first[Y, a] / first_size[1],
        )
    layout, area, common, zoom = layout_similarity(own, first, first_size, first_free, theirs, second, second_size)
    other_layout, other_area, other_common, _ = layout_similarity(
        theirs, second, second_size, second_free, own, first, first_size
    )
    solid = (solidity(own, first, first_free) + solidity(theirs, second, second_free)) / 2
    flat, distance = flatness(inliers, first, second), descriptor_distance(inliers, codes, others)
    layout, area = (layout + other_layout) / 2, (area + other_area) / 2
    figures = (
        layout,
        area,
        solid,
        flat,
        float(distance),
        still / len(own),
        len(own) / max(min(common, other_common), len(own)),
        abs(np.log(zoom + 1e-3)),
        math.exp(motion / len(own)) - 1,
        shift.real / len(own),
        shift.imag / len(own),
        tightness,
    )
    return count, inliers, np.array(figures)
