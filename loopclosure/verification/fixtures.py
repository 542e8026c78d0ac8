"""Ignoring what travels with the camera: the robot's body, a caption, dirt, the rim of a fisheye lens."""

import numpy as np

from loopclosure.features.hamming import distance_between
from loopclosure.jit import inline, int64, kernel
from loopclosure.verification.view import Extent, X, Y, is_still

_CRISP = 40  # Bits. In a corridor, much stays at its pixel by chance, but does not look so alike.
_SIGNS = 2
_FINE, _COARSE = 24, 6  # Cells along a side of the image.


@inline
def _cell(geometry: np.ndarray, index: int, extent: Extent, side: int) -> tuple[int, int]:
    row, column = int64(geometry[Y, index] * (side / extent[1])), int64(geometry[X, index] * (side / extent[0]))
    return min(max(row, 0), side - 1), min(max(column, 0), side - 1)


@inline
def _whole_view_is_still(still: np.ndarray, count: int, first: np.ndarray, extent: Extent) -> bool:
    """Fixtures hug the edges. Still matches wherever there are features, the middle included, are the scene."""
    cells = np.zeros((_COARSE, _COARSE), np.int32)
    for index in range(first.shape[1]):
        cells[_cell(first, index, extent, _COARSE)] += 1
    held = np.zeros((_COARSE, _COARSE), np.bool_)
    for index in still[:count]:
        held[_cell(first, index, extent, _COARSE)] = True
    textured = still_cells = middle = 0
    for row in range(_COARSE):
        for column in range(_COARSE):
            textured += cells[row, column] >= 3
            still_cells += held[row, column]
            middle += held[row, column] and 1 <= row <= 3 and 1 <= column <= 4
    return still_cells >= 0.7 * textured and middle >= 7


@kernel
def fixture_signs(
    pairs: np.ndarray, codes: np.ndarray, first: np.ndarray, others: np.ndarray, second: np.ndarray, extent: Extent
) -> tuple[np.ndarray, bool]:
    """How many crisp matches near each cell of a fine grid stay at their pixel, although the scene has changed.

    The second result says that it has not: the whole view is still.
    """
    still, count = np.empty(len(pairs) + 1, np.int32), 0
    for i in range(len(pairs)):
        a, b = pairs[i, 0], pairs[i, 1]
        if is_still(first, a, second, b):
            still[count] = a
            count += distance_between(codes[a], others[b]) <= _CRISP
    nearby = np.zeros((_FINE, _FINE), np.float32)
    all_still = count > 0 and _whole_view_is_still(still, count, first, extent)
    if not all_still:
        for index in still[:count]:
            row, column = _cell(first, index, extent, _FINE)
            for near_row in range(max(row - 2, 0), min(row + 3, _FINE)):
                for near_column in range(max(column - 2, 0), min(column + 3, _FINE)):
                    is_adjacent = abs(near_row - row) <= 1 and abs(near_column - column) <= 1
                    nearby[near_row, near_column] += 1 if is_adjacent else 0.4
    return nearby, all_still


@kernel
def in_scene(geometry: np.ndarray, nearby: np.ndarray, extent: Extent) -> np.ndarray:
    """Which features lie away from fixtures."""
    free = np.empty(geometry.shape[1], np.bool_)
    for index in range(len(free)):
        free[index] = nearby[_cell(geometry, index, extent, _FINE)] < _SIGNS
    return free
