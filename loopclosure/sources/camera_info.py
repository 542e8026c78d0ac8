"""The rig that `CameraInfo` messages describe, in a bag or live."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from loopclosure.camera import Rig
from loopclosure.camera.ros import camera_from_info, rig_from_infos
from loopclosure.errors import CalibrationError
from loopclosure.sources.tf import TransformTree

_SHORTEST_BASELINE = 1e-3
_MOST_NOMINAL_ERROR = 1.5


class Sensor(NamedTuple):
    """An image topic and the frame that its images name, with its `CameraInfo` topic and a message of that, if any."""

    topic: str
    frame: str
    info_topic: str = ""
    info: Any = None


def rig_from_topics(
    left: Sensor,
    right: Sensor | None,
    tree: Callable[[], TransformTree],
    rectified: bool,
    warn: Callable[[str], object],
) -> Rig | None:
    """None if the left camera is uncalibrated, and that camera alone if nothing gives a baseline.

    The baseline is in the right camera's projection matrix, and in tf, for which `tree` is called. Drivers get the
    matrix's unit or sign wrong, so tf wins where they are far apart.
    """
    try:
        if (camera := camera_from_info(left.info, rectified)) is None:
            return None
        if right is None or right.info is None or (second := camera_from_info(right.info, rectified)) is None:
            return Rig([camera])
        stated = rig_from_infos(left.info, right.info, rectified)
    except CalibrationError as error:
        raise CalibrationError(f"{left.info_topic}: {error}; give --camera FILE, or --camera none") from None
    pose = tree().between_cameras(left.frame, right.frame)
    if pose is None or (length := np.linalg.norm(pose[:3, 3])) < _SHORTEST_BASELINE:
        return stated or Rig([camera])
    if stated is None:
        return Rig([camera, second], [np.eye(4), pose])
    in_matrix = stated.first_T_cameras[1].copy()
    factor = in_matrix[:3, 3] @ pose[:3, 3] / length**2
    is_parallel = abs(factor) * length > 0.9 * np.linalg.norm(in_matrix[:3, 3])
    # A robot's description holds nominal lengths, and a calibration measured ones.
    if not is_parallel or 1 / _MOST_NOMINAL_ERROR < factor < _MOST_NOMINAL_ERROR:
        return stated
    warn(f"the baseline in {right.info_topic} is {factor:.4g} times tf's {length:.4g} m; tf's is used")
    in_matrix[:3, 3] /= factor
    return Rig(stated.cameras, [np.eye(4), in_matrix])
