"""ROS calibrations: `CameraInfo` messages, and the YAML and INI files of camera_calibration."""

from __future__ import annotations

import re
from dataclasses import dataclass
from typing import Any

import numpy as np

from loopclosure.camera.entries import Entries, from_matrix, lens_model
from loopclosure.camera.models import Camera
from loopclosure.camera.rig import Rig, rectified_pair
from loopclosure.errors import CalibrationError

MATRIX_KEYS = ("camera_matrix", "K", "cameraMatrix", "mtx")


@dataclass(frozen=True)
class RosCamera:
    """What ROS keeps about one camera: the raw image's model, and the rectified image's."""

    size: Any
    matrix: np.ndarray
    distortion_model: str
    distortion: Any
    rectification: np.ndarray
    projection: np.ndarray

    def camera(self, rectified: bool) -> Camera:
        if rectified:
            return from_matrix(self.projection if self.projection.any() else self.matrix, size=self.size)
        return from_matrix(self.matrix, lens_model(self.distortion_model or "plumb_bob"), self.distortion, self.size)

    @property
    def offset(self) -> np.ndarray:
        """Metres to the right of and below the stereo pair's first camera."""
        focal = self.projection.diagonal()[:2]
        return -self.projection[:2, 3] / np.where(focal, focal, np.inf)


def stereo_rig(left: RosCamera, right: RosCamera, rectified: bool) -> Rig | None:
    """None if the projection matrices hold no baseline."""
    if (left.offset == right.offset).all():
        return None
    rig = rectified_pair(left.camera(rectified), right.camera(rectified), *(right.offset - left.offset))
    if rectified:
        return rig
    turns = np.eye(4), np.eye(4)
    for turn, info in zip(turns, (left, right), strict=True):
        if info.rectification.any():
            turn[:3, :3] = info.rectification
    return Rig(rig.cameras, [np.eye(4), turns[0].T @ rig.first_T_cameras[1] @ turns[1]])


def camera_from_info(message: Any, rectified: bool = False) -> Camera | None:
    """The camera of a `CameraInfo` from any ROS client library; None if it is all zero, which means uncalibrated."""
    info = _from_message(message)
    calibrated = info.matrix[0, 0] or (rectified and info.projection[0, 0])
    return info.camera(rectified) if calibrated else None


def rig_from_infos(left: Any, right: Any, rectified: bool = False) -> Rig | None:
    """The stereo rig of two `CameraInfo` messages; None if they are uncalibrated or hold no baseline."""
    if camera_from_info(left, rectified) is None or camera_from_info(right, rectified) is None:
        return None
    return stereo_rig(_from_message(left), _from_message(right), rectified)


def _from_message(message: Any) -> RosCamera:
    matrix, distortion, rectification, projection = (
        np.array(getattr(message, name if hasattr(message, name) else name.lower()), float) for name in "KDRP"
    )
    if (matrix.size, rectification.size, projection.size) != (9, 9, 12):
        raise CalibrationError("K, R and P must hold 9, 9 and 12 numbers")
    # The calibration is for the whole sensor; the images are its region of interest, binned.
    roi, across, down = message.roi, message.binning_x or 1, message.binning_y or 1
    crop = np.array([[1 / across, 0, -roi.x_offset / across], [0, 1 / down, -roi.y_offset / down], [0, 0, 1]])
    size = (roi.width or message.width) // across, (roi.height or message.height) // down
    return RosCamera(
        size if all(size) else None,
        crop @ matrix.reshape(3, 3),
        message.distortion_model.strip().lower(),
        distortion,
        rectification.reshape(3, 3),
        crop @ projection.reshape(3, 4),
    )


def info_from_entries(entries: Entries, size: Any, model: str, keys: tuple[str, str, str, str]) -> RosCamera:
    """`keys` name the camera matrix, the distortion, the rectification and the projection."""
    matrix, distortion, rectification, projection = keys
    info = RosCamera(
        size,
        entries.matrix(matrix, 3, 3),
        model,
        entries.numbers(distortion),
        entries.matrix(rectification, 3, 3) if rectification in entries else np.eye(3),
        entries.matrix(projection, 3, 4) if projection in entries else np.zeros((3, 4)),
    )
    if not info.matrix.any():
        raise CalibrationError(f"{matrix} is all zero: this camera has not been calibrated")
    return info


def read_yaml(entries: Entries, rectified: bool) -> Rig:
    """camera_calibration's file, an echoed `CameraInfo`, or the output of OpenCV's calibration samples."""
    keys = (
        entries.first_of(*MATRIX_KEYS),
        entries.first_of("distortion_coefficients", "D", "distCoeffs", "dist_coeffs", "dist_coeff", "dist"),
        entries.first_of("rectification_matrix", "R"),
        entries.first_of("projection_matrix", "P"),
    )
    unnamed = "fisheye" if entries.text("fisheye_model", "0") in ("1", "true") else "plumb_bob"
    model = entries.text(entries.first_of("distortion_model", "camera_model"), unnamed)
    return Rig([info_from_entries(entries, entries.image_size(), model, keys).camera(rectified)])


def read_ini(text: str, rectified: bool) -> Rig:
    """One camera, or the two of a stereo calibration's ost.txt."""
    infos = []
    for part in re.sub(r"[#;].*", "", text.lower()).split("[image]")[1:]:
        keys = ("camera matrix", "distortion", "rectification", "projection")
        pieces = re.split(rf"(?m)^[ \t]*(width|height|{'|'.join(keys)}|\[.*\])", part)
        entries = Entries(dict(zip(pieces[1::2], pieces[2::2], strict=True)))
        infos.append(info_from_entries(entries, entries.size("width", "height"), "plumb_bob", keys))
    pair = stereo_rig(infos[0], infos[1], rectified) if len(infos) > 1 else None
    return pair or Rig([infos[0].camera(rectified)])
