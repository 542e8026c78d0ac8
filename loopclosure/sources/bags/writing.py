"""Making ROS 2 messages, and writing them as a bag in one MCAP file."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from mcap.writer import Writer
from rosbags.typesys import Stores, get_typestore

from loopclosure.camera.rigid import quaternion_of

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


class Publication(NamedTuple):
    stamp_ns: int
    topic: str
    message: Any
    is_latched: bool = False


def write_mcap(publications: Iterable[Publication], path: Path) -> None:
    with path.open("wb") as file:
        writer = Writer(file)
        writer.start("ros2", "loopclosure")
        channels: dict[str, int] = {}
        for stamp_ns, topic, message, is_latched in publications:
            kind = message.__msgtype__
            if topic not in channels:
                definition = _TYPES.generate_msgdef(kind, ros_version=2)[0]
                schema = writer.register_schema(kind, "ros2msg", definition.encode())
                qos = {"offered_qos_profiles": _LATCHED if is_latched else ""}
                channels[topic] = writer.register_channel(topic, "cdr", schema, qos)
            writer.add_message(channels[topic], stamp_ns, bytes(_TYPES.serialize_cdr(message, kind)), stamp_ns)
        writer.finish()


def new_message(kind: str, *fields: Any, **named_fields: Any) -> Any:
    """`kind` is like `std_msgs/Header`. Every field must be given."""
    return _TYPES.types[kind.replace("/", "/msg/")](*fields, **named_fields)


def header_message(stamp_ns: int, frame: str) -> Any:
    return new_message("std_msgs/Header", new_message("builtin_interfaces/Time", *divmod(stamp_ns, 10**9)), frame)


def pose_message(pose: np.ndarray) -> Any:
    return new_message("geometry_msgs/Pose", *_parts(pose, "Point"))


def transform_message(stamp_ns: int, parent: str, child: str, pose: np.ndarray) -> Any:
    transform = new_message("geometry_msgs/Transform", *_parts(pose, "Vector3"))
    return new_message("geometry_msgs/TransformStamped", header_message(stamp_ns, parent), child, transform)


def _parts(pose: np.ndarray, position: str) -> tuple[Any, Any]:
    return (
        new_message(f"geometry_msgs/{position}", *pose[:3, 3].tolist()),
        new_message("geometry_msgs/Quaternion", *quaternion_of(pose).tolist()),
    )
