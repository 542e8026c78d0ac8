"""A walk as an image folder."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Any

import cv2
import numpy as np
import yaml

from loopclosure.camera import Fisheye, Pinhole
from loopclosure.camera.rigid import quaternion_of

if TYPE_CHECKING:
    from loopclosure.synthetic.walk import Walk


def millimetres(depth: np.ndarray) -> np.ndarray:
    return np.where(depth < 65.5, np.rint(depth * 1000), 0).astype(np.uint16)


def write_folder(walk: Walk, folder: Path, depth: bool) -> None:
    for index in range(len(walk)):
        frame = walk.frame(index)
        for name, picture in [("images", frame.image), ("depth", millimetres(frame.depth))][: 1 + depth]:
            (folder / name).mkdir(parents=True, exist_ok=True)
            (folder / name / f"{index:06d}.png").write_bytes(cv2.imencode(".png", picture)[1].tobytes())
    times = [f"{stamp // 10**9}.{stamp % 10**9:09d}" for stamp in walk.stamps_ns.tolist()]
    np.savetxt(folder / "times.txt", times, "%s")
    for name, poses in (("groundtruth", walk.poses), ("odometry", walk.odometry())):
        rows = np.column_stack([times, poses[:, :3, 3], [quaternion_of(pose) for pose in poses]])
        np.savetxt(folder / f"{name}.txt", rows, "%s")
    walk.truth().save(folder / "truth.npz")
    if isinstance(walk.camera, Pinhole | Fisheye):
        (folder / "camera.yaml").write_text(yaml.safe_dump(_calibration(walk.camera)))


def _calibration(camera: Pinhole | Fisheye) -> dict[str, Any]:
    """As ROS's camera_calibration writes it."""
    assert camera.size is not None
    model, count = ("equidistant", 4) if isinstance(camera, Fisheye) else ("rational_polynomial", 8)
    return {
        "image_width": camera.size[0],
        "image_height": camera.size[1],
        "camera_matrix": {"rows": 3, "cols": 3, "data": [camera.fx, 0, camera.cx, 0, camera.fy, camera.cy, 0, 0, 1]},
        "distortion_model": model,
        "distortion_coefficients": {"rows": 1, "cols": count, "data": [*camera.distortion, *[0] * count][:count]},
    }
