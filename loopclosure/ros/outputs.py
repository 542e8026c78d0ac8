"""What the node publishes. The message classes of ROS 1 and ROS 2 have the same fields."""

import logging
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from loopclosure.camera.rigid import quaternion_of
from loopclosure.config.ros import RosConfig
from loopclosure.errors import MissingExtraError
from loopclosure.results import Loop, PoseKind
from loopclosure.ros.client import NODE_NAME, Client, message_type
from loopclosure.sources.messages import stamp_of

logger = logging.getLogger(__name__)

UNKNOWN_VARIANCE = 1e12
_TOPICS = {
    "~/loops": ("nav_msgs/Odometry", False),
    "~/body_loops": ("nav_msgs/Odometry", False),
    "~/loop_details": ("diagnostic_msgs/DiagnosticStatus", False),
    "~/pose": ("geometry_msgs/PoseStamped", False),
    "~/odometry": ("nav_msgs/Odometry", False),
    "~/path": ("nav_msgs/Path", True),
    "~/correction": ("geometry_msgs/TransformStamped", True),
    "~/place": ("std_msgs/String", True),
    "~/markers": ("visualization_msgs/MarkerArray", True),
    "/diagnostics": ("diagnostic_msgs/DiagnosticArray", False),
}
MAX_PATH_POSES = 5000
_LINE_WIDTH = 0.04


def covariance_of(kind: PoseKind | None, pose: np.ndarray, information: np.ndarray | None) -> np.ndarray:
    """Along the parent frame's axes, as ROS wants it. What the loop does not measure gets a huge variance."""
    covariance = UNKNOWN_VARIANCE * np.eye(6)
    if information is not None:
        turn = np.kron(np.eye(2), pose[:3, :3])
        known = slice(0 if kind == PoseKind.METRIC else 3, 6)
        covariance[known, known] = (turn @ np.linalg.pinv(information, hermitian=True) @ turn.T)[known, known]
    return covariance


