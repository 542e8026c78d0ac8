"""The distance of features from a frontend's landmarks, which lie at other pixels.

Landmarks are (n, 5): the pixel u, v, and the point x, y, z in the camera's optical frame.
"""

import math
from typing import Any

import numpy as np

from loopclosure.camera import Camera
from loopclosure.errors import InputError
from loopclosure.features import Features
from loopclosure.jit import kernel
from loopclosure.verification.pose.rays import bearings

_NEIGHBOURS = 4
# Relative errors: of one landmark's distance, and of the scale that all of a frame's landmarks share.
_SIGMA, _SCALE_SIGMA = 0.02, 0.01
_SLOPE = 1.0  # How fast distance changes unseen, as a share of itself per radian.
_WORST_SIGMA = 0.15
_MAX_ANGLE = math.radians(2)  # Between a point and its pixel's ray.
_NEAREST, _FARTHEST = 1e-6, 1e9


def checked_landmarks(camera: Camera, landmarks: Any, image_size: tuple[int, int]) -> np.ndarray:
    """The usable rows, each with a pixel in the image. A point without a pixel (NaN) gets its projection."""
    try:
        rows = np.array(landmarks, float)
    except (TypeError, ValueError, OverflowError):
        raise InputError("landmarks must be an array of numbers, a row of u, v, x, y, z for each") from None
    if rows.size and (rows.ndim != 2 or rows.shape[1] != 5):
        raise InputError(f"landmarks must have shape (n, 5), a row of u, v, x, y, z for each, not {rows.shape}")
    rows = rows.reshape(-1, 5)
    with np.errstate(all="ignore"):
        distances = np.linalg.norm(rows[:, 2:], axis=1)
        rows = rows[(distances > _NEAREST) & (distances < _FARTHEST)]
        is_projected = np.isnan(rows[:, :2]).any(axis=1)
        if is_projected.any():
            rows[is_projected, :2] = camera.project(rows[is_projected, 2:])
        is_inside = ((rows[:, :2] >= -0.5) & (rows[:, :2] <= np.subtract(image_size, 0.5))).all(axis=1)
    seen = rows[is_inside]
    ahead = np.einsum("ij,ij->i", seen[:, 2:], bearings(camera, seen[:, :2], image_size))
    on_ray = ahead > np.linalg.norm(seen[:, 2:], axis=1) * math.cos(_MAX_ANGLE)
    if 2 * np.count_nonzero(on_ray & ~is_projected[is_inside]) < np.count_nonzero(~is_projected):
        raise InputError(
            "most landmarks do not lie on their pixels' rays; the points must be in the camera's optical frame "
            "(x right, y down, z forward), and the calibration must be that of the pixels"
        )
    return seen[on_ray]


def from_landmarks(camera: Camera, features: Features, landmarks: np.ndarray) -> tuple[np.ndarray, float]:
    """As the functions of `ranging`, from `checked_landmarks`."""
    ordered = landmarks[np.argsort(landmarks[:, 0], kind="stable")]
    nearness = 1 / np.linalg.norm(ordered[:, 2:], axis=1)
    columns, rows = np.ascontiguousarray(ordered[:, :2].T)
    starts = np.searchsorted(columns, features.points[:, 0])
    return _blend(columns, rows, nearness, features.points, starts, _SLOPE / camera.focal), _SCALE_SIGMA


@kernel
def _blend(
    columns: np.ndarray, rows: np.ndarray, nearness: np.ndarray, points: np.ndarray, starts: np.ndarray, slope: float
) -> np.ndarray:
    """A weighted mean of the nearest landmarks. It is as uncertain as they are far away, and as they disagree.

    The landmarks are in order of column, and the search for each point goes outwards from its place in `starts`.
    """
    ranges = np.zeros((len(points), 2), np.float32)
    squares, values = np.empty(_NEIGHBOURS), np.empty(_NEIGHBOURS)
    for index in range(len(points)):
        x, y = points[index, 0], points[index, 1]
        for place in range(_NEIGHBOURS):
            squares[place], values[place] = (2 * _WORST_SIGMA / slope) ** 2, 0.0
        for step in (1, -1):
            at = starts[index] - (step < 0)
            while 0 <= at < len(columns) and (columns[at] - x) ** 2 < squares[-1]:
                square, place = (columns[at] - x) ** 2 + (rows[at] - y) ** 2, _NEIGHBOURS - 1
                if square < squares[place]:
                    while place and square < squares[place - 1]:
                        squares[place], values[place] = squares[place - 1], values[place - 1]
                        place -= 1
                    squares[place], values[place] = square, nearness[at]
                at += step
        if values[0] == 0:
            continue
        total = first = second = 0.0
        for place in range(_NEIGHBOURS):
            weight = (values[place] > 0) / (squares[place] + 1)
            total, first, second = total + weight, first + weight * values[place], second + weight * values[place] ** 2
        mean = first / total
        sigma = math.sqrt(_SIGMA**2 + slope**2 * squares[0] + max(second / total / mean**2 - 1, 0.0))
        if sigma < _WORST_SIGMA:
            ranges[index, 0], ranges[index, 1] = mean, 1 / (mean * sigma)
    return ranges
