"""The strongest kind of pose that paired rays support."""

import math
from typing import NamedTuple

import cv2
import numpy as np

from loopclosure.camera.pose_algebra import largest_sigma, nearest_rotation, pose_of
from loopclosure.config.mapping import PoseConfig
from loopclosure.results import PoseKind
from loopclosure.verification.pose.fitting import FIXED, INLIER_ERROR, Fit, Problem
from loopclosure.verification.pose.rays import BEARING, CERTAINTY, NEARNESS, NOISE, RANGE

LEAST_INLIERS = 12
LEAST_RANGED = 8
_LEAST_INLIER_SHARE = 0.5
_LEAST_PARALLAX_SHARE = 0.3  # Of the inliers, those that no pure rotation explains.
_MAX_SCALE_SIGMA = 0.1
_ORBIT = math.radians(35)


class Estimate(NamedTuple):
    """The query in the match's frame.

    `covariance` is 6x6 with translation first; `known` is an orthonormal basis (6, k) of what it speaks of.
    `inliers` masks the pairs.
    """

    kind: PoseKind
    pose: np.ndarray
    covariance: np.ndarray
    known: np.ndarray
    inliers: np.ndarray
    scale: float = 1.0
    scale_sigma: float = 0.0

    @property
    def information(self) -> np.ndarray:
        information = self.known @ np.linalg.inv(self.known.T @ self.covariance @ self.known) @ self.known.T
        return (information + information.T) / 2


def estimate_pose(
    query: np.ndarray, match: np.ndarray, scale_sigmas: tuple[float, float], config: PoseConfig
) -> Estimate | None:
    """`scale_sigmas` is the relative error that the distances of the query share, and those of the match."""
    if len(query) < LEAST_INLIERS:
        return None
    rotation = _aligning_rotation(query, match)
    return _with_distances(query, match, rotation, scale_sigmas, config) or _from_bearings(
        query, match, rotation, config
    )