class Outputs:
    def __init__(self, client: Client, config: RosConfig, has_odometry: bool) -> None:
        self._client, self._config = client, config
        self._send = {topic: client.publisher(topic, *traits) for topic, traits in _TOPICS.items()}
        if config.publish_tf and has_odometry:
            try:
                self._send["/tf"] = client.publisher("/tf", "tf2_msgs/TFMessage")
            except MissingExtraError as error:
                logger.warning("the correction is not published on /tf, since %s", error)

    def loop(self, loop: Loop, session: int) -> None:
        details = {
            "query_session": session,
            "query_stamp_ns": loop.query_stamp_ns,
            "match_session": loop.match_session,
            "match_stamp_ns": loop.match_stamp_ns or 0,
            "pose_kind": loop.pose_kind or "none",
            "scale": loop.scale or 1.0,
            "score": loop.score,
            "probability": loop.probability,
            "inliers": len(loop.inliers),
            "confirmed_by": loop.confirmed_by,
        }
        self._send["~/loop_details"](_status("loop", "OK", str(details["pose_kind"]), details))
        self._send["~/loops"](self._constraint(loop, session, loop.pose, loop.information))
        if loop.body_pose is not None:
            self._send["~/body_loops"](self._constraint(loop, session, loop.body_pose, loop.body_information))

    def pose(self, pose: np.ndarray, stamp_ns: int) -> None:
        self._send["~/pose"](self._pose(pose, stamp_ns))

    def odometry(self, given: Any, pose: np.ndarray, turn: np.ndarray) -> None:
        """The message `given`, moved to `pose` in the map. `turn` takes its fixed frame's axes to the map's."""
        message = self._stamped("nav_msgs/Odometry", stamp_of(given), self._config.map_frame)
        if getattr(given, "child_frame_id", "") not in ("", given.header.frame_id):  # VINS calls its body "world".
            message.child_frame_id = given.child_frame_id
        _fill(message.pose.pose.position, message.pose.pose.orientation, pose)
        if hasattr(given, "twist"):
            message.twist = given.twist
        if np.any(covariance := getattr(getattr(given, "pose", None), "covariance", 0)):
            both = np.kron(np.eye(2), turn)
            message.pose.covariance = (both @ np.reshape(covariance, (6, 6)) @ both.T).ravel().tolist()
        self._send["~/odometry"](message)

    def path(self, stamps_ns: Sequence[int | None], poses: np.ndarray) -> None:
        """A long path is thinned evenly, and keeps both ends."""
        chosen = np.linspace(0, len(poses) - 1, min(len(poses), MAX_PATH_POSES)).round().astype(int).tolist()
        message = self._stamped("nav_msgs/Path", stamps_ns[-1] or 0, self._config.map_frame)
        message.poses = [self._pose(poses[index], stamps_ns[index] or 0) for index in chosen]
        self._send["~/path"](message)

    def correction(self, correction: np.ndarray, odometry_frame: str, stamp_ns: int) -> None:
        self._send["~/correction"](self._transform(correction, odometry_frame, stamp_ns))

    def tf(self, correction: np.ndarray, odometry_frame: str, stamp_ns: int) -> None:
        if "/tf" in self._send and odometry_frame != self._config.map_frame:
            transform = self._transform(correction, odometry_frame, stamp_ns + round(self._config.tf_lead * 1e9))
            self._send["/tf"](message_type("tf2_msgs/TFMessage")(transforms=[transform]))

    def place(self, text: str) -> None:
        self._send["~/place"](message_type("std_msgs/String")(data=text))

    def markers(self, route: np.ndarray, loop_ends: np.ndarray, place: str) -> None:
        """`route` and `loop_ends` are (n, 3) points in the map; the latter has two for each loop."""
        marker, point = message_type("visualization_msgs/Marker"), message_type("geometry_msgs/Point")
        markers = []
        for name, shape, points, colour, is_drawable in (
            ("trajectory", marker.LINE_STRIP, route, (0.2, 0.5, 1.0), len(route) > 1),
            ("loops", marker.LINE_LIST, loop_ends, (1.0, 0.3, 0.1), len(loop_ends) > 0),
            ("place", marker.TEXT_VIEW_FACING, route[:0], (1.0, 1.0, 1.0), bool(place)),
        ):
            one = self._stamped("visualization_msgs/Marker", 0, self._config.map_frame)
            one.ns, one.type, one.action = name, shape, marker.ADD if is_drawable else marker.DELETE
            one.color.r, one.color.g, one.color.b, one.color.a = *colour, 1.0
            one.pose.orientation.w = 1.0
            one.points = [point(x=x, y=y, z=z) for x, y, z in points.tolist()]
            if shape == marker.TEXT_VIEW_FACING:
                one.text, one.scale.z = place, 0.4
                one.pose.position.x, one.pose.position.y, one.pose.position.z = route[-1].tolist()
            else:
                one.scale.x = _LINE_WIDTH
            markers.append(one)
        self._send["~/markers"](message_type("visualization_msgs/MarkerArray")(markers=markers))

    def diagnostics(self, problem: str | None, values: Mapping[str, object]) -> None:
        message = self._stamped("diagnostic_msgs/DiagnosticArray", self._client.now_ns(), "")
        message.status = [_status(NODE_NAME, "WARN" if problem else "OK", problem or "running", values)]
        self._send["/diagnostics"](message)

    def _stamped(self, kind: str, stamp_ns: int, frame: str) -> Any:
        message = message_type(kind)()
        message.header.stamp, message.header.frame_id = self._client.stamp(stamp_ns), frame
        return message

    def _pose(self, pose: np.ndarray, stamp_ns: int) -> Any:
        message = self._stamped("geometry_msgs/PoseStamped", stamp_ns, self._config.map_frame)
        _fill(message.pose.position, message.pose.orientation, pose)
        return message

    def _constraint(self, loop: Loop, session: int, pose: np.ndarray | None, information: np.ndarray | None) -> Any:
        query_ns, pose = loop.query_stamp_ns or 0, np.eye(4) if pose is None else pose
        message = self._stamped(
            "nav_msgs/Odometry", query_ns, f"keyframe/{loop.match_session}/{loop.match_stamp_ns or 0}"
        )
        message.child_frame_id = f"keyframe/{session}/{query_ns}"
        _fill(message.pose.pose.position, message.pose.pose.orientation, pose)
        message.pose.covariance = covariance_of(loop.pose_kind, pose, information).ravel().tolist()
        return message

    def _transform(self, correction: np.ndarray, odometry_frame: str, stamp_ns: int) -> Any:
        message = self._stamped("geometry_msgs/TransformStamped", stamp_ns, self._config.map_frame)
        message.child_frame_id = odometry_frame
        _fill(message.transform.translation, message.transform.rotation, correction)
        return message


def _fill(position: Any, orientation: Any, pose: np.ndarray) -> None:
    position.x, position.y, position.z = pose[:3, 3].tolist()
    orientation.x, orientation.y, orientation.z, orientation.w = quaternion_of(pose).tolist()


def _status(name: str, level: str, text: str, values: Mapping[str, object]) -> Any:
    status, entry = message_type("diagnostic_msgs/DiagnosticStatus"), message_type("diagnostic_msgs/KeyValue")
    entries = [entry(key=key, value=str(value)) for key, value in values.items()]
    return status(level=getattr(status, level), name=name, message=text, values=entries)
