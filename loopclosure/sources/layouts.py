"""Where data sets keep their images, times and calibration."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from loopclosure.camera import Pinhole, Rig, load_calibration
from loopclosure.camera.calibration import Calibration
from loopclosure.camera.formats import read_calibration
from loopclosure.errors import SourceError
from loopclosure.sources.attachments import Listed
from loopclosure.sources.images import list_images
from loopclosure.sources.mixed_folders import split_streams
from loopclosure.sources.pixels import USUAL_SCALE
from loopclosure.tables import read_table, read_text

# The colour cameras of the TUM RGB-D benchmark, as its authors publish them.
_FREIBURG = {
    "1": Pinhole(517.3, 516.5, 318.6, 255.3, (0.2624, -0.9531, -0.0054, 0.0026, 1.1633), (640, 480)),
    "2": Pinhole(520.9, 521.0, 325.1, 249.7, (0.2312, -0.7849, -0.0033, -0.0001, 0.9172), (640, 480)),
    "3": Pinhole(535.4, 539.2, 320.1, 247.6, (), (640, 480)),
}
_TUM_DEPTH_SCALE = 5000.0

Calibrate = Callable[[bool | None, tuple[int, int]], Calibration]
"""From whether the images are rectified, and their size, to the cameras."""


@dataclass(frozen=True)
class Pictures:
    """A folder, and the data set's index of it."""

    folder: Path
    index: Path | None = None
    relative_to: Path | None = None

    def listed(self) -> Listed:
        if self.index is None:
            return list_images(self.folder), None
        table = read_table(self.index, SourceError)
        if table.width < 2:
            raise table.fail(0, "expected a time and a file name")
        return [(self.relative_to or self.folder) / row[1] for row in table.rows], table.nanoseconds(0)


@dataclass(frozen=True)
class Layout:
    name: str
    images: Listed
    times: Path | None = None
    calibration: tuple[str, Calibrate] | None = None
    depth: Pictures | None = None
    right: Pictures | None = None
    odometry: Path | None = None
    depth_scale: float = USUAL_SCALE.integers
    left_out: Sequence[Path] = ()


def recognise_layout(path: Path) -> Layout | None:
    """None for a folder without images."""
    if not path.is_dir():
        return Layout("one image", ([path], None))
    layout = _tum(path) or _euroc(path) or _kitti(path)
    if layout is None and (files := list_images(path)):
        return _image_folder(path, files)
    return layout or _sequence(path)


def _image_folder(folder: Path, files: list[Path]) -> Layout:
    """7-Scenes and Replica keep depth among the images, and the calibration of all their sequences above them."""
    streams = split_streams(files)
    depth = Pictures(folder) if streams.depth else None
    layout = Layout("image folder", (streams.images, None), depth=depth, left_out=streams.others)
    if not depth or not (file := _existing(folder, "../../cam_params.json", "../camera-intrinsics.txt")):
        return layout
    scale = read_calibration(file).depth_scale or layout.depth_scale
    return replace(layout, calibration=_from_file(file.resolve()), depth_scale=scale)


def _existing(folder: Path, *names: str) -> Path | None:
    return next((folder / name for name in names if (folder / name).exists()), None)


def _from_file(path: Path | None) -> tuple[str, Calibrate] | None:
    return (str(path), partial(read_calibration, path)) if path else None


def _tum(folder: Path) -> Layout | None:
    if not (index := _existing(folder, "rgb.txt")):
        return None
    # A renamed folder's index still names the bag that it was made from.
    origin = re.search(r"(?:freiburg|\bfr)([123])", f"{read_text(index, SourceError)[:200]} {folder.resolve().name}")
    calibration = _from_file(_existing(folder, "camera.yaml"))
    if origin and not calibration:
        rig = Rig([_FREIBURG[origin[1]]])
        calibration = f"the published freiburg{origin[1]} values", lambda *_: Calibration(rig)
    depth = Pictures(folder / "depth", _existing(folder, "depth.txt"), folder) if (folder / "depth").is_dir() else None
    images = Pictures(folder, index).listed()
    return Layout("TUM RGB-D", images, index, calibration, depth, depth_scale=_TUM_DEPTH_SCALE)


def _euroc(folder: Path) -> Layout | None:
    if not (index := _existing(folder, "mav0/cam0/data.csv", "cam0/data.csv")):
        return None
    cameras = [camera for camera in (index.parent, index.parent.with_name("cam1")) if (camera / "data.csv").exists()]
    left, *right = (Pictures(camera / "data", camera / "data.csv") for camera in cameras)
    sensors = [camera / "sensor.yaml" for camera in cameras if (camera / "sensor.yaml").exists()]
    calibration = _from_file(_existing(index.parents[2], "dso/camchain.yaml"))  # TUM-VI
    if sensors:
        calibration = str(sensors[0]), lambda *_: Calibration(Rig([load_calibration(one)[0] for one in sensors]))
    return Layout("EuRoC", left.listed(), index, calibration, right=next(iter(right), None))


def _kitti(folder: Path) -> Layout | None:
    if not (left := _existing(folder, "image_0", "image_2", "image_00/data", "image_02/data")):
        return None
    is_raw = left.name == "data"
    first = int((left.parent if is_raw else left).name[-1])
    right = _existing(folder, f"image_0{first + 1}/data" if is_raw else f"image_{first + 1}")
    times = _existing(left.parent, "timestamps.txt", "times.txt")
    file = _existing(folder, "calib.txt", "calib_cam_to_cam.txt", "../calib_cam_to_cam.txt")

    def calibrate(rectified: bool | None, size: tuple[int, int]) -> Calibration:
        calibration = read_calibration(Path(str(file)), rectified, size)
        if len(calibration.rig) <= first:
            raise SourceError(f"{file} does not describe camera {first}")
        return calibration.starting_with(first)

    calibration = (str(file), calibrate) if file else None
    return Layout("KITTI", (list_images(left), None), times, calibration, right=Pictures(right) if right else None)


def _sequence(folder: Path) -> Layout | None:
    """`images/`, with the files that the flags of `run` would name beside it."""
    if not (folder / "images").is_dir() or not (files := list_images(folder / "images")):
        return None
    depth, right = (Pictures(folder / name) if (folder / name).is_dir() else None for name in ("depth", "right"))
    calibration = _from_file(_existing(folder, "camera.yaml", "camchain.yaml", "calib.txt"))
    times, odometry = _existing(folder, "times.txt"), _existing(folder, "odometry.txt")
    return Layout("sequence folder", (files, None), times, calibration, depth, right, odometry)
