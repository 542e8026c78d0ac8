"""One accepted match as a loop with its pose, before odometry has judged it."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from loopclosure.config import Config
from loopclosure.config.mapping import OdometryConfig
from loopclosure.graph.anchoring import Placement, placed_by
from loopclosure.graph.checks import LoopConstraint, bounded_constraint
from loopclosure.graph.uncertainty import UncertainPose
from loopclosure.map import CameraView, KeyframeMap
from loopclosure.poses.geometry import Geometry, measure
from loopclosure.results import Check, Loop
from loopclosure.store import Keyframe, Link
from loopclosure.verification.match import Match


class Closure(NamedTuple):
    """A loop for the caller and for the map. `placement` is where it puts the query."""

    loop: Loop
    link: Link
    query: Keyframe
    match: Keyframe
    placement: Placement | None
    geometry: Geometry
    monocular: bool

    def constraint(self, bounds: OdometryConfig, usual_distance: float | None = None) -> LoopConstraint | None:
        """What odometry can test, if it is to. `usual_distance` is the scene's, for a loop that measured none."""
        if not bounds.check or self.query.odometry is None or self.match.odometry is None:
            return None
        geometry, relative = self.geometry, UncertainPose(self.geometry.body_pose.copy(), self.geometry.body_covariance)
        bounded = bounded_constraint(self.link, relative, geometry.scene_distance, self.monocular, bounds)
        if self.monocular or (distance := geometry.scene_distance or usual_distance) is None:
            return bounded
        if geometry.overlap is not None:
            relative = geometry.overlap.at(distance).between_bodies(*geometry.mounts)
        elif geometry.estimate is None:
            return bounded
        return bounded._replace(relative=relative, distance=distance)


def geometry_of(
    map: KeyframeMap, config: Config, query: CameraView, match: CameraView, sighting: Match, trust_scale: bool = False
) -> Geometry:
    ours, theirs = (map.sessions[end.keyframe.session] for end in (query, match))
    if ours.rig is None or theirs.rig is None:
        return Geometry(
            failed=(Check("pose: calibrated cameras", (ours.rig is not None) + (theirs.rig is not None), 2),)
        )
    # A calibration that names no image size still fits only one.
    resized = query.view.features.image_size != match.view.features.image_size
    fitting = 1 if resized and ours.rig[query.camera] == theirs.rig[match.camera] else 2
    if (fitting := min(fitting, ours.has_true_intrinsics + theirs.has_true_intrinsics)) < 2:
        return Geometry(failed=(Check("pose: images that fit their calibration", fitting, 2),))
    settings = config.pose.model_copy(update={"monocular": (ours.monocular or theirs.monocular) and not trust_scale})
    return measure(map, query, match, _pairs(query, match, sighting), settings)


def _pairs(query: CameraView, match: CameraView, sighting: Match) -> np.ndarray:
    return np.stack([query.view.original(sighting.pairs[:, 0]), match.view.original(sighting.pairs[:, 1])], 1)


def propose(
    map: KeyframeMap, config: Config, query: CameraView, match: CameraView, sighting: Match, geometry: Geometry
) -> Closure:
    monocular = any(map.sessions[end.keyframe.session].monocular for end in (query, match))
    loop, link = _loop_and_link(query, match, sighting, geometry)
    placement = placed_by(link, match.keyframe)
    if monocular and query.keyframe.odometry is None and query.view.ranges is None and match.keyframe.pose is not None:
        # A lone image has no scale to compare, but the map's points still say where it is.
        located = geometry_of(map, config, query, match, sighting, trust_scale=True)
        placement = placed_by(_loop_and_link(query, match, sighting, located)[1], match.keyframe)
    return Closure(loop, link, query.keyframe, match.keyframe, placement, geometry, monocular)


def _loop_and_link(query: CameraView, match: CameraView, sighting: Match, geometry: Geometry) -> tuple[Loop, Link]:
    estimate, confirmed_by = geometry.estimate, sighting.confirmed_by
    pairs = _pairs(query, match, sighting)[slice(None) if estimate is None else estimate.inliers]
    loop = Loop(
        query.keyframe.id,
        match.keyframe.id,
        match.keyframe.session,
        sighting.score,
        pairs,
        query.keyframe.stamp_ns,
        match.keyframe.stamp_ns,
        query_points=query.view.features.points[pairs[:, 0]],
        match_points=match.view.features.points[pairs[:, 1]],
        query_camera=query.camera,
        match_camera=match.camera,
        confirmed_by=confirmed_by,
        probability=sighting.probability,
        checks=geometry.failed,
    )
    link = Link(query.keyframe.key, match.keyframe.key, sighting.score, len(pairs), confirmed_by, geometry.kind)
    link = link._replace(query_camera=query.camera, match_camera=match.camera, probability=sighting.probability)
    if estimate is None:
        return loop, link
    loop = replace(loop, pose_kind=estimate.kind, pose=estimate.pose, information=estimate.information)
    if not geometry.has_translation:
        return loop, link
    pose, covariance = geometry.body_pose, geometry.body_covariance
    information = np.linalg.inv(covariance)
    return (
        replace(loop, scale=estimate.scale, body_pose=pose, body_information=(information + information.T) / 2),
        link._replace(pose=pose, covariance=covariance, scale=estimate.scale, scale_sigma=estimate.scale_sigma),
    )
