"""The errors of paired rays under a pose, and their derivatives, with each point's distance eliminated.

A point lies on its ray in the match view, at an inverse distance that is free or held by a measurement.
Its five errors are the bearing in the query view (three) and the measured inverse distances in both views.
The seven unknowns are the query's translation and rotation in its own frame, and the logarithm of its scale.

Pairs come in blocks, with each quantity's values side by side, so that the loop over a block vectorises.
"""

import math

import numpy as np

from loopclosure.jit import brief_kernel, float_kernel, inline

LANES = 32
UNKNOWNS = RESIDUAL = 7  # The residual is the column after the unknowns.
COLUMN = 5 * LANES
# Rows of `points`: squared error, inverse distance, and one over its standard deviation.
ERROR, FOUND_NEARNESS, FOUND_CERTAINTY = range(3)
DAMPING = 1e-2

Vector = tuple[float, float, float]
Errors = tuple[float, float, float, float, float]


@brief_kernel
def as_blocks(query: np.ndarray, match: np.ndarray) -> np.ndarray:
    """(blocks, 12 * LANES). The last block is filled up with repeats."""
    blocks = np.empty((-(-len(query) // LANES), 12 * LANES))
    for index in range(len(blocks) * LANES):
        block, lane, pair = blocks[index // LANES], index % LANES, index % len(query)
        for column in range(6):
            block[column * LANES + lane], block[(6 + column) * LANES + lane] = query[pair, column], match[pair, column]
    return blocks


@inline
def _dot(a: Vector, b: Vector) -> float:
    return a[0] * b[0] + a[1] * b[1] + a[2] * b[2]


@inline
def _dot5(a: Errors, b: Errors) -> float:
    return a[0] * b[0] + a[1] * b[1] + a[2] * b[2] + a[3] * b[3] + a[4] * b[4]


@inline
def _errors(
    seen: Vector, ray: Vector, base: Vector, own: Vector, stored: Vector, scale: float, nearness: float
) -> tuple[Errors, Errors, Vector, Vector]:
    """The whitened errors, their derivatives by `nearness`, the predicted bearing, and three factors.

    `ray` and `base` are the match's bearing and the translation, along the query's axes.
    `own` and `stored` are the last three columns of the two rays.
    """
    x, y, z = ray[0] - nearness * base[0], ray[1] - nearness * base[1], ray[2] - nearness * base[2]
    shrink = 1.0 / math.sqrt(x * x + y * y + z * z + 1e-12)
    x, y, z = x * shrink, y * shrink, z * shrink
    along = _dot((x, y, z), base)
    weight = 1.0 / math.sqrt(own[0] * own[0] + stored[0] * stored[0] * shrink * shrink)
    ranged, slide = own[2] * scale * shrink, weight * shrink
    errors = (
        weight * (x - seen[0]),
        weight * (y - seen[1]),
        weight * (z - seen[2]),
        ranged * nearness - own[2] * own[1],
        stored[2] * (nearness - stored[1]),
    )
    slopes = (
        slide * (x * along - base[0]),
        slide * (y * along - base[1]),
        slide * (z * along - base[2]),
        ranged * (1.0 + nearness * shrink * along),
        stored[2],
    )
    return errors, slopes, (x, y, z), (weight, ranged * nearness, nearness * shrink)


@inline
def _first_nearness(seen: Vector, ray: Vector, base: Vector, own: Vector, stored: Vector, scale: float) -> float:
    ahead, length = _dot(base, seen), _dot(base, base)
    crossing = max((_dot(ray, base) - _dot(ray, seen) * ahead) / (length - ahead * ahead + 1e-9), 0.0)
    carried = own[1] / math.sqrt(scale * scale + own[1] * (2 * scale * ahead + own[1] * length) + 1e-12)
    return stored[1] if stored[2] > 0 else carried if own[2] > 0 else crossing


@inline
def _put(rows: np.ndarray, at: int, column: Errors, slopes: Errors, freedom: float) -> float:
    """Store what moving the point cannot explain of a column. Returns its squared length."""
    share = freedom * _dot5(column, slopes)
    a, b, c = column[0] - share * slopes[0], column[1] - share * slopes[1], column[2] - share * slopes[2]
    d, e = column[3] - share * slopes[3], column[4] - share * slopes[4]
    rows[at], rows[at + LANES], rows[at + 2 * LANES], rows[at + 3 * LANES], rows[at + 4 * LANES] = a, b, c, d, e
    return a * a + b * b + c * c + d * d + e * e


@float_kernel
def linearise(
    blocks: np.ndarray, pose: np.ndarray, scale: float, in_front: float, jacobian: np.ndarray, points: np.ndarray
) -> None:
    """Fill `jacobian`, (blocks, 8 * COLUMN) with the residual last, and `points`, (3, blocks * LANES).

    A point that wants to be behind the cameras stays at infinity. It holds the pose there if `in_front` is 1.
    """
    right, down = (pose[0, 0], pose[1, 0], pose[2, 0]), (pose[0, 1], pose[1, 1], pose[2, 1])
    forward, shift = (pose[0, 2], pose[1, 2], pose[2, 2]), (pose[0, 3], pose[1, 3], pose[2, 3])
    base = _dot(right, shift), _dot(down, shift), _dot(forward, shift)
    found = np.empty(3 * LANES)
    for block in range(len(blocks)):
        rays, rows = blocks[block], jacobian[block]
        for i in range(LANES):
            seen = rays[i], rays[i + LANES], rays[i + 2 * LANES]
            own = rays[i + 3 * LANES], rays[i + 4 * LANES], rays[i + 5 * LANES]
            ray = rays[i + 6 * LANES], rays[i + 7 * LANES], rays[i + 8 * LANES]
            stored = rays[i + 9 * LANES], rays[i + 10 * LANES], rays[i + 11 * LANES]
            ray = _dot(right, ray), _dot(down, ray), _dot(forward, ray)
            nearness = _first_nearness(seen, ray, base, own, stored, scale)
            errors, slopes, _, _ = _errors(seen, ray, base, own, stored, scale, nearness)
            nearness = max(nearness - _dot5(errors, slopes) / (_dot5(slopes, slopes) + DAMPING), 0.0)
            errors, slopes, (x, y, z), (turn, stretch, near) = _errors(seen, ray, base, own, stored, scale, nearness)
            stiffness = _dot5(slopes, slopes) + DAMPING
            nearness = max(nearness - _dot5(errors, slopes) / stiffness, 0.0)
            free = (1.0 if nearness > 0 else 1.0 - in_front) / stiffness
            move, close = turn * near, stretch * near
            _put(rows, i, (move * (x * x - 1), move * x * y, move * x * z, close * x, 0.0), slopes, free)
            _put(rows, i + COLUMN, (move * x * y, move * (y * y - 1), move * y * z, close * y, 0.0), slopes, free)
            _put(rows, i + 2 * COLUMN, (move * x * z, move * y * z, move * (z * z - 1), close * z, 0.0), slopes, free)
            _put(rows, i + 3 * COLUMN, (0.0, turn * z, -turn * y, 0.0, 0.0), slopes, free)
            _put(rows, i + 4 * COLUMN, (-turn * z, 0.0, turn * x, 0.0, 0.0), slopes, free)
            _put(rows, i + 5 * COLUMN, (turn * y, -turn * x, 0.0, 0.0, 0.0), slopes, free)
            _put(rows, i + 6 * COLUMN, (0.0, 0.0, 0.0, stretch, 0.0), slopes, free)
            found[i + ERROR * LANES] = _put(rows, i + RESIDUAL * COLUMN, errors, slopes, free)
            found[i + FOUND_NEARNESS * LANES], found[i + FOUND_CERTAINTY * LANES] = nearness, math.sqrt(stiffness)
        for row in range(3):
            for i in range(LANES):
                points[row, block * LANES + i] = found[row * LANES + i]


@float_kernel
def normal_equations(jacobian: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """(8, 8), with the residual last. `weights` has one value per pair, without the repeats."""
    system, spread, weighted = np.zeros((8, 8)), np.zeros(COLUMN), np.zeros(COLUMN)
    for block in range(len(jacobian)):
        for i in range(LANES):
            weight = weights[block * LANES + i] if block * LANES + i < len(weights) else 0.0
            for row in range(5):
                spread[row * LANES + i] = weight
        rows = jacobian[block]
        for first in range(8):
            for i in range(COLUMN):
                weighted[i] = spread[i] * rows[first * COLUMN + i]
            for second in range(first + 1):
                total = 0.0
                for i in range(COLUMN):
                    total += weighted[i] * rows[second * COLUMN + i]
                system[first, second] += total
                system[second, first] = system[first, second]
    return system
