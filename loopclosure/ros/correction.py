"""The correction from the odometry's frame to the map, and the odometry with it applied."""

from typing import Any

import numpy as np

from loopclosure.camera.pose_algebra import unscaled
from loopclosure.camera.rigid import inverse
from loopclosure.ros.outputs import Outputs


class Corrector:
    """`correction` may be set from any thread; it is None while the robot's place in the map is unknown."""

    def __init__(self, outputs: Outputs, correction: np.ndarray | None) -> None:
        self._outputs, self.correction = outputs, correction
        self._announced: np.ndarray | None = None
        self._latest: tuple[str, np.ndarray] | None = None
        self._sent_ns = self._repeats = 0

    def on_odometry(self, message: Any, pose: np.ndarray) -> None:
        """Takes an `Odometry`, a pose or a transform, and its pose as a matrix."""
        self._latest = message.header.frame_id.lstrip("/"), pose
        if (correction := self.correction) is not None:
            self._outputs.odometry(message, unscaled(correction @ pose)[0], unscaled(correction)[0][:3, :3])

    def send(self, newest_ns: int) -> None:
        """On its own topic when it changes, and on tf also whenever the data has moved on. For the spinning thread."""
        correction, latest = self.correction, self._latest
        if correction is None or latest is None or not latest[0]:
            return
        frame, pose = latest
        if not np.isclose(unscaled(correction)[1], 1, 0, 1e-9):  # tf has no scale: be right where the robot is.
            correction = unscaled(correction @ pose)[0] @ inverse(pose)
        has_changed = self._announced is None or not np.allclose(correction, self._announced, 0, 1e-9)
        if has_changed:
            self._announced = correction
            self._outputs.correction(correction, frame, newest_ns)
        if has_changed or newest_ns != self._sent_ns:
            self._repeats = self._repeats + 1 if newest_ns == self._sent_ns else 0  # tf ignores a repeated stamp.
            self._sent_ns = newest_ns
            self._outputs.tf(correction, frame, newest_ns + self._repeats)
