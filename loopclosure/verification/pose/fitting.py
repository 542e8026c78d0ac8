"""The best of several starting poses, and an honest covariance for it."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

import cv2
import numpy as np

from loopclosure.camera.pose_algebra import distance_between, turn_between
from loopclosure.verification.pose.adjustment import ERROR, LEAST_WIDTH, RESIDUAL, UNKNOWNS, adjust, linearise
from loopclosure.verification.pose.rays import BEARING, CERTAINTY
from loopclosure.verification.pose.starts import planar_starts

INLIER_ERROR = 16.0  # Squared, in standard deviations.
FIXED = 1e10  # The stiffness of a scale that is not estimated.

_SEARCH_PAIRS, _SEARCH_ITERATIONS = 40, 12
_FINAL_PAIRS, _FINAL_ITERATIONS = 200, 8
_FINALISTS = 3
# A solution whose cost is within this sum, plus this share of the best one's, may be the true one.
_RIVAL_MARGIN, _RIVAL_SHARE = 20.0, 0.35
_SAME_SOLUTION = 0.01
_DOUBT, _DOUBTED_SHARE, _MOST_DOUBTED = 0.25, 1 / 3, 10
# Variances are in units of a ray's nominal noise. A few pairs cannot prove theirs to be small.
_USUAL_VARIANCE, _USUAL_WEIGHT = 0.5, 8
# Pixel rounding and sensor noise leave this much. The rest is calibration, blur and rolling shutter, which neighbouring
# corners share, so that it averages out no better than this many pairs would.
_INDEPENDENT_VARIANCE, _INDEPENDENT_PATCHES = 0.15, 20
_ROBUST_LOSS = 1.5
_FEW_PAIRS = 20  # With so few, errors are far from Gaussian, and the covariance is doubled.
_PAIRS_PER_PATCH, _PATCH_RADIANS, _PATCH_HASH = 3, 0.1, np.array([1.0, 23.0, 277.0])
_POSE, _PADDING = np.s_[:UNKNOWNS, :UNKNOWNS], np.eye(UNKNOWNS + 1, UNKNOWNS)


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
        rough = _contenders([sample.fit(start, _SEARCH_ITERATIONS) for start in starts], 2)
        fits = _contenders([final.fit(fit.pose) for fit in rough[:_FINALISTS]])
        if self.unit_baseline and fits:
            planar = planar_starts(final.query[fits[0].inliers], final.match[fits[0].inliers])
            fits = _contenders(fits + [final.fit(start) for start in planar])
        return [self.fit(fits[0].pose, 3), *fits[1:]] if fits and final is not self else fits

    def covariance(self, fit: Fit, rivals: Iterable[Fit] = ()) -> np.ndarray:
        """(7, 7), wide enough to reach each rival."""
        points = np.empty((len(self.query), 3))
        normals = linearise(self.query, self.match, fit.pose, fit.scale, 0.0, points).reshape(len(points), -1)
        errors = points[:, ERROR]
        weights = (errors < INLIER_ERROR) * LEAST_WIDTH / (LEAST_WIDTH + errors)
        prior = np.diag([1e-2] * 6 + [self.scale_stiffness + 1e-2, 0.0])
        if self.unit_baseline:
            direction = fit.pose[:3, 3] @ fit.pose[:3, :3]
            prior[:3, :3] += 1e8 * np.outer(direction, direction)
        total = (weights @ normals).reshape(prior.shape)
        measurements = weights @ (1.0 + (self.query[:, CERTAINTY] > 0) + (self.match[:, CERTAINTY] > 0))
        freedom, count = max(measurements - UNKNOWNS, 0.0), weights.sum()
        variance = (weights @ errors + _USUAL_WEIGHT * _USUAL_VARIANCE) / (freedom + _USUAL_WEIGHT)
        shared = max(variance - _INDEPENDENT_VARIANCE, 0.0) * count / _INDEPENDENT_PATCHES
        variance = _ROBUST_LOSS * variance * (1 + _FEW_PAIRS / (count + 1)) + shared
        covariance = np.linalg.inv((prior + total / variance)[_POSE])
        # A pose that rests on a few pairs may rest on wrong matches, as repeated texture gives them. So the
        # covariance is mixed with that of the pose without the most decisive pairs.
        leverage = weights * (normals @ (_PADDING @ covariance @ _PADDING.T).ravel())
        patches = (np.floor(self.query[:, BEARING] / _PATCH_RADIANS) @ _PATCH_HASH % 509).astype(np.intp)
        # Neighbours are wrong together, so a pair is decisive by itself or through its patch.
        order = np.argsort(
            -np.maximum(np.bincount(patches, leverage)[patches], _PAIRS_PER_PATCH * leverage), kind="stable"
        )
        decisive = order[: min(math.ceil(_DOUBTED_SHARE * len(points)), _MOST_DOUBTED)]
        lost = (weights[decisive] @ normals[decisive]).reshape(prior.shape)
        without = np.linalg.inv((prior + (total - lost) / variance)[_POSE])
        shift = without @ lost[:UNKNOWNS, RESIDUAL] / variance
        covariance += _DOUBT * (without - covariance) + np.outer(shift, shift)
        for rival in rivals:
            gap = _offset(fit, rival)
            covariance += np.outer(gap, gap)
        return covariance


def _contenders(fits: list[Fit], leniency: float = 1) -> list[Fit]:
    kept: list[Fit] = []
    for fit in sorted(fits, key=lambda fit: fit.cost):
        if kept and fit.cost > kept[0].cost + leniency * (_RIVAL_MARGIN + _RIVAL_SHARE * kept[0].cost):
            break
        gaps = (turn_between(fit.pose, other.pose) + 0.2 * distance_between(fit.pose, other.pose) for other in kept)
        if np.isfinite(fit.pose).all() and all(gap > _SAME_SOLUTION for gap in gaps):
            kept.append(fit)
    return kept


def _offset(fit: Fit, rival: Fit) -> np.ndarray:
    rotation = fit.pose[:3, :3]
    turn = cv2.Rodrigues(rotation.T @ rival.pose[:3, :3])[0].ravel()
    return np.array([*(rival.pose[:3, 3] - fit.pose[:3, 3]) @ rotation, *turn, np.log(rival.scale / fit.scale)])
