"""Features as rays: float64 (n, 6), the one form in which every camera and every source of depth is solved."""

import math
from functools import lru_cache

import numpy as np

from loopclosure.camera import Camera
from loopclosure.features import Features
from loopclosure.features.image import WORKING_PIXELS
from loopclosure.jit import float_kernel

# Columns: the unit bearing, its noise in radians, the inverse distance, and one over that value's noise (0: unknown).
BEARING, NOISE, NEARNESS, CERTAINTY = slice(0, 3), 3, 4, 5
RANGE = slice(NEARNESS, CERTAINTY + 1)

CORNER_SIGMA = 0.5  # Pixels of the pyramid level that a corner was found on.
_TYPICAL_LEVEL_SCALE = 1.6
_GRID_CELLS = 160  # Along the longer side. Between so many exact bearings, the error stays under 0.02 pixels in 640.


def rays_of(camera: Camera, features: Features, chosen: np.ndarray, ranges: np.ndarray | None = None) -> np.ndarray:
    """The rays of the features at the indices `chosen`. `ranges` has the last two columns for all features."""
    rays = np.zeros((len(chosen), 6))
    rays[:, BEARING] = bearings(camera, features.points.take(chosen, axis=0), features.image_size)
    rays[:, NOISE] = level_pixels(features)[chosen] * (CORNER_SIGMA / camera.focal)
    if ranges is not None:
        rays[:, RANGE] = ranges.take(chosen, axis=0)
    return rays


def level_pixels(features: Features) -> np.ndarray:
    """How many pixels of the image one pixel of each feature's pyramid level spans."""
    if features.scales is not None:
        return np.clip(features.scales, 0.5, max(features.image_size))
    shrinking = max(math.sqrt(math.prod(features.image_size) / WORKING_PIXELS), 1.0)
    return np.full(len(features), _TYPICAL_LEVEL_SCALE * shrinking, np.float32)


def bearings(camera: Camera, points: np.ndarray, image_size: tuple[int, int]) -> np.ndarray:
    """`camera.bearings`, read from a table, since undoing a lens's distortion would take longer than the pose."""
    found = np.empty((len(points), 3))
    inside = _interpolate(*_grid(id(camera), camera, image_size), points.astype(np.float32, copy=False), found)
    return found if inside else camera.bearings(points)


@lru_cache(maxsize=32)
def _grid(_identity: int, camera: Camera, image_size: tuple[int, int]) -> tuple[np.ndarray, float]:
    """It starts a cell outside the image. The identity spares comparing equal cameras, which is slow."""
    step = max(image_size) / _GRID_CELLS
    x, y = np.meshgrid(*(step * np.arange(-1, side / step + 2) for side in image_size))
    return camera.bearings(np.stack([x, y], axis=2)).reshape(*x.shape, 3), step


@float_kernel
def _interpolate(grid: np.ndarray, step: float, points: np.ndarray, found: np.ndarray) -> bool:
    for index in range(len(points)):
        x, y = points[index, 0] / step + 1, points[index, 1] / step + 1
        if not (0 <= x < grid.shape[1] - 1 and 0 <= y < grid.shape[0] - 1):
            return False
        left, top, length = int(x), int(y), 1e-300
        for axis in range(3):
            upper = grid[top, left, axis] + (x - left) * (grid[top, left + 1, axis] - grid[top, left, axis])
            lower = grid[top + 1, left, axis] + (x - left) * (grid[top + 1, left + 1, axis] - grid[top + 1, left, axis])
            found[index, axis] = upper + (y - top) * (lower - upper)
            length += found[index, axis] * found[index, axis]
        for axis in range(3):
            found[index, axis] /= math.sqrt(length)
    return True
