"""A camera's way through a world, with everything that its sensors and an oracle would give."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import cv2
import numpy as np

from loopclosure.camera import Camera, Pinhole
from loopclosure.synthetic.night import by_night
from loopclosure.synthetic.paths import drifted
from loopclosure.synthetic.recording import millimetres, write_calibration, write_picture, write_tables
from loopclosure.synthetic.renderer import Renderer, Rendering
from loopclosure.synthetic.world import Face, World
from loopclosure.truth import Truth

_START_NS = 1_700_000_000_123_456_789  # Too many digits for a float, like a real stamp.
_FRAME_NS = 200_000_000
_NOISE = 1.5  # Grey levels.
_NOISE_SHIFTS = 65_536
_TRUTH_COLUMNS = 80


def default_camera() -> Pinhole:
    return Pinhole(400, 400, 319.5, 239.5, size=(640, 480))


@dataclass(frozen=True, eq=False)
class Walk:
    """`poses` are camera-to-world, in the optical frame; `gains` are each frame's exposure."""

    world: World
    camera: Camera
    poses: np.ndarray
    stamps_ns: np.ndarray
    gains: np.ndarray

    @classmethod
    def through(cls, faces: list[Face], poses: np.ndarray, camera: Camera | None) -> Walk:
        stamps_ns = _START_NS + _FRAME_NS * np.arange(len(poses), dtype=np.int64)
        return cls(World(faces), camera or default_camera(), poses, stamps_ns, np.ones(len(poses)))

    def __len__(self) -> int:
        return len(self.poses)

    def __getitem__(self, frames: slice | np.ndarray) -> Walk:
        return replace(self, poses=self.poses[frames], stamps_ns=self.stamps_ns[frames], gains=self.gains[frames])

    def render(self, pose: np.ndarray) -> Rendering:
        """The noiseless view from any pose."""
        return self._renderer.render(pose)

    def frame(self, index: int, baseline: float = 0) -> Rendering:
        """A frame with its exposure and sensor noise, from `baseline` metres to the right of its pose."""
        pose = self.poses[index].copy()
        pose[:3, 3] += baseline * pose[:3, 0]
        view = self.render(pose)
        shift = np.random.default_rng([int(self.stamps_ns[index]), baseline != 0]).integers(_NOISE_SHIFTS)
        noise = self._noise[shift : shift + view.image.size].reshape(view.image.shape)
        return view._replace(image=cv2.addWeighted(view.image, self.gains[index], noise, 1 / 16, -8))

    def image(self, index: int) -> np.ndarray:
        return self.frame(index).image

    def images(self) -> list[np.ndarray]:
        return [self.image(index) for index in range(len(self))]

    def night(self, index: int) -> np.ndarray:
        """A frame's image by night, under other lamps."""
        pose = self.poses[index]
        return by_night(self.render(pose), self._renderer.bearings, pose, int(self.stamps_ns[index]))

    def right(self, index: int, baseline: float = 0.12) -> np.ndarray:
        return self.frame(index, baseline).image

    def depth(self, index: int) -> np.ndarray:
        return self.render(self.poses[index]).depth

    def odometry(self, drift: float = 1, seed: int = 0) -> np.ndarray:
        """Poses that drift in position and, at `drift` 1, by about 0.1 degrees of heading per metre."""
        return drifted(self.poses, drift, np.random.default_rng(seed))

    def truth(self) -> Truth:
        from loopclosure.synthetic.overlap import truth_of

        stride = max(1, self._renderer.bearings.shape[1] // _TRUTH_COLUMNS)
        return truth_of(self.world, Renderer(self.world, self.camera, stride), self.poses)

    def save(self, folder: Path, depth: bool = False) -> Path:
        """Write images/, times.txt, groundtruth.txt, odometry.txt, truth.npz, camera.yaml and perhaps depth/."""
        for index in range(len(self)):
            frame = self.frame(index)
            write_picture(folder / "images", index, frame.image)
            if depth:
                write_picture(folder / "depth", index, millimetres(frame.depth))
        write_tables(folder, self.stamps_ns, groundtruth=self.poses, odometry=self.odometry())
        self.truth().save(folder / "truth.npz")
        write_calibration(folder, self.camera)
        return folder

    @cached_property
    def _renderer(self) -> Renderer:
        return Renderer(self.world, self.camera)

    @cached_property
    def _noise(self) -> np.ndarray:
        """In sixteenths of a grey level, around 128. Each frame reads it from another offset."""
        count = self._renderer.bearings[..., 0].size + _NOISE_SHIFTS
        return np.random.default_rng(0).normal(128, 16 * _NOISE, count).clip(0, 255).astype(np.uint8)
