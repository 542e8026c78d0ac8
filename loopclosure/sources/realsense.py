"""Bags of the RealSense Viewer and SDK. Their topics name the streams, and their messages name no frames."""

import re
from collections.abc import Callable
from functools import partial
from types import SimpleNamespace
from typing import Any

import numpy as np

from loopclosure.camera.rigid import pose_from

_TOPIC = re.compile(r"(/device_\d+)/(sensor_\d+)/(\w+_\d+)/(image/data|info/camera_info|tf/(\d+))")


def adapter(topic: str, kind: str) -> tuple[str, Callable[[Any], Any], str] | None:
    """The kind, conversion and suffix that make such a topic an ordinary one, with frames that static tf joins."""
    if not (parts := _TOPIC.fullmatch(topic)):
        return None
    frame = f"{parts[1]}/{parts[3]}_optical"
    if kind == "Transform":
        return "TFMessage", partial(_edge, f"{parts[1]}/reference_{parts[5]}", frame), "/static"
    return (kind, partial(_in_frame, frame), "") if kind in ("Image", "CameraInfo") else None


def depth_units_topic(depth_topic: str) -> str | None:
    """Where the metres of one depth unit are: a millimetre on most models, but not on the D405 or L515."""
    parts = _TOPIC.fullmatch(depth_topic)
    return f"{parts[1]}/{parts[2]}/option/Depth Units/value" if parts else None


def _in_frame(frame: str, message: Any) -> Any:
    message.header.frame_id = frame
    return message


def _edge(reference: str, frame: str, message: Any) -> Any:
    """The SDK writes the transform from the reference to the stream, but with its rotation transposed."""
    turn, shift = message.rotation, message.translation
    quaternion = np.array([turn.x, turn.y, turn.z, turn.w], float)
    with np.errstate(all="ignore"):
        x, y, z = -pose_from((0, 0, 0), quaternion)[:3, :3] @ (shift.x, shift.y, shift.z)
    transform = SimpleNamespace(rotation=turn, translation=SimpleNamespace(x=x, y=y, z=z))
    edge = SimpleNamespace(header=SimpleNamespace(frame_id=reference), child_frame_id=frame, transform=transform)
    return SimpleNamespace(transforms=[edge])
