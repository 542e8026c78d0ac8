"""Choosing keyframes from an estimator's own poses and landmarks, before any image is decoded."""

import numpy as np

from loopclosure.camera import Rig
from loopclosure.camera.rigid import inverse
from loopclosure.sources.frame import Packet
from loopclosure.sources.named import ROUNDING_NS

_INTERVAL_NS = 100_000_000  # Ten a second, as VINS's tracker gives them.
_PARKED_SHIFT = 0.1  # Of `selection.shift`: less is an estimator's jitter.


class ParallaxSelector:
    """While the camera moves, it takes ten keyframes a second, and more if the view shifts by `shift` sooner.

    Parallax is the median angle by which the camera's motion has moved the last keyframe's landmarks.
    """

    def __init__(self, rig: Rig, width: int, shift: float) -> None:
        self._mount = np.eye(4) if rig.body_T_camera is None else rig.body_T_camera
        self._shift = shift * width / rig[0].focal
        self._world_T_keyframe, self._points, self._stamp_ns = np.eye(4), np.zeros((0, 3)), 0

    def offer(self, packet: Packet) -> bool:
        """Where a pose or the landmarks are lacking, the camera is taken to move."""
        pose = None if packet.odometry is None else packet.odometry @ self._mount
        is_due = abs((packet.stamp_ns or 0) - self._stamp_ns) >= _INTERVAL_NS - ROUNDING_NS
        if pose is None or not len(self._points):
            is_keyframe = is_due
        else:
            is_keyframe = self._parallax(pose) >= self._shift * (_PARKED_SHIFT if is_due else 1)
        if is_keyframe:
            self._stamp_ns, self._points = packet.stamp_ns or 0, self._points[:0]
            if pose is not None and packet.landmarks:
                points = packet.landmarks()[:, 2:]
                self._world_T_keyframe, self._points = pose, points[np.isfinite(points).all(axis=1)]
        return is_keyframe

    def _parallax(self, pose: np.ndarray) -> float:
        step = inverse(pose) @ self._world_T_keyframe
        moved = self._points @ step[:3, :3].T + step[:3, 3]
        sines = np.linalg.norm(np.cross(moved, self._points), axis=1)
        return float(np.median(np.arctan2(sines, np.einsum("ij,ij->i", moved, self._points))))
