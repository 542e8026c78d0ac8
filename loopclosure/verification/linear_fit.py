"""Fitting a 3 x 3 matrix to matches, by Cholesky and inverse iteration: a LAPACK call alone costs ten times as much."""

import math

import numpy as np

from loopclosure.jit import float_kernel, inline
from loopclosure.verification.view import SCALE, X, Y

_UNIT = 256.0  # Working pixels, so that coordinates come to about 1.
_TOLERANCE = 2.0  # Pixels of a feature's own pyramid level.
_LEAST_SCALE = 1.5  # An unknown lens bends lines by more than the finest level's tolerance.


@inline
def conditioned(pair: np.ndarray, first: np.ndarray, second: np.ndarray) -> tuple[float, float, float, float, float]:
    """Both points brought to about 1, as linear fits need, and their squared tolerance in that unit."""
    a, b = pair[0], pair[1]
    tolerance = _TOLERANCE * max(max(first[SCALE, a], second[SCALE, b]), _LEAST_SCALE) / _UNIT
    x, y = first[X, a] / _UNIT - 1.25, first[Y, a] / _UNIT - 1
    return x, y, second[X, b] / _UNIT - 1.25, second[Y, b] / _UNIT - 1, tolerance**2


@float_kernel
def null_vector(rows: np.ndarray, members: np.ndarray, normal: np.ndarray, matrix: np.ndarray) -> None:
    """Put in `matrix` the unit vector most nearly orthogonal to `rows[members]`. `normal` is 9 x 9 scratch."""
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
    for _ in range(1 if len(members) < 9 else 4):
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
