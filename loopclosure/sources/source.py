"""What every kind of recording shares: calibration, attached files, the time window, and counting what is lost."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

import numpy as np

from loopclosure.config.recording import SourceConfig
from loopclosure.errors import CalibrationError, InputError, SourceError
from loopclosure.sources.attachments import Attachments
from loopclosure.sources.camera_setup import CameraSetup
from loopclosure.sources.frame import Frame, Packet
from loopclosure.sources.levels import Levels
from loopclosure.sources.pixels import to_image
from loopclosure.sources.side_by_side import halves, looks_side_by_side
from loopclosure.sources.tf import CAMERA


class Source(CameraSetup):
    """A recording, which can be iterated any number of times.

    `count` is the number of frames that the recording claims.
    With `names_keyframes`, a frontend has chosen the frames, and each is a keyframe.
    """

    names_keyframes = False

    def __init__(self, path: Path, options: SourceConfig, colour: bool) -> None:
        if options.start is not None and options.end is not None and options.end < options.start:
            raise SourceError(f"--end {options.end:g} is before --start {options.start:g}")
        super().__init__(options)
        self.path, self.colour = path, colour
        self.count: int | None = None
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

    def _measure_again(self) -> None:
        self._measure(self._packets())

    def _finish_opening(self) -> None:
        """Keep the cameras that are in use, and refuse depth or right images that can never fit."""
        self._use_right_half()
        if self.camera:
            self.camera = self.camera.select(0, 1) if "right" in self.streams else self.camera.select(0)
            if self.options.body_frame == CAMERA:
                self._drop_mount()
        self._attached.check_fit(self.size, self.camera)