def scene_distance(*sides: np.ndarray) -> float | None:
    """The median of the known distances."""
    nearness = np.concatenate([rays[rays[:, CERTAINTY] > 0, NEARNESS] for rays in sides])
    if len(nearness) < LEAST_RANGED:
        return None
    return 1 / max(float(np.partition(nearness, len(nearness) // 2)[len(nearness) // 2]), 1e-9)


def _aligning_rotation(query: np.ndarray, match: np.ndarray) -> np.ndarray:
    """The pure rotation that best explains the bearings."""
    rotation = nearest_rotation(match[:, BEARING].T @ query[:, BEARING])
    errors = _rotation_errors(query, match, rotation)
    return nearest_rotation(match[:, BEARING].T / (errors + INLIER_ERROR + errors.mean() / 8) @ query[:, BEARING])


def _rotation_errors(query: np.ndarray, match: np.ndarray, rotation: np.ndarray) -> np.ndarray:
    gaps = query[:, BEARING] @ rotation.T - match[:, BEARING]
    return np.einsum("ij,ij->i", gaps, gaps) / (query[:, NOISE] ** 2 + match[:, NOISE] ** 2)


def _basis_along(direction: np.ndarray) -> np.ndarray:
    """Orthonormal rows, of which the first is along `direction`."""
    basis = np.linalg.svd(direction[None])[2]
    return basis * math.copysign(1, basis[0] @ direction)


def _is_supported(inliers: np.ndarray) -> bool:
    return np.count_nonzero(inliers) >= max(LEAST_INLIERS, _LEAST_INLIER_SHARE * len(inliers))


def _knows_rotation(covariance: np.ndarray, config: PoseConfig) -> bool:
    return math.degrees(largest_sigma(covariance[3:6, 3:6])) <= config.max_rotation_sigma


def _orbits(rotation: np.ndarray, match: np.ndarray) -> list[np.ndarray]:
    """Starts round a scene at distance 1. A small flat target looks alike from either side of its normal."""
    centre, *across = _basis_along(match[:, BEARING].sum(axis=0))
    turns = [np.eye(3), *(cv2.Rodrigues(axis * angle)[0] for axis in across for angle in (_ORBIT, -_ORBIT))]
    return [pose_of(turn @ rotation, centre - turn @ centre) for turn in turns]


def _with_distances(
    query: np.ndarray, match: np.ndarray, rotation: np.ndarray, sigmas: tuple[float, float], config: PoseConfig
) -> Estimate | None:
    ranged = query[:, CERTAINTY] > 0, match[:, CERTAINTY] > 0
    two_sided = np.count_nonzero(ranged[0] & ranged[1]) >= LEAST_RANGED
    distances = scene_distance(query), scene_distance(match)
    unit = distances[1] or distances[0]
    if unit is None or (config.monocular and not two_sided):
        return None
    # Each side is solved in units of its own scene's distance, so that any scale between them starts near 1.
    query_unit = (distances[0] or unit) if two_sided else unit
    query, match = _in_units(query, query_unit), _in_units(match, unit)
    problem = Problem(query, match, scale_stiffness=0.0 if two_sided else FIXED)
    best, *rivals = problem.search(_orbits(rotation, match)) or [None]
    if best is None:
        return None
    best = problem.fit(best.pose, 4) if len(best.points) < len(query) else best
    covariance = problem.covariance(best, rivals)
    scale, scale_sigma = best.scale * unit / query_unit, math.sqrt(covariance[6, 6])
    if not (_is_supported(best.inliers) and _is_supported_by_distances(best, ranged[0] | ranged[1])):
        return None
    kind, pose = PoseKind.METRIC, best.pose.copy()
    shared_sigma = max(sigma for sigma, side in zip(sigmas, ranged, strict=True) if side.any())
    if two_sided:
        if config.monocular or abs(math.log(scale)) > 3 * math.hypot(scale_sigma, *sigmas):
            kind, shared_sigma = PoseKind.SIMILARITY, sigmas[1]
        else:  # Both measure the same metres, so the truth lies between them.
            pose[:3, 3] *= scale ** -(sigmas[1] ** 2 / (sigmas[0] ** 2 + sigmas[1] ** 2))
            shared_sigma = sigmas[0] * sigmas[1] / math.hypot(*sigmas)
    step = pose[:3, 3] @ pose[:3, :3] * shared_sigma
    covariance[:3, :3] += np.outer(step, step)
    if not (
        _knows_rotation(covariance, config)
        and largest_sigma(covariance[:3, :3]) <= config.max_translation_sigma
        and (kind is PoseKind.METRIC or scale_sigma <= _MAX_SCALE_SIGMA)
    ):
        return None
    pose[:3, 3] *= unit
    units = np.array([unit] * 3 + [1.0] * 3)
    estimate = Estimate(kind, pose, covariance[:6, :6] * np.outer(units, units), np.eye(6), best.inliers)
    if kind is PoseKind.METRIC:
        return estimate
    return estimate._replace(scale=scale, scale_sigma=math.hypot(scale_sigma, *sigmas))


def _is_supported_by_distances(fit: Fit, ranged: np.ndarray) -> bool:
    return np.count_nonzero(fit.inliers & ranged) >= max(LEAST_RANGED, _LEAST_INLIER_SHARE * np.count_nonzero(ranged))


def _in_units(rays: np.ndarray, unit: float) -> np.ndarray:
    return rays * (1, 1, 1, 1, unit, 1 / unit)


def _from_bearings(query: np.ndarray, match: np.ndarray, rotation: np.ndarray, config: PoseConfig) -> Estimate | None:
    query, match = query.copy(), match.copy()
    query[:, RANGE] = match[:, RANGE] = 0
    problem = Problem(query, match, unit_baseline=True)
    axes = _basis_along(match[:, BEARING].sum(axis=0))
    best, *rivals = problem.search(pose_of(rotation, sign * axis) for axis in axes for sign in (1, -1)) or [None]
    if best is None:
        return None
    best = problem.fit(best.pose, 4) if len(best.points) < len(query) else best
    covariance = problem.covariance(best, rivals)[:6, :6]
    if not (_is_supported(best.inliers) and _knows_rotation(covariance, config)):
        return None
    parallax = np.mean(_rotation_errors(query, match, rotation)[best.inliers] > INLIER_ERROR)
    known = np.eye(6)
    if parallax < _LEAST_PARALLAX_SHARE or math.degrees(largest_sigma(covariance[:3, :3])) > config.max_direction_sigma:
        return Estimate(PoseKind.ROTATION, pose_of(best.pose[:3, :3], 0.0), covariance, known[:, 3:], best.inliers)
    known[:3, :3] = _basis_along(best.pose[:3, 3] @ best.pose[:3, :3]).T
    return Estimate(PoseKind.DIRECTION, best.pose, covariance, known[:, 1:], best.inliers)
