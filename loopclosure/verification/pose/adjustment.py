"""Robust bundle adjustment of two views, with each point's distance eliminated.

A point lies on its ray in the match view, at an inverse distance that is free or held by a measurement.
Its errors are the bearing in the query view and the measured inverse distances in both. The seven unknowns are
the query's translation and rotation in its own frame, and the logarithm of its scale.
"""

import math

import numpy as np

from loopclosure.jit import float_kernel, inline

UNKNOWNS = 7
RESIDUAL, POINT = 7, 8  # The columns that follow the unknowns.
# Columns of `points`: squared error, inverse distance, and one over its standard deviation.
ERROR, FOUND_NEARNESS, FOUND_CERTAINTY = 0, 1, 2

LEAST_WIDTH = 6.0  # Squared error at which a point's weight is halved, once the fit has settled.
_LONGEST_STEP = 0.4
_SETTLED_STEP = 2e-5
_DAMPING = 1e-2


@inline
def _fill_rows(rows: np.ndarray, query: np.ndarray, match: np.ndarray, frame: np.ndarray, nearness: float) -> None:
    """The five whitened errors and their derivatives. `frame` is the match's ray, the baseline and the scale."""
    x, y, z = frame[0] - nearness * frame[3], frame[1] - nearness * frame[4], frame[2] - nearness * frame[5]
    shrink = 1.0 / math.sqrt(x * x + y * y + z * z + 1e-12)
    unit = (x * shrink, y * shrink, z * shrink)
    along = unit[0] * frame[3] + unit[1] * frame[4] + unit[2] * frame[5]
    weight = 1.0 / math.sqrt(query[3] * query[3] + match[3] * match[3] * shrink * shrink)
    seen = query[5] * frame[6] * shrink
    for axis in range(3):
        for other in range(3):
            rows[axis, other] = weight * nearness * shrink * unit[axis] * unit[other]
        rows[axis, axis] -= weight * nearness * shrink
        rows[axis, RESIDUAL] = weight * (unit[axis] - query[axis])
        rows[axis, POINT] = weight * shrink * (unit[axis] * along - frame[3 + axis])
        rows[3, axis] = seen * nearness * nearness * shrink * unit[axis]
    rows[0, 4], rows[0, 5], rows[1, 5] = -weight * unit[2], weight * unit[1], -weight * unit[0]
    rows[1, 3], rows[2, 3], rows[2, 4] = weight * unit[2], -weight * unit[1], weight * unit[0]
    rows[3, 6] = seen * nearness
    rows[3, RESIDUAL] = seen * nearness - query[5] * query[4]
    rows[3, POINT] = seen * (1.0 + nearness * shrink * along)
    rows[4, RESIDUAL] = match[5] * (nearness - match[4])
    rows[4, POINT] = match[5]


@inline
def _first_nearness(query: np.ndarray, match: np.ndarray, frame: np.ndarray) -> float:
    if match[5] > 0:
        return float(match[4])
    ray_base = ray_seen = base_seen = base_base = 0.0
    for axis in range(3):
        ray_base += frame[axis] * frame[3 + axis]
        ray_seen += frame[axis] * query[axis]
        base_seen += frame[3 + axis] * query[axis]
        base_base += frame[3 + axis] * frame[3 + axis]
    if query[5] > 0:
        near, scale = query[4], frame[6]
        return float(near / math.sqrt(scale * scale + near * (2 * scale * base_seen + near * base_base) + 1e-12))
    return max((ray_base - ray_seen * base_seen) / (base_base - base_seen * base_seen + 1e-9), 0.0)


@float_kernel
def linearise(
    query: np.ndarray, match: np.ndarray, pose: np.ndarray, scale: float, in_front: float, points: np.ndarray
) -> np.ndarray:
    """Each pair's normal equations, (n, 8, 8) with the residual last. Fills `points`.

    A point that wants to be behind the cameras stays at infinity. It holds the pose there if `in_front` is 1.
    """
    normals = np.empty((len(query), 8, 8))
    rows, frame = np.zeros((5, 9)), np.zeros(7)
    frame[6] = scale
    for axis in range(3):
        frame[3 + axis] = pose[0, axis] * pose[0, 3] + pose[1, axis] * pose[1, 3] + pose[2, axis] * pose[2, 3]
    shared = np.zeros(8)
    for index in range(len(query)):
        seen, stored = query[index], match[index]
        for axis in range(3):
            frame[axis] = pose[0, axis] * stored[0] + pose[1, axis] * stored[1] + pose[2, axis] * stored[2]
        nearness = _first_nearness(seen, stored, frame)
        stiffness = slope = 0.0
        for _ in range(2):
            _fill_rows(rows, seen, stored, frame, nearness)
            stiffness, slope = _DAMPING, 0.0
            for row in range(5):
                stiffness += rows[row, POINT] * rows[row, POINT]
                slope += rows[row, POINT] * rows[row, RESIDUAL]
            nearness = max(nearness - slope / stiffness, 0.0)
        freedom = (1.0 if nearness > 0 else 1.0 - in_front) / stiffness
        for column in range(8):
            total = 0.0
            for row in range(5):
                total += rows[row, POINT] * rows[row, column]
            shared[column] = total
        for first in range(8):
            for second in range(8):
                total = -freedom * shared[first] * shared[second]
                for row in range(5):
                    total += rows[row, first] * rows[row, second]
                normals[index, first, second] = total
        points[index, ERROR] = max(normals[index, RESIDUAL, RESIDUAL], 0.0)
        points[index, FOUND_NEARNESS] = nearness
        points[index, FOUND_CERTAINTY] = math.sqrt(stiffness)
    return normals


