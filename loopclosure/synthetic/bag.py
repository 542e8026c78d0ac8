"""A walk as a ROS 2 bag in one MCAP file, as a robot with an RGB-D camera and odometry would record it."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from mcap.writer import Writer
from rosbags.typesys import Stores, get_typestore

from loopclosure.camera import Pinhole
from loopclosure.camera.rigid import inverse, quaternion_of
from loopclosure.synthetic.paths import pose_at
from loopclosure.synthetic.recording import millimetres
from loopclosure.synthetic.walk import Walk

BODY_T_CAMERA = pose_at(0.1, 0, 0, height=0.2)
DRIFT = 2

_TYPES = get_typestore(Stores.ROS2_HUMBLE)
# Reliable and transient-local, as tf2 publishes it, so that `ros2 bag play` serves late subscribers too.
_LATCHED = """\
- history: 1
  depth: 1
  reliability: 1
  durability: 1
  deadline: {sec: 9223372036, nsec: 854775807}
  lifespan: {sec: 9223372036, nsec: 854775807}
  liveliness: 1
  liveliness_lease_duration: {sec: 9223372036, nsec: 854775807}
  avoid_ros_namespace_conventions: false
"""


def write_bag(walk: Walk, path: Path) -> None:
    """The walk's camera must be a pinhole."""
    with path.open("wb") as file:
        writer = Writer(file)
        writer.start("ros2", "loopclosure")
        channels: dict[str, int] = {}
        for stamp_ns, topic, message in _messages(walk):
            kind = message.__msgtype__
            if topic not in channels:
                schema = writer.register_schema(
                    kind, "ros2msg", _TYPES.generate_msgdef(kind, ros_version=2)[0].encode()
                )
                qos = {"offered_qos_profiles": _LATCHED if topic == "/tf_static" else ""}
                channels[topic] = writer.register_channel(topic, "cdr", schema, qos)
            writer.add_message(channels[topic], stamp_ns, bytes(_TYPES.serialize_cdr(message, kind)), stamp_ns)
        writer.finish()


def _messages(walk: Walk) -> Iterator[tuple[int, str, Any]]:
    assert isinstance(walk.camera, Pinhole)
    start = int(walk.stamps_ns[0])
    mount = _new("geometry_msgs/Transform", *_parts(BODY_T_CAMERA, "Vector3"))
    link = _new("geometry_msgs/TransformStamped", _header(start, "base_link"), "camera_optical", mount)
    yield start, "/tf_static", _new("tf2_msgs/TFMessage", [link])
    for index, (stamp_ns, odometry) in enumerate(zip(walk.stamps_ns.tolist(), walk.odometry(DRIFT), strict=True)):
        frame, header = walk.frame(index), _header(stamp_ns, "camera_optical")
        yield stamp_ns, "/odom", _odometry(stamp_ns, odometry @ inverse(BODY_T_CAMERA))
        yield stamp_ns, "/camera/camera_info", _camera_info(header, walk.camera)
        yield stamp_ns, "/camera/depth/image_raw", _image(header, "16UC1", millimetres(frame.depth).astype("<u2"))
        yield stamp_ns, "/camera/image_raw", _image(header, "mono8", frame.image)


def _new(kind: str, *fields: Any) -> Any:
    return _TYPES.types[kind.replace("/", "/msg/")](*fields)


def _header(stamp_ns: int, frame: str) -> Any:
    return _new("std_msgs/Header", _new("builtin_interfaces/Time", *divmod(stamp_ns, 10**9)), frame)


def _parts(pose: np.ndarray, position: str) -> tuple[Any, Any]:
    return _new(f"geometry_msgs/{position}", *pose[:3, 3]), _new("geometry_msgs/Quaternion", *quaternion_of(pose))


def _image(header: Any, encoding: str, pixels: np.ndarray) -> Any:
    return _new("sensor_msgs/Image", header, *pixels.shape, encoding, 0, pixels.strides[0], pixels.view("u1").ravel())


def _camera_info(header: Any, camera: Pinhole) -> Any:
    assert camera.size is not None
    projection = np.array([[camera.fx, 0, camera.cx, 0], [0, camera.fy, camera.cy, 0], [0, 0, 1, 0]])
    distortion = np.array([*camera.distortion, 0, 0, 0, 0, 0], float)[: max(5, len(camera.distortion))]
    model = "plumb_bob" if len(distortion) == 5 else "rational_polynomial"
    matrices = projection[:, :3].ravel(), np.eye(3).ravel(), projection.ravel()
    whole = _new("sensor_msgs/RegionOfInterest", 0, 0, 0, 0, False)
    return _new("sensor_msgs/CameraInfo", header, *camera.size[::-1], model, distortion, *matrices, 0, 0, whole)


def _odometry(stamp_ns: int, pose: np.ndarray) -> Any:
    still = _new("geometry_msgs/Vector3", 0, 0, 0)
    return _new(
        "nav_msgs/Odometry",
        _header(stamp_ns, "odom"),
        "base_link",
        _new("geometry_msgs/PoseWithCovariance", _new("geometry_msgs/Pose", *_parts(pose, "Point")), np.zeros(36)),
        _new("geometry_msgs/TwistWithCovariance", _new("geometry_msgs/Twist", still, still), np.zeros(36)),
    )
