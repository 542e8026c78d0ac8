"""FAST corners, spread over the image.

Images are flat here: one long loop vectorises without a slow tail on every row. What wraps round the
edges falls in the border, where no corner is kept.
"""

from typing import Any

import numpy as np

from loopclosure.features.ordering import counting_order
from loopclosure.jit import brief_kernel, inline, int64, kernel, less_bits, trailing_zeros

BORDER = 19  # The reach of the rotated descriptor pattern.
_CELL_SHIFT = 5
_CROWDING = 0.5
_PRIORITIES = 2048


@inline
def _best_arc(ring: Any, worse: Any, better: Any) -> Any:
    """The best, over all arcs of 9 ring pixels, of the arc's worst pixel."""
    a, b, c, d = worse(ring[1], ring[2]), worse(ring[3], ring[4]), worse(ring[5], ring[6]), worse(ring[7], ring[8])
    e, f, g = worse(ring[9], ring[10]), worse(ring[11], ring[12]), worse(ring[13], ring[14])
    h = worse(ring[15], ring[0])
    ab, bc, cd, de = worse(a, b), worse(b, c), worse(c, d), worse(d, e)
    ef, fg, gh, ha = worse(e, f), worse(f, g), worse(g, h), worse(h, a)
    best = worse(worse(ab, cd), better(ring[0], ring[9]))
    best = better(best, worse(worse(bc, de), better(ring[2], ring[11])))
    best = better(best, worse(worse(cd, ef), better(ring[4], ring[13])))
    best = better(best, worse(worse(de, fg), better(ring[6], ring[15])))
    best = better(best, worse(worse(ef, gh), better(ring[8], ring[1])))
    best = better(best, worse(worse(fg, ha), better(ring[10], ring[3])))
    best = better(best, worse(worse(gh, ab), better(ring[12], ring[5])))
    return better(best, worse(worse(ha, bc), better(ring[14], ring[7])))


@kernel
def fast_scores(pixels: np.ndarray, width: int, scores: np.ndarray) -> None:
    """FAST-9: by how much the best arc is brighter or darker than the centre. Zeroes the outer rows."""
    start = (BORDER - 1) * width
    count = len(pixels) - 2 * start
    r0, r1, r2 = pixels[start - 3 * width - 3 :], pixels[start - 2 * width - 3 :], pixels[start - width - 3 :]
    r3, r4 = pixels[start - 3 :], pixels[start + width - 3 :]
    r5, r6 = pixels[start + 2 * width - 3 :], pixels[start + 3 * width - 3 :]
    out = scores[start:]
    for i in range(count):
        # fmt: off
        ring = (
            r0[i + 3], r0[i + 4], r1[i + 5], r2[i + 6], r3[i + 6], r4[i + 6], r5[i + 5], r6[i + 4],
            r6[i + 3], r6[i + 2], r5[i + 1], r4[i], r3[i], r2[i], r1[i + 1], r0[i + 2],
        )
        # fmt: on
        centre = r3[i + 3]
        brighter = np.uint8(max(_best_arc(ring, min, max), centre) - centre)
        darker = np.uint8(centre - min(_best_arc(ring, max, min), centre))
        out[i] = max(brighter, darker)


@brief_kernel
def noise_level(grey: np.ndarray) -> float:
    """The sensor's standard deviation, from the median checkerboard difference in the middle of the image."""
    counts, total, step = np.zeros(511, np.int32), 0, int((grey.size / 4000) ** 0.5) + 1
    for y in range(grey.shape[0] // 5, grey.shape[0] * 2 // 3, step):
        for x in range(grey.shape[1] // 4, grey.shape[1] * 3 // 4, step):
            across = int64(grey[y, x]) + int64(grey[y + 1, x + 1])
            counts[abs(across - int64(grey[y, x + 1]) - int64(grey[y + 1, x]))] += 1
            total += 1
    median, seen = 0, counts[0]
    while 2 * seen < total:
        median += 1
        seen += counts[median]
    return median / (2 * 0.6745)


@kernel
def local_maxima(scratch: np.ndarray, width: int, height: int, threshold: int, found: np.ndarray) -> int:
    """Put in `found` the places whose score, at the start of `scratch`, beats the threshold and 8 neighbours."""
    size = width * height
    start, count = BORDER * width, size - 2 * BORDER * width
    above, level, below = scratch[start - width - 1 :], scratch[start - 1 :], scratch[start + width - 1 :]
    bars = scratch[size + start :]
    floor = np.uint8(threshold)
    for i in range(count):
        earlier = max(max(above[i], above[i + 1]), max(above[i + 2], level[i]))
        later = max(max(below[i], below[i + 1]), max(below[i + 2], level[i + 2]))
        # Of equal neighbours the first wins; dropping both would lose most corners of a dim image.
        bars[i] = max(max(earlier, floor), np.uint8(max(later, np.uint8(1)) - np.uint8(1)))
    total = 0
    for y in range(BORDER, height - BORDER):
        for x in range(BORDER, width - BORDER, 64):
            bits = less_bits(scratch, size + y * width + x, y * width + x)
            bits &= ~np.uint64(0) >> np.uint64(max(x + 64 - (width - BORDER), 0))
            while bits:
                found[total] = y << 16 | (x + int64(trailing_zeros(bits)))
                total += 1
                bits &= bits - np.uint64(1)
    return total


@kernel
def spread(found: np.ndarray, scores: np.ndarray, width: int, height: int, quota: int) -> np.ndarray:
    """The best `quota` corners, best first. Each counts for less the more stronger ones its grid cell has."""
    strengths = np.empty(len(found), np.int32)
    for index, place in enumerate(found):
        strengths[index] = scores[np.uint64((place >> 16) * width + (place & 0xFFFF))]
    by_strength = counting_order(strengths, int64(256))[0][::-1]
    columns = (width >> _CELL_SHIFT) + 1
    penalties = np.ones(columns * ((height >> _CELL_SHIFT) + 1), np.float32)
    priorities = np.empty(len(found), np.int32)
    for rank, index in enumerate(by_strength):
        place = found[index]
        cell = np.uint64((place >> 16 >> _CELL_SHIFT) * columns + ((place & 0xFFFF) >> _CELL_SHIFT))
        priority = np.float32(strengths[index] * (_PRIORITIES // 256)) / penalties[cell]
        priorities[rank] = _PRIORITIES - 1 - np.int32(priority)
        penalties[cell] += np.float32(_CROWDING)
    by_priority = counting_order(priorities, int64(_PRIORITIES))[0]
    kept = np.empty(min(quota, len(found)), np.int32)
    for rank in range(len(kept)):
        kept[rank] = found[by_strength[by_priority[rank]]]
    return kept


@inline
def _peak_offset(before: int, peak: int, after: int) -> float:
    return min(max(0.5 * (after - before) / max(2 * peak - before - after, 1), -0.49), 0.49)


@kernel
def locate(corners: np.ndarray, scores: np.ndarray, width: int, step_x: float, step_y: float, out: np.ndarray) -> None:
    """Sub-pixel positions in the caller's image, of which one pixel here spans `step` pixels."""
    for index, place in enumerate(corners):
        x, y = place & 0xFFFF, place >> 16
        at = y * width + x
        peak = int64(scores[at])
        dx = _peak_offset(int64(scores[at - 1]), peak, int64(scores[at + 1]))
        dy = _peak_offset(int64(scores[at - width]), peak, int64(scores[at + width]))
        out[index, 0] = (x + dx + 0.5) * step_x - 0.5
        out[index, 1] = (y + dy + 0.5) * step_y - 0.5
