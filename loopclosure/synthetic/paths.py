"""Camera poses along a route, and odometry that drifts from them."""

from collections.abc import Sequence

import cv2
import numpy as np

from loopclosure.synthetic.world import Point

EYE_HEIGHT = 1.4
_WORLD_FROM_OPTICAL = np.array([[0.0, 0, 1], [-1, 0, 0], [0, -1, 0]])
_SPACING = 0.01
_METRES_PER_RADIAN = 0.9  # A walker slows down to turn.


def pose_at(
    x: float, y: float, yaw: float, height: float = EYE_HEIGHT, pitch: float = 0, roll: float = 0
) -> np.ndarray:
    """Camera-to-world. With all angles 0 the camera is level and looks along the world's x axis."""
    pose = np.eye(4)
    pose[:3, :3] = _turn(2, yaw) @ _turn(1, pitch) @ _turn(0, roll) @ _WORLD_FROM_OPTICAL
    pose[:3, 3] = x, y, height
    return pose


def follow(waypoints: Sequence[Point], step: float, rng: np.random.Generator, rounding: float = 0.6) -> np.ndarray:
    """Poses of a hand-held camera that looks ahead, on a line whose corners are rounded over `rounding` metres."""
    corners = np.array(waypoints, float)
    reached = np.cumsum([0, *np.linalg.norm(np.diff(corners, axis=0), axis=1)])
    fine = np.arange(0, reached[-1], _SPACING)
    kernel = cv2.getGaussianKernel(2 * round(3 * rounding / _SPACING) + 1, rounding / _SPACING).ravel()
    x, y = (
        np.convolve(
            np.pad(np.interp(fine, reached, axis), len(kernel) // 2, "reflect", reflect_type="odd"), kernel, "valid"
        )
        for axis in corners.T
    )
    dx, dy = np.gradient(x), np.gradient(y)
    yaw = np.unwrap(np.arctan2(dy, dx))
    effort = np.cumsum(np.hypot(np.hypot(dx, dy), _METRES_PER_RADIAN * np.gradient(yaw)))
    taken = np.arange(effort[0], effort[-1], step)
    x, y, yaw = (np.interp(taken, effort, values) for values in (x, y, yaw))
    sway = np.sin(taken[:, None] * [0.9, 2.3, 1.3, 1.7] + rng.uniform(0, 2 * np.pi, 4)) * [0.06, 0.03, 0.025, 0.025]
    glance, bob, pitch, roll = sway.T
    return np.array(list(map(pose_at, x, y, yaw + glance, EYE_HEIGHT + bob, pitch, roll)))


def drifted(poses: np.ndarray, drift: float, rng: np.random.Generator) -> np.ndarray:
    """Odometry with a heading bias and noise. Like an inertial system's, it never tilts."""
    steps = np.diff(poses[:, :3, 3], axis=0, prepend=poses[:1, :3, 3])
    lengths = np.linalg.norm(steps, axis=1)
    noise = rng.normal(size=(len(poses), 4)) * np.sqrt(lengths)[:, None]
    turns = np.array([_turn(2, angle) for angle in drift * np.cumsum(0.002 * lengths + 0.001 * noise[:, 3])])
    steps = np.einsum("nij,nj->ni", turns, steps + drift * 0.004 * noise[:, :3])
    odometry = poses.copy()
    odometry[:, :3, :3] = turns @ poses[:, :3, :3]
    odometry[:, :3, 3] = poses[0, :3, 3] + np.cumsum(steps, axis=0)
    return odometry


def _turn(axis: int, angle: float) -> np.ndarray:
    return cv2.Rodrigues(np.eye(3)[axis] * angle)[0]
