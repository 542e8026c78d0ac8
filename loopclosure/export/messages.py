"""A map as the standard messages that Foxglove and RViz draw."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from loopclosure.camera.pose_algebra import pose_of, unscaled
from loopclosure.config import Config
from loopclosure.export.points import map_points
from loopclosure.map import KeyframeMap
from loopclosure.map.naming import stored_places
from loopclosure.places.goals import mapped_place
from loopclosure.results import UNKNOWN
from loopclosure.sources.bags.writing import Publication, header_message, new_message, pose_message, transform_message
from loopclosure.store import Keyframe

_MOST_POINTS = 2_000_000  # About what a viewer still draws smoothly.
_SECOND, _LATEST_NS = 10**9, 2**31 * 10**9  # A header's seconds are an int32.
_LINE_LIST, _TEXT, _SPHERE, _FLOAT32 = 5, 9, 2, 7  # As Marker and PointField number them.
_LOOP_COLOURS = {"with a pose": (1.0, 0.3, 0.1), "without a pose": (1.0, 0.8, 0.2)}
_PLACE_COLOUR = 0.2, 0.8, 0.4
_LINE_SHARE, _TEXT_SHARE = 0.002, 0.02  # Of the trajectory's extent, so that a desk and a city both look right.


def map_messages(map: KeyframeMap, keyframes: Mapping[int, Keyframe]) -> Iterator[Publication]:
    """`keyframes` have poses, and go by key. All but tf comes once, at the start."""
    stamps = dict(zip(keyframes, _playing_times(each.stamp_ns for each in keyframes.values()), strict=True))
    poses = {key: unscaled(each.pose)[0] for key, each in keyframes.items() if each.pose is not None}
    parts = defaultdict(list)
    for keyframe in keyframes.values():
        parts[keyframe.origin].append(keyframe)
    start, frames = min(stamps.values()), {origin: f"map_{origin}" for origin in parts}
    frames[next(iter(parts))] = "map"
    most_per_view = -(-_MOST_POINTS // sum(keyframe.cameras for keyframe in keyframes.values()))
    links, places = list(map.store.links()), stored_places(map.store, Config()).members()
    for origin, members in parts.items():
        own = {keyframe.key: poses[keyframe.key] for keyframe in members}
        header = header_message(start, frames[origin])
        extent = float(np.linalg.norm(np.ptp([pose[:3, 3] for pose in own.values()], axis=0))) or 1.0
        topics = {
            f"path/session_{session}": _path(
                header, [(stamps[each.key], own[each.key]) for each in members if each.session == session]
            )
            for session in sorted({keyframe.session for keyframe in members})
        }
        ends: dict[str, list[np.ndarray]] = {name: [] for name in _LOOP_COLOURS}
        for link in links:
            if link.query in own and link.match in own:
                ends["without a pose" if link.pose is None else "with a pose"] += own[link.match], own[link.query]
        topics["loops"] = _loops(header, ends, extent)
        goals = [
            (place.text, mapped_place(place, inside, map.store, map.sessions).body_pose)
            for place, keys in places.items()
            if place.text not in ("", UNKNOWN) and (inside := [key for key in keys if key in own])
        ]
        topics["places"] = _places(header, goals, extent)
        topics["points"] = _cloud(header, map_points(map, members, most_per_view))
        for name, message in topics.items():
            yield Publication(start, f"/{frames[origin]}/{name}", message, is_latched=True)
    for key, keyframe in keyframes.items():
        session = map.sessions[keyframe.session]
        transforms = [transform_message(stamps[key], frames[keyframe.origin], "body", poses[key])]
        for camera in range(keyframe.cameras):
            transforms.append(transform_message(stamps[key], "body", f"camera_{camera}", session.body_T_camera(camera)))
        yield Publication(stamps[key], "/tf", new_message("tf2_msgs/TFMessage", transforms))


def _playing_times(stamps_ns: Iterable[int | None]) -> Iterator[int]:
    """The stamps, shifted to follow on by a second wherever one is missing, goes back, or does not fit a header."""
    latest, shift = 0, 0  # Time zero would mean "the latest" to tf.
    for stamp_ns in stamps_ns:
        if stamp_ns is not None and not latest < stamp_ns + shift < _LATEST_NS:
            shift = latest + _SECOND - stamp_ns
        latest = latest + _SECOND if stamp_ns is None else stamp_ns + shift
        yield latest


def _path(header: Any, poses: Iterable[tuple[int, np.ndarray]]) -> Any:
    stamped = [
        new_message("geometry_msgs/PoseStamped", header_message(stamp_ns, header.frame_id), pose_message(pose))
        for stamp_ns, pose in poses
    ]
    return new_message("nav_msgs/Path", header, stamped)


def _loops(header: Any, ends: Mapping[str, Sequence[np.ndarray]], extent: float) -> Any:
    markers = []
    for name, poses in ends.items():
        if poses:
            markers.append(_marker(header, name, 0, _LINE_LIST, _LINE_SHARE * extent, _LOOP_COLOURS[name]))
            markers[-1].points = [new_message("geometry_msgs/Point", *pose[:3, 3].tolist()) for pose in poses]
    return new_message("visualization_msgs/MarkerArray", markers)


def _places(header: Any, goals: Iterable[tuple[str, Any]], extent: float) -> Any:
    markers: list[Any] = []
    for id, (text, pose) in enumerate(goals):
        dot = _marker(header, "positions", id, _SPHERE, _TEXT_SHARE * extent / 4, _PLACE_COLOUR)
        label = _marker(header, "names", id, _TEXT, _TEXT_SHARE * extent, _PLACE_COLOUR)
        dot.pose, label.pose, label.text = pose_message(pose), pose_message(pose_of(np.eye(3), pose[:3, 3])), text
        markers += dot, label
    return new_message("visualization_msgs/MarkerArray", markers)


def _marker(header: Any, namespace: str, id: int, shape: int, size: float, colour: Sequence[float]) -> Any:
    nothing, nowhere = np.empty(0, np.uint8), header_message(0, "")
    return new_message(
        "visualization_msgs/Marker",
        header=header,
        ns=namespace,
        id=id,
        type=shape,
        action=0,
        pose=pose_message(np.eye(4)),
        # RViz warns of a size along an axis that the shape does not use.
        scale=new_message(
            "geometry_msgs/Vector3", size * (shape != _TEXT), size * (shape == _SPHERE), size * (shape != _LINE_LIST)
        ),
        color=new_message("std_msgs/ColorRGBA", *colour, 1.0),
        lifetime=new_message("builtin_interfaces/Duration", 0, 0),
        frame_locked=False,
        points=[],
        colors=[],
        texture_resource="",
        texture=new_message("sensor_msgs/CompressedImage", nowhere, "", nothing),
        uv_coordinates=[],
        text="",
        mesh_resource="",
        mesh_file=new_message("visualization_msgs/MeshFile", "", nothing),
        mesh_use_embedded_materials=False,
    )


def _cloud(header: Any, points: np.ndarray) -> Any:
    fields = [new_message("sensor_msgs/PointField", name, 4 * axis, _FLOAT32, 1) for axis, name in enumerate("xyz")]
    data = points.astype("<f4").view(np.uint8).ravel()
    return new_message("sensor_msgs/PointCloud2", header, 1, len(points), fields, False, 12, len(data), data, True)
