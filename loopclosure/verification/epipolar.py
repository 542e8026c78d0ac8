"""RANSAC for a fundamental matrix. It starts from filtered matches, so a few dozen samples are enough."""

import math

import numpy as np

from loopclosure.jit import float_kernel, inline
from loopclosure.verification.view import SCALE, X, Y

SAMPLE = 8
_UNIT = 256.0  # Brings coordinates to about 1, which the eight-point method needs.
_TOLERANCE = 2.0  # Pixels of a feature's own pyramid level.
_LEAST_SCALE = 1.5
_ROUNDS = (8, 64)
_MISS_CHANCE = 0.01


@inline
def _solve(rows: np.ndarray, members: np.ndarray, normal: np.ndarray, matrix: np.ndarray) -> None:
    """The least-squares fundamental matrix of some rows of the design matrix, by inverse iteration."""
    for i in range(9):
        for j in range(i + 1):
            normal[i, j] = 1e-9 * (i == j)
    for member in members:
        row = rows[member]
        for i in range(9):
            for j in range(i + 1):
                normal[i, j] += row[i] * row[j]
    for i in range(9):
        for j in range(i + 1):
            value = normal[i, j]
            for k in range(j):
                value -= normal[i, k] * normal[j, k]
            normal[i, j] = 1 / math.sqrt(max(value, 1e-12)) if i == j else value * normal[j, j]
        matrix[i] = 1 + 0.1 * i * i
    for _ in range(1 if len(members) == SAMPLE else 4):
        for i in range(9):
            for k in range(i):
                matrix[i] -= normal[i, k] * matrix[k]
            matrix[i] *= normal[i, i]
        length = 0.0
        for i in range(8, -1, -1):
            for k in range(i + 1, 9):
                matrix[i] -= normal[k, i] * matrix[k]
            matrix[i] *= normal[i, i]
            length += matrix[i] ** 2
        for i in range(9):
            matrix[i] /= math.sqrt(length)
    _drop_to_rank_two(matrix)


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
def _agreeing(matrix: np.ndarray, table: np.ndarray, agrees: np.ndarray) -> int:
    """Mark and count the matches within their tolerance, by Sampson distance."""
    a, b, c, d = np.float32(matrix[0]), np.float32(matrix[1]), np.float32(matrix[2]), np.float32(matrix[3])
    e, f, g, h = np.float32(matrix[4]), np.float32(matrix[5]), np.float32(matrix[6]), np.float32(matrix[7])
    k = np.float32(matrix[8])
    xs, ys, us, vs, tolerances = table[0], table[1], table[2], table[3], table[4]
    total = 0
    for i in range(len(xs)):
        x, y, u, v = xs[i], ys[i], us[i], vs[i]
        p, q, r, s = a * x + b * y + c, d * x + e * y + f, a * u + d * v + g, b * u + e * v + h
        error = u * p + v * q + g * x + h * y + k
        agrees[i] = error * error < tolerances[i] * (p * p + q * q + r * r + s * s)
        total += agrees[i]
    return total


@float_kernel
def epipolar_inliers(pairs: np.ndarray, first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """The pairs that one camera motion explains. Sampling is seeded, so the same input gives the same output."""
    count = len(pairs)
    if count < SAMPLE:
        return pairs[:0]
    table, rows = np.empty((5, count), np.float32), np.empty((count, 9))
    for i in range(count):
        a, b = pairs[i, 0], pairs[i, 1]
        x, y = first[X, a] / _UNIT - 1.25, first[Y, a] / _UNIT - 1
        u, v = second[X, b] / _UNIT - 1.25, second[Y, b] / _UNIT - 1
        scale = max(max(first[SCALE, a], second[SCALE, b]), _LEAST_SCALE)
        for j, value in enumerate((x, y, u, v, (_TOLERANCE * scale / _UNIT) ** 2)):
            table[j, i] = value
        for j, value in enumerate((u * x, u * y, u, v * x, v * y, v, x, y, 1.0)):
            rows[i, j] = value
    normal, matrix, agrees = np.empty((9, 9)), np.empty(9), np.empty(count, np.int32)
    shuffled, members = np.arange(0, count, 1, np.int32), np.empty(count + 1, np.int32)
    state, most, improved = 1, 0, False
    for attempt in range(_ROUNDS[1]):
        if not improved:
            if attempt >= _ROUNDS[0] and (1 - (most / count) ** SAMPLE) ** attempt < _MISS_CHANCE:
                break
            for i in range(SAMPLE):
                state = state * 48271 % 2147483647
                j = i + state % (count - i)
                shuffled[i], shuffled[j] = shuffled[j], shuffled[i]
        # A better sample is followed by a fit to all its inliers.
        _solve(rows, members[:most] if improved else shuffled[:SAMPLE], normal, matrix)
        improved = _agreeing(matrix, table, agrees) > max(most, SAMPLE - 1)
        if improved:
            most = 0
            for i in range(count):
                members[most] = i
                most += agrees[i]
    inliers = np.empty((most, 2), np.int32)
    for i in range(most):
        inliers[i, 0], inliers[i, 1] = pairs[members[i], 0], pairs[members[i], 1]
    return inliers
