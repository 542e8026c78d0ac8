"""KITTI's calibration files: `calib.txt` of the odometry set and `calib_cam_to_cam.txt` of the raw data."""

from collections.abc import Sequence
from itertools import count, takewhile

import numpy as np

from loopclosure.camera.entries import Entries, from_matrix
from loopclosure.camera.models import Camera
from loopclosure.camera.rig import Rig
from loopclosure.camera.rigid import inverse


def read_kitti(text: str, rectified: bool | None, size: Sequence[int] | None) -> Rig:
    """The rectified cameras, unless the user or the images' size says that they are raw."""
    lines = (line.partition("#")[0].replace(",", " ").partition(":") for line in text.splitlines())
    entries = Entries({key.strip(): values for key, _, values in lines})
    if rectified is None:
        rectified = size is None or "S_00" not in entries or entries.numbers("S_00") != tuple(size)
    if "P0" in entries:
        key, read = "P{}", _projected
    else:
        key, read = ("P_rect_{:02}", _projected) if rectified else ("K_{:02}", _raw)
    further = takewhile(entries.__contains__, map(key.format, count(1)))
    cameras, poses = zip(*(read(entries, name) for name in (key.format(0), *further)), strict=True)
    return Rig(cameras, [poses[0] @ inverse(pose) for pose in poses])


def _projected(entries: Entries, key: str) -> tuple[Camera, np.ndarray]:
    """A camera, and the transform into it from camera 0."""
    projection, size_key = entries.matrix(key, 3, 4), "S" + key[1:]
    camera = from_matrix(projection, size=entries.numbers(size_key) if size_key in entries else None)
    pose = np.eye(4)
    pose[:3, 3] = np.linalg.solve(np.triu(projection[:, :3]), projection[:, 3])
    return camera, pose


def _raw(entries: Entries, key: str) -> tuple[Camera, np.ndarray]:
    number = key[1:]
    distortion, size = entries.numbers("D" + number), entries.numbers("S" + number)
    pose = np.eye(4)
    pose[:3, :3], pose[:3, 3] = entries.matrix("R" + number, 3, 3), entries.numbers("T" + number, 3)
    return from_matrix(entries.matrix(key, 3, 3), distortion=distortion, size=size), pose
