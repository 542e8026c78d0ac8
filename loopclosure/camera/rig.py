"""Several cameras that move together."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from loopclosure.camera.models import Camera, DoubleSphere, Equirectangular, ExtendedUnified, Fisheye, Omni, Pinhole
from loopclosure.camera.rigid import checked_pose, inverse
from loopclosure.errors import CalibrationError

_MODELS: dict[str, Any] = {
    model.model: model for model in (Pinhole, Fisheye, Omni, ExtendedUnified, DoubleSphere, Equirectangular)
}


class Rig:
    """Cameras, and the pose of each in the first one's optical frame.

    Without `first_T_cameras`, the poses come from the cameras' `body_T_camera`.
    """

    def __init__(self, cameras: Sequence[Camera], first_T_cameras: Sequence[Any] | None = None) -> None:
        self.cameras = tuple(cameras)
        if not self.cameras or not all(isinstance(camera, Camera) for camera in self.cameras):
            raise CalibrationError("a rig needs one or more camera models")
        if first_T_cameras is None:
            first_T_cameras = [np.eye(4), *map(self._placed_by_body, self.cameras[1:])]
        self.first_T_cameras = tuple(
            checked_pose(pose, "a camera's pose in the rig", CalibrationError) for pose in first_T_cameras
        )
        if len(self.first_T_cameras) != len(self.cameras) or not np.allclose(self.first_T_cameras[0], np.eye(4)):
            raise CalibrationError("first_T_cameras must hold a pose for each camera, starting with the identity")

    def _placed_by_body(self, camera: Camera) -> np.ndarray:
        if self.body_T_camera is None or camera.body_T_camera is None:
            raise CalibrationError("the calibration does not say where its cameras are relative to each other")
        return inverse(self.body_T_camera) @ camera.body_T_camera

    @property
    def body_T_camera(self) -> np.ndarray | None:
        """The first camera's."""
        return self.cameras[0].body_T_camera

    def select(self, *indices: int) -> Rig:
        """The rig of some of the cameras, in that order."""
        first = self.first_T_cameras[indices[0]]
        rig = Rig([self[index] for index in indices], [inverse(first) @ self.first_T_cameras[at] for at in indices])
        is_mount_lost = rig.body_T_camera is None and self.body_T_camera is not None
        return rig.mounted(self.body_T_camera @ first) if is_mount_lost else rig

    def mounted(self, body_T_first: np.ndarray | None) -> Rig:
        """The same cameras with the first at that pose on the body, or on no body."""
        poses = self.first_T_cameras
        mounts = [None if body_T_first is None else body_T_first @ pose for pose in poses]
        return Rig([camera.replace(body_T_camera=mount) for camera, mount in zip(self, mounts, strict=True)], poses)

    def to_dict(self) -> dict[str, Any]:
        return {
            "model": "rig",
            "cameras": [camera.to_dict() for camera in self.cameras],
            "first_T_cameras": [pose.tolist() for pose in self.first_T_cameras],
        }

    def __len__(self) -> int:
        return len(self.cameras)

    def __getitem__(self, index: int) -> Camera:
        return self.cameras[index]

    def __iter__(self) -> Iterator[Camera]:
        return iter(self.cameras)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Rig) and self.to_dict() == other.to_dict()

    def __repr__(self) -> str:
        return f"Rig({list(self.cameras)})"


def rectified_pair(left: Camera, right: Camera, baseline: float, drop: float = 0) -> Rig:
    """Two cameras that face the same way, the second `baseline` metres to the right and `drop` below."""
    left_T_right = np.eye(4)
    left_T_right[:2, 3] = baseline, drop
    return Rig([left, right], [np.eye(4), left_T_right])


def camera_from_dict(values: Mapping[str, Any]) -> Any:
    """The camera or rig whose `to_dict` gave `values`."""
    try:
        if values["model"] == "rig":
            return Rig([camera_from_dict(camera) for camera in values["cameras"]], values["first_T_cameras"])
        return _MODELS[values["model"]](**{key: value for key, value in values.items() if key != "model"})
    except (KeyError, TypeError) as error:
        raise CalibrationError(f"not the description of a camera: {error}") from None
