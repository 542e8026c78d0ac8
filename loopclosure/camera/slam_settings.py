"""The cameras in the settings files of ORB-SLAM 2 and 3, stella_vslam and VINS."""

from collections.abc import Callable
from typing import Any

import numpy as np

from loopclosure.camera.calibration import Calibration
from loopclosure.camera.entries import Entries, unknown_model
from loopclosure.camera.models import Camera, Equirectangular, Fisheye, Omni, Pinhole
from loopclosure.camera.pose_algebra import pose_of
from loopclosure.camera.rig import Rig, rectified_pair
from loopclosure.camera.ros import info_from_entries, stereo_rig

_PERSPECTIVE = (Pinhole, ("k1", "k2", "p1", "p2", "k3"))
_FISHEYE = (Fisheye, ("k1", "k2", "k3", "k4"))
_ORB_SLAM_MODELS = {"pinhole": _PERSPECTIVE, "rectified": (Pinhole, ()), "kannalabrandt8": _FISHEYE}
_STELLA_MODELS = {"perspective": _PERSPECTIVE, "fisheye": _FISHEYE}


def read_orb_slam(entries: Entries, rectified: bool) -> Rig:
    mount = entries.first_of("IMU.T_b_c1", "Tbc")
    if "LEFT.K" in entries:
        left, right = (
            info_from_entries(
                entries,
                entries.size(f"{side}.width", f"{side}.height"),
                "plumb_bob",
                (f"{side}.K", f"{side}.D", f"{side}.R", f"{side}.P"),
            )
            for side in ("LEFT", "RIGHT")
        )
        rig = stereo_rig(left, right, rectified) or Rig([left.camera(rectified)])
        # The stated mount is the raw camera's, and rectifying turns that.
        turn = pose_of(left.rectification.T if rectified else np.eye(3), 0)
        return rig.mounted(entries.pose(mount) @ turn) if mount in entries else rig
    kind, size = entries.text("Camera.type", "pinhole"), entries.size("Camera.width", "Camera.height")
    camera = _camera(entries, "Camera1." if "Camera1.fx" in entries else "Camera.", kind, _ORB_SLAM_MODELS, size)
    if mount in entries:
        camera = camera.replace(body_T_camera=entries.pose(mount))
    if (stereo := entries.first_of("Stereo.T_c1_c2", "Tlr")) in entries:
        second = _camera(entries, "Camera2.", kind, _ORB_SLAM_MODELS, size)
        return Rig([camera, second], [np.eye(4), entries.pose(stereo)])
    # An RGB-D file also has a baseline, but only a virtual one.
    is_rgbd = entries.first_of("DepthMapFactor", "RGBD.DepthMapFactor") in entries
    baseline = entries.number("Stereo.b", entries.number("Camera.bf", 0) / camera.to_dict()["fx"])
    return rectified_pair(camera, camera, baseline) if baseline and not is_rgbd else Rig([camera])


def read_stella(entries: Entries, rectified: bool) -> Rig:
    """Also OpenVSLAM's older files, which spell the keys `Camera.fx`."""
    section, prefix = (entries.section("Camera"), "") if "Camera" in entries else (entries, "Camera.")
    kind, size = section.text(prefix + "model"), section.size(prefix + "cols", prefix + "rows")
    if kind == "equirectangular":
        return Rig([Equirectangular(size)])
    camera = _camera(section, prefix, kind, _STELLA_MODELS, size)
    if section.text(prefix + "setup", "") != "stereo":
        return Rig([camera])
    rig = rectified_pair(camera, camera, section.number(prefix + "focal_x_baseline") / section.number(prefix + "fx"))
    rectifier, prefix = (
        (entries.section("StereoRectifier"), "") if "StereoRectifier" in entries else (entries, "StereoRectifier.")
    )
    if rectified or prefix + "K_left" not in rectifier:
        return rig
    lens = rectifier.text(prefix + "model", "perspective").replace("perspective", "plumb_bob")
    sides = []
    for side, pose in zip(("left", "right"), rig.first_T_cameras, strict=True):
        keys = (f"{prefix}K_{side}", f"{prefix}D_{side}", f"{prefix}R_{side}", "")
        sides.append(info_from_entries(rectifier, size, lens, keys))
        sides[-1].projection[0] = 1, 0, 0, -pose[0, 3]
    return stereo_rig(sides[0], sides[1], rectified=False) or rig


def _camera(entries: Entries, prefix: str, kind: str, models: dict[str, Any], size: Any) -> Camera:
    if kind not in models:
        raise unknown_model(kind, models)
    model, coefficients = models[kind]
    intrinsics = entries.each(prefix + key for key in ("fx", "fy", "cx", "cy"))
    return model(*intrinsics, entries.each((prefix + key for key in coefficients), 0), size)


def read_vins(entries: Entries) -> Rig:
    kind, size = entries.text("model_type"), entries.size("image_width", "image_height")
    if kind not in ("pinhole", "pinhole_full", "mei", "kannala_brandt"):
        raise unknown_model(kind, ("PINHOLE", "PINHOLE_FULL", "MEI", "KANNALA_BRANDT"))
    projection = entries.section("projection_parameters")
    camera: Camera
    if kind == "kannala_brandt":
        fx, fy, cx, cy, *distortion = projection.each(("mu", "mv", "u0", "v0", "k2", "k3", "k4", "k5"))
        camera = Fisheye(fx, fy, cx, cy, distortion, size)
    else:
        lens = entries.section("distortion_parameters")
        distortion = lens.each(("k1", "k2", "p1", "p2"))
        if kind == "mei":
            fx, fy, cx, cy = projection.each(("gamma1", "gamma2", "u0", "v0"))
            camera = Omni(fx, fy, cx, cy, entries.section("mirror_parameters").number("xi"), distortion, size)
        else:
            fx, fy, cx, cy = projection.each(("fx", "fy", "cx", "cy"))
            distortion += lens.each(("k3", "k4", "k5", "k6")) if kind == "pinhole_full" else []
            camera = Pinhole(fx, fy, cx, cy, distortion, size)
    if "extrinsicRotation" in entries and _states_mount(entries):
        pose = np.hstack((entries.matrix("extrinsicRotation", 3, 3), entries.matrix("extrinsicTranslation", 3, 1)))
        camera = camera.replace(body_T_camera=pose)
    return Rig([camera])


def read_vins_fusion(entries: Entries, beside: Callable[[str], Entries]) -> Calibration:
    """Its settings hold the cameras' poses, and name a file `beside` them for each camera."""
    numbers = range(2 if entries.number("num_of_cam", 1) > 1 else 1)
    cameras = [read_vins(beside(entries.text(f"cam{number}_calib", lower=False)))[0] for number in numbers]
    topics = [entries.text(f"image{number}_topic", "", lower=False) for number in numbers]
    if not _states_mount(entries) and (len(cameras) == 1 or "body_T_cam0" not in entries):
        return Calibration(Rig(cameras[:1]), topics[:1])
    rig = Rig([cameras[number].replace(body_T_camera=entries.pose(f"body_T_cam{number}")) for number in numbers])
    return Calibration(rig if _states_mount(entries) else rig.mounted(None), topics)


def _states_mount(entries: Entries) -> bool:
    """With estimate_extrinsic at 2, VINS ignores the pose in the file, so people leave any there."""
    return entries.number("estimate_extrinsic", 0) != 2
