"""Live odometry. It follows a bag's rule for mounts, but asks again for each frame, since tf may come late."""

import time
from types import SimpleNamespace
from typing import Any

import numpy as np

from loopclosure.camera.rigid import inverse
from loopclosure.config.recording import SourceConfig
from loopclosure.errors import SourceError
from loopclosure.sources.bags.odometry import moving_frame
from loopclosure.sources.tf import CAMERA, CameraOdometry, TransformTree

_TF_PATIENCE_SECONDS = 1.0  # Until then, a pose that names no body is not yet taken for the camera's.


class LiveOdometry(CameraOdometry):
    """Gives the pose of the calibration's body if there is a `mount`, and else of the optical frame."""

    def __init__(self, tree: TransformTree, options: SourceConfig, name: str, mount: np.ndarray | None) -> None:
        origin, _, fixed_frame = name.partition(":")
        self.from_tf, self._root = origin.rpartition("/")[2] == "tf", fixed_frame.lstrip("/") or None
        self.tf_topic = origin if self.from_tf and origin != "tf" else "/tf"
        super().__init__(tree, "", options, self.from_tf, self._root)
        self._name, self._stated = name, self.body_frame or ""
        self._camera_T_body = None if mount is None else inverse(mount)
        self._first_arrival: float | None = None
        self.problem: str | None = None

    def motion_in(self, message: Any) -> tuple[Any, np.ndarray] | None:
        """The odometry's transform in a `TFMessage` that the tree has just taken, and its pose."""
        edge = self.tree.odometry_edge(self.image_frame, self._root) if self.from_tf else None
        if edge is None or (pose := edge.track.latest) is None:
            return None
        own = next((one for one in message.transforms if one.child_frame_id.lstrip("/") == edge.child), None)
        if own is None or edge.root == edge.parent:
            return own and (own, pose)
        if (above := self.tree.lookup(edge.root, edge.parent)) is None:
            return None
        header = SimpleNamespace(stamp=own.header.stamp, frame_id=edge.root)
        return SimpleNamespace(header=header, child_frame_id=own.child_frame_id), above @ pose

    def push(self, message: Any, stamp_ns: int | None = None) -> None:
        self._first_arrival = self._first_arrival or time.monotonic()
        self._stated = self._stated or getattr(message, "child_frame_id", "").lstrip("/")
        super().push(message, stamp_ns)

    def take(self, stamp_ns: int) -> np.ndarray | None:
        if self._first_arrival and not self._choose_body(self._first_arrival):
            return None
        pose = super().take(stamp_ns)
        is_carried = self.from_tf or self.body_frame != CAMERA
        if pose is None or self._camera_T_body is None or not is_carried:
            return pose
        return pose @ self._camera_T_body

    def _choose_body(self, first_arrival: float) -> bool:
        has_mount = self._camera_T_body is not None
        is_named = has_mount or time.monotonic() - first_arrival > _TF_PATIENCE_SECONDS
        try:
            self.body_frame = moving_frame(self.tree, self.image_frame, self._name, self._stated, has_mount, is_named)
            self.problem = None
        except SourceError as error:
            self.problem = str(error)
        return self.problem is None
