"""Robust pose-graph optimisation with gtsam, whose tangent vectors have rotation first."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from loopclosure.camera.pose_algebra import pose_of, scaled, unscaled
from loopclosure.errors import import_extra
from loopclosure.graph.anchoring import Placement, joined
from loopclosure.graph.odometry import Motion, motions
from loopclosure.results import PoseKind
from loopclosure.store import Keyframe, Link, Session

_ROTATION_FIRST = [3, 4, 5, 0, 1, 2]
# A real camera's calibration and timing add errors that a loop's own covariance cannot see.
_LOOP_SIGMA_FACTOR, _LOOP_RADIANS = 2.0, 3e-3
_SCALE_SIGMA_PER_STEP = 0.01
_GRAVITY_RADIANS = 0.02
_INLIER_PROBABILITY = 0.9999
_ODOMETRY_SLACKS = (1, 3, 10, 30)
_LEAST_KEPT_SHARE = 0.7


class _Rigid:
    """SE(3)."""

    size = 6

    def __init__(self, gtsam: Any) -> None:
        self.gtsam, self.between, self.prior = gtsam, gtsam.BetweenFactorPose3, gtsam.PriorFactorPose3

    def value(self, matrix: np.ndarray) -> Any:
        return self.gtsam.Pose3(unscaled(matrix)[0])

    def matrix(self, values: Any, key: int) -> np.ndarray:
        return values.atPose3(key).matrix()


class _Similar(_Rigid):
    """Sim(3). gtsam's moves a point to `s * (R @ point + t)`."""

    size = 7

    def __init__(self, gtsam: Any) -> None:
        self.gtsam, self.between, self.prior = gtsam, gtsam.BetweenFactorSimilarity3, gtsam.PriorFactorSimilarity3

    def value(self, matrix: np.ndarray) -> Any:
        pose, scale = unscaled(matrix)
        return self.gtsam.Similarity3(pose[:3, :3], pose[:3, 3] / scale, scale)

    def matrix(self, values: Any, key: int) -> np.ndarray:
        value = values.atSimilarity3(key)
        return pose_of(value.scale() * value.rotation().matrix(), value.scale() * value.translation())


def optimised(
    keyframes: Sequence[Keyframe], links: Sequence[Link], sessions: Mapping[int, Session]
) -> dict[int, Placement]:
    """Corrected poses by key. Graduated non-convexity leaves out the loops that do not fit the rest."""
    gtsam = import_extra("gtsam", "graph")
    placed = joined(keyframes, links)
    tracked = {keyframe.key: keyframe for keyframe in keyframes if keyframe.odometry is not None}
    links = [link for link in links if link.pose is not None and link.query in tracked and link.match in tracked]
    metric = [link for link in links if link.kind is PoseKind.METRIC]
    scale_drifts = any(session.monocular for session in sessions.values()) or 2 * len(metric) < len(links)
    group, links = (_Similar(gtsam), links) if scale_drifts else (_Rigid(gtsam), metric)
    if not tracked:
        return placed
    start, trusted, origins = gtsam.Values(), [], set()
    for key in tracked:
        start.insert(key, value := group.value(placed[key].pose))
        if placed[key].origin not in origins:
            origins.add(placed[key].origin)
            trusted.append(group.prior(key, value, gtsam.noiseModel.Isotropic.Sigma(group.size, 1e-6)))
    if not scale_drifts:
        trusted += _gravity_factors(gtsam, list(tracked.values()), sessions)
    steps, loops = list(motions(keyframes)), [_loop_factor(group, link) for link in links]
    # Loops have passed every other check. If many of them do not fit, the odometry is worse than its model.
    best = None
    for slack in _ODOMETRY_SLACKS:
        attempt = _solve(gtsam, trusted + [_step_factor(group, step, slack) for step in steps], loops, start)
        if best is None or attempt[1] > best[1]:
            best = attempt
        if best[1] >= _LEAST_KEPT_SHARE * len(loops):
            break
    assert best is not None
    return placed | {key: Placement(group.matrix(best[0], key), placed[key].origin) for key in tracked}


def _solve(gtsam: Any, trusted: list[Any], loops: list[Any], start: Any) -> tuple[Any, int]:
    """The poses, and the number of loops kept."""
    graph = gtsam.NonlinearFactorGraph()
    for factor in trusted + loops:
        graph.add(factor)
    if not loops:
        return gtsam.LevenbergMarquardtOptimizer(graph, start).optimize(), 0
    parameters = gtsam.GncLMParams()
    parameters.setKnownInliers(list(range(len(trusted))))
    parameters.setLambdaStep(2.0)
    optimiser = gtsam.GncLMOptimizer(graph, start, parameters)
    optimiser.setInlierCostThresholdsAtProbability(_INLIER_PROBABILITY)
    values = optimiser.optimize()
    return values, int(np.count_nonzero(optimiser.getWeights()[len(trusted) :] > 0.5))


def _step_factor(group: _Rigid, step: Motion, slack: float) -> Any:
    sigmas = np.append(step.sigmas[_ROTATION_FIRST], _SCALE_SIGMA_PER_STEP)[: group.size] * slack
    return group.between(
        step.earlier, step.later, group.value(step.pose), group.gtsam.noiseModel.Diagonal.Sigmas(sigmas)
    )


def _loop_factor(group: _Rigid, link: Link) -> Any:
    assert link.pose is not None and link.covariance is not None
    covariance = np.diag([_LOOP_RADIANS**2] * 3 + [0.0] * 3 + [link.scale_sigma**2 + _SCALE_SIGMA_PER_STEP**2])
    in_query_units = np.array([1.0] * 3 + [1 / link.scale] * 3) * _LOOP_SIGMA_FACTOR
    covariance[:6, :6] += link.covariance[_ROTATION_FIRST][:, _ROTATION_FIRST] * np.outer(
        in_query_units, in_query_units
    )
    noise = group.gtsam.noiseModel.Gaussian.Covariance(covariance[: group.size, : group.size].copy())
    return group.between(link.match, link.query, group.value(scaled(link.pose, link.scale)), noise)


def _gravity_factors(gtsam: Any, keyframes: Sequence[Keyframe], sessions: Mapping[int, Session]) -> list[Any]:
    """Odometry that knows gravity keeps the corrected map level."""
    ups = {sessions[keyframe.session].up for keyframe in keyframes}
    if len(ups) != 1 or None in ups:
        return []
    up, noise = np.array(ups.pop()), gtsam.noiseModel.Isotropic.Sigma(2, _GRAVITY_RADIANS)
    return [
        gtsam.AttitudeFactorPose3(
            keyframe.key, gtsam.Unit3(up), noise, gtsam.Unit3(up @ keyframe.odometry.pose[:3, :3])
        )
        for keyframe in keyframes
        if keyframe.odometry is not None
    ]
