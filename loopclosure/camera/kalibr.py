"""Kalibr's camera chains, and EuRoC's `sensor.yaml`, which describes a camera in the same words."""

from itertools import count, takewhile
from typing import Any

import numpy as np

from loopclosure.camera.calibration import Calibration
from loopclosure.camera.entries import Entries, lens_model, unknown_model
from loopclosure.camera.models import Camera, DoubleSphere, ExtendedUnified, Omni, Pinhole
from loopclosure.camera.rig import Rig
from loopclosure.camera.rigid import inverse

_UNDISTORTED: dict[str, Any] = {"ds": DoubleSphere, "eucm": ExtendedUnified}


def read_chain(entries: Entries) -> Calibration:
    sections = [entries.section(name) for name in takewhile(entries.__contains__, map("cam{}".format, count()))]
    poses = None
    if all("T_cn_cnm1" in section for section in sections[1:]):
        poses = [np.eye(4)]
        for section in sections[1:]:
            poses.append(poses[-1] @ inverse(section.pose("T_cn_cnm1")))
    return Calibration(
        Rig([read_camera(section) for section in sections], poses),
        [section.text("rostopic", "", lower=False) for section in sections],
        [section.number("timeshift_cam_imu", 0) for section in sections],
    )


def read_camera(entries: Entries) -> Camera:
    projection, lens = entries.text("camera_model"), entries.text("distortion_model")
    rest: dict[str, Any] = {"size": entries.numbers("resolution", 2), "body_T_camera": _body_pose(entries)}
    if lens != "none":
        rest["distortion"] = entries.numbers(entries.first_of("distortion_coeffs", "distortion_coefficients"))
    if projection == "pinhole":
        return lens_model(lens)(*entries.numbers("intrinsics", 4), **rest)
    if projection in _UNDISTORTED:
        if any(rest.pop("distortion", ())):
            raise unknown_model(f"{projection}-{lens}", [f"{projection}-none"])
        values = entries.numbers("intrinsics", 6)
        return _UNDISTORTED[projection](*values[2:], *values[:2], **rest)
    if projection != "omni":
        raise unknown_model(projection, ("pinhole", "omni", *_UNDISTORTED))
    if lens_model(lens) is not Pinhole:
        raise unknown_model(f"omni-{lens}", ("omni-radtan", "omni-none"))
    xi, fx, fy, cx, cy = entries.numbers("intrinsics", 5)
    return Omni(fx, fy, cx, cy, xi, **rest)


def _body_pose(entries: Entries) -> np.ndarray | None:
    if "T_cam_imu" in entries:
        return inverse(entries.pose("T_cam_imu"))
    key = entries.first_of("T_imu_cam", "T_BS")
    return entries.pose(key) if key in entries else None
