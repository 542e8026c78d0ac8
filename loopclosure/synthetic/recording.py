"""The files of a walk's image folder."""

from pathlib import Path
from typing import Any

import cv2
import numpy as np
import yaml

from loopclosure.camera import Camera, Fisheye, Pinhole
from loopclosure.camera.rigid import quaternion_of


def millimetres(depth: np.ndarray) -> np.ndarray:
    return np.where(depth < 65.5, np.rint(depth * 1000), 0).astype(np.uint16)


def write_picture(folder: Path, index: int, picture: np.ndarray) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    (folder / f"{index:06d}.png").write_bytes(cv2.imencode(".png", picture)[1].tobytes())


def write_tables(folder: Path, stamps_ns: np.ndarray, **trajectories: np.ndarray) -> None:
    """times.txt, and each trajectory under its name."""
    times = [f"{stamp // 10**9}.{stamp % 10**9:09d}" for stamp in stamps_ns.tolist()]
    np.savetxt(folder / "times.txt", times, "%s")
    for name, poses in trajectories.items():
        rows = np.column_stack([times, poses[:, :3, 3], [quaternion_of(pose) for pose in poses]])
        np.savetxt(folder / f"{name}.txt", rows, "%s")


def write_calibration(folder: Path, camera: Camera) -> None:
    if isinstance(camera, Pinhole | Fisheye):
        (folder / "camera.yaml").write_text(yaml.safe_dump(_calibration(camera)))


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
