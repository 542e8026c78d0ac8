"""Gauss-Newton on a graph of relative poses, with a loss that lets a wrong edge go."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import sparse

from loopclosure.graph.optimisation.linear import best_step
from loopclosure.graph.optimisation.similarities import (
    TRANSLATION,
    adjoints,
    applied,
    coordinate_jacobians,
    coordinates,
    exponentials,
    inverses,
)

_LEAST_VARIANCE_SHARE = 1e-14
_MOST_ITERATIONS, _MOST_HALVINGS = 50, 12
_LEAST_GAIN, _LEAST_GAIN_SHARE = 1e-3, 1e-4  # In squared standard deviations, and as a share of the cost.


class Edges(NamedTuple):
    """Measured poses of the node `ends[:, 1]` in the node `ends[:, 0]`.

    `whitening` turns an edge's error into standard deviations. It has six rows, or seven if scale is estimated.
    """

    ends: np.ndarray
    poses: np.ndarray
    whitening: np.ndarray

    @classmethod
    def measured(cls, ends: np.ndarray, poses: np.ndarray, covariances: np.ndarray) -> Edges:
        # Not by Cholesky, since rounding can leave a nearly singular covariance just short of positive.
        variances, axes = np.linalg.eigh(covariances)
        sigmas = np.sqrt(np.maximum(np.abs(variances), _LEAST_VARIANCE_SHARE * variances[:, -1:]))
        return cls(ends, poses, axes.swapaxes(1, 2) / sigmas[:, :, None])

    @classmethod
    def together(cls, parts: Sequence[Edges]) -> Edges:
        return cls(*map(np.concatenate, zip(*parts, strict=True)))

    @property
    def size(self) -> int:
        return len(self.ends)

    @property
    def variances(self) -> np.ndarray:
        return np.sum(np.linalg.inv(self.whitening) ** 2, axis=2)

    def chosen(self, which: np.ndarray) -> Edges:
        return Edges(*(column[which] for column in self))

    def between(self, poses: np.ndarray) -> np.ndarray:
        """What `poses` say of each edge."""
        return inverses(poses[self.ends[:, 0]]) @ poses[self.ends[:, 1]]

    def errors(self, poses: np.ndarray) -> np.ndarray:
        """Each edge's squared error, in standard deviations."""
        return np.sum(self._whitened(coordinates(inverses(self.poses) @ self.between(poses))) ** 2, axis=1)

    def linearised(self, poses: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The whitened residuals, and their derivatives by the twists of both ends, (edges, 2, rows, 7)."""
        between = self.between(poses)
        gaps = inverses(self.poses) @ between
        residuals = coordinates(gaps)
        by_second = self.whitening @ coordinate_jacobians(gaps, residuals)[:, : self.whitening.shape[1]]
        return self._whitened(residuals), np.stack([-by_second @ adjoints(inverses(between)), by_second], axis=1)

    def _whitened(self, residuals: np.ndarray) -> np.ndarray:
        return applied(self.whitening, residuals[:, : self.whitening.shape[1]])


def gauss_newton(poses: np.ndarray, bases: np.ndarray, edges: Edges, gates: np.ndarray) -> np.ndarray:
    """The nearest minimum to `poses`. Each pose moves only along the columns of its basis, (7, unknowns).

    An edge costs its squared error up to its gate, and beyond that only grows with the logarithm.
    """
    stiffness = 1 / edges.variances[:, TRANSLATION].sum(axis=1)
    errors = edges.errors(poses)
    cost = _cost(errors, gates)
    for _ in range(_MOST_ITERATIONS):
        twists = _step(poses, bases, edges, stiffness, weights=1 / np.maximum(errors / gates, 1))
        for _ in range(_MOST_HALVINGS):
            with np.errstate(all="ignore"):  # A step that overflows is halved like any other that is too long.
                moved = poses @ exponentials(twists)
                errors = edges.errors(moved) if np.isfinite(moved).all() else np.full(edges.size, np.inf)
                gain = cost - _cost(errors, gates)
            if gain >= 0:
                break
            twists /= 2
        else:
            break
        poses, cost = moved, cost - gain
        if gain < _LEAST_GAIN + _LEAST_GAIN_SHARE * cost:
            break
    return poses


def _step(poses: np.ndarray, bases: np.ndarray, edges: Edges, stiffness: np.ndarray, weights: np.ndarray) -> np.ndarray:
    (residuals, derivatives), factors = edges.linearised(poses), np.sqrt(weights)
    blocks = factors[:, None, None, None] * derivatives @ bases[edges.ends]
    rows, unknowns = blocks.shape[2:]
    jacobian = sparse.bsr_matrix(
        (blocks.reshape(-1, rows, unknowns), edges.ends.ravel(), 2 * np.arange(edges.size + 1)),
        (edges.size * rows, len(poses) * unknowns),
    )
    solution = best_step(jacobian, -(factors[:, None] * residuals).ravel(), stiffness * weights, poses, bases)
    return applied(bases, solution.reshape(len(poses), unknowns))


def _cost(errors: np.ndarray, gates: np.ndarray) -> float:
    beyond = errors > gates
    return float(errors[~beyond].sum() + gates[beyond] @ (1 + np.log(errors[beyond] / gates[beyond])))