@inline
def _solve(system: np.ndarray) -> None:
    """Gauss-Jordan on a positive definite system, which leaves the solution in its last column."""
    for pivot in range(UNKNOWNS):
        inverse = 1.0 / system[pivot, pivot]
        for column in range(8):
            system[pivot, column] *= inverse
        for row in range(UNKNOWNS):
            factor = system[row, pivot] if row != pivot else 0.0
            for column in range(8):
                system[row, column] -= factor * system[pivot, column]


@inline
def _move(pose: np.ndarray, system: np.ndarray, share: float) -> None:
    x, y, z = share * system[3, RESIDUAL] / 2, share * system[4, RESIDUAL] / 2, share * system[5, RESIDUAL] / 2
    factor = 2.0 / (1.0 + x * x + y * y + z * z)  # The Cayley transform, applied to each row.
    for row in range(3):
        a, b, c = pose[row, 0], pose[row, 1], pose[row, 2]
        pose[row, 3] += share * (a * system[0, RESIDUAL] + b * system[1, RESIDUAL] + c * system[2, RESIDUAL])
        u, v, w = b * z - c * y, c * x - a * z, a * y - b * x
        pose[row, 0] = a + factor * (u + v * z - w * y)
        pose[row, 1] = b + factor * (v + w * x - u * z)
        pose[row, 2] = c + factor * (w + u * y - v * x)


@float_kernel
def adjust(
    query: np.ndarray,
    match: np.ndarray,
    pose: np.ndarray,
    scale_stiffness: float,
    unit_baseline: float,
    iterations: int,
    points: np.ndarray,
) -> float:
    """Refine `pose` in place and return the scale. With `unit_baseline` 1, the translation keeps length 1.

    The Cauchy weights are as wide as the median error, so they narrow as the fit improves.
    """
    system = np.empty((8, 8))
    log_scale, width, longest = 0.0, 1e12, 1.0
    for iteration in range(iterations + 1):
        normals = linearise(query, match, pose, math.exp(log_scale), 1.0, points)
        if iteration == iterations or longest < _SETTLED_STEP:
            break
        for _ in range(3):
            weights, errors = 1e-12, 0.0
            for index in range(len(query)):
                weight = width / (width + points[index, ERROR])
                weights += weight
                errors += weight * points[index, ERROR]
            width = max(errors / weights, LEAST_WIDTH)
        for first in range(8):
            for second in range(8):
                system[first, second] = _DAMPING if first == second else 0.0
        for index in range(len(query)):
            weight = width / (width + points[index, ERROR])
            for first in range(8):
                for second in range(8):
                    system[first, second] += weight * normals[index, first, second]
        system[6, 6] += scale_stiffness
        system[6, RESIDUAL] += scale_stiffness * log_scale
        for first in range(3):
            for second in range(3):
                a = pose[0, first] * pose[0, 3] + pose[1, first] * pose[1, 3] + pose[2, first] * pose[2, 3]
                b = pose[0, second] * pose[0, 3] + pose[1, second] * pose[1, 3] + pose[2, second] * pose[2, 3]
                system[first, second] += unit_baseline * 1e8 * a * b
        _solve(system)
        longest = 0.0
        for unknown in range(UNKNOWNS):
            longest = max(longest, abs(system[unknown, RESIDUAL]))
        share = -min(1.0, _LONGEST_STEP / (longest + 1e-300))
        _move(pose, system, share)
        log_scale += share * system[6, RESIDUAL]
        if unit_baseline > 0:
            length = math.sqrt(pose[0, 3] * pose[0, 3] + pose[1, 3] * pose[1, 3] + pose[2, 3] * pose[2, 3])
            for axis in range(3):
                pose[axis, 3] /= length
    return math.exp(log_scale)
