"""Robust bundle adjustment of two views."""

import math

import numpy as np

from loopclosure.jit import float_kernel, inline
from loopclosure.verification.pose.residuals import (
    COLUMN,
    DAMPING,
    ERROR,
    RESIDUAL,
    UNKNOWNS,
    linearise,
    normal_equations,
)

LEAST_WIDTH = 6.0  # Squared error at which a point's weight is halved, once the fit has settled.
UNIT_STIFFNESS = 1e8
_LONGEST_STEP = 0.4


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
    blocks: np.ndarray,
    count: int,
    pose: np.ndarray,
    scale_stiffness: float,
    unit_baseline: float,
    iterations: int,
    tolerance: float,
    points: np.ndarray,
) -> float:
    """Refine `pose` in place and return the scale. With `unit_baseline` 1, the translation keeps length 1.

    The Cauchy weights are as wide as the median error, so they narrow as the fit improves.
    """
    jacobian, weights, errors = np.empty((len(blocks), 8 * COLUMN)), np.empty(count), points[ERROR]
    log_scale, width, longest, in_front = 0.0, 1e12, 1.0, np.float64(1)
    for iteration in range(iterations + 1):
        linearise(blocks, pose, math.exp(log_scale), in_front, jacobian, points)
        if iteration == iterations or longest < tolerance:
            break
        for _ in range(4):
            total, weighted = 1e-12, 0.0
            for index in range(count):
                weights[index] = width / (width + errors[index])
                total += weights[index]
                weighted += weights[index] * errors[index]
            width = max(weighted / total, LEAST_WIDTH)
        system = normal_equations(jacobian, weights)
        system[6, 6] += scale_stiffness
        system[6, RESIDUAL] += scale_stiffness * log_scale
        for first in range(UNKNOWNS):
            system[first, first] += DAMPING
        for first in range(3):
            for second in range(3):
                a = pose[0, first] * pose[0, 3] + pose[1, first] * pose[1, 3] + pose[2, first] * pose[2, 3]
                b = pose[0, second] * pose[0, 3] + pose[1, second] * pose[1, 3] + pose[2, second] * pose[2, 3]
                system[first, second] += unit_baseline * UNIT_STIFFNESS * a * b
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
