"""OpenCV's stereo calibration: `intrinsics.yml`, and `extrinsics.yml` beside it or in the same file."""

from collections.abc import Callable
from pathlib import Path

import numpy as np

from loopclosure.camera.calibration import Calibration
from loopclosure.camera.entries import Entries, from_matrix
from loopclosure.camera.pose_algebra import pose_of
from loopclosure.camera.rig import Rig
from loopclosure.camera.rigid import checked_pose, inverse
from loopclosure.errors import CalibrationError

# T is in the unit of the chessboard's squares, which the file does not name. Longer than this, it is not in metres.
_LONGEST_BASELINE = 1.5


def read_stereo(entries: Entries, path: Path, beside: Callable[[str], Entries], rectified: bool) -> Calibration:
    size = entries.image_size()
    keys = [(entries.first_of(f"M{side}", f"K{side}"), f"D{side}") for side in (1, 2)]
    cameras = [from_matrix(entries.matrix(k, 3, 3), distortion=entries.numbers(d), size=size) for k, d in keys]
    name = path.name.replace("intrinsic", "extrinsic")
    if "T" not in entries and name != path.name and path.with_name(name).exists():
        entries = beside(name)
    if "T" not in entries:
        if rectified:
            raise CalibrationError("the rectified cameras are in extrinsics.yml; put it beside this file")
        return Calibration(Rig(cameras[:1]), notes=["only the first camera is used, as no extrinsics.yml is beside it"])
    step = pose_of(entries.matrix("R", 3, 3), np.array(entries.numbers("T", 3)))
    rig = Rig(cameras, [np.eye(4), inverse(checked_pose(step, "R and T", CalibrationError))])
    if rectified:
        cameras = [from_matrix(entries.matrix(f"P{side}", 3, 4), size=size) for side in (1, 2)]
        right_in_rectified = entries.matrix("R1", 3, 3) @ rig.first_T_cameras[1][:3, 3]
        rig = Rig(cameras, [np.eye(4), pose_of(np.eye(3), right_in_rectified)])
    if (baseline := np.linalg.norm(step[:3, 3])) > _LONGEST_BASELINE:
        note = f"only the first camera is used, as a baseline of {baseline:.4g} is not in metres; convert T to metres"
        return Calibration(rig.select(0), notes=[note])
    return Calibration(rig)
