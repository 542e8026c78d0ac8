"""One camera's features in the units that verification works in."""

import cv2
import numpy as np

from loopclosure.features import Features
from loopclosure.features.hamming import binary_codes
from loopclosure.features.image import WORKING_PIXELS
from loopclosure.jit import brief_kernel, inline

X, Y, ANGLE, SCALE = range(4)
MIN_FEATURES = 20  # With fewer, a view cannot have the inliers of two RANSAC samples and some outliers.
_STILL = 3.5  # Working pixels within which a match has not moved; a robot's body vibrates a little.
_LANDMARKS = 8  # Coarse central features, of which a covered lens has fewer.
GRID = 16, 24  # Rows and columns of the cells in which parts of a view are marked; those of the structure tokens.
Size = tuple[float, float]


class IndexedFeatures:
    """`codes` is uint32[n, 8]. `geometry` is float32[4, n], with the rows X, Y, ANGLE and SCALE.

    Lengths are in pixels of an image with 640 x 480 pixels' worth, which `size` is the size of, so
    that one tolerance suits every camera. Unknown angles and scales are 0. `spread` is the share of the
    image's cells that have a feature.
    """

    __slots__ = ("_cells", "codes", "features", "geometry", "size", "spread")

    def __init__(self, features: Features) -> None:
        width, height = features.image_size
        unit = (WORKING_PIXELS / (width * height)) ** 0.5
        unknown = np.zeros(len(features), np.float32)
        self.features = features
        self.size = width * unit, height * unit
        self.codes = np.require(binary_codes(features.descriptors), requirements=("C", "W")).view(np.uint32)
        self.geometry = _geometry(
            features.points,
            unknown if features.angles is None else features.angles,
            unknown if features.scales is None else features.scales,
            unit,
        )
        self._cells = _cells(self.geometry, self.size, *GRID)
        self.spread = np.count_nonzero(np.bincount(self._cells)) / (GRID[0] * GRID[1])

    def __len__(self) -> int:
        return len(self.codes)

    def around(self, indices: np.ndarray | slice = slice(None)) -> np.ndarray:
        """The cells of GRID that hold these features, and their neighbours."""
        grid = np.zeros(GRID, np.uint8)
        grid.ravel()[self._cells[indices]] = 1
        return cv2.dilate(grid, None).view(bool)

    def outside(self, cells: np.ndarray | None) -> np.ndarray:
        """Which features lie outside the marked cells of GRID."""
        return np.ones(len(self), bool) if cells is None else ~cells.ravel()[self._cells]

    def is_blank(self, among: np.ndarray) -> bool:
        """Too bare to show a place, judged by the features marked in `among`."""
        return _landmarks(self.geometry, self.size, among) < _LANDMARKS


@brief_kernel
def _cells(geometry: np.ndarray, size: Size, rows: int, columns: int) -> np.ndarray:
    cells = np.empty(geometry.shape[1], np.int32)
    for i in range(len(cells)):
        row, column = int(geometry[Y, i] * (rows / size[1])), int(geometry[X, i] * (columns / size[0]))
        cells[i] = min(max(row, 0), rows - 1) * columns + min(max(column, 0), columns - 1)
    return cells


@inline
def is_still(first: np.ndarray, a: int, second: np.ndarray, b: int) -> bool:
    return (first[X, a] - second[X, b]) ** 2 + (first[Y, a] - second[Y, b]) ** 2 < _STILL**2


@brief_kernel
def _landmarks(geometry: np.ndarray, size: Size, among: np.ndarray) -> int:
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
        is_central = (abs(geometry[X, i] / size[0] - 0.5) < 0.35) & (abs(geometry[Y, i] / size[1] - 0.42) < 0.22)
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
