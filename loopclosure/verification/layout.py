"""The spatial-pyramid check: do the inliers lie wherever the two views have features in common view?

A poster, a door or a sign that two places share fills a few cells and leaves the rest unmatched.
"""

import numpy as np

from loopclosure.encoding import histogram_intersection, spatial_pyramid
from loopclosure.jit import float_kernel
from loopclosure.verification.view import View, X, Y

_LEVELS = 3


@float_kernel
def _in_common_view(
    own: np.ndarray, theirs: np.ndarray, geometry: np.ndarray, other: np.ndarray, width: float, height: float
) -> np.ndarray:
    """Which features the inliers' best-fitting similarity carries into the other image."""
    here = there = product = 0j
    energy = 0.0
    for i in range(len(own)):
        a, b = complex(geometry[X, own[i]], geometry[Y, own[i]]), complex(other[X, theirs[i]], other[Y, theirs[i]])
        here, there, product, energy = here + a, there + b, product + b * a.conjugate(), energy + abs(a) ** 2
    here, there = here / len(own), there / len(own)
    gain = (product / len(own) - there * here.conjugate()) / max(energy / len(own) - abs(here) ** 2, 1.0)
    visible = np.empty(geometry.shape[1], np.bool_)
    for i in range(len(visible)):
        seen = gain * (complex(geometry[X, i], geometry[Y, i]) - here) + there
        visible[i] = (seen.real > 0) & (seen.real < width) & (seen.imag > 0) & (seen.imag < height)
    return visible


def layout_similarity(view: View, other: View, own: np.ndarray, theirs: np.ndarray, usable: np.ndarray) -> float:
    """From 0 to 1: the intersection of the pyramids of `view`'s inliers `own` and of its features in common view."""
    points, size = view.features.points, view.features.image_size
    common = usable & _in_common_view(own, theirs, view.geometry, other.geometry, *other.extent)
    inliers, features = points.take(own, axis=0), points.compress(common, axis=0)
    return histogram_intersection(*(spatial_pyramid(each, None, size, levels=_LEVELS) for each in (inliers, features)))
