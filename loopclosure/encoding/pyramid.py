"""The spatial pyramid: word histograms over finer and finer grids."""

import numpy as np

from loopclosure.encoding.histogram import checked_words
from loopclosure.errors import InputError
from loopclosure.jit import brief_kernel, kernel

MAX_LEVELS = 6


def pyramid_cells(points: np.ndarray, image_size: tuple[int, int], level: int) -> np.ndarray:
    """Each point's cell on the grid of 2^level x 2^level, row by row. Points outside go to the border cells."""
    points = np.require(points, np.float32, ["C", "W"])
    if points.ndim != 2 or points.shape[1] != 2:
        raise InputError(f"points must have shape (n, 2), not {points.shape}")
    if not 0 <= level <= MAX_LEVELS:
        raise InputError(f"a pyramid has levels 0 to {MAX_LEVELS}, not {level}")
    if min(image_size) <= 0:
        raise InputError(f"image_size must be a positive (width, height), not {image_size!r}")
    cells = np.empty(len(points), np.int32)
    find_cells(points, float(image_size[0]), float(image_size[1]), 1 << int(level), cells)
    return cells


def pyramid_length(size: int, levels: int) -> int:
    return size * (4 ** (levels + 1) - 1) // 3


def spatial_pyramid(
    points: np.ndarray, words: np.ndarray | None, image_size: tuple[int, int], size: int = 1, levels: int = 2
) -> np.ndarray:
    """Histograms of `size` words for each cell of levels 0 to `levels`, coarsest first.

    Level l is weighted by 1 / 2^(levels - l), and the whole sums to 1, or is all zeros without points.
    With `words=None` all points count as one word, which leaves their layout.
    """
    cells = pyramid_cells(points, image_size, levels)
    words = np.zeros(len(cells), np.int32) if words is None else checked_words(words, size)
    if len(words) != len(cells):
        raise InputError(f"{len(cells)} points need as many words, not {len(words)}")
    pyramid = np.zeros(pyramid_length(size, levels), np.float32)
    if len(cells):
        fill_pyramid(cells, words, int(size), int(levels), pyramid)
    return pyramid


@brief_kernel
def find_cells(points: np.ndarray, width: float, height: float, side: int, cells: np.ndarray) -> None:
    """`pyramid_cells` without its checks, for other kernels."""
    last = side - 1.0
    for i in range(len(points)):
        x, y = points[i, 0] * side / width, points[i, 1] * side / height
        # Written so that NaN lands in a cell too.
        column = int(min(x, last)) if x > 0 else 0
        row = int(min(y, last)) if y > 0 else 0
        cells[i] = row * side + column


@kernel
def fill_pyramid(cells: np.ndarray, words: np.ndarray, size: int, levels: int, pyramid: np.ndarray) -> None:
    """`spatial_pyramid` without its checks, into zeros, for other kernels."""
    start = 0
    for level in range(levels + 1):
        coarser = levels - level
        for i in range(len(cells)):
            row, column = cells[i] >> levels, cells[i] & ((1 << levels) - 1)
            cell = ((row >> coarser) << level) + (column >> coarser)
            pyramid[start + cell * size + words[i]] += 1 << level
        start += size << (2 * level)
    scale = np.float32(1 / (len(cells) * ((2 << levels) - 1)))
    for i in range(len(pyramid)):
        pyramid[i] *= scale
