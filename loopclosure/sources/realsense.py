"""Bags of the RealSense Viewer and SDK. Their topics name the streams, and their messages name no frames."""

import re
from functools import partial
from types import SimpleNamespace
from typing import Any

import numpy as np

from loopclosure.camera.rigid import pose_from
from loopclosure.sources.message_types import IMAGE, INFO, TF, Stream

VERSION_TOPIC = "/file_version"
# Since May 2019, three months after this version came, the SDK writes the quaternion of the transposed rotation.
_TRANSPOSING_VERSION = 4
_TOPIC = re.compile(r"(/device_\d+)/(sensor_\d+)/(\w+_\d+)/(image/data|info/camera_info|tf/(\d+))")


def adapted(topic: str, stream: Stream, version: int) -> Stream:
    """The stream that makes such a topic an ordinary one, with frames that static tf joins. Others stay as they are."""
    if not (parts := _TOPIC.fullmatch(topic)):
        return stream
    frame = f"{parts[1]}/{parts[3]}_optical"
    if stream.kind == "Transform":
        is_transposed = version >= _TRANSPOSING_VERSION
        return Stream(TF, partial(_edge, f"{parts[1]}/reference_{parts[5]}", frame, is_transposed), "/static")
    return Stream(stream.kind, partial(_in_frame, frame)) if stream.kind in (IMAGE, INFO) else stream


def depth_units_topic(depth_topic: str) -> str | None:
    """Where the metres of one depth unit are: a millimetre on most models, but not on the D405 or L515."""
    parts = _TOPIC.fullmatch(depth_topic)
    return f"{parts[1]}/{parts[2]}/option/Depth Units/value" if parts else None


def _in_frame(frame: str, message: Any) -> Any:
    message.header.frame_id = frame
    return message


def _edge(reference: str, frame: str, is_transposed: bool, message: Any) -> Any:
    """The message carries points from the reference to the stream, and tf's edge is the inverse of that."""
    turn, shift = message.rotation, message.translation
    x, y, z, w = quaternion = np.array([turn.x, turn.y, turn.z, turn.w if is_transposed else -turn.w], float)
    with np.errstate(all="ignore"):
        position = -pose_from((0, 0, 0), quaternion)[:3, :3] @ (shift.x, shift.y, shift.z)
    transform = SimpleNamespace(
        rotation=SimpleNamespace(x=x, y=y, z=z, w=w),
        translation=SimpleNamespace(**dict(zip("xyz", position, strict=True))),
    )
    edge = SimpleNamespace(header=SimpleNamespace(frame_id=reference), child_frame_id=frame, transform=transform)
    return SimpleNamespace(transforms=[edge])
