"""The message types that can be read, in a bag or live. A type is one row of `_TYPES`.

Each gives one or more streams of standard ROS messages, or of objects with the same fields.
"""

from __future__ import annotations

import re
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

from loopclosure.sources import rtabmap
from loopclosure.sources.messages import Converted

IMAGE, INFO, TF = "Image", "CameraInfo", "TFMessage"
POSE_KINDS = ("Odometry", "PoseStamped", "PoseWithCovarianceStamped")

_PICTURE_WORDS = re.compile(r"image|video|theora|rgbd|h26[45]|ffmpeg|camerastream", re.IGNORECASE)
_PLAIN_PACKAGES = {
    *("std_msgs", "geometry_msgs", "nav_msgs", "sensor_msgs", "tf", "tf2_msgs", "diagnostic_msgs", "rosgraph_msgs"),
    *("rcl_interfaces", "visualization_msgs", "actionlib_msgs", "dynamic_reconfigure", "rosbag2_interfaces"),
}


class Stream(NamedTuple):
    """What a topic gives: messages of a standard `kind`, under the topic's name plus `suffix`.

    `convert` returns None for a message that holds nothing for this stream.
    """

    kind: str
    convert: Callable[[Any], Any] = lambda message: message
    suffix: str = ""


class MessageType(NamedTuple):
    """`definition` is for ROS 2 bags that store none; the standard types need none."""

    streams: tuple[Stream, ...]
    definition: str = ""


def _header(message: Any, frame: str) -> SimpleNamespace:
    """Foxglove's messages have a time and a frame, but no header. Each serialisation names the time's parts anew."""
    time = message.timestamp
    seconds = next((getattr(time, name) for name in ("sec", "secs", "seconds") if hasattr(time, name)), 0)
    fraction = next((getattr(time, name) for name in ("nanosec", "nsecs", "nanos", "nsec") if hasattr(time, name)), 0)
    return SimpleNamespace(stamp=SimpleNamespace(sec=int(seconds), nanosec=int(fraction)), frame_id=str(frame))


def _foxglove_raw(message: Any) -> Converted:
    fields = {name: int(getattr(message, name)) for name in ("width", "height", "step")}
    header = _header(message, message.frame_id)
    return Converted(header=header, encoding=str(message.encoding), data=message.data, is_bigendian=False, **fields)


def _foxglove_compressed(message: Any) -> Converted:
    return Converted(header=_header(message, message.frame_id), format=str(message.format), data=message.data)


def _foxglove_calibration(message: Any) -> Converted:
    def matrix(name: str, size: int) -> np.ndarray:
        values = getattr(message, name, getattr(message, name.lower(), ()))
        return np.array(values, float) if len(values) else np.zeros(size)

    return Converted(
        header=_header(message, message.frame_id),
        width=int(message.width),
        height=int(message.height),
        distortion_model=str(getattr(message, "distortion_model", "")),
        binning_x=0,
        binning_y=0,
        roi=SimpleNamespace(x_offset=0, y_offset=0, width=0, height=0),
        **{name: matrix(name, size) for name, size in (("K", 9), ("D", 0), ("R", 9), ("P", 12))},
    )


def _foxglove_transforms(message: Any) -> Converted:
    edges = [
        SimpleNamespace(
            header=_header(one, one.parent_frame_id),
            child_frame_id=str(one.child_frame_id),
            transform=SimpleNamespace(
                translation=_vector(one.translation, "xyz"), rotation=_vector(one.rotation, "xyzw")
            ),
        )
        for one in getattr(message, "transforms", [message])
    ]
    return Converted(transforms=edges)


def _foxglove_pose(message: Any) -> Converted:
    pose = SimpleNamespace(
        position=_vector(message.pose.position, "xyz"), orientation=_vector(message.pose.orientation, "xyzw")
    )
    return Converted(header=_header(message, message.frame_id), pose=pose)


def _foxglove_odometry(message: Any) -> Converted:
    def uncertain(name: str, **more: Any) -> SimpleNamespace:
        values = getattr(message, f"{name}_covariance", ())
        return SimpleNamespace(covariance=np.array(values if len(values) == 36 else [0] * 36, float), **more)

    plain = _foxglove_pose(message)
    pose, twist = uncertain("pose", pose=plain.pose), uncertain("velocity")
    return Converted(header=plain.header, child_frame_id=str(message.body_frame_id), pose=pose, twist=twist)


def _vector(given: Any, axes: str) -> SimpleNamespace:
    """Checked here, since JSON may hold anything."""
    return SimpleNamespace(**{axis: float(getattr(given, axis)) for axis in axes})


def _ffmpeg_packet(message: Any) -> Converted:
    return Converted(header=message.header, format=message.encoding, data=message.data)


def _standard(kind: str) -> MessageType:
    return MessageType((Stream(kind),))


def _foxglove(kind: str, convert: Callable[[Any], Any], fields: str) -> MessageType:
    return MessageType((Stream(kind, convert),), "builtin_interfaces/Time timestamp;" + fields)


