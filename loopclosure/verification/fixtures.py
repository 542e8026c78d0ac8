"""Ignoring what travels with the camera: the robot's body, a caption, dirt, the rim of a fisheye lens."""

import numpy as np

from loopclosure.jit import inline, kernel
from loopclosure.verification.view import X, Y

_STILL = 3.5  # Pixels; a body vibrates a little.
_FINE, _COARSE = 24, 6  # Cells along a side of the image.


@inline
def _cell(geometry: np.ndarray, index: int, width: float, height: float, side: int) -> tuple[int, int]:
    row, column = np.int64(geometry[Y, index] * (side / height)), np.int64(geometry[X, index] * (side / width))
    return min(max(row, 0), side - 1), min(max(column, 0), side - 1)


@inline
def _whole_view_is_still(still: np.ndarray, count: int, first: np.ndarray, width: float, height: float) -> bool:
    """Fixtures hug the edges. Still matches wherever there are features, the middle included, are the scene."""
    cells = np.zeros((_COARSE, _COARSE), np.int32)
    for index in range(first.shape[1]):
        cells[_cell(first, index, width, height, _COARSE)] += 1
    held = np.zeros((_COARSE, _COARSE), np.bool_)
    for index in still[:count]:
        held[_cell(first, index, width, height, _COARSE)] = True
    textured = still_cells = middle = 0
    for row in range(_COARSE):
        for column in range(_COARSE):
            textured += cells[row, column] >= 3
            still_cells += held[row, column]
            middle += held[row, column] and 1 <= row <= 3 and 1 <= column <= 4
    return still_cells >= 0.7 * textured and middle >= 7


@kernel
def fixture_cells(pairs: np.ndarray, first: np.ndarray, second: np.ndarray, width: float, height: float) -> np.ndarray:
    """The cells of a fine grid in and beside which matches stay at their pixel while the scene has changed."""
    still, count = np.empty(len(pairs) + 1, np.int32), 0
    for i in range(len(pairs)):
        a, b = pairs[i, 0], pairs[i, 1]
        still[count] = a
        count += (first[X, a] - second[X, b]) ** 2 + (first[Y, a] - second[Y, b]) ** 2 < _STILL**2
    fixed = np.zeros((_FINE, _FINE), np.bool_)
    if count and not _whole_view_is_still(still, count, first, width, height):
        for index in still[:count]:
            row, column = _cell(first, index, width, height, _FINE)
            for near_row in range(max(row - 1, 0), min(row + 2, _FINE)):
                for near_column in range(max(column - 1, 0), min(column + 2, _FINE)):
                    fixed[near_row, near_column] = True
    return fixed


@kernel
def in_scene(geometry: np.ndarray, fixed: np.ndarray, width: float, height: float) -> np.ndarray:
    """Which features lie outside the fixed cells."""
    free = np.empty(geometry.shape[1], np.bool_)
    for index in range(len(free)):
        free[index] = not fixed[_cell(geometry, index, width, height, _FINE)]
    return free
