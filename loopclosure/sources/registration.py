"""Depth from another lens, brought into the camera's pixels."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import cv2
import numpy as np

from loopclosure.camera import Camera
from loopclosure.camera.pose_algebra import turn_between
from loopclosure.camera.ros import camera_from_info
from loopclosure.errors import CalibrationError, SourceError
from loopclosure.jit import kernel
from loopclosure.sources import topics
from loopclosure.sources.camera_info import Sensor
from loopclosure.sources.pixels import check_image_size
from loopclosure.sources.tf import TransformTree

# A little coarser than the depth, so that its points leave no cracks between them.
_PLANE_RESOLUTION = 0.9
_WIDEST = 3.0  # The tangent of the widest angle off the axis that gets depth.
_SAME_VIEW = 0.015  # Radians. Two calibrations of one lens differ by less.
_SAME_PLACE = 1e-3  # Metres and radians.


class Registration:
    """Moves each depth point into the camera's frame, where the nearest hides the others.

    The points land on a plane in front of the camera, and a fixed map leads from the camera's pixels to that plane.
    So any two lens models will do.
    """

    def __init__(self, lens: Camera, camera: Camera, size: tuple[int, int], camera_T_lens: np.ndarray) -> None:
        self._lens, self._camera_T_lens = lens, camera_T_lens
        self._view = _on_unit_plane(camera, _pixel_grid(size))
        self._size = size
        self._prepared: tuple[Any, ...] = ((),)

    def __call__(self, depth: np.ndarray) -> np.ndarray:
        prepared = self._prepared
        if prepared[0] != depth.shape:
            prepared = self._prepared = self._prepare(depth.shape)
        _, rays, shift, shape, places = prepared
        plane = np.zeros(shape, np.float32)
        _scatter(np.require(depth, np.float32, ("C", "W")).ravel(), rays, shift, plane)
        return cv2.remap(plane, places, None, cv2.INTER_NEAREST)

    def _prepare(self, shape: tuple[int, ...]) -> tuple[Any, ...]:
        """Drivers decimate depth without telling its `CameraInfo`, but keep the proportions."""
        size = np.array(shape[::-1])
        stretch = np.divide(self._lens.size or size, size)
        if abs(stretch[0] / stretch[1] - 1) > 0.02:
            raise SourceError(f"the depth is {size[0]}x{size[1]}, but its calibration is for {self._lens.size}")
        points = _on_unit_plane(self._lens, (_pixel_grid(size) + 0.5) * stretch - 0.5)
        focal = _PLANE_RESOLUTION * self._lens.focal / stretch[0]
        low, high = np.nanmin(self._view, 0), np.nanmax(self._view, 0)
        width, height = (int(side) + 2 for side in np.nan_to_num((high - low) * focal))
        check_image_size(width, height)
        matrix = np.array([[focal, 0, 0.5 - focal * low[0]], [0, focal, 0.5 - focal * low[1]], [0, 0, 1]])
        rays = np.column_stack((points, np.ones(len(points)))) @ (matrix @ self._camera_T_lens[:3, :3]).T
        places = np.nan_to_num((self._view - low) * focal + 0.5, nan=-1).astype(np.int16)
        shift = (matrix @ self._camera_T_lens[:3, 3]).astype(np.float32)
        return shape, rays.astype(np.float32), shift, (height, width), places.reshape(*self._size[::-1], 2)


@kernel
def _scatter(depths: np.ndarray, rays: np.ndarray, shift: np.ndarray, plane: np.ndarray) -> None:
    """A point is `depth * ray + shift`, in the plane's homogeneous pixels. 0 is no depth."""
    height, width = plane.shape
    for index in range(len(depths)):
        depth = depths[index]
        z = depth * rays[index, 2] + shift[2]
        if depth > 0 and z > 0:
            u, v = (depth * rays[index, 0] + shift[0]) / z, (depth * rays[index, 1] + shift[1]) / z
            if 0 <= u < width and 0 <= v < height:
                row, column = np.uint32(v), np.uint32(u)
                if plane[row, column] == 0 or z < plane[row, column]:
                    plane[row, column] = z


def _pixel_grid(size: Any) -> np.ndarray:
    return np.stack(np.meshgrid(np.arange(size[0]), np.arange(size[1])), 2).reshape(-1, 2)


def _on_unit_plane(camera: Camera, pixels: np.ndarray) -> np.ndarray:
    rays = camera.bearings(pixels)
    ahead = np.where(np.abs(rays[:, :2]).max(1) < _WIDEST * rays[:, 2], rays[:, 2], np.nan)
    return rays[:, :2] / ahead[:, None]


def find_registration(
    camera: Camera,
    size: tuple[int, int],
    sensors: tuple[Sensor, Sensor],
    tree: Callable[[], TransformTree],
    is_named: bool,
) -> Registration | None:
    """What brings the second sensor's depth to the first's `camera`. None if it is already registered.

    Raises `SourceError` if it is from another lens that cannot be placed. Where nothing shows either, depth that the
    user named is taken as registered.
    """
    own, depth = sensors
    has_frames = bool(own.frame and depth.frame)
    is_apart = has_frames and own.frame != depth.frame
    if topics.is_registered(depth.topic) and (is_named or not is_apart):
        return None
    lens = _lens_of(depth)
    is_other_lens = lens is not None and not _is_same_view(lens, _lens_of(own) or camera, size)
    if not is_apart and not is_other_lens:
        return None
    pose = tree().between_cameras(own.frame, depth.frame) if has_frames else None
    is_moved = pose is not None and max(turn_between(pose, np.eye(4)), *np.abs(pose[:3, 3])) > _SAME_PLACE
    if lens is not None and pose is not None:
        return Registration(lens, camera, size, pose) if is_moved or is_other_lens else None
    if is_named and not is_other_lens and not is_moved:
        return None
    lacking = "it has no CameraInfo" if lens is None else f"tf does not lead from '{own.frame}' to '{depth.frame}'"
    raise SourceError(f"it is from another lens than the camera's, and cannot be registered, as {lacking}")


def _lens_of(sensor: Sensor) -> Camera | None:
    try:
        return sensor.info and camera_from_info(sensor.info, topics.is_rectified(sensor.topic))
    except CalibrationError:
        return None


def _is_same_view(lens: Camera, camera: Camera, size: tuple[int, int]) -> bool:
    """Whether the same parts of the two images look the same way. At the rim, models of one lens differ too."""
    shares = np.array([[0.25, 0.25], [0.75, 0.25], [0.25, 0.75], [0.75, 0.75]])
    first, second = (one.bearings(shares * (one.size or size) - 0.5) for one in (lens, camera))
    return bool(np.linalg.norm(first - second, axis=1).max() < _SAME_VIEW)
