"""The pose between two views of a map, with the distances that were measured or that odometry can give."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from loopclosure.camera.pose_algebra import distance_between, scaled, unscaled
from loopclosure.camera.rigid import inverse
from loopclosure.config.mapping import PoseConfig
from loopclosure.graph.uncertainty import UncertainPose
from loopclosure.map import CameraView, KeyframeMap
from loopclosure.poses.overlap import Overlap, overlap_of
from loopclosure.results import Check, PoseKind
from loopclosure.store import Keyframe, Ranges, Session
from loopclosure.verification.matching import match_views
from loopclosure.verification.pose import Estimate, estimate_pose, ranging, rays_of, scene_distance
from loopclosure.verification.pose.rays import RANGE

_FARTHEST_NEIGHBOUR = 24  # Keyframes.
_ATTEMPTS, _WIDENING = 3, 3.5
_BARELY_MOVED_SHARE = 0.45  # Of the features, still matched.
_GOOD_SCALE_SIGMA = 0.1


class Geometry(NamedTuple):
    """`estimate` is between the cameras; the pose and covariance say the same of the bodies, on which `mounts` puts the
    match's camera and the query's. `overlap` stands in where there is no metric pose, and `failed` says why."""

    estimate: Estimate | None = None
    scene_distance: float | None = None
    body_pose: np.ndarray = np.eye(4)
    body_covariance: np.ndarray = np.eye(6)
    mounts: tuple[np.ndarray, np.ndarray] = np.eye(4), np.eye(4)
    overlap: Overlap | None = None
    failed: tuple[Check, ...] = ()

    @property
    def kind(self) -> PoseKind | None:
        return None if self.estimate is None else self.estimate.kind

    @property
    def has_translation(self) -> bool:
        return self.kind in (PoseKind.METRIC, PoseKind.SIMILARITY)


def measure(map: KeyframeMap, query: CameraView, match: CameraView, pairs: np.ndarray, config: PoseConfig) -> Geometry:
    """`pairs` index the two views' features. Both sessions have a rig."""
    ends, sessions = (query, match), [map.sessions[end.keyframe.session] for end in (query, match)]
    rays, sigmas, failed = [], [0.0, 0.0], list[Check]()
    for side, (end, session) in enumerate(zip(ends, sessions, strict=True)):
        assert session.rig is not None
        rays.append(rays_of(session.rig[end.camera], end.view.features, pairs[:, side]))
    for side in (1, 0) if len(pairs) else ():
        ranges, unit = ends[side].view.ranges, sessions[side].range_scale
        if ranges is None and ends[side].keyframe.odometry and (config.monocular or ends[1 - side].view.ranges is None):
            ranges, unit = triangulated(map, ends[side], sessions[side]), 1.0
        if ranges is not None:
            rays[side][:, RANGE], sigmas[side] = ranges.values[pairs[:, side]] * (1 / unit, unit), ranges.scale_sigma
    estimate = estimate_pose(rays[0], rays[1], (sigmas[0], sigmas[1]), config, failed)
    mounts = sessions[1].body_T_camera(match.camera), sessions[0].body_T_camera(query.camera)
    overlap = None if estimate and estimate.kind is PoseKind.METRIC else overlap_of(rays[0], rays[1], estimate)
    distance = scene_distance(rays[1]) or scene_distance(rays[0])
    geometry = Geometry(estimate, distance, mounts=mounts, overlap=overlap, failed=tuple(failed))
    if estimate is None:
        return geometry
    similarity, covariance = UncertainPose(scaled(estimate.pose, estimate.scale), estimate.covariance).between_bodies(
        *mounts
    )
    pose = unscaled(similarity)[0]
    if not geometry.has_translation:
        pose[:3, 3] = 0
    return geometry._replace(body_pose=pose, body_covariance=covariance)


def triangulated(map: KeyframeMap, seen: CameraView, session: Session) -> Ranges | None:
    """Distances from the previous keyframe and, if those are poor, from one with a longer baseline."""
    store, best, least = map.store, None, 0.0
    for attempt in range(_ATTEMPTS):
        steps = (store.after, store.before) if attempt % 2 else (store.before, store.after)
        if (found := next(filter(None, (_neighbour(seen, step, least) for step in steps)), None)) is None:
            break
        other = map.view_of(found[0], seen.camera)
        pairs = match_views(seen.indexed, other.indexed)
        ranges = _ranges_from(seen, other, pairs, session)
        if ranges is not None and (best is None or ranges.scale_sigma < best.scale_sigma):
            best = ranges
        barely_moved = len(pairs) > _BARELY_MOVED_SHARE * len(seen.indexed)
        if (best is not None and best.scale_sigma <= _GOOD_SCALE_SIGMA) or (attempt and not barely_moved):
            break
        least = found[1] * (_WIDENING if barely_moved else 1.0)
    return best


def _neighbour(
    seen: CameraView, step: Callable[[Keyframe], Keyframe | None], least: float
) -> tuple[Keyframe, float] | None:
    """The first keyframe of the same odometry segment that is more than `least` away, and how far."""
    own, other = seen.keyframe.odometry, step(seen.keyframe)
    for _ in range(_FARTHEST_NEIGHBOUR):
        if own is None or other is None:
            break
        reading = other.odometry if other.cameras > seen.camera else None
        if (
            reading
            and reading.segment == own.segment
            and (baseline := distance_between(own.pose, reading.pose)) > least
        ):
            return other, baseline
        other = step(other)
    return None


def _ranges_from(seen: CameraView, other: CameraView, pairs: np.ndarray, session: Session) -> Ranges | None:
    assert seen.keyframe.odometry is not None and other.keyframe.odometry is not None and session.rig is not None
    camera, mount = session.rig[seen.camera], session.body_T_camera(seen.camera)
    chosen = seen.view.original(pairs[:, 0])
    measured = ranging.from_motion(
        rays_of(camera, seen.view.features, chosen),
        rays_of(camera, other.indexed.features, pairs[:, 1]),
        inverse(seen.keyframe.odometry.pose @ mount) @ other.keyframe.odometry.pose @ mount,
        chosen,
        len(seen.view.features),
    )
    return None if measured is None else Ranges(*measured)
