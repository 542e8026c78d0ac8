"""RootSIFT on a regular grid.

Neighbouring descriptors share their cells, so each cell's orientation histogram is summed only once.
"""

from typing import NamedTuple

import numpy as np

from loopclosure.errors import InputError
from loopclosure.features.sift import SIFT_LENGTH
from loopclosure.jit import float_kernel

_CELLS = 4
_BINS = 8
_RUN = _CELLS * _BINS
# Keeps the noise of a blank wall from being normalised into texture; in grey levels per pixel.
_FAINT = np.float32(0.02)


class DenseFeatures(NamedTuple):
    """`contrasts` is each patch's mean gradient, in grey levels per pixel."""

    points: np.ndarray
    descriptors: np.ndarray
    contrasts: np.ndarray


def extract_dense(grey: np.ndarray, cell_size: int = 6, stride: int = 1) -> DenseFeatures:
    """Upright RootSIFT of 4 x 4 cells of `cell_size` pixels, at every `stride`-th cell, in OpenCV's order.

    The image is not smoothed first: fine texture tells scenes apart.
    """
    if grey.ndim != 2 or grey.dtype != np.uint8:
        raise InputError(f"dense SIFT needs a grey uint8 image, not {grey.dtype} of shape {grey.shape}")
    if cell_size < 1 or stride < 1:
        raise InputError(f"cell_size and stride must be at least 1, not {cell_size} and {stride}")
    rows, columns = (len(range(0, side // cell_size - _CELLS + 1, stride)) for side in grey.shape)
    found = DenseFeatures(*(np.empty((rows * columns, *more), np.float32) for more in ((2,), (SIFT_LENGTH,), ())))
    if rows * columns:
        _gather(_cell_histograms(grey.astype(np.float32, "C"), cell_size), cell_size, stride, *found)
        # The grid is centred.
        found.points[:] += np.array(grey.shape[::-1], np.float32) % cell_size // 2
    return found


@float_kernel
def _cell_histograms(image: np.ndarray, size: int) -> np.ndarray:
    """Mean gradient per cell and direction. A pixel is shared between the nearest cells and directions."""
    height, width = image.shape
    rows, columns = height // size, width // size
    top, left = height % size // 2, width % size // 2
    bands = np.zeros((rows + 2, _BINS, width), np.float32)
    parts = np.zeros((_BINS, width), np.float32)
    dx, dy = np.zeros(width, np.float32), np.zeros(width, np.float32)
    zero, root_two = np.float32(0), np.float32(2**0.5)
    for y in range(1, height - 1):
        above, below, before, after = image[y - 1, 1:], image[y + 1, 1:], image[y], image[y, 2:]
        for x in range(width - 2):
            dx[x], dy[x] = after[x] - before[x], above[x] - below[x]
        # The gradient is split between the axis and the diagonal beside it, which needs no arctangent.
        for quarter in range(4):
            along, across = (dx, dy) if quarter % 2 == 0 else (dy, dx)
            sign = np.float32(1 if quarter < 2 else -1)
            turn = -sign if quarter % 2 else sign
            axis, diagonal = parts[2 * quarter, 1:], parts[2 * quarter + 1, 1:]
            for x in range(width - 2):
                axis[x] = max(zero, sign * along[x] - abs(across[x]))
                diagonal[x] = root_two * max(zero, min(sign * along[x], turn * across[x]))
        place = (y - top + 0.5) / size + 0.5
        share = np.float32(place - int(place))
        for row, weight in ((int(place), np.float32(1) - share), (min(int(place) + 1, rows + 1), share)):
            band, flat = bands[row].reshape(-1), parts.reshape(-1)
            for k in range(len(flat)):
                band[k] += weight * flat[k]
    cells = np.zeros((rows, columns, _BINS), np.float32)
    for column in range(columns):
        centre = left + (column + 0.5) * size - 0.5
        for x in range(max(int(centre) - size + 1, 0), min(int(centre) + size + 1, width)):
            weight = np.float32(max(1 - abs(x - centre) / size, 0) / (2 * size * size))
            for row in range(rows):
                for direction in range(_BINS):
                    cells[row, column, direction] += weight * bands[row + 1, direction, x]
    return cells


@float_kernel
def _gather(
    cells: np.ndarray, size: int, stride: int, points: np.ndarray, descriptors: np.ndarray, contrasts: np.ndarray
) -> None:
    rows, columns, _ = cells.shape
    sums = np.zeros((rows, columns), np.float32)
    for row in range(rows):
        for column in range(columns):
            for direction in range(_BINS):
                sums[row, column] += cells[row, column, direction]
    roots = cells.reshape(-1)
    for k in range(len(roots)):
        roots[k] = np.sqrt(roots[k])
    index = 0
    for row in range(0, rows - _CELLS + 1, stride):
        for column in range(0, columns - _CELLS + 1, stride):
            total = np.float32(0)
            for down in range(_CELLS):
                for right in range(_CELLS):
                    total += sums[row + down, column + right]
            scale = np.float32(1) / np.sqrt(total + _FAINT * _CELLS * _CELLS)
            for down in range(_CELLS):
                # Unsigned indices spare Numba's check for negative ones, which would stop vectorisation.
                source, target = np.uint64(((row + down) * columns + column) * _BINS), np.uint64(down * _RUN)
                for k in range(_RUN):
                    descriptors[index, target + np.uint64(k)] = roots[source + np.uint64(k)] * scale
            points[index, 0], points[index, 1] = (column + 2) * size - 0.5, (row + 2) * size - 0.5
            contrasts[index] = total / (_CELLS * _CELLS)
            index += 1
