"""A walk as a ROS 2 bag in one MCAP file, as a robot with an RGB-D camera and odometry would record it."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from loopclosure.camera import Pinhole
from loopclosure.camera.rigid import inverse
from loopclosure.sources.bags.writing import (
    Publication,
    header_message,
    new_message,
    pose_message,
    transform_message,
    write_mcap,
)
from loopclosure.synthetic.paths import pose_at
from loopclosure.synthetic.recording import millimetres
from loopclosure.synthetic.walk import Walk

BODY_T_CAMERA = pose_at(0.1, 0, 0, height=0.2)
DRIFT = 2


def write_bag(walk: Walk, path: Path) -> None:
    """The walk's camera must be a pinhole."""
    write_mcap(_messages(walk), path)


def _messages(walk: Walk) -> Iterator[Publication]:
    assert isinstance(walk.camera, Pinhole)
    start = int(walk.stamps_ns[0])
    link = transform_message(start, "base_link", "camera_optical", BODY_T_CAMERA)
    yield Publication(start, "/tf_static", new_message("tf2_msgs/TFMessage", [link]), is_latched=True)
    for index, (stamp_ns, odometry) in enumerate(zip(walk.stamps_ns.tolist(), walk.odometry(DRIFT), strict=True)):
        frame, header = walk.frame(index), header_message(stamp_ns, "camera_optical")
        yield Publication(stamp_ns, "/odom", _odometry(stamp_ns, odometry @ inverse(BODY_T_CAMERA)))
        yield Publication(stamp_ns, "/camera/camera_info", _camera_info(header, walk.camera))
        yield Publication(
            stamp_ns, "/camera/depth/image_raw", _image(header, "16UC1", millimetres(frame.depth).astype("<u2"))
        )
        yield Publication(stamp_ns, "/camera/image_raw", _image(header, "mono8", frame.image))


def _image(header: Any, encoding: str, pixels: np.ndarray) -> Any:
    return new_message(
        "sensor_msgs/Image", header, *pixels.shape, encoding, 0, pixels.strides[0], pixels.view("u1").ravel()
    )


def _camera_info(header: Any, camera: Pinhole) -> Any:
    assert camera.size is not None
    projection = np.array([[camera.fx, 0, camera.cx, 0], [0, camera.fy, camera.cy, 0], [0, 0, 1, 0]])
    distortion = np.array([*camera.distortion, 0, 0, 0, 0, 0], float)[: max(5, len(camera.distortion))]
    model = "plumb_bob" if len(distortion) == 5 else "rational_polynomial"
    matrices = projection[:, :3].ravel(), np.eye(3).ravel(), projection.ravel()
    whole = new_message("sensor_msgs/RegionOfInterest", 0, 0, 0, 0, False)
    return new_message("sensor_msgs/CameraInfo", header, *camera.size[::-1], model, distortion, *matrices, 0, 0, whole)


def _odometry(stamp_ns: int, pose: np.ndarray) -> Any:
    still = new_message("geometry_msgs/Vector3", 0, 0, 0)
    return new_message(
        "nav_msgs/Odometry",
        header_message(stamp_ns, "odom"),
        "base_link",
        new_message("geometry_msgs/PoseWithCovariance", pose_message(pose), np.zeros(36)),
        new_message(
            "geometry_msgs/TwistWithCovariance", new_message("geometry_msgs/Twist", still, still), np.zeros(36)
        ),
    )
