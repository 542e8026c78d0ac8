"""Files that go with a recording's frames: times, odometry, and folders of depth or right images."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import TypeVar

import numpy as np

from loopclosure.camera import Rig
from loopclosure.config.recording import SourceConfig
from loopclosure.errors import SourceError
from loopclosure.sources.findings import Findings
from loopclosure.sources.frame import Packet
from loopclosure.sources.images import list_images, read_depth, read_pixels, unread_pictures
from loopclosure.sources.mixed_folders import numbers_in, split_streams
from loopclosure.sources.pixels import DepthScale, fitted_depth
from loopclosure.sources.tf import new_track
from loopclosure.sources.times import nearest_within, read_times, stamps_in_names, stem_of
from loopclosure.sources.trajectory import PoseFile, read_trajectory

NONE = "none"
_PROBED_FILES = 5

Item = TypeVar("Item")


class Attachments:
    """`names` and `stamps` are the frames', where they are known in advance."""

    def __init__(self, options: SourceConfig, findings: Findings) -> None:
        self._options, self._findings = options, findings
        self.names: Sequence[str] | None = None
        self.stamps: Sequence[int] | None = None
        self._pictures: dict[str, tuple[Sequence[Path | None], Callable[[Path], np.ndarray]]] = {}
        self._poses: np.ndarray | None = None
        self._timed_poses: PoseFile | None = None

    def attach_times(self, path: Path, count: int | None) -> None:
        self.stamps = read_times(path, self.names, count)
        self._findings.use("times", str(path))

    def attach_depth(self, folder: Path, count: int | None, scale: DepthScale, listed: Listed | None = None) -> None:
        self._pictures["depth"] = self._paired("depth", folder, count, listed), partial(read_depth, scale=scale)
        self._findings.use("depth", f"{folder}, {scale.integers:g} units a metre")

    def attach_right(self, folder: Path, count: int | None, upright: bool, listed: Listed | None = None) -> None:
        read = partial(read_pixels, colour=False, upright=upright)
        self._pictures["right"] = self._paired("right", folder, count, listed), read
        self._findings.use("right", str(folder))

    def attach_odometry(self, path: Path, count: int | None) -> None:
        trajectory = read_trajectory(path, order=self._options.quaternion_order)
        stamps = None if trajectory.stamps_ns is None else trajectory.stamps_ns.tolist()
        if stamps is None or "times" not in self._findings.streams:
            if count not in (None, len(trajectory.poses)):
                lacking = "it has no times" if stamps is None else "the frames have no times (--times FILE)"
                raise SourceError(f"{path} has {len(trajectory.poses)} poses for {count} frames, and {lacking}")
            self._poses = trajectory.poses
            if stamps:
                self.stamps = stamps
                self._findings.use("times", str(path))
        elif stamps == self.stamps:
            self._poses = trajectory.poses
        elif self.stamps and (max(self.stamps) < min(stamps) or min(self.stamps) > max(stamps)):
            raise SourceError(f"{path} runs {_span(stamps)}, but the frames run {_span(self.stamps)}")
        else:
            self._timed_poses = trajectory
        self._findings.use("odometry", str(path))

    def _paired(self, role: str, folder: Path, count: int | None, listed: Listed | None) -> Sequence[Path | None]:
        """Each frame's file: by name, by time, by the number in its name or by order."""
        files, stamps = listed or (list_images(folder), None)
        if not files:
            raise SourceError(unread_pictures(folder) or f"{folder} holds no images")
        if stamps is None and role == "depth" and (own := split_streams(files).depth):
            files, by_number = own, {numbers_in(file): file for file in own}
            if len(by_number) == len(own) and any(
                found := [by_number.get(numbers_in(one)) for one in self.names or ()]
            ):
                return found
        by_stem = {file.stem: file for file in files}
        by_name = [by_stem.get(stem_of(name)) for name in self.names or ()]
        if by_name and all(by_name):
            return by_name
        stamps = stamps or stamps_in_names([file.name for file in files])
        if stamps and self.stamps:
            nearest = nearest_within(self.stamps, stamps, round(self._options.tolerance * 1e9))
            if any(index is not None for index in nearest):
                return [None if index is None else files[index] for index in nearest]
            raise SourceError(f"{folder} runs {_span(stamps)}; none of it is within source.tolerance of a frame")
        if any(by_name):
            return by_name
        if count not in (None, len(files)):
            raise SourceError(f"{folder} has {len(files)} images for {count} frames, and other names")
        return files

    def check_fit(self, size: tuple[int, int], rig: Rig | None) -> None:
        """Refuse a folder whose first few pictures are all unusable."""
        for name, (files, read) in self._pictures.items():
            cause = None
            for file in [file for file in files if file][:_PROBED_FILES]:
                try:
                    if name == "depth":
                        fitted_depth(read(file), size)
                    elif rig:
                        rig[1].check_size(read(file).shape[1::-1])
                    break
                except SourceError as error:
                    cause = cause or f"{file}: {error}"
            else:
                raise SourceError(cause)

    def applied(self, packets: Iterable[Packet], time_offset_ns: int) -> Iterator[Packet]:
        """`time_offset_ns` leads from a frame's stamp to the odometry's clock."""
        track = new_track(self._options, capacity=None)
        if self._timed_poses and self._timed_poses.stamps_ns is not None:
            for stamp, pose in zip(self._timed_poses.stamps_ns.tolist(), self._timed_poses.poses, strict=True):
                track.add(stamp, pose)
        for packet in packets:
            if self.stamps is not None:
                packet.stamp_ns = _at(self.stamps, packet.position)
            for name, (files, read) in self._pictures.items():
                if file := _at(files, packet.position):
                    setattr(packet, name, partial(read, file))
            if self._poses is not None:
                packet.odometry = _at(self._poses, packet.position)
            elif self._timed_poses and packet.stamp_ns is not None:
                packet.odometry = track.take(packet.stamp_ns + time_offset_ns)
            yield packet


Listed = tuple[list[Path], list[int] | None]
"""Picture files, and their times if an index gives them."""


def _at(items: Sequence[Item] | np.ndarray, position: int) -> Item | None:
    """A video may hold more frames than it claims."""
    return items[position] if position < len(items) else None


def _span(stamps: Sequence[int]) -> str:
    return f"from {min(stamps) / 1e9:.3f} to {max(stamps) / 1e9:.3f} s"
