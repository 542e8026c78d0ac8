"""The strongest kind of pose that paired rays support."""

import math
from typing import NamedTuple

import numpy as np

from loopclosure.camera.pose_algebra import largest_sigma, pose_of
from loopclosure.config.mapping import PoseConfig
from loopclosure.results import Check, PoseKind
from loopclosure.verification.pose.fitting import FIXED, INLIER_ERROR, Fit, Problem, middle
from loopclosure.verification.pose.rays import BEARING, CERTAINTY, NEARNESS, RANGE
from loopclosure.verification.pose.residuals import ERROR
from loopclosure.verification.pose.starts import (
    aligning_rotation,
    basis_along,
    direction_starts,
    orbit_starts,
    robust_rotation,
    rotation_errors,
)

LEAST_INLIERS = 12
LEAST_RANGED = 8
_LEAST_INLIER_SHARE = 0.5
_GROSS_ERROR, _LEAST_SHARE_OF_NEAR = 400.0, 0.8
_PARALLAX_ERROR, _LEAST_PARALLAX_SHARE = 9.0, 0.3  # Of the inliers, those that no pure rotation explains.
_LEAST_SPREAD = 0.14  # Radians, as a standard deviation: a bundle about 30 degrees wide.
_MAX_SCALE_SIGMA = 0.1
_SHARP_RANGE, _FIRST_PAIRS = 25.0, 64  # A distance over its standard deviation.
_SCALE_SLACK = 0.05


class Estimate(NamedTuple):
    """The query in the match's frame.

    `covariance` is 6x6 with translation first; `known` is an orthonormal basis (6, k) of what it speaks of.
    `inliers` masks the pairs. Of the covariance, `systematic_sigmas` are what calibration, depth and timing add.
    """

    kind: PoseKind
    pose: np.ndarray
    covariance: np.ndarray
    known: np.ndarray
    inliers: np.ndarray
    systematic_sigmas: np.ndarray
    scale: float = 1.0
    scale_sigma: float = 0.0

    @property
    def information(self) -> np.ndarray:
        information = self.known @ np.linalg.inv(self.known.T @ self.covariance @ self.known) @ self.known.T
        return (information + information.T) / 2


def estimate_pose(
    query: np.ndarray,
    match: np.ndarray,
    scale_sigmas: tuple[float, float],
    config: PoseConfig,
    failed: list[Check] | None = None,
) -> Estimate | None:
    """`scale_sigmas` is the relative error that the distances of the query share, and those of the match.

    Whatever stands in the way of a stronger kind of pose is appended to `failed`.
    """
    failed = [] if failed is None else failed
    if not passes(failed, "matches", len(query), LEAST_INLIERS):
        return None
    rotation = aligning_rotation(query, match)
    distances = scene_distance(query), scene_distance(match)
    estimate = _with_distances(query, match, rotation, distances, scale_sigmas, config.monocular, failed)
    estimate = estimate or _from_bearings(query, match, rotation, failed)
    # The limits are on the geometry, which differs from loop to loop. The systematic part is much the same for all.
    estimate = estimate and _downgraded(estimate, distances[1] or distances[0] or 1.0, config, failed)
    return estimate and estimate._replace(covariance=estimate.covariance + np.diag(estimate.systematic_sigmas**2))


def passes(failed: list[Check], stage: str, value: float, least: float) -> bool:
    if not value >= least:
        failed.append(Check(f"pose: {stage}", float(value), least))
    return bool(value >= least)


def _is_within(failed: list[Check], stage: str, sigma: float, limit: float) -> bool:
    return passes(failed, f"{stage} to spare", limit - sigma, 0.0)


