"""The rig that `CameraInfo` messages describe, in a bag or live."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from loopclosure.camera import Rig
from loopclosure.camera.ros import camera_from_info, rig_from_infos
from loopclosure.errors import CalibrationError
from loopclosure.sources.tf import TransformTree


class InfoTopic(NamedTuple):
    """A `CameraInfo` topic with a message of it, and the frame that the camera's images name."""

    topic: str
    message: Any
    image_frame: str


def rig_from_topics(
    left: InfoTopic, right: InfoTopic | None, tree: Callable[[], TransformTree], rectified: bool
) -> Rig | None:
    """None if the left camera is uncalibrated, and that camera alone if nothing gives a baseline.

    The baseline is in the right camera's projection matrix, or else in tf, for which `tree` is called.
    """
    try:
        if (camera := camera_from_info(left.message, rectified)) is None:
            return None
        if right is None or (second := camera_from_info(right.message, rectified)) is None:
            return Rig([camera])
        if rig := rig_from_infos(left.message, right.message, rectified):
            return rig
    except CalibrationError as error:
        raise CalibrationError(f"{left.topic}: {error}; give --camera FILE, or --camera none") from None
    frames = tree()
    (origin, origin_is_link), (frame, is_link) = (frames.optical_frame(one.image_frame) for one in (left, right))
    pose = frames.rewound().lookup(origin, frame, 0)
    if pose is None or not pose[:3, 3].any() or origin_is_link or is_link:
        return Rig([camera])
    return Rig([camera, second], [np.eye(4), pose])
