"""COLMAP's `cameras.txt`: a row of id, model, width, height and parameters for each camera."""

import re
from collections.abc import Sequence
from typing import Any

from loopclosure.camera.entries import unknown_model
from loopclosure.camera.models import Camera, Equirectangular, ExtendedUnified, Fisheye, Pinhole, finite_numbers
from loopclosure.camera.rig import Rig
from loopclosure.errors import CalibrationError

_GAP = r'[ \t\xa0,;"]'
ROW_START = rf"{_GAP}*\d+{_GAP}+[A-Z_]{{3,}}{_GAP}+\d+{_GAP}+\d+{_GAP}"
# The model, the number of focal lengths, and the number of values after the principal point.
_MODELS: dict[str, tuple[Any, int, int]] = {
    "SIMPLE_PINHOLE": (Pinhole, 1, 0),
    "PINHOLE": (Pinhole, 2, 0),
    "SIMPLE_RADIAL": (Pinhole, 1, 1),
    "RADIAL": (Pinhole, 1, 2),
    "OPENCV": (Pinhole, 2, 4),
    "FULL_OPENCV": (Pinhole, 2, 8),
    "SIMPLE_FISHEYE": (Fisheye, 1, 0),
    "FISHEYE": (Fisheye, 2, 0),
    "SIMPLE_RADIAL_FISHEYE": (Fisheye, 1, 1),
    "RADIAL_FISHEYE": (Fisheye, 1, 2),
    "OPENCV_FISHEYE": (Fisheye, 2, 4),
    "EUCM": (ExtendedUnified, 2, 2),
    "EQUIRECTANGULAR": (Equirectangular, 0, 0),
}
# COLMAP puts the first pixel's centre at 0.5, and OpenCV at 0.
_HALF_PIXEL = 0.5


def read_colmap(text: str, size: Sequence[int] | None) -> Rig:
    """The one camera of the images' size. The file does not say where several are, or which took what."""
    cameras = set()
    for number, line in enumerate(text.splitlines(), 1):
        cells = re.sub(_GAP, " ", line.partition("#")[0]).split()
        try:
            if cells and cells[0].isdigit():
                cameras.add(_camera(cells[1:]))
        except CalibrationError as error:
            raise CalibrationError(f"line {number}: {error}") from None
    fitting = [camera for camera in cameras if size is not None and camera.size == tuple(size)] or list(cameras)
    if len(fitting) > 1:
        raise CalibrationError(
            f"it holds {len(fitting)} different cameras; keep only the line of the one that took these images, "
            "or run COLMAP with --ImageReader.single_camera 1"
        )
    return Rig(fitting)


def _camera(cells: list[str]) -> Camera:
    name = "".join(cells[:1]).upper()
    if name not in _MODELS:
        raise unknown_model(name, _MODELS)
    model, focals, extras = _MODELS[name]
    values = finite_numbers(cells[1:], "the size and the parameters")
    size, parameters = values[:2], values[2:]
    if len(parameters) != focals + 2 + extras:
        raise CalibrationError(f"{name} takes {focals + 2 + extras} parameters, not {len(parameters)}")
    if name == "EQUIRECTANGULAR":
        return model(size)
    cx, cy, *extra = parameters[focals:]
    intrinsics = parameters[0], parameters[focals - 1], cx - _HALF_PIXEL, cy - _HALF_PIXEL
    if name == "EUCM":
        return model(*intrinsics, *extra, size)
    return model(*intrinsics, extra and extra + [0] * (4 - len(extra)), size)
