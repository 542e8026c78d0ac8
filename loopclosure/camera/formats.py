"""Calibration files, recognised by their content. A format is one row of `_FORMATS`."""

from __future__ import annotations

import logging
import os
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from loopclosure.camera import basalt, colmap, kalibr, kitti, opencv, plain, ros, slam_settings
from loopclosure.camera.calibration import Calibration
from loopclosure.camera.entries import Entries, parse_entries
from loopclosure.camera.rig import Rig
from loopclosure.errors import CalibrationError
from loopclosure.tables import read_text

MAX_FILE_BYTES = 262_144

logger = logging.getLogger(__name__)


@dataclass
class _File:
    """A file, and what is known of the images that it is wanted for."""

    path: Path
    text: str
    stated_rectified: bool | None
    size: Sequence[int] | None

    @property
    def rectified(self) -> bool:
        return bool(self.stated_rectified)

    @cached_property
    def entries(self) -> Entries:
        return parse_entries(self.text)

    def beside(self, name: str) -> Entries:
        return parse_entries(read_text(self.path.parent / name, CalibrationError, MAX_FILE_BYTES))


def _line(pattern: str) -> Callable[[_File], object]:
    return lambda file: re.search(rf"(?mi)^[ \t]*{pattern}", file.text)


def _key(*keys: str) -> Callable[[_File], object]:
    return lambda file: file.entries.first_of(*keys) in file.entries


# How to recognise it, and how to read it. Those that are not YAML, JSON or XML come first.
_FORMATS: Sequence[tuple[Callable[[_File], object], Callable[[_File], Calibration | Rig]]] = (
    (_line(r"(P0|P_rect_00|K_00)[ \t]*:"), lambda file: kitti.read_kitti(file.text, file.stated_rectified, file.size)),
    (_line(r"\[image\]"), lambda file: ros.read_ini(file.text, file.rectified)),
    (_line(colmap.ROW_START), lambda file: colmap.read_colmap(file.text, file.size)),
    (lambda file: plain.is_bare(file.text), lambda file: plain.read_numbers(file.text, file.path)),
    (_key("cam0"), lambda file: kalibr.read_chain(file.entries)),
    (_key("value0"), lambda file: basalt.read_basalt(file.entries)),
    (_key("intrinsics"), lambda file: Rig([kalibr.read_camera(file.entries)])),
    (_key("model_type"), lambda file: slam_settings.read_vins(file.entries)),
    (_key("cam0_calib"), lambda file: slam_settings.read_vins_fusion(file.entries, file.beside)),
    (lambda file: plain.has_named_values(file.entries), lambda file: plain.read_named_values(file.entries)),
    (_key("Camera", "Camera.model"), lambda file: slam_settings.read_stella(file.entries, file.rectified)),
    (_key("Camera.fx", "Camera1.fx"), lambda file: slam_settings.read_orb_slam(file.entries, file.rectified)),
    (_key(*ros.MATRIX_KEYS), lambda file: ros.read_yaml(file.entries, file.rectified)),
    (_key("M1", "K1"), lambda file: opencv.read_stereo(file.entries, file.path, file.beside, file.rectified)),
)
_KNOWN = "ROS, Kalibr, EuRoC, Basalt, KITTI, OpenCV, COLMAP, ORB-SLAM, stella_vslam or VINS"


def load_calibration(
    path: str | os.PathLike[str], rectified: bool | None = None, size: Sequence[int] | None = None
) -> Rig:
    """The cameras of a calibration file of any of the usual tools, or of a bare camera matrix.

    Some files describe both the raw and the rectified images. They give the raw cameras unless `rectified`,
    except KITTI's, which go by the images' (width, height) in `size` and else give the rectified ones.
    """
    calibration = read_calibration(Path(path), rectified, size)
    for note in calibration.notes:
        logger.warning("%s: %s", path, note)
    return calibration.rig


def read_calibration(path: Path, rectified: bool | None = None, size: Sequence[int] | None = None) -> Calibration:
    file = _File(path, read_text(path, CalibrationError, MAX_FILE_BYTES), rectified, size)
    try:
        read = next((read for recognises, read in _FORMATS if recognises(file)), None)
        if read is None:
            raise CalibrationError(f"not a {_KNOWN} calibration, nor a camera matrix")
        found = read(file)
    except CalibrationError as error:
        raise CalibrationError(str(error) if str(error).startswith(str(path)) else f"{path}: {error}") from None
    calibration = found if isinstance(found, Calibration) else Calibration(found)
    factor = re.search(r"(?mi)^[\w. ]*depthmap_?factor *: *(\d+\.?\d*)", file.text)
    return replace(calibration, depth_scale=float(factor[1])) if factor else calibration
