"""The best of several starting poses, and an honest covariance for it."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

import cv2
import numpy as np

from loopclosure.camera.pose_algebra import distance_between, turn_between
from loopclosure.verification.pose.adjustment import ERROR, LEAST_WIDTH, UNKNOWNS, adjust, linearise
from loopclosure.verification.pose.rays import CERTAINTY

INLIER_ERROR = 16.0  # Squared, in standard deviations.
FIXED = 1e10  # The stiffness of a scale that is not estimated.

_SEARCH_PAIRS, _SEARCH_ITERATIONS = 40, 14
_FINAL_PAIRS, _FINAL_ITERATIONS = 300, 8
_RIVALS = 3
_RIVAL_MARGIN = 20.0  # A solution that costs this little more than the best may be the true one.
_SAME_SOLUTION = 0.01
_DISTRUSTED_PAIRS = 2
# Corners on one object or one pyramid level err together, and robust weights cost some efficiency.
_INFLATION = 3.0
_LEAST_VARIANCE = 0.05


class Fit(NamedTuple):
    pose: np.ndarray
    scale: float
    points: np.ndarray
    cost: float

    @property
    def inliers(self) -> np.ndarray:
        return self.points[:, ERROR] < INLIER_ERROR


@dataclass(frozen=True)
class Problem:
    """Paired rays. With `unit_baseline` they have no distances, and only the translation's direction is sought."""

    query: np.ndarray
    match: np.ndarray
    unit_baseline: bool = False
    scale_stiffness: float = FIXED

    def fit(self, start: np.ndarray, iterations: int = _FINAL_ITERATIONS) -> Fit:
        pose, points = start.copy(), np.empty((len(self.query), 3))
        gauge = float(self.unit_baseline)
        scale = adjust(self.query, self.match, pose, self.scale_stiffness, gauge, iterations, points)
        return Fit(pose, scale, points, float(np.fmin(points[:, ERROR], INLIER_ERROR).sum()))

    def thinned(self, count: int) -> "Problem":
        if len(self.query) <= count:
            return self
        kept = np.arange(count) * len(self.query) // count
        return Problem(self.query[kept], self.match[kept], self.unit_baseline, self.scale_stiffness)

    def search(self, starts: Iterable[np.ndarray]) -> list[Fit]:
        """The best solution, then any different ones that fit nearly as well."""
        sample, final = self.thinned(_SEARCH_PAIRS), self.thinned(_FINAL_PAIRS)
        rough = _distinct([sample.fit(start, _SEARCH_ITERATIONS) for start in starts], 2 * _RIVAL_MARGIN)
        return _distinct([final.fit(fit.pose) for fit in rough[:_RIVALS]], _RIVAL_MARGIN)

    def covariance(self, fit: Fit, rivals: Iterable[Fit] = ()) -> np.ndarray:
        """(7, 7), wide enough to reach each rival."""
        points = np.empty((len(self.query), 3))
        normals = linearise(self.query, self.match, fit.pose, fit.scale, 0.0, points)[:, :UNKNOWNS, :UNKNOWNS]
        normals = normals.reshape(len(points), -1)
        errors = points[:, ERROR]
        weights = (errors < INLIER_ERROR) * LEAST_WIDTH / (LEAST_WIDTH + errors)
        prior = np.diag([1e-2] * 6 + [self.scale_stiffness + 1e-2])
        if self.unit_baseline:
            direction = fit.pose[:3, 3] @ fit.pose[:3, :3]
            prior[:3, :3] += 1e8 * np.outer(direction, direction)
        # A pose that rests on one or two pairs may rest on wrong matches, so the most decisive do not count.
        leverage = weights * (normals @ np.linalg.inv(prior + (weights @ normals).reshape(prior.shape)).ravel())
        weights[np.argsort(leverage)[-_DISTRUSTED_PAIRS:]] = 0
        measurements = 1.0 + (self.query[:, CERTAINTY] > 0) + (self.match[:, CERTAINTY] > 0)
        variance = max(weights @ errors / max(weights @ measurements - UNKNOWNS, 1.0), _LEAST_VARIANCE)
        covariance = np.linalg.inv(prior + (weights @ normals).reshape(prior.shape) / (variance * _INFLATION))
        for rival in rivals:
            gap = _offset(fit, rival)
            covariance += np.outer(gap, gap)
        return covariance


def _distinct(fits: list[Fit], margin: float) -> list[Fit]:
    kept: list[Fit] = []
    for fit in sorted(fits, key=lambda fit: fit.cost):
        if kept and fit.cost > kept[0].cost + margin:
            break
        gaps = (turn_between(fit.pose, other.pose) + 0.2 * distance_between(fit.pose, other.pose) for other in kept)
        if np.isfinite(fit.pose).all() and all(gap > _SAME_SOLUTION for gap in gaps):
            kept.append(fit)
    return kept


def _offset(fit: Fit, rival: Fit) -> np.ndarray:
    rotation = fit.pose[:3, :3]
    turn = cv2.Rodrigues(rotation.T @ rival.pose[:3, :3])[0].ravel()
    return np.array([*(rival.pose[:3, 3] - fit.pose[:3, 3]) @ rotation, *turn, np.log(rival.scale / fit.scale)])
