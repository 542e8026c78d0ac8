"""The pose between two views of a map, with the distances that were measured or that odometry can give."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from loopclosure.camera import Rig
from loopclosure.camera.pose_algebra import adjoint, distance_between, scaled, unscaled
from loopclosure.camera.rigid import inverse
from loopclosure.config.mapping import PoseConfig
from loopclosure.detector.memory import Memory, Seen
from loopclosure.features import Features
from loopclosure.results import PoseKind
from loopclosure.store import Keyframe, Ranges
from loopclosure.verification.matching import match_views
from loopclosure.verification.pose import Estimate, estimate_pose, ranging, rays_of, scene_distance
from loopclosure.verification.pose.fitting import Problem
from loopclosure.verification.pose.rays import RANGE
from loopclosure.verification.pose.subpixel import align_patches
from loopclosure.verification.view import View

_FARTHEST_NEIGHBOUR = 16  # Keyframes.
_WIDENING = 3.0
_ATTEMPTS = 3
_GOOD_SCALE_SIGMA = 0.05


class Geometry(NamedTuple):
    """`estimate` is between the cameras; the pose and covariance say the same of the bodies."""

    estimate: Estimate | None = None
    scene_distance: float | None = None
    body_pose: np.ndarray = np.eye(4)
    body_covariance: np.ndarray = np.eye(6)

    @property
    def kind(self) -> PoseKind | None:
        return None if self.estimate is None else self.estimate.kind

    @property
    def has_translation(self) -> bool:
        return self.kind in (PoseKind.METRIC, PoseKind.SIMILARITY)


def body_T_camera(rig: Rig, camera: int) -> np.ndarray:
    """Without a `body_T_camera`, the body is the first camera."""
    return rig.first_T_cameras[camera] if rig.body_T_camera is None else rig.body_T_camera @ rig.first_T_cameras[camera]


def measure(
    memory: Memory, query: Seen, match: Seen, rigs: tuple[Rig, Rig], pairs: np.ndarray, config: PoseConfig
) -> Geometry:
    """`pairs` index the two shots' features."""
    ends = query, match
    rays = [rays_of(rigs[side][end.camera], end.shot.features, pairs[:, side]) for side, end in enumerate(ends)]
    sigmas = [0.0, 0.0]
    for side in (1, 0):
        ranges = ends[side].shot.ranges
        if ranges is None and (config.monocular or ends[1 - side].shot.ranges is None):
            ranges = _triangulated(memory, ends[side], rigs[side])
        if ranges is not None:
            rays[side][:, RANGE], sigmas[side] = ranges.values[pairs[:, side]], ranges.scale_sigma
    estimate = estimate_pose(rays[0], rays[1], (sigmas[0], sigmas[1]), config)
    geometry = Geometry(estimate, scene_distance(rays[1]) or scene_distance(rays[0]))
    if estimate is None:
        return geometry
    query_mount, match_mount = (body_T_camera(rig, end.camera) for rig, end in zip(rigs, ends, strict=True))
    pose = unscaled(match_mount @ scaled(estimate.pose, estimate.scale) @ inverse(query_mount))[0]
    carry = adjoint(query_mount)
    if not geometry.has_translation:
        pose[:3, 3] = 0
    return geometry._replace(body_pose=pose, body_covariance=carry @ estimate.covariance @ carry.T)


def _triangulated(memory: Memory, seen: Seen, rig: Rig) -> Ranges | None:
    """Distances from the neighbouring keyframe that gives the best of them."""
    if (reading := seen.keyframe.reading) is None:
        return None
    camera, mount, best = rig[seen.camera], body_T_camera(rig, seen.camera), None
    for _, neighbour in zip(range(_ATTEMPTS), _neighbours(memory, seen), strict=False):
        assert neighbour.reading is not None
        other = memory.seen(neighbour, seen.camera)
        pairs = match_views(seen.view, other.view)
        chosen = seen.shot.original(pairs[:, 0])
        measured = ranging.from_motion(
            rays_of(camera, seen.shot.features, chosen),
            rays_of(camera, other.view.features, pairs[:, 1]),
            inverse(reading.pose @ mount) @ neighbour.reading.pose @ mount,
            chosen,
            len(seen.shot.features),
        )
        if measured is not None and (best is None or measured[1] < best.scale_sigma):
            best = Ranges(*measured)
            if best.scale_sigma <= _GOOD_SCALE_SIGMA:
                break
    return best


def _neighbours(memory: Memory, seen: Seen) -> Iterator[Keyframe]:
    """Keyframes of the same odometry segment, from either side in turn, with ever longer baselines."""
    reading, store = seen.keyframe.reading, memory.store
    assert reading is not None
    ends: list[Keyframe | None] = [seen.keyframe, seen.keyframe]
    least = [0.0, 0.0]
    for _ in range(_FARTHEST_NEIGHBOUR):
        for side, step in enumerate((store.before, store.after)):
            ends[side] = other = None if (end := ends[side]) is None else step(end)
            if other is None or other.reading is None or other.cameras <= seen.camera:
                continue
            baseline = distance_between(reading.pose, other.reading.pose)
            if other.reading.segment == reading.segment and baseline > least[side]:
                least[side] = baseline * _WIDENING
                yield other


def warm_up_poses(rig: Rig) -> None:
    """Compile or load every kernel that a pose needs."""
    rays = np.array([[0.0, 0.0, 1.0, 1.0, 1.0, 1.0]])
    problem = Problem(rays, rays)
    problem.covariance(problem.fit(np.eye(4), 0))
    view = View(Features(np.zeros((2, 2)), np.zeros((2, 32), np.uint8), (1, 1)))
    match_views(view, view)
    if len(rig) > 1:
        image = np.zeros((1, 1), np.uint8)
        align_patches(image, image, np.zeros((0, 2)), np.zeros((0, 2)), np.zeros(0))
