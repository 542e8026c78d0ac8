"""Basalt's `calibration.json`."""

import math
from typing import Any

from loopclosure.camera.calibration import Calibration
from loopclosure.camera.entries import Entries, unknown_model
from loopclosure.camera.models import Camera, DoubleSphere, ExtendedUnified, Fisheye, Pinhole
from loopclosure.camera.rig import Rig
from loopclosure.camera.rigid import pose_from
from loopclosure.errors import CalibrationError

# The model, its own parameters, and its distortion coefficients.
_MODELS: dict[str, tuple[Any, str, str]] = {
    "pinhole": (Pinhole, "", ""),
    "pinhole-radtan8": (Pinhole, "", "k1 k2 p1 p2 k3 k4 k5 k6"),
    "kb4": (Fisheye, "", "k1 k2 k3 k4"),
    "ucm": (ExtendedUnified, "alpha", ""),
    "eucm": (ExtendedUnified, "alpha beta", ""),
    "ds": (DoubleSphere, "xi alpha", ""),
}


def read_basalt(entries: Entries) -> Calibration:
    entries = entries.section("value0")
    lists = [entries.items(key) for key in ("intrinsics", "resolution", "T_imu_cam")]
    if len(set(map(len, lists))) > 1:
        raise CalibrationError("intrinsics, resolution and T_imu_cam must each have an item for every camera")
    cameras = [
        _camera(lens.section("intrinsics"), size.numbers("resolution", 2), mount.section("T_imu_cam"))
        for lens, size, mount in zip(*lists, strict=True)
    ]
    return Calibration(Rig(cameras), time_offsets=[entries.number("cam_time_offset_ns", 0) / 1e9] * len(cameras))


def _camera(lens: Entries, size: tuple[float, ...], mount: Entries) -> Camera:
    if (name := lens.text("camera_type")) not in _MODELS:
        raise unknown_model(name, _MODELS)
    model, parameters, coefficients = _MODELS[name]
    values, quaternion = lens.section("intrinsics"), mount.each(("qx", "qy", "qz", "qw"))
    if abs(math.hypot(*quaternion) - 1) > 0.05:
        raise CalibrationError("qx, qy, qz and qw of T_imu_cam are not a unit quaternion")
    return model(
        *values.each(("fx", "fy", "cx", "cy", *parameters.split())),
        **({"distortion": values.each(coefficients.split())} if coefficients else {}),
        size=size,
        body_T_camera=pose_from(mount.each(("px", "py", "pz")), quaternion),
    )
