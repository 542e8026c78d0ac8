"""Keeping the matches that move as their neighbours do."""

import math

import numpy as np

from loopclosure.features.ordering import counting_order
from loopclosure.jit import float_kernel, int64
from loopclosure.verification.view import SCALE, X, Y

_WITNESSES = 4  # Chance matches seldom have so many neighbours that agree.
_REACH = 100.0  # Working pixels: far enough for sparse matches, and near enough to share a depth.
_SLACK, _STRETCH = 3.0, 0.2  # An offset may change by this many pixels, and by this share of its length.
_BAND = 16.0  # Level strips of the image, of which only those in reach are searched.
_SAME_CORNER = 6.0  # One corner found on several pyramid levels is not its own witness.
_CHUNK = 32  # Loops run in whole vectors.


@float_kernel
def supported(pairs: np.ndarray, first: np.ndarray, second: np.ndarray, roll: float) -> np.ndarray:
    """The pairs with enough neighbours that keep their offset, once the roll and the change of scale are undone."""
    reach, slack, stretch = np.float32(_REACH), np.float32(_SLACK), np.float32(_STRETCH)
    count = len(pairs)
    bands = np.empty(count, np.int32)
    for i in range(count):
        bands[i] = min(max(first[Y, pairs[i, 0]] / _BAND, 0), 63)
    order, starts = counting_order(bands, int64(64))
    table = np.full((4, count + _CHUNK), 1e6, np.float32)
    cos, sin = math.cos(math.radians(roll)), math.sin(math.radians(roll))
    for i in range(count):
        a, b = pairs[order[i], 0], pairs[order[i], 1]
        table[0, i], table[1, i] = first[X, a], first[Y, a]
        table[2, i], table[3, i] = cos * second[X, b] + sin * second[Y, b], cos * second[Y, b] - sin * second[X, b]
    kept, total = np.empty((count + 1, 2), np.int32), 0
    span = int(reach / _BAND) + 1
    for i in range(count):
        a, b, band = pairs[order[i], 0], pairs[order[i], 1], bands[order[i]]
        known = first[SCALE, a] > 0 and second[SCALE, b] > 0
        # Pyramid levels overstate a change of scale as often as they miss one.
        zoom = np.sqrt(first[SCALE, a] / second[SCALE, b]) if known else np.float32(1)
        x, y, u, v = table[0, i], table[1, i], table[2, i], table[3, i]
        start = starts[max(band - span, 0)]
        length = -(-(starts[min(band + span + 1, 64)] - start) // _CHUNK) * _CHUNK
        xs, ys, us, vs = table[0, start:], table[1, start:], table[2, start:], table[3, start:]
        witnesses = np.float32(0)
        for j in range(length):
            dx, dy = xs[j] - x, ys[j] - y
            ex, ey = (us[j] - u) * zoom - dx, (vs[j] - v) * zoom - dy
            apart = dx * dx + dy * dy
            near = (apart > np.float32(_SAME_CORNER**2)) & (apart < reach * reach)
            witnesses += np.float32(near & (ex * ex + ey * ey < slack * slack + stretch * stretch * apart))
        kept[total, 0], kept[total, 1] = a, b
        total += int(witnesses >= _WITNESSES)
    return kept[:total]
