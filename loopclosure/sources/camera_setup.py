"""How a source's pictures relate to its calibration: which camera, which way up, one view or two, and depth."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from pathlib import Path

import numpy as np

from loopclosure.camera import Camera, Rig
from loopclosure.camera.calibration import Calibration
from loopclosure.camera.formats import read_calibration
from loopclosure.config.recording import SourceConfig
from loopclosure.errors import CalibrationError, SourceError
from loopclosure.sources.attachments import NONE
from loopclosure.sources.camera_info import Sensor
from loopclosure.sources.findings import Findings
from loopclosure.sources.fitting import check_fit, misfit
from loopclosure.sources.pixels import USUAL_SCALE, DepthScale, fitted_depth
from loopclosure.sources.tf import CAMERA, TransformTree
from loopclosure.sources.topics import right_of

_Register = Callable[[np.ndarray], np.ndarray]


class CameraSetup(Findings, ABC):
    """`size` is the (width, height) of the first frame's view.

    `time_offset_ns` leads from an image's stamp to the clock of the body that the calibration mounts the camera on.
    """

    # Whether pictures are turned as their EXIF tag or their video's rotation says. A calibration ends that.
    _is_upright = False

    def __init__(self, options: SourceConfig) -> None:
        super().__init__()
        self.options = options
        self.camera: Rig | None = None
        self.size = (0, 0)
        self.time_offset_ns = 0
        self._is_split, self._looks_split = bool(options.side_by_side), False
        self._register: _Register | None = None

    @abstractmethod
    def _measure_again(self) -> None:
        """Set `size` anew, as the pictures are no longer turned."""

    def _calibrate_from_file(self, stream: str = "", right_stream: str | None = None) -> None:
        """Use the user's calibration, if one was given: of its cameras, those that the streams are named for."""
        if chosen := self._chosen_calibration(stream, right_stream):
            self._adopt(*chosen)

    def _chosen_calibration(self, stream: str, right_stream: str | None) -> tuple[Calibration, str] | None:
        if self.options.camera in (None, NONE):
            return None
        origin = str(self.options.camera)
        calibration = read_calibration(Path(origin), self.options.rectified, self.size)
        right_stream = right_stream or (self.options.right if self.options.right != NONE else None)
        first, second = calibration.camera_of(stream), calibration.camera_of(right_stream or "")
        if right_stream and second is None and first == len(calibration.rig) - 1:
            first = 0  # The streams count from 1.
        is_unsure = len(calibration.rig) > 1 or any(right_of(topic, [stream]) for topic in calibration.topics)
        if first is None and is_unsure and stream.startswith("/") and any(calibration.topics):
            self.warn(f"{origin} is for {' and '.join(calibration.topics)}, not {stream}; its first camera is used")
        if len(calibration.rig) > 1:
            calibration = calibration.starting_with(first or 0, second)
            origin += f", camera {first}" if first else ""
        return calibration, origin

    def _adopt(self, calibration: Calibration, origin: str) -> None:
        for note in calibration.notes:
            self.warn(f"{origin}: {note}")
        self._take_time_offset(calibration)
        if self.time_offset_ns:
            origin += f", with odometry taken {self.time_offset_ns / 1e6:+.1f} ms from each stamp"
        self._calibrate(calibration.rig, origin)

    def _take_time_offset(self, calibration: Calibration) -> None:
        """The camera's own poses, and an estimator's keyframes, already have the images' stamps."""
        if calibration.time_offsets and self.options.body_frame != CAMERA and not self.options.frontend:
            self.time_offset_ns = round(calibration.time_offsets[0] * 1e9)

    def _calibrate_from_topics(self, rig: Rig | None, topic: str) -> None:
        """Use what `rig_from_topics` gave."""
        if rig is None:
            self.warn(f"{topic} is all zero, so the camera is uncalibrated")
        else:
            self._calibrate(rig, topic + (" (rectified)" if self.options.rectified else ""))

    def _calibrate(self, rig: Rig, origin: str) -> None:
        self._face_the_sensor(rig[0])
        self._split_for(rig[0])
        try:
            check_fit(rig[0], self.size)
        except CalibrationError as error:
            raise CalibrationError(f"{origin}: {error}; give the right --camera FILE, or --camera none") from None
        self.camera, self.mount = rig, rig.body_T_camera
        self.description["camera"] = f"{rig[0].model}, from {origin}"

    def _face_the_sensor(self, camera: Camera) -> None:
        """A calibration is of the sensor, however that was held, unless its size is that of turned pictures."""
        if self._is_upright:
            upright, self._is_upright = self.size, False
            self._measure_again()
            if misfit(camera, upright) < misfit(camera, self.size):
                self.size, self._is_upright = upright, True

    def _split_for(self, camera: Camera) -> None:
        """Split the images if the calibration is for their halves. One that states no size needs their look too."""
        half = (self.size[0] // 2, self.size[1])
        is_open = self.options.side_by_side is None and not self.size[0] % 2 and (camera.size or self._looks_split)
        if is_open and misfit(camera, half) < misfit(camera, self.size):
            self.size, self._is_split = half, True

    def _wants(self, name: str, found: object) -> bool:
        """Whether to use depth or a right image that the user named, or else that was `found`."""
        given = getattr(self.options, name)
        if given == NONE or not (given or found):
            return False
        if self.camera and (name == "depth" or len(self.camera) > 1):
            return True
        needed = "a calibration" if name == "depth" else "a calibration of both cameras"
        if given:
            raise SourceError(f"--{name} needs {needed}: give --camera FILE")
        if self.options.camera != NONE:
            self.warn(f"the {name} images are not used: they need {needed} (--camera FILE)")
        return False

    def _depth_scale(self, own: float = USUAL_SCALE.integers) -> DepthScale:
        """The user's, or else the recording's `own` for integers."""
        if given := self.options.depth_scale:
            return DepthScale(given, given)
        calibration = self.options.camera
        stated = (
            calibration not in (None, NONE) and read_calibration(Path(str(calibration)), size=self.size).depth_scale
        )
        if stated and stated not in (own, 1):
            self.warn(f"depth is read as {own:g} units a metre, but {calibration} says {stated:g}; see --depth-scale")
        return DepthScale(own)

    def _in_camera(self, depth: np.ndarray, size: tuple[int, ...]) -> np.ndarray:
        return self._register(depth) if self._register else fitted_depth(depth, size)

    def _find_registration(self, own: Sensor, depth: Sensor, tree: Callable[[], TransformTree]) -> _Register | None:
        """None for depth that is registered. Raises `SourceError` for depth from another lens that cannot be placed."""
        from loopclosure.sources.registration import find_registration

        assert self.camera
        return find_registration(self.camera[0], self.size, (own, depth), tree, bool(self.options.depth))

    def _use_right_half(self) -> None:
        if self._is_split:
            self.description["views"] = f"two of {self.size[0]}x{self.size[1]}, side by side"
            if "right" in self.streams:
                raise SourceError("the images hold both views side by side, so they take no other right images")
            if "depth" not in self.streams and self._wants("right", True):
                self.use("right", "the right half of each image")
        elif self._looks_split:
            self.warn("each image seems to hold both views of a stereo pair; if so, give --side-by-side")

    def _drop_mount(self) -> None:
        """With a `body_T_camera`, the detector would take the camera's odometry for the body's."""
        self.camera = self.camera and self.camera.mounted(None)
