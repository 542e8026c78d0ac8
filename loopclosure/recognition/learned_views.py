"""An image as a grid of DINOv2 tokens: how it is stored, ranked and compared.

Tokens are compared after subtracting the map's mean token at each grid position. That removes what all views share:
the position code, the robot's body, the general look of the site.
"""

from typing import NamedTuple

import cv2
import numpy as np

from loopclosure.encoding import histogram_intersection, normalised, pyramid_cells, word_histogram
from loopclosure.errors import MapError
from loopclosure.features.learned import GRID
from loopclosure.jit import float_kernel
from loopclosure.scenes.patches import is_blank, scene_image

LENGTH = 128
_PATCHES = GRID * GRID
_SIDES = (1, 2, 4)
PYRAMID_LENGTH = LENGTH * sum(side * side for side in _SIDES)
# Squared weights that give each level of the pyramid an equal say.
_WEIGHTS = np.concatenate([np.full(LENGTH * side * side, side**-2, np.float32) for side in _SIDES])
_POINTS = np.indices((GRID, GRID), np.float32)[::-1].reshape(2, -1).T.copy()
_EVEN_LAYOUT = np.full(16, 1 / 16, np.float32)
_LEAST_NEIGHBOURS = 2
_LEAST_MATCHES = 6
_TOLERANCE = 1.5  # Patches.
_SAME_VIEW = 0.85
_EXPOSURE_SHARE = 0.25  # Features are nearly blind to a change of exposure alone.
_BLACK = 8.0  # Added to grey levels, so that noise in the dark is no change of light.


class LearnedView(NamedTuple):
    """Each patch's unit token, folded to LENGTH bytes (all zeros where masked), and its mean grey level."""

    tokens: np.ndarray
    brightness: np.ndarray
    blank: bool = False

    @classmethod
    def of(cls, patch_tokens: np.ndarray, grey: np.ndarray, mask: np.ndarray | None) -> "LearnedView":
        padded = np.pad(patch_tokens, ((0, 0), (0, -patch_tokens.shape[1] % LENGTH)))
        tokens = np.rint(127 * normalised(padded.reshape(_PATCHES, -1, LENGTH).sum(axis=1), power=1)).astype(np.int8)
        if mask is not None:
            tokens[_per_patch((mask != 0).astype(np.float32)) < 0.5] = 0
        return cls(tokens, _per_patch(grey), is_blank(scene_image(grey)) or not tokens.any())

    @classmethod
    def from_bytes(cls, data: bytes) -> "LearnedView":
        if len(data) != _PATCHES * (1 + LENGTH):
            raise MapError("the map is damaged: a keyframe's learned tokens are missing or cut")
        tokens = np.frombuffer(data, np.int8, offset=_PATCHES).reshape(-1, LENGTH)
        return cls(tokens, np.frombuffer(data, np.uint8, _PATCHES))

    def to_bytes(self) -> bytes:
        return self.brightness.tobytes() + self.tokens.tobytes()

    def centred(self, mean: np.ndarray) -> "LearnedView":
        return self._replace(tokens=normalised((self.tokens - mean) * self.tokens.any(axis=1, keepdims=True), power=1))


class Agreement(NamedTuple):
    """`layout` is the histogram intersection of the inliers' cells with the whole image's.

    `light_change` is the spread of the log ratios of the inliers' grey levels, plus a share of their median.
    """

    inliers: int = 0
    layout: float = 0.0
    light_change: float = 0.0

    @property
    def score(self) -> float:
        return self.inliers * self.layout


def _per_patch(image: np.ndarray) -> np.ndarray:
    return cv2.resize(image, (GRID, GRID), interpolation=cv2.INTER_AREA).ravel()


def pooled(tokens: np.ndarray) -> np.ndarray:
    """The mean token in each cell of a spatial pyramid."""
    cells = (tokens.reshape(side, GRID // side, side, GRID // side, LENGTH) for side in _SIDES)
    return np.concatenate([level.mean(axis=(1, 3), dtype=np.float32).ravel() for level in cells])


def similarities(pyramid: np.ndarray, pyramids: np.ndarray, mean: np.ndarray) -> np.ndarray:
    """From 0 to 1, for one pyramid and each row of the stored ones. Unrelated views get about a half."""
    centre = pooled(mean)
    query = pyramid - centre
    query *= _WEIGHTS / (np.sqrt(query**2 @ _WEIGHTS) + np.float32(1e-6))
    return np.clip((1 + _cosines(query, pyramids, centre, _WEIGHTS)) / 2, 0, 1)


def has_moved(tokens: np.ndarray, earlier: np.ndarray) -> bool:
    """Whether a view is new evidence, and not the earlier one again."""
    a, b = tokens.ravel().astype(np.float32), earlier.ravel().astype(np.float32)
    return bool(a @ b < _SAME_VIEW * np.sqrt((a @ a) * (b @ b)))


def compare(query: LearnedView, match: LearnedView) -> Agreement:
    """Mutually nearest centred tokens that move as their neighbours do, under RANSAC.

    The model is affine: a patch is too coarse a point for epipolar geometry to reject anything.
    """
    cosines = query.tokens @ match.tokens.T
    nearest = cosines.argmax(axis=1)
    own = np.flatnonzero((cosines.argmax(axis=0)[nearest] == np.arange(_PATCHES)) & (cosines.max(axis=1) > 0))
    points, targets = _POINTS[own], _POINTS[nearest[own]]
    kept = _agreeing_neighbours(points, targets - points) >= _LEAST_NEIGHBOURS
    if kept.sum() < _LEAST_MATCHES:
        return Agreement()
    motion, fits = cv2.estimateAffine2D(
        points[kept], targets[kept], ransacReprojThreshold=_TOLERANCE, maxIters=200, refineIters=0
    )
    if motion is None:
        return Agreement()
    inliers = own[kept][fits.ravel() != 0]
    cells = word_histogram(pyramid_cells(_POINTS[inliers], (GRID, GRID), 2), len(_EVEN_LAYOUT))
    gains = np.log((query.brightness[inliers] + _BLACK) / (match.brightness[nearest[inliers]] + _BLACK))
    exposure = np.median(gains)
    change = float(np.median(abs(gains - exposure)) + _EXPOSURE_SHARE * abs(exposure))
    return Agreement(len(inliers), histogram_intersection(cells, _EVEN_LAYOUT), change)


@float_kernel
def _agreeing_neighbours(points: np.ndarray, shifts: np.ndarray) -> np.ndarray:
    counts = np.full(len(points), -1, np.int32)
    for i in range(len(points)):
        for j in range(len(points)):
            near = max(abs(points[i, 0] - points[j, 0]), abs(points[i, 1] - points[j, 1])) <= 2
            counts[i] += near & (max(abs(shifts[i, 0] - shifts[j, 0]), abs(shifts[i, 1] - shifts[j, 1])) <= 1)
    return counts


@float_kernel
def _cosines(query: np.ndarray, rows: np.ndarray, centre: np.ndarray, weights: np.ndarray) -> np.ndarray:
    cosines = np.empty(len(rows), np.float32)
    for i in range(len(rows)):
        product, energy = np.float32(0), np.float32(1e-6)
        for k in range(len(query)):
            value = np.float32(rows[i, k]) - centre[k]
            product += value * query[k]
            energy += value * value * weights[k]
        cosines[i] = product / np.sqrt(energy)
    return cosines
