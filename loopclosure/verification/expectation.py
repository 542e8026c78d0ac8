"""How much of the common view a true loop should match.

Matches go missing for two honest reasons: the light has changed, which blurs the remaining ones too, or
the viewpoint has, which shows as parallax. Crisp matches without parallax have neither excuse. If they
leave much unmatched, they are a copy of part of the place: a poster, or the racks of another aisle.
"""

import numpy as np

from loopclosure.jit import float_kernel, inline, popcount
from loopclosure.verification.linear_fit import conditioned, null_vector

_SAMPLES = 96
_FITS = 3


@inline
def _lower_quartile_distance(pairs: np.ndarray, codes: np.ndarray, others: np.ndarray) -> int:
    counts = np.zeros(257, np.int32)
    for i in range(len(pairs)):
        distance = 0
        for word in range(8):
            distance += popcount(np.uint32(codes[pairs[i, 0], word] ^ others[pairs[i, 1], word]))
        counts[distance] += 1
    distance, seen = 0, counts[0]
    while 4 * seen < len(pairs):
        distance += 1
        seen += counts[distance]
    return distance


@float_kernel
def flatness(pairs: np.ndarray, first: np.ndarray, second: np.ndarray) -> float:
    """The share of pairs that one homography explains, after fits that each drop the worse pairs."""
    count = min(len(pairs), _SAMPLES)
    table, rows = np.empty((count, 5)), np.empty((2 * count, 9))
    for i in range(count):
        x, y, u, v, tolerance = conditioned(pairs[i * len(pairs) // count], first, second)
        for j, value in enumerate((x, y, u, v, tolerance)):
            table[i, j] = value
        for j, value in enumerate((x, y, 1.0, 0.0, 0.0, 0.0, -u * x, -u * y, -u)):
            rows[2 * i, j] = value
        for j, value in enumerate((0.0, 0.0, 0.0, x, y, 1.0, -v * x, -v * y, -v)):
            rows[2 * i + 1, j] = value
    normal, h, errors = np.empty((9, 9)), np.empty(9), np.zeros(count)
    members, limit, explained = np.empty(2 * count, np.int32), 1.0, 0
    for _ in range(_FITS):
        kept = 0
        for i in range(count):
            if errors[i] <= limit:
                members[kept], members[kept + 1] = 2 * i, 2 * i + 1
                kept += 2
        null_vector(rows, members[:kept], normal, h)
        total, explained = 0.0, 0
        for i in range(count):
            x, y, u, v = table[i, 0], table[i, 1], table[i, 2], table[i, 3]
            w = h[6] * x + h[7] * y + h[8]
            error = (h[0] * x + h[1] * y + h[2] - u * w) ** 2 + (h[3] * x + h[4] * y + h[5] - v * w) ** 2
            errors[i] = np.sqrt(error / (table[i, 4] * w * w + 1e-18))
            total, explained = total + min(errors[i], 20.0), explained + (errors[i] <= 1)
        limit = max(1.2 * total / count, 1.0)
    return explained / count


@float_kernel
def expected_layout(
    pairs: np.ndarray, codes: np.ndarray, first: np.ndarray, others: np.ndarray, second: np.ndarray
) -> float:
    """The least layout similarity that is believable for these inliers."""
    flat = min(max((flatness(pairs, first, second) - 0.7) / 0.2, 0.0), 1.0)
    return min(0.85 + 0.4 * flat - 0.0174 * _lower_quartile_distance(pairs, codes, others), 0.78)
