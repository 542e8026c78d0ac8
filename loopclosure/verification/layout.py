"""The spatial-pyramid check: do the inliers lie wherever the two views have features in common view?

A poster, a door or a sign that two places share fills a few cells and leaves the rest unmatched.
"""

import numpy as np

from loopclosure.encoding.pyramid import fill_pyramid, find_cells, pyramid_length
from loopclosure.jit import float_kernel, inline, int64
from loopclosure.verification.view import Size, X, Y

_LEVELS = 3  # Down to 8 x 8 cells, which hold about 16 features each.
_BINS = pyramid_length(1, _LEVELS)


@inline
def _in_common_view(
    own: np.ndarray, geometry: np.ndarray, usable: np.ndarray, theirs: np.ndarray, other: np.ndarray, size: Size
) -> tuple[np.ndarray, float]:
    """The usable features that the inliers' best-fitting similarity carries into the other image, and its zoom."""
    here = there = product = 0j
    energy = 0.0
    for i in range(len(own)):
        a, b = complex(geometry[X, own[i]], geometry[Y, own[i]]), complex(other[X, theirs[i]], other[Y, theirs[i]])
        here, there, product, energy = here + a, there + b, product + b * a.conjugate(), energy + abs(a) ** 2
    here, there = here / len(own), there / len(own)
    gain = (product / len(own) - there * here.conjugate()) / max(energy / len(own) - abs(here) ** 2, 1.0)
    visible, count = np.empty(len(usable) + 1, np.int32), 0
    for i in range(len(usable)):
        seen = gain * (complex(geometry[X, i], geometry[Y, i]) - here) + there
        visible[count] = i
        count += usable[i] & (seen.real > 0) & (seen.real < size[0]) & (seen.imag > 0) & (seen.imag < size[1])
    return visible[:count], abs(gain)


@inline
def _pyramid(geometry: np.ndarray, chosen: np.ndarray, size: Size) -> np.ndarray:
    points, cells = np.empty((len(chosen), 2), np.float32), np.empty(len(chosen), np.int32)
    for i, index in enumerate(chosen):
        points[i, 0], points[i, 1] = geometry[X, index], geometry[Y, index]
    find_cells(points, size[0], size[1], 1 << _LEVELS, cells)
    pyramid = np.zeros(_BINS, np.float32)
    if len(chosen):
        fill_pyramid(cells, np.zeros(len(chosen), np.int32), int64(1), int64(_LEVELS), pyramid)
    return pyramid


@float_kernel
def layout_similarity(
    own: np.ndarray,
    geometry: np.ndarray,
    size: Size,
    usable: np.ndarray,
    theirs: np.ndarray,
    other: np.ndarray,
    other_size: Size,
) -> tuple[float, float, float, float]:
    """From 0 to 1: the intersection of the pyramids of one view's inliers `own` and of its features in common view.

    Also the share of the finest cells with such features that have an inlier, which a richly textured sign cannot sway.
    """
    inliers = _pyramid(geometry, own, size)
    common, zoom = _in_common_view(own, geometry, usable, theirs, other, other_size)
    features = _pyramid(geometry, common, size)
    shared = 0.0
    for i in range(_BINS):
        shared += min(inliers[i], features[i])
    matched = textured = 0
    for i in range(_BINS - 4**_LEVELS, _BINS):
        matched, textured = matched + (inliers[i] > 0), textured + (inliers[i] + features[i] > 0)
    return shared, matched / max(textured, 1), len(common), zoom
