"""What every kind of recording shares: calibration, attached files, the time window, and counting what is lost."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

import numpy as np

from loopclosure.camera import Camera, Rig, load_calibration
from loopclosure.camera.formats import read_calibration
from loopclosure.config.recording import SourceConfig
from loopclosure.errors import CalibrationError, InputError, SourceError
from loopclosure.sources.attachments import NONE, Attachments
from loopclosure.sources.findings import Findings
from loopclosure.sources.frame import Frame, Packet
from loopclosure.sources.levels import Levels
from loopclosure.sources.pixels import MILLIMETRES, fitted_depth, to_image
from loopclosure.sources.tf import CAMERA

_MOST_OFF_CENTRE = 0.25  # Of the width or height.


class Source(Findings, ABC):
    """A recording, which can be iterated any number of times.

    `count` is the number of frames that the recording claims, and `size` the first one's (width, height).
    With `names_keyframes`, a frontend has chosen the frames, and each is a keyframe.
    """

    names_keyframes = False

    def __init__(self, path: Path, options: SourceConfig, colour: bool) -> None:
        if options.start is not None and options.end is not None and options.end < options.start:
            raise SourceError(f"--end {options.end:g} is before --start {options.start:g}")
        super().__init__()
        self.path, self.options, self.colour = path, options, colour
        self.camera: Rig | None = None
        self.count: int | None = None
        self.size = (0, 0)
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
        for packet in self._attached.applied(self._packets()):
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
        for packet in self._attached.applied(self._packets()):
            now = packet.stamp_ns if "times" in self.streams else packet.position * 10**9
            if now is not None:
                elapsed += 0 if previous is None else max(now - previous, 0)
                previous = now
            if is_stopped() or (end is not None and elapsed > round(end * 1e9)):
                return
            if start is None or elapsed >= round(start * 1e9):
                yield packet

    def decode(self, packet: Packet) -> Frame:
        """The frame without its depth and right image. Thread-safe."""
        image = to_image(packet.image(), self.colour, self._levels)
        self._check_size(0, image)
        return Frame(packet.position, packet.stamp_ns, packet.name, image, odometry=packet.odometry, drift=packet.drift)

    def complete(self, frame: Frame, packet: Packet) -> Frame:
        """Add the depth, the right image and the landmarks; what cannot be read is left out. Thread-safe."""
        for name, load, fit in (
            ("depth", packet.depth, self._fit_depth),
            ("right", packet.right, self._fit_right),
            ("landmarks", packet.landmarks, self._fit_landmarks),
        ):
            try:
                setattr(frame, name, load and fit(load(), frame.image))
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

    @staticmethod
    def _fit_depth(depth: np.ndarray, image: np.ndarray) -> np.ndarray:
        return fitted_depth(depth, image.shape[1::-1])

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
                to_image(pixels)
            except SourceError as error:
                cause = cause or f"{packet.name}: {error}"
                continue
            self.size, self._levels = pixels.shape[1::-1], Levels.of(pixels)
            return
        raise SourceError(f"{self.path} has no readable image" + (f" ({cause})" if cause else ""))

    def _calibrate_from_file(self) -> None:
        """Use the user's calibration, if one was given."""
        if self.options.camera in (None, NONE):
            return
        path = Path(str(self.options.camera))
        self._calibrate(load_calibration(path, self.options.rectified, self.size), str(path))

    def _calibrate_from_topics(self, rig: Rig | None, topic: str) -> None:
        """Use what `rig_from_topics` gave."""
        if rig is None:
            self.warn(f"{topic} is all zero, so the camera is uncalibrated")
        else:
            self._calibrate(rig, topic + (" (rectified)" if self.options.rectified else ""))

    def _calibrate(self, rig: Rig, origin: str) -> None:
        try:
            rig[0].check_size(self.size)
            if rig[0].size is None:
                _check_centre(rig[0], self.size)
        except CalibrationError as error:
            raise CalibrationError(f"{origin}: {error}; give the right --camera FILE, or --camera none") from None
        self.camera = rig
        self.description["camera"] = f"{rig[0].model}, from {origin}"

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

    def _depth_scale(self, default: float = MILLIMETRES) -> float:
        scale, calibration = self.options.depth_scale or default, self.options.camera
        stated = calibration and not self.options.depth_scale and read_calibration(Path(calibration)).depth_scale
        if stated and stated not in (scale, 1):
            self.warn(f"depth is read as {scale:g} units a metre, but {calibration} says {stated:g}; see --depth-scale")
        return scale

    def _finish_opening(self) -> None:
        """Keep the cameras that are in use, and refuse depth or right images that can never fit."""
        if self.camera:
            self.camera = self.camera.select(0, 1) if "right" in self.streams else self.camera.select(0)
            if self.options.body_frame == CAMERA:
                self._drop_mount()
        self._attached.check_fit(self.size, self.camera)

    def _drop_mount(self) -> None:
        """With a `body_T_camera`, the detector would take the camera's odometry for the body's."""
        if self.camera:
            self.camera = Rig(
                [camera.replace(body_T_camera=None) for camera in self.camera], self.camera.first_T_cameras
            )


def _check_centre(camera: Camera, size: tuple[int, int]) -> None:
    """A file that states no size, such as KITTI's, still gives it away by its principal point."""
    x, y = camera.project([[0, 0, 1]])[0]
    if max(abs(x / size[0] - 0.5), abs(y / size[1] - 0.5)) > _MOST_OFF_CENTRE:
        raise CalibrationError(
            f"by its principal point, the calibration is for images of about {2 * x:.0f}x{2 * y:.0f}, "
            f"but these are {size[0]}x{size[1]}"
        )
