"""One camera's features in the units that verification works in."""

import numpy as np

from loopclosure.features import Features
from loopclosure.features.hamming import binary_codes
from loopclosure.features.image import WORKING_PIXELS
from loopclosure.jit import brief_kernel, inline

X, Y, ANGLE, SCALE = range(4)
MIN_FEATURES = 20
_STILL = 3.5  # Working pixels within which a match has not moved; a robot's body vibrates a little.
_LANDMARKS = 8
_CELL = 32.0
Extent = tuple[float, float]


class IndexedFeatures:
    """`codes` is uint32[n, 8]. `geometry` is float32[4, n], with the rows X, Y, ANGLE and SCALE.

    Lengths are in pixels of an image with 640 x 480 pixels' worth, which `extent` is the size of, so
    that one tolerance suits every camera. Unknown angles and scales are 0. `spread` is the share of the
    image's cells that have a feature.
    """

    __slots__ = ("codes", "extent", "features", "geometry", "spread")

    def __init__(self, features: Features) -> None:
        width, height = features.image_size
        unit = (WORKING_PIXELS / (width * height)) ** 0.5
        unknown = np.zeros(len(features), np.float32)
        self.features = features
        self.extent = width * unit, height * unit
        self.codes = np.require(binary_codes(features.descriptors), requirements=("C", "W")).view(np.uint32)
        self.geometry = _geometry(
            features.points,
            unknown if features.angles is None else features.angles,
            unknown if features.scales is None else features.scales,
            unit,
        )
        self.spread = _spread(self.geometry, self.extent)

    def __len__(self) -> int:
        return len(self.codes)

    def is_blank(self, among: np.ndarray | None = None) -> bool:
        """Too bare to show a place, judged by all features or those marked in `among`."""
        return _landmarks(self.geometry, self.extent, np.ones(len(self), bool) if among is None else among) < _LANDMARKS


@brief_kernel
def _spread(geometry: np.ndarray, extent: Extent) -> float:
    columns, rows = int(extent[0] / _CELL) + 1, int(extent[1] / _CELL) + 1
    occupied = np.zeros((rows, columns), np.bool_)
    for i in range(geometry.shape[1]):
        row, column = int(geometry[Y, i] * (1 / _CELL)), int(geometry[X, i] * (1 / _CELL))
        occupied[min(max(row, 0), rows - 1), min(max(column, 0), columns - 1)] = True
    return occupied.sum() * _CELL**2 / WORKING_PIXELS


@inline
def is_still(first: np.ndarray, a: int, second: np.ndarray, b: int) -> bool:
    return (first[X, a] - second[X, b]) ** 2 + (first[Y, a] - second[Y, b]) ** 2 < _STILL**2


@brief_kernel
def _landmarks(geometry: np.ndarray, extent: Extent, among: np.ndarray) -> int:
    """Count the features in the middle, from the third pyramid level up.

    A covered lens has corners too: its noise on the finest levels, and captions or the robot at the edges.
    """
    coarse, count = np.float32(-1), 0
    for _ in range(3):
        below, coarse = coarse, np.float32(np.inf)
        for scale in geometry[SCALE]:
            coarse = min(coarse, scale if scale > below else np.float32(np.inf))
    if coarse == np.inf:  # Some extractors have no pyramid.
        coarse = np.float32(0)
    for i in range(len(among)):
        is_central = (abs(geometry[X, i] / extent[0] - 0.5) < 0.35) & (abs(geometry[Y, i] / extent[1] - 0.42) < 0.22)
        count += among[i] & is_central & (geometry[SCALE, i] >= coarse)
    return count


@brief_kernel
def _geometry(points: np.ndarray, angles: np.ndarray, scales: np.ndarray, unit: float) -> np.ndarray:
    geometry = np.empty((4, len(points)), np.float32)
    for i in range(len(points)):
        geometry[X, i], geometry[Y, i] = points[i, 0] * unit, points[i, 1] * unit
        angle = angles[i] - np.float32(360) * np.floor(angles[i] / np.float32(360))
        geometry[ANGLE, i] = min(max(angle, 0), 359.99)
        geometry[SCALE, i] = max(scales[i] * unit, 0)
    return geometry