_TRANSFORM = (
    "string parent_frame_id;string child_frame_id;geometry_msgs/Vector3 translation;geometry_msgs/Quaternion rotation"
)
_FOXGLOVE_COMPRESSED = _foxglove(IMAGE, _foxglove_compressed, "string frame_id;uint8[] data;string format")
# In a definition, ";" ends a field and "|NAME;" starts a type that it uses.
_TYPES = {
    "sensor_msgs/Image": _standard(IMAGE),
    "sensor_msgs/CompressedImage": _standard(IMAGE),
    "sensor_msgs/CameraInfo": _standard(INFO),
    "sensor_msgs/PointCloud": _standard("PointCloud"),
    "nav_msgs/Odometry": _standard("Odometry"),
    "geometry_msgs/PoseStamped": _standard("PoseStamped"),
    "geometry_msgs/PoseWithCovarianceStamped": _standard("PoseWithCovarianceStamped"),
    "geometry_msgs/Transform": _standard("Transform"),
    "std_msgs/UInt32": _standard("UInt32"),
    "std_msgs/Float32": _standard("Float32"),
    "tf2_msgs/TFMessage": MessageType((Stream(TF),), "geometry_msgs/TransformStamped[] transforms"),
    "tf/tfMessage": MessageType((Stream(TF),), "geometry_msgs/TransformStamped[] transforms"),
    "ffmpeg_image_transport_msgs/FFMPEGPacket": MessageType(
        (Stream(IMAGE, _ffmpeg_packet),),
        "std_msgs/Header header;int32 width;int32 height;string encoding;uint64 pts;uint8 flags;bool is_bigendian;"
        "uint8[] data",
    ),
    "foxglove_msgs/CompressedImage": _FOXGLOVE_COMPRESSED,
    "foxglove_msgs/CompressedVideo": _FOXGLOVE_COMPRESSED,
    "foxglove_msgs/RawImage": _foxglove(
        IMAGE, _foxglove_raw, "string frame_id;uint32 width;uint32 height;string encoding;uint32 step;uint8[] data"
    ),
    "foxglove_msgs/CameraCalibration": _foxglove(
        INFO,
        _foxglove_calibration,
        "string frame_id;uint32 width;uint32 height;string distortion_model;"
        "float64[] d;float64[9] k;float64[9] r;float64[12] p",
    ),
    "foxglove_msgs/FrameTransform": _foxglove(TF, _foxglove_transforms, _TRANSFORM),
    "foxglove_msgs/FrameTransforms": MessageType(
        (Stream(TF, _foxglove_transforms),),
        f"FrameTransform[] transforms|foxglove_msgs/FrameTransform;builtin_interfaces/Time timestamp;{_TRANSFORM}",
    ),
    "foxglove_msgs/PoseInFrame": _foxglove("PoseStamped", _foxglove_pose, "string frame_id;geometry_msgs/Pose pose"),
    "foxglove_msgs/Odometry": _foxglove(
        "Odometry",
        _foxglove_odometry,
        "string frame_id;string body_frame_id;geometry_msgs/Pose pose;geometry_msgs/Vector3 linear_velocity;"
        "geometry_msgs/Vector3 angular_velocity;float64[36] pose_covariance;float64[36] velocity_covariance;"
        "KeyValuePair[] metadata|foxglove_msgs/KeyValuePair;string key;string value",
    ),
    "rtabmap_msgs/RGBDImage": MessageType(
        (
            Stream(IMAGE, rtabmap.image),
            Stream(INFO, rtabmap.info, "/camera_info"),
            Stream(IMAGE, rtabmap.depth, "/depth"),
            Stream(IMAGE, rtabmap.right, "/right"),
            Stream(INFO, rtabmap.right_info, "/right/camera_info"),
        ),
        rtabmap.DEFINITION,
    ),
}
# Other names of the same packages: in protobuf and JSON, and in earlier releases.
_PACKAGES = {
    "foxglove": "foxglove_msgs",
    "rtabmap_ros": "rtabmap_msgs",
    "ffmpeg_image_transport": "ffmpeg_image_transport_msgs",
    "depthai_ros_msgs": "ffmpeg_image_transport_msgs",
}


def type_name(name: str) -> str:
    """`package/Type`, for any of `package/msg/Type`, `package/Type` and `package.Type`."""
    parts = re.split(r"[/.:]+", name)
    return f"{_PACKAGES.get(parts[0], parts[0])}/{parts[-1]}"


def streams_of(topic: str, type: str) -> dict[str, Stream]:
    """What a topic of that type gives, by name. Empty if the type is not known."""
    known = _TYPES.get(type_name(type))
    return {topic + stream.suffix: stream for stream in known.streams} if known else {}


def definition_of(type: str) -> str:
    """In the form of a `.msg` file with those that it uses; empty for a type that ROS itself has."""
    return _TYPES[type_name(type)].definition.replace("|", f"\n{'=' * 80}\nMSG: ").replace(";", "\n")


def may_hold_pictures(type: str) -> bool:
    """Whether a type that cannot be read might be a camera's: by its name, or as one that ROS itself lacks."""
    return looks_like_pictures(type) or type_name(type).partition("/")[0] not in _PLAIN_PACKAGES


def looks_like_pictures(type: str) -> bool:
    return bool(_PICTURE_WORDS.search(type))


REPUBLISH = "republish it as sensor_msgs/Image, as `image_transport republish` or the camera's driver does"
