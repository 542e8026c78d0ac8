"""Rigid transforms as 4x4 matrices. `a_T_b` carries points from frame b to frame a."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from loopclosure.camera.pose_algebra import nearest_rotation
from loopclosure.errors import InputError, LoopClosureError

# Rotations typed with three decimals pass.
_ROTATION_TOLERANCE = 0.01


def checked_pose(matrix: Any, name: str, error: type[LoopClosureError] = InputError) -> np.ndarray:
    """A 4x4 copy of a 3x4 or 4x4 rigid transform, with rounding errors taken out of its rotation."""
    try:
        given = np.array(matrix, float)
    except (TypeError, ValueError, OverflowError):
        raise error(f"{name} must be a 4x4 matrix of numbers") from None
    if given.shape not in ((3, 4), (4, 4)) or not np.isfinite(given).all():
        raise error(f"{name} must be a 4x4 matrix of finite numbers")
    pose = np.eye(4)
    pose[: len(given)] = given
    rotation = pose[:3, :3].clip(-2, 2)  # Huge entries would overflow into NaN, which passes every check.
    skew = np.abs(rotation @ rotation.T - np.eye(3)).max()
    if skew > _ROTATION_TOLERANCE or np.linalg.det(rotation) < 0 or np.abs(pose[3] - (0, 0, 0, 1)).max() > 1e-6:
        raise error(f"{name} is not a rotation and a translation")
    if skew > 1e-12:
        pose[:3, :3] = nearest_rotation(rotation)
    return pose


def pose_from(position: Sequence[float] | np.ndarray, quaternion: Sequence[float] | np.ndarray) -> np.ndarray:
    """The transform for a position and a quaternion x, y, z, w of any length but zero."""
    x, y, z, w = quaternion
    s = 2 / (x * x + y * y + z * z + w * w)
    return np.array(
        [
            [1 - s * (y * y + z * z), s * (x * y - z * w), s * (x * z + y * w), position[0]],
            [s * (x * y + z * w), 1 - s * (x * x + z * z), s * (y * z - x * w), position[1]],
            [s * (x * z - y * w), s * (y * z + x * w), 1 - s * (x * x + y * y), position[2]],
            [0, 0, 0, 1],
        ]
    )


def quaternion_of(pose: np.ndarray) -> np.ndarray:
    """The unit quaternion x, y, z, w of a transform's rotation, with w >= 0."""
    (a, b, c), (d, e, f), (g, h, i) = pose[:3, :3].tolist()
    # Row k is the quaternion times four times its component k; the largest is the best conditioned.
    products = np.array(
        [
            [1 + a - e - i, b + d, c + g, h - f],
            [b + d, 1 - a + e - i, f + h, c - g],
            [c + g, f + h, 1 - a - e + i, d - b],
            [h - f, c - g, d - b, 1 + a + e + i],
        ]
    )
    quaternion = products[products.diagonal().argmax()]
    return quaternion / math.copysign(math.hypot(*quaternion), quaternion[3])


def inverse(pose: np.ndarray) -> np.ndarray:
    inverted = np.eye(4)
    inverted[:3, :3] = pose[:3, :3].T
    inverted[:3, 3] = -pose[:3, :3].T @ pose[:3, 3]
    return inverted


def interpolate(start: np.ndarray, end: np.ndarray, share: float) -> np.ndarray:
    """Move along the straight line, and turn at a constant rate the short way round."""
    turn = quaternion_of(inverse(start) @ end)
    sine = math.hypot(*turn[:3])
    angle = share * math.atan2(sine, turn[3])
    pose = start @ pose_from((0, 0, 0), (*(turn[:3] * (math.sin(angle) / (sine or 1))), math.cos(angle)))
    pose[:3, 3] += share * (end[:3, 3] - start[:3, 3])
    return pose
