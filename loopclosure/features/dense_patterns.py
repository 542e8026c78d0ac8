"""Local binary patterns: texture that is finer than SIFT's cells."""

import numpy as np

from loopclosure.jit import kernel

PATTERNS = 256


def count_patterns(grey: np.ndarray, bands: int) -> np.ndarray:
    """For each horizontal band, how often each set of a pixel's eight neighbours is brighter than the pixel."""
    counts = np.zeros((bands, PATTERNS), np.int32)
    if min(grey.shape) > 2:
        _count(np.require(grey, np.uint8, ["C", "W"]), counts)
    return counts


@kernel
def _count(grey: np.ndarray, counts: np.ndarray) -> None:
    height, width = grey.shape[0] - 2, grey.shape[1] - 2
    codes = np.empty(width, np.uint8)
    for y in range(height):
        above, row, below = grey[y], grey[y + 1], grey[y + 2]
        for x in range(width):
            centre = row[x + 1]
            upper = (above[x] > centre) | (above[x + 1] > centre) << 1 | (above[x + 2] > centre) << 2
            lower = (below[x + 2] > centre) << 4 | (below[x + 1] > centre) << 5 | (below[x] > centre) << 6
            codes[x] = upper | (row[x + 2] > centre) << 3 | lower | (row[x] > centre) << 7
        band = counts[y * len(counts) // height]
        for x in range(width):
            band[codes[x]] += 1
