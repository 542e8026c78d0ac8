"""The best of several starting poses, and an honest covariance for it."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import cv2
import numpy as np

from loopclosure.camera.pose_algebra import distance_between, turn_between
from loopclosure.verification.pose.adjustment import LEAST_WIDTH, UNIT_STIFFNESS, adjust
from loopclosure.verification.pose.rays import BEARING, CERTAINTY, NOISE
from loopclosure.verification.pose.residuals import (
    COLUMN,
    DAMPING,
    ERROR,
    FOUND_NEARNESS,
    LANES,
    RESIDUAL,
    UNKNOWNS,
    as_blocks,
    linearise,
    normal_equations,
)
from loopclosure.verification.pose.starts import planar_starts

INLIER_ERROR = 16.0  # Squared, in standard deviations.
FIXED = 1e10  # The stiffness of a scale that is not estimated.

_SEARCH_PAIRS, _SEARCH_ITERATIONS, _SEARCH_STEP = 64, 12, 1e-3
_FINAL_PAIRS, _FINAL_ITERATIONS, _FINAL_STEP = 256, 8, 1e-4
_FINALISTS = 3
# A solution may be the true one though it costs a share more than the best, and has some more outliers:
# one in so many pairs, within these bounds.
_RIVAL_SHARE, _PAIRS_PER_OUTLIER, _RIVAL_OUTLIERS = 0.35, 20, (1.25, 4.0)
_SAME_SOLUTION = 0.01
_DOUBT, _DOUBTED_SHARE, _MOST_DOUBTED = 0.25, 1 / 3, 10
# Variances are in units of a ray's nominal noise. A few pairs cannot prove theirs to be small.
_USUAL_VARIANCE, _USUAL_WEIGHT = 0.5, 8
# Pixel rounding and sensor noise leave this much. The rest is calibration, blur and rolling shutter, which neighbouring
# corners share, so that it averages out no better than this many pairs would.
_INDEPENDENT_VARIANCE, _INDEPENDENT_PATCHES = 0.15, 20
# Much of that excess is not seen in the residuals at all, since a pose absorbs it. It leaves the pose turned by so many
# times the excess, and shifted by this share of what the turn moves the scene. Fitted to motion capture.
_ABSORBED_PER_EXCESS, _ABSORBED_SHIFT = 7.5, 0.8
_ROBUST_LOSS = 1.5
_FEW_PAIRS = 20  # With so few, errors are far from Gaussian, and the covariance is doubled.
_PAIRS_PER_PATCH, _PATCH_RADIANS, _PATCH_HASH = 3, 0.1, np.array([1.0, 23.0, 277.0])
_POSE = np.s_[:UNKNOWNS, :UNKNOWNS]


class Fit(NamedTuple):
    pose: np.ndarray
    scale: float
    points: np.ndarray
    cost: float

    @property
    def inliers(self) -> np.ndarray:
        return self.points[:, ERROR] < INLIER_ERROR

    @property
    def scene_distance(self) -> float:
        """The inliers' median distance from the match, in the pose's units."""
        return 1 / max(middle(self.points[self.inliers, FOUND_NEARNESS]), 1e-9)


@dataclass(frozen=True)
class Problem:
    """Paired rays. With `unit_baseline` they have no distances, and only the translation's direction is sought."""

    query: np.ndarray
    match: np.ndarray
    unit_baseline: bool = False
    scale_stiffness: float = FIXED

    @cached_property
    def _blocks(self) -> np.ndarray:
        return as_blocks(np.ascontiguousarray(self.query), np.ascontiguousarray(self.match))

    def fit(self, start: np.ndarray, iterations: int = _FINAL_ITERATIONS, tolerance: float = _FINAL_STEP) -> Fit:
        pose, points, count = start.copy(), np.empty((3, len(self._blocks) * LANES)), len(self.query)
        gauge = float(self.unit_baseline)
        scale = adjust(self._blocks, count, pose, self.scale_stiffness, gauge, iterations, tolerance, points)
        return Fit(pose, scale, points[:, :count].T, float(np.fmin(points[ERROR, :count], INLIER_ERROR).sum()))

    def thinned(self, count: int) -> "Problem":
        if len(self.query) <= count:
            return self
        kept = np.arange(count) * len(self.query) // count
        return Problem(self.query[kept], self.match[kept], self.unit_baseline, self.scale_stiffness)

    def search(self, starts: Iterable[np.ndarray]) -> list[Fit]:
        """The best solution, then any different ones that fit nearly as well."""
        sample, final = self.thinned(_SEARCH_PAIRS), self.thinned(_FINAL_PAIRS)
        rough = _contenders([sample.fit(start, _SEARCH_ITERATIONS, _SEARCH_STEP) for start in starts], 2)
        fits = _contenders([final.fit(fit.pose) for fit in rough[:_FINALISTS]])
        if self.unit_baseline and fits:
            planar = planar_starts(final.query[fits[0].inliers], final.match[fits[0].inliers])
            fits = _contenders(fits + [final.fit(start) for start in planar])
        return [self.fit(fits[0].pose, 3), *fits[1:]] if fits and final is not self else fits

    def _variance(self, errors: np.ndarray) -> tuple[np.ndarray, float]:
        """Each pair's weight, and the variance of the residuals."""
        weights = (errors < INLIER_ERROR) * LEAST_WIDTH / (LEAST_WIDTH + errors)
        measurements = weights @ (1.0 + (self.query[:, CERTAINTY] > 0) + (self.match[:, CERTAINTY] > 0))
        freedom = max(measurements - UNKNOWNS, 0.0)
        return weights, (weights @ errors + _USUAL_WEIGHT * _USUAL_VARIANCE) / (freedom + _USUAL_WEIGHT)

    def systematic_sigmas(self, fit: Fit) -> np.ndarray:
        """Six standard deviations for what errors of calibration, depth and timing add to `covariance`."""
        excess = max(self._variance(fit.points[:, ERROR])[1] - _INDEPENDENT_VARIANCE, 0.0)
        radians = _ABSORBED_PER_EXCESS * math.sqrt(excess) * middle(self.query[:, NOISE])
        return np.array([_ABSORBED_SHIFT * radians * fit.scene_distance] * 3 + [radians] * 3)

    def covariance(self, fit: Fit, rivals: Iterable[Fit] = ()) -> np.ndarray:
        """(7, 7), wide enough to reach each rival."""
        blocks = self._blocks
        jacobian, points = np.empty((len(blocks), 8 * COLUMN)), np.empty((3, len(blocks) * LANES))
        linearise(blocks, fit.pose, fit.scale, 0.0, jacobian, points)
        weights, variance = self._variance(points[ERROR, : len(self.query)])
        prior = np.diag([DAMPING] * 6 + [self.scale_stiffness + DAMPING, 0.0])
        if self.unit_baseline:
            direction = fit.pose[:3, 3] @ fit.pose[:3, :3]
            prior[:3, :3] += UNIT_STIFFNESS * np.outer(direction, direction)
        total, count = normal_equations(jacobian, weights), weights.sum()
        shared = max(variance - _INDEPENDENT_VARIANCE, 0.0) * count / _INDEPENDENT_PATCHES
        variance = _ROBUST_LOSS * variance * (1 + _FEW_PAIRS / (count + 1)) + shared
        covariance = np.linalg.inv((prior + total / variance)[_POSE])
        # A pose that rests on a few pairs may rest on wrong matches, as repeated texture gives them. So the
        # covariance is mixed with that of the pose without the most decisive pairs.
        columns = jacobian.reshape(-1, 8, COLUMN)[:, :UNKNOWNS]
        leverage = (covariance @ columns * columns).reshape(len(blocks), -1, LANES).sum(axis=1).ravel()
        decisive = _most_decisive(weights * leverage[: len(weights)], self.query)
        lost = normal_equations(jacobian, weights * decisive)
        without = np.linalg.inv((prior + (total - lost) / variance)[_POSE])
        shift = without @ lost[:UNKNOWNS, RESIDUAL] / variance
        covariance += _DOUBT * (without - covariance) + np.outer(shift, shift)
        for rival in rivals:
            gap = _offset(fit, rival)
            covariance += np.outer(gap, gap)
        return covariance


