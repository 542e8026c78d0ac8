"""What every kind of recording shares: calibration, attached files, the time window, and counting what is lost."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

import numpy as np

from loopclosure.camera import Camera, Rig
from loopclosure.camera.calibration import Calibration
from loopclosure.camera.formats import read_calibration
from loopclosure.config.recording import SourceConfig
from loopclosure.errors import CalibrationError, InputError, SourceError
from loopclosure.sources.attachments import NONE, Attachments
from loopclosure.sources.camera_info import Sensor
from loopclosure.sources.findings import Findings
from loopclosure.sources.fitting import check_fit, misfit
from loopclosure.sources.frame import Frame, Packet
from loopclosure.sources.levels import Levels
from loopclosure.sources.pixels import USUAL_SCALE, DepthScale, fitted_depth, to_image
from loopclosure.sources.side_by_side import halves, looks_side_by_side
from loopclosure.sources.tf import CAMERA, TransformTree
from loopclosure.sources.topics import right_of

_Register = Callable[[np.ndarray], np.ndarray]


class Source(Findings, ABC):
    """A recording, which can be iterated any number of times.

    `count` is the number of frames that the recording claims, and `size` the first one's (width, height).
    With `names_keyframes`, a frontend has chosen the frames, and each is a keyframe.
    `time_offset_ns` leads from an image's stamp to the clock of the body that the calibration mounts the camera on.
    """

    names_keyframes = False
    # Whether pictures are turned as their EXIF tag or their video's rotation says. A calibration ends that.
    _is_upright = False

    def __init__(self, path: Path, options: SourceConfig, colour: bool) -> None:
        if options.start is not None and options.end is not None and options.end < options.start:
            raise SourceError(f"--end {options.end:g} is before --start {options.start:g}")
        super().__init__()
        self.path, self.options, self.colour = path, options, colour
        self.camera: Rig | None = None
        self.count: int | None = None
        self.size = (0, 0)
        self.time_offset_ns = 0
        self._is_split, self._looks_split = bool(options.side_by_side), False
        self._register: _Register | None = None
        self._attached = Attachments(options, self)
        self._levels = Levels()
        self._failed_companions: set[str] = set()

    @abstractmethod
    def open(self) -> None:
        """Find out what the recording holds. `open_source` calls this."""

    @abstractmethod
    def _packets(self) -> Iterator[Packet]: ...

    def close(self) -> None:
        """Release temporary files."""

    def duration(self) -> float | None:
        """Seconds from the first frame to the last, if that is known without reading them all."""
        stamps = self._attached.stamps
        return (max(stamps) - min(stamps)) / 1e9 if stamps else None

    def __enter__(self) -> Source:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __iter__(self) -> Iterator[Frame]:
        return self._frames(self.packets())

    def fetch(self, positions: Iterable[int]) -> Iterator[Frame]:
        """The readable frames at some positions, in rising order. No other is decoded."""
        wanted = positions if isinstance(positions, range) else set(positions)
        last = max((*wanted[:1], *wanted[-1:]) if isinstance(wanted, range) else wanted, default=-1)
        for packet in self._attached.applied(self._packets(), self.time_offset_ns):
            if packet.position in wanted:
                yield from self._frames([packet])
            if packet.position >= last:
                return

    def _frames(self, packets: Iterable[Packet]) -> Iterator[Frame]:
        for packet in packets:
            try:
                yield self.complete(self.decode(packet), packet)
            except SourceError as error:
                self.skip(packet.position, packet.name, error)

    def packets(self, is_stopped: Callable[[], bool] = bool) -> Iterator[Packet]:
        """The frames between `start` and `end`, undecoded. Time stands still while the clock jumps back."""
        self.skipped, self.skipped_frames = 0, []
        start, end = self.options.start, self.options.end
        elapsed, previous = 0, None
        for packet in self._attached.applied(self._packets(), self.time_offset_ns):
            now = packet.stamp_ns if "times" in self.streams else packet.position * 10**9
            if now is not None:
                elapsed += 0 if previous is None else max(now - previous, 0)
                previous = now
            if is_stopped() or (end is not None and elapsed > round(end * 1e9)):
                return
            if start is None or elapsed >= round(start * 1e9):
                yield packet

    def decode(self, packet: Packet) -> Frame:
        """The frame without the depth and right image that are pictures of their own. Thread-safe."""
        image, right = to_image(packet.image(), self.colour, self._levels), None
        if self._is_split:
            image, right = map(np.ascontiguousarray, halves(image))
        self._check_size(0, image)
        frame = Frame(
            packet.position, packet.stamp_ns, packet.name, image, None, None, packet.odometry, packet.covariance
        )
        if right is not None and "right" in self.streams:
            frame.right = self._fit_right(right, image)
        return frame

    def complete(self, frame: Frame, packet: Packet) -> Frame:
        """Add the depth, the right image and the landmarks; what cannot be read is left out. Thread-safe."""
        for name, load, fit in (
            ("depth", packet.depth, self._fit_depth),
            ("right", packet.right, self._fit_right),
            ("landmarks", packet.landmarks, self._fit_landmarks),
        ):
            try:
                if load:
                    setattr(frame, name, fit(load(), frame.image))
            except SourceError as error:
                if name not in self._failed_companions:
                    self._failed_companions.add(name)
                    self.warn(
                        f"frame {frame.position} goes without its {name}{' image' * (name != 'landmarks')}: {error}"
                    )
        return frame

    def _check_size(self, camera: int, image: np.ndarray) -> None:
        try:
            if self.camera and camera < len(self.camera):
                self.camera[camera].check_size(image.shape[1::-1])
        except CalibrationError as error:
            raise SourceError(str(error)) from None

    def _fit_right(self, pixels: np.ndarray, _left: np.ndarray) -> np.ndarray:
        self._check_size(1, pixels)
        return to_image(pixels, levels=self._levels)

    def _fit_depth(self, depth: np.ndarray, image: np.ndarray) -> np.ndarray:
        return self._in_camera(depth, image.shape[1::-1])

    def _in_camera(self, depth: np.ndarray, size: tuple[int, ...]) -> np.ndarray:
        return self._register(depth) if self._register else fitted_depth(depth, size)

    def _find_registration(self, own: Sensor, depth: Sensor, tree: Callable[[], TransformTree]) -> _Register | None:
        """None for depth that is registered. Raises `SourceError` for depth from another lens that cannot be placed."""
        from loopclosure.sources.registration import find_registration

        assert self.camera
        return find_registration(self.camera[0], self.size, (own, depth), tree, bool(self.options.depth))

    def _fit_landmarks(self, landmarks: np.ndarray, image: np.ndarray) -> np.ndarray | None:
        from loopclosure.verification.pose.landmarks import checked_landmarks

        try:
            return checked_landmarks(self.camera[0], landmarks, image.shape[1::-1]) if self.camera else None
        except InputError as error:
            raise SourceError(str(error)) from None

    def _measure(self, packets: Iterable[Packet]) -> None:
        """Learn the images' size and bit depth from the first one that can be read."""
        cause = None
        for packet in packets:
            try:
                pixels = packet.image()
                image = to_image(pixels)
                view = halves(image)[0] if self._is_split else image
            except SourceError as error:
                cause = cause or f"{packet.name}: {error}"
                continue
            self.size, self._levels = view.shape[1::-1], Levels.of(pixels)
            self._looks_split = self.options.side_by_side is None and looks_side_by_side(view)
            return
        raise SourceError(f"{self.path} has no readable image" + (f" ({cause})" if cause else ""))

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
        self.camera = rig
        self.description["camera"] = f"{rig[0].model}, from {origin}"

    def _face_the_sensor(self, camera: Camera) -> None:
        """A calibration is of the sensor, however that was held, unless its size is that of turned pictures."""
        if self._is_upright:
            upright, self._is_upright = self.size, False
            self._measure(self._packets())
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

    def _finish_opening(self) -> None:
        """Keep the cameras that are in use, and refuse depth or right images that can never fit."""
        self._use_right_half()
        if self.camera:
            self.camera = self.camera.select(0, 1) if "right" in self.streams else self.camera.select(0)
            if self.options.body_frame == CAMERA:
                self._drop_mount()
        self._attached.check_fit(self.size, self.camera)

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