def _downgraded(estimate: Estimate, distance: float, config: PoseConfig, failed: list[Check]) -> Estimate | None:
    """Give up what is poorly constrained: first the translation's length, then its direction, then all."""
    kind, pose, covariance, _, inliers, systematic = estimate[:6]
    degrees, shift_sigma = math.degrees(largest_sigma(covariance[3:, 3:])), largest_sigma(covariance[:3, :3])
    if not _is_within(failed, "degrees of rotation sigma", degrees, config.max_rotation_sigma):
        return None
    if (
        kind in (PoseKind.METRIC, PoseKind.SIMILARITY)
        and _is_within(failed, "translation sigma", shift_sigma / distance, config.max_translation_sigma)
        and _is_within(failed, "scale sigma", estimate.scale_sigma, _MAX_SCALE_SIGMA)
    ):
        return estimate
    length, known = math.hypot(*pose[:3, 3]), np.eye(6)
    if kind is not PoseKind.ROTATION and passes(failed, "baseline in sigmas", length / (shift_sigma + 1e-300), 3):
        known[:3, :3] = basis_along(pose[:3, 3] @ pose[:3, :3]).T
        unit, across = rescaled(covariance, 1 / length), known[:, 1:3]
        degrees = math.degrees(largest_sigma(across.T @ unit @ across))
        if _is_within(failed, "degrees of direction sigma", degrees, config.max_direction_sigma):
            direction = pose_of(pose[:3, :3], pose[:3, 3] / length)
            return Estimate(PoseKind.DIRECTION, direction, unit, known[:, 1:], inliers, systematic * _units(1 / length))
    return Estimate(PoseKind.ROTATION, pose_of(pose[:3, :3], 0.0), covariance, known[:, 3:], inliers, systematic)


def _units(length: float) -> np.ndarray:
    return np.array([length] * 3 + [1.0] * 3)


def rescaled(covariance: np.ndarray, factor: float) -> np.ndarray:
    factors = _units(factor)
    return covariance[:6, :6] * np.outer(factors, factors)


def scene_distance(rays: np.ndarray) -> float | None:
    """The median of the known distances."""
    nearness = rays[rays[:, CERTAINTY] > 0, NEARNESS]
    if len(nearness) < LEAST_RANGED:
        return None
    return 1 / max(middle(nearness), 1e-9)


def is_supported(errors: np.ndarray, failed: list[Check], stage: str, least: int = LEAST_INLIERS) -> bool:
    """Gross errors are wrong matches, but many near misses mean that the pose or the camera model is off."""
    inliers, near = (int(np.count_nonzero(errors < limit)) for limit in (INLIER_ERROR, _GROSS_ERROR))
    return passes(
        failed, stage, inliers, math.ceil(max(least, _LEAST_INLIER_SHARE * len(errors), _LEAST_SHARE_OF_NEAR * near))
    )


def _with_distances(
    query: np.ndarray,
    match: np.ndarray,
    rotation: np.ndarray,
    distances: tuple[float | None, float | None],
    sigmas: tuple[float, float],
    monocular: bool,
    failed: list[Check],
) -> Estimate | None:
    ranged = query[:, CERTAINTY] > 0, match[:, CERTAINTY] > 0
    on_both_sides = np.count_nonzero(ranged[0] & ranged[1])
    two_sided, unit = on_both_sides >= LEAST_RANGED, distances[1] or distances[0]
    usable = on_both_sides if monocular else max(np.count_nonzero(side) for side in ranged)
    if not passes(failed, "matches with a distance", int(usable), LEAST_RANGED) or unit is None:
        return None
    # Each side is first solved in units of its own scene's distance, so that any scale between them starts near 1.
    query_unit = (distances[0] or unit) if two_sided else unit
    problem = Problem(in_units(query, query_unit), in_units(match, unit), False, 0.0 if two_sided else FIXED)
    fits = []
    # Sharp distances on both sides leave a flat scene no second solution, so one start will do if it fits.
    if two_sided and min(middle(rays[:, NEARNESS] * rays[:, CERTAINTY]) for rays in (query, match)) > _SHARP_RANGE:
        fits = [problem.fit(problem.thinned(_FIRST_PAIRS).fit(pose_of(rotation, 0.0), 12, 1e-3).pose)]
    if not fits or not _is_supported_by_distances(fits[0], ranged, []):
        fits = problem.search(orbit_starts(rotation, match))
    if not passes(failed, "solutions", len(fits), 1) or not _is_supported_by_distances(fits[0], ranged, failed):
        return None
    best, *rivals = fits
    if not two_sided:
        shared_sigma = sigmas[distances[1] is not None]
        return _in_metres(PoseKind.METRIC, problem, best, problem.covariance(best, rivals), unit, shared_sigma)
    scale = best.scale * unit / query_unit
    mismatch = math.inf if monocular else abs(math.log(scale)) - _SCALE_SLACK
    if mismatch > 3 * math.hypot(*sigmas):
        covariance = problem.covariance(best, rivals)
        if mismatch > 3 * (scale_sigma := math.hypot(math.sqrt(abs(covariance[6, 6])), *sigmas)):
            if not monocular:
                _is_within(failed, "log scale between the two sides", mismatch, 3 * scale_sigma)
            estimate = _in_metres(PoseKind.SIMILARITY, problem, best, covariance, unit, sigmas[1])
            return estimate._replace(scale=scale, scale_sigma=scale_sigma)
    # Both sides measure the same metres, each with its own small error of scale; the truth lies between them.
    problem = Problem(in_units(query, unit), problem.match, False, math.hypot(*sigmas) ** -2)
    best = problem.fit(best.pose, 4)
    if not _is_supported_by_distances(best, ranged, failed):
        return None
    unit *= best.scale ** -((sigmas[1] / math.hypot(*sigmas)) ** 2)
    shared_sigma = math.prod(sigmas) / math.hypot(*sigmas)
    return _in_metres(PoseKind.METRIC, problem, best, problem.covariance(best, rivals), unit, shared_sigma)