def middle(values: np.ndarray) -> float:
    """The upper median, or 0 of nothing. It takes a tenth of the time of `np.median`."""
    return float(np.partition(values, len(values) // 2)[len(values) // 2]) if len(values) else 0.0


def _most_decisive(leverage: np.ndarray, rays: np.ndarray) -> np.ndarray:
    """A mask. Neighbours are wrong together, so a pair is decisive by itself or through its patch."""
    patches = (np.floor(rays[:, BEARING] / _PATCH_RADIANS) @ _PATCH_HASH).astype(np.intp) & 511
    rank = np.maximum(np.bincount(patches, leverage)[patches], _PAIRS_PER_PATCH * leverage)
    count, mask = min(math.ceil(_DOUBTED_SHARE * len(rays)), _MOST_DOUBTED), np.zeros(len(rays), bool)
    mask[np.argpartition(rank + 1e-6 * leverage, -count)[-count:]] = True
    return mask


def _contenders(fits: list[Fit], leniency: float = 1) -> list[Fit]:
    kept: list[Fit] = []
    margin = (
        INLIER_ERROR * min(max(len(fits[0].points) / _PAIRS_PER_OUTLIER, _RIVAL_OUTLIERS[0]), _RIVAL_OUTLIERS[1])
        if fits
        else 0
    )
    for fit in sorted(fits, key=lambda fit: fit.cost):
        if kept and fit.cost > kept[0].cost + leniency * (margin + _RIVAL_SHARE * kept[0].cost):
            break
        gaps = (turn_between(fit.pose, other.pose) + 0.2 * distance_between(fit.pose, other.pose) for other in kept)
        if np.isfinite(fit.pose).all() and all(gap > _SAME_SOLUTION for gap in gaps):
            kept.append(fit)
    return kept


def _offset(fit: Fit, rival: Fit) -> np.ndarray:
    rotation = fit.pose[:3, :3]
    turn = cv2.Rodrigues(rotation.T @ rival.pose[:3, :3])[0].ravel()
    return np.array([*(rival.pose[:3, 3] - fit.pose[:3, 3]) @ rotation, *turn, np.log(rival.scale / fit.scale)])
