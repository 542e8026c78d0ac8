"""Where the left image's features are in the right one, from the pixels along their epipolar curves.

That spares extracting the right image's features. Both images are shrunk and reduced to one bit a pixel: brighter than
its surroundings or not, whatever the exposure. Eight by eight pixels are then one integer.
"""

import math
from functools import lru_cache

import cv2
import numpy as np

from loopclosure.camera import Rig
from loopclosure.camera.pose_algebra import turn_between
from loopclosure.jit import inline, kernel, popcount

_SEARCHED_PIXELS = 320 * 240
_SURROUNDINGS = 7, 7
_SIDE = 8  # A patch is two by two such squares.
_CELL = 16.0  # Pixels between the points whose curves are tabulated.
_PARALLAXES = np.linspace(0.0, 0.32, 5)  # The baseline over the distance, at a curve's corners.
_MOST_BITS, _MOST_OF_RUNNER_UP, _PEAK_WIDTH = 85, 0.85, 2
_MOST_STEPS = 512
_SAME_LENS, _SAME_WAY = 1.1, math.radians(12)


def has_like_views(rig: Rig) -> bool:
    """Whether a patch looks the same to both cameras."""
    ratio = rig[0].focal / rig[1].focal
    return 1 / _SAME_LENS < ratio < _SAME_LENS and turn_between(rig.first_T_cameras[1], np.eye(4)) < _SAME_WAY


def patch_codes(image: np.ndarray) -> tuple[np.ndarray, int]:
    """For each pixel of the shrunk image, the square that ends there; and the factor that it was shrunk by."""
    factor = max(round(math.sqrt(image.size / _SEARCHED_PIXELS)), 1)
    height, width = (max(side // factor, 1) for side in image.shape)
    small = cv2.resize(image[: height * factor, : width * factor], (width, height), interpolation=cv2.INTER_AREA)
    return _codes(small, cv2.blur(small, _SURROUNDINGS)), factor


def search(
    rig: Rig, size: tuple[int, int], points: np.ndarray, left: np.ndarray, right: np.ndarray, factor: int, swapped: bool
) -> tuple[np.ndarray, np.ndarray]:
    """The indices of the `points` that have one clear match, and its pixels. `left` and `right` are `patch_codes`."""
    found = _search(left, right, points, _curves(_Identity(rig), swapped, size), float(factor))
    chosen = np.flatnonzero(np.isfinite(found[:, 0]))
    return chosen, found[chosen]


class _Identity:
    """A rig as the key of a cache. Comparing two by value is slow."""

    def __init__(self, rig: Rig) -> None:
        self.rig = rig

    def __hash__(self) -> int:
        return id(self.rig)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Identity) and other.rig is self.rig


@lru_cache(maxsize=8)
def _curves(key: _Identity, swapped: bool, size: tuple[int, int]) -> np.ndarray:
    """(rows, columns, corners, 2): the right image's pixels for a grid of the left one's."""
    rig, mount = key.rig, np.linalg.matrix_power(key.rig.first_T_cameras[1], -1 if swapped else 1)
    x, y = np.meshgrid(*(_CELL * np.arange(side / _CELL + 1) for side in size))
    rays = rig[0].bearings(np.stack([x, y], axis=2).reshape(-1, 2))[:, None]
    seen = (rays - _PARALLAXES[:, None] * mount[:3, 3] / math.hypot(*mount[:3, 3])) @ mount[:3, :3]
    return rig[1].project(seen.reshape(-1, 3)).reshape(*x.shape, -1, 2).astype(np.float32)


@kernel
def _codes(image: np.ndarray, surroundings: np.ndarray) -> np.ndarray:
    height, width = image.shape
    codes, bits, above = (
        np.empty((height, width), np.uint64),
        np.zeros(width + _SIDE, np.uint8),
        np.zeros(width, np.uint64),
    )
    for y in range(height):
        row, means, out = image[y], surroundings[y], codes[y]
        for x in range(width):
            bits[x + _SIDE - 1] = row[x] > means[x]
        for x in range(width):
            byte = np.uint8(0)
            for shift in range(_SIDE):
                byte = np.uint8(byte + byte + bits[x + shift])
            out[x] = above[x] = (above[x] << np.uint64(_SIDE)) | np.uint64(byte)
    return codes


@inline
def _is_inside(codes: np.ndarray, x: float, y: float) -> bool:
    return (x >= _SIDE - 1) & (x < codes.shape[1] - _SIDE) & (y >= _SIDE - 1) & (y < codes.shape[0] - _SIDE)


@inline
def _patch(codes: np.ndarray, x: float, y: float) -> tuple[int, int, int, int]:
    left, top, side = np.uint64(np.int64(x)), np.uint64(np.int64(y)), np.uint64(_SIDE)
    return codes[top, left], codes[top, left + side], codes[top + side, left], codes[top + side, left + side]


@kernel
def _search(left: np.ndarray, right: np.ndarray, points: np.ndarray, curves: np.ndarray, factor: float) -> np.ndarray:
    """NaN where there is no clear match."""
    found, curve = np.full((len(points), 2), np.nan, np.float32), np.empty((curves.shape[2], 2))
    costs, places = np.empty(_MOST_STEPS, np.int64), np.empty((_MOST_STEPS, 2))
    for index in range(len(points)):
        x, y = points[index, 0], points[index, 1]
        is_tabulated = (x < _CELL * (curves.shape[1] - 1)) & (y < _CELL * (curves.shape[0] - 1))
        if not (is_tabulated and _is_inside(left, x / factor, y / factor)):
            continue
        a, b, c, d = _patch(left, x / factor, y / factor)
        column, row = int(x / _CELL), int(y / _CELL)
        across, down = x / _CELL - column, y / _CELL - row
        # The left patch was rounded to a shrunk pixel, so the right one is moved alike.
        rounding = x / factor - int(x / factor) - 0.5, y / factor - int(y / factor) - 0.5
        for corner in range(len(curve)):
            for axis in range(2):
                upper = (1 - across) * curves[row, column, corner, axis] + across * curves[
                    row, column + 1, corner, axis
                ]
                lower = (1 - across) * curves[row + 1, column, corner, axis]
                lower += across * curves[row + 1, column + 1, corner, axis]
                curve[corner, axis] = (upper + down * (lower - upper)) / factor - rounding[axis]
        count, best = 0, 0
        for corner in range(len(curve) - 1):
            dx, dy = curve[corner + 1, 0] - curve[corner, 0], curve[corner + 1, 1] - curve[corner, 1]
            if not abs(dx) + abs(dy) < _MOST_STEPS - 1 - count:
                break
            steps = int(max(abs(dx), abs(dy))) + 1
            dx, dy = dx / steps, dy / steps
            for step in range(steps):
                u, v = curve[corner, 0] + step * dx, curve[corner, 1] + step * dy
                if _is_inside(right, u, v):
                    e, f, g, h = _patch(right, u, v)
                    costs[count] = popcount(a ^ e) + popcount(b ^ f) + popcount(c ^ g) + popcount(d ^ h)
                    places[count, 0], places[count, 1] = u, v
                    best = count if costs[count] < costs[best] else best
                    count += 1
        runner_up = 4 * _SIDE * _SIDE
        for step in range(count):
            runner_up = min(runner_up, costs[step] if abs(step - best) > _PEAK_WIDTH else runner_up)
        if count and costs[best] <= _MOST_BITS and costs[best] < _MOST_OF_RUNNER_UP * runner_up:
            for axis in range(2):
                found[index, axis] = (int(places[best, axis]) + 0.5 + rounding[axis]) * factor
    return found
