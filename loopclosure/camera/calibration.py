"""Calibration files, recognised by their content."""

import os
import re
from collections.abc import Sequence
from pathlib import Path

from loopclosure.camera import kalibr, kitti, ros, slam_settings
from loopclosure.camera.entries import Entries, parse_yaml
from loopclosure.camera.rig import Rig
from loopclosure.errors import CalibrationError
from loopclosure.tables import read_text

MAX_FILE_BYTES = 262_144


def load_calibration(
    path: str | os.PathLike[str], rectified: bool | None = None, size: Sequence[int] | None = None
) -> Rig:
    """The cameras of a ROS, Kalibr, EuRoC, KITTI, ORB-SLAM, stella_vslam or VINS file.

    Some files describe both the raw and the rectified images. They give the raw cameras unless `rectified`,
    except KITTI's, which go by the images' (width, height) in `size` and else give the rectified ones.
    """
    path = Path(path)
    text = read_text(path, CalibrationError, MAX_FILE_BYTES)
    try:
        if re.search(r"(?mi)^[ \t]*(P0|P_rect_00|K_00)[ \t]*:", text):
            return kitti.read_kitti(text, rectified, size)
        if re.search(r"(?mi)^[ \t]*\[image\]", text):
            return ros.read_ini(text, bool(rectified))
        return _read_entries(parse_yaml(text), path.parent, bool(rectified))
    except CalibrationError as error:
        raise CalibrationError(f"{path}: {error}") from None


def stated_depth_scale(path: Path) -> float | None:
    """The depth units per metre in a SLAM system's settings file."""
    text = read_text(path, CalibrationError, MAX_FILE_BYTES)
    found = re.search(r"(?mi)^[\w. ]*depthmap_?factor *: *(\d+\.?\d*)", text)
    return float(found[1]) if found else None


def _read_entries(entries: Entries, folder: Path, rectified: bool) -> Rig:
    if "cam0" in entries:
        return kalibr.read_chain(entries)
    if "intrinsics" in entries:
        return Rig([kalibr.read_camera(entries)])
    if "model_type" in entries:
        return slam_settings.read_vins(entries)
    if "cam0_calib" in entries:
        return _read_vins_fusion(entries, folder)
    if "Camera" in entries or "Camera.model" in entries:
        return slam_settings.read_stella(entries, rectified)
    if "Camera.fx" in entries or "Camera1.fx" in entries:
        return slam_settings.read_orb_slam(entries, rectified)
    if "camera_matrix" in entries or "K" in entries:
        return ros.read_yaml(entries, rectified)
    raise CalibrationError("not a ROS, Kalibr, EuRoC, KITTI, ORB-SLAM, stella_vslam or VINS calibration")


def _read_vins_fusion(entries: Entries, folder: Path) -> Rig:
    """Its settings hold the cameras' poses, and name a file beside them for each camera."""
    cameras = []
    for number in range(2 if entries.number("num_of_cam", 1) > 1 else 1):
        text = read_text(folder / entries.text(f"cam{number}_calib", lower=False), CalibrationError, MAX_FILE_BYTES)
        camera = slam_settings.read_vins(parse_yaml(text))[0]
        cameras.append(camera.replace(body_T_camera=entries.pose(f"body_T_cam{number}")))
    return Rig(cameras)
