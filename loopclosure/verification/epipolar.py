"""RANSAC for a fundamental matrix. It starts from filtered matches, so a few dozen samples are enough."""

import numpy as np

from loopclosure.jit import float_kernel, inline
from loopclosure.verification.linear_fit import conditioned, null_vector

SAMPLE = 8  # Pairs that fix a fundamental matrix linearly.
_ROUNDS = (8, 64)  # At least and at most. The most suffice if 72% of the pairs are inliers.
_MISS_CHANCE = 0.01  # Of never having drawn a sample of inliers alone.
_TIGHT = 0.25  # Of the tolerance.


@inline
def _drop_to_rank_two(m: np.ndarray) -> None:
    """Project out the epipole, taken as the longest cross product of two rows."""
    ex = ey = ez = longest = 1e-30
    for row in range(3):
        a, b = 3 * row, 3 * ((row + 1) % 3)
        x, y = m[a + 1] * m[b + 2] - m[a + 2] * m[b + 1], m[a + 2] * m[b] - m[a] * m[b + 2]
        z = m[a] * m[b + 1] - m[a + 1] * m[b]
        if x * x + y * y + z * z > longest:
            ex, ey, ez, longest = x, y, z, x * x + y * y + z * z
    for a in range(0, 9, 3):
        along = (m[a] * ex + m[a + 1] * ey + m[a + 2] * ez) / longest
        m[a], m[a + 1], m[a + 2] = m[a] - along * ex, m[a + 1] - along * ey, m[a + 2] - along * ez


@float_kernel
def _agreeing(matrix: np.ndarray, table: np.ndarray, agrees: np.ndarray) -> tuple[int, int]:
    """Mark and count the matches within their tolerance, by Sampson distance, and count those well within it."""
    a, b, c, d = np.float32(matrix[0]), np.float32(matrix[1]), np.float32(matrix[2]), np.float32(matrix[3])
    e, f, g, h = np.float32(matrix[4]), np.float32(matrix[5]), np.float32(matrix[6]), np.float32(matrix[7])
    k = np.float32(matrix[8])
    xs, ys, us, vs, tolerances = table[0], table[1], table[2], table[3], table[4]
    total = tight = 0
    for i in range(len(xs)):
        x, y, u, v = xs[i], ys[i], us[i], vs[i]
        p, q, r, s = a * x + b * y + c, d * x + e * y + f, a * u + d * v + g, b * u + e * v + h
        error = u * p + v * q + g * x + h * y + k
        limit = tolerances[i] * (p * p + q * q + r * r + s * s)
        agrees[i] = error * error < limit
        total, tight = total + agrees[i], tight + (error * error < np.float32(_TIGHT**2) * limit)
    return total, tight


@float_kernel
def epipolar_inliers(pairs: np.ndarray, first: np.ndarray, second: np.ndarray) -> tuple[np.ndarray, float]:
    """The pairs that one camera motion explains, and their tightness: the share of them that it explains closely.

    Sampling is seeded, so the same input gives the same output.
    """
    count = len(pairs)
    if count < SAMPLE:
        return pairs[:0], 0.0
    table, rows = np.empty((5, count), np.float32), np.empty((count, 9))
    for i in range(count):
        x, y, u, v, tolerance = conditioned(pairs[i], first, second)
        for j, value in enumerate((x, y, u, v, tolerance)):
            table[j, i] = value
        for j, value in enumerate((u * x, u * y, u, v * x, v * y, v, x, y, 1.0)):
            rows[i, j] = value
    normal, matrix, agrees = np.empty((9, 9)), np.empty(9), np.empty(count, np.int32)
    shuffled, members = np.arange(count, dtype=np.int32), np.empty(count + 1, np.int32)
    state, most, tightest, improved = 1, 0, 0, False
    for attempt in range(_ROUNDS[1]):
        if not improved:
            if attempt >= _ROUNDS[0] and (1 - (most / count) ** SAMPLE) ** attempt < _MISS_CHANCE:
                break
            for i in range(SAMPLE):
                state = state * 48271 % 2147483647
                j = i + state % (count - i)
                shuffled[i], shuffled[j] = shuffled[j], shuffled[i]
        # A better sample is followed by a fit to all its inliers.
        null_vector(rows, members[:most] if improved else shuffled[:SAMPLE], normal, matrix)
        _drop_to_rank_two(matrix)
        agreeing, tight = _agreeing(matrix, table, agrees)
        improved, tightest = agreeing > max(most, SAMPLE - 1), max(tightest, tight)
        if improved:
            most = 0
            for i in range(count):
                members[most] = i
                most += agrees[i]
    inliers = np.empty((most, 2), np.int32)
    for i in range(most):
        inliers[i, 0], inliers[i, 1] = pairs[members[i], 0], pairs[members[i], 1]
    return inliers, max(tightest - SAMPLE, 0) / max(most - SAMPLE, SAMPLE)  # Any sample fits its own matrix.