def _in_metres(
    kind: PoseKind, problem: Problem, fit: Fit, covariance: np.ndarray, unit: float, scale_sigma: float
) -> Estimate:
    pose, covariance = pose_of(fit.pose[:3, :3], unit * fit.pose[:3, 3]), rescaled(covariance, unit)
    stretch = scale_sigma * pose[:3, 3] @ pose[:3, :3]
    covariance[:3, :3] += np.outer(stretch, stretch)
    return Estimate(kind, pose, covariance, np.eye(6), fit.inliers, problem.systematic_sigmas(fit) * _units(unit))


def _is_supported_by_distances(fit: Fit, ranged: tuple[np.ndarray, np.ndarray], failed: list[Check]) -> bool:
    errors, stage = fit.points[:, ERROR], "matches that fit the distances"
    return is_supported(errors, failed, stage) and is_supported(
        errors[ranged[0] | ranged[1]], failed, stage, LEAST_RANGED
    )


def in_units(rays: np.ndarray, unit: float) -> np.ndarray:
    return rays * (1, 1, 1, 1, unit, 1 / unit)


def _from_bearings(query: np.ndarray, match: np.ndarray, rotation: np.ndarray, failed: list[Check]) -> Estimate | None:
    # Without distances, a narrow bundle has many explanations, and a search cannot be sure to find them all.
    spread = min(largest_sigma(np.cov(rays[:, BEARING].T)) for rays in (query, match))
    if not passes(failed, "spread of the matches in radians", spread, _LEAST_SPREAD):
        return None
    query, match = query.copy(), match.copy()
    query[:, RANGE] = match[:, RANGE] = 0
    problem, rotation = Problem(query, match, unit_baseline=True), robust_rotation(query, match, rotation)
    fits = problem.search(direction_starts(rotation, match))
    if not passes(failed, "solutions", len(fits), 1):
        return None
    best, *rivals = fits
    if not is_supported(best.points[:, ERROR], failed, "matches that fit the calibration"):
        return None
    parallax = np.mean(rotation_errors(query, match, rotation)[best.inliers] > _PARALLAX_ERROR)
    has_parallax = passes(failed, "share of matches with parallax", float(parallax), _LEAST_PARALLAX_SHARE)
    kind, covariance = PoseKind.DIRECTION if has_parallax else PoseKind.ROTATION, problem.covariance(best, rivals)
    return Estimate(kind, best.pose, covariance[:6, :6], np.eye(6), best.inliers, problem.systematic_sigmas(best))
