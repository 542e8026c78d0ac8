"""The features whose distance is known, as points in the map."""

from collections.abc import Sequence

import numpy as np

from loopclosure.map import KeyframeMap
from loopclosure.poses.geometry import triangulated
from loopclosure.store import Keyframe
from loopclosure.verification.pose.rays import bearings

_LEAST_PRECISION = 10.0  # A distance over its standard deviation.


def map_points(map: KeyframeMap, keyframes: Sequence[Keyframe], most_per_view: int) -> np.ndarray:
    """float32 (n, 3). A view that has too many gives an even sample."""
    clouds = [np.empty((0, 3), np.float32)]
    for keyframe in keyframes:
        for camera in range(keyframe.cameras):
            points = _view_points(map, keyframe, camera)
            count = min(len(points), most_per_view)
            clouds.append(points[np.linspace(0, len(points), count, endpoint=False, dtype=int)].astype(np.float32))
    return np.concatenate(clouds)


def _view_points(map: KeyframeMap, keyframe: Keyframe, camera: int) -> np.ndarray:
    """From the stored distances or, without any, by triangulating along the odometry."""
    session, seen = map.sessions[keyframe.session], map.view_of(keyframe, camera)
    if session.rig is None or keyframe.pose is None:
        return np.empty((0, 3))
    features, ranges, kept = seen.view[:3]
    unit = 1.0 if ranges is None else session.range_scale
    ranges = ranges or triangulated(map, seen, session)
    if ranges is None:
        return np.empty((0, 3))
    nearness, certainty = ranges.values.T
    known = (nearness * certainty > _LEAST_PRECISION) & (True if kept is None else kept)
    rays = bearings(session.rig[camera], features.points, features.image_size)[known]
    pose = keyframe.pose @ session.body_T_camera(camera)
    return rays * (unit / nearness[known, None]) @ pose[:3, :3].T + pose[:3, 3]
