"""Poses with their covariance: that of d in `true = pose @ Exp(d)`, with translation first."""

from __future__ import annotations

import math
from typing import NamedTuple

import cv2
import numpy as np

from loopclosure.camera.pose_algebra import adjoint, skew
from loopclosure.camera.rigid import inverse


class UncertainPose(NamedTuple):
    pose: np.ndarray
    covariance: np.ndarray

    def then(self, step: UncertainPose) -> UncertainPose:
        """This motion and then an independent one."""
        return UncertainPose(self.pose @ step.pose, carried(self.covariance, step.pose) + step.covariance)

    def inverted(self) -> UncertainPose:
        carry = adjoint(self.pose)
        return UncertainPose(inverse(self.pose), carry @ self.covariance @ carry.T)

    def between_bodies(self, earlier_mount: np.ndarray, later_mount: np.ndarray) -> UncertainPose:
        """From a pose between two cameras, and each camera's pose on its body."""
        carry = adjoint(later_mount)
        return UncertainPose(earlier_mount @ self.pose @ inverse(later_mount), carry @ self.covariance @ carry.T)


def carried(covariance: np.ndarray, step: np.ndarray) -> np.ndarray:
    """A pose's covariance after an exact step."""
    carry = adjoint(inverse(step))
    return carry @ covariance @ carry.T


def twist_between(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """The d in `second = first @ Exp(d)`. A heading's error bends a path into an arc, which is a straight line in d."""
    gap = inverse(first) @ second
    turn = cv2.Rodrigues(gap[:3, :3])[0].ravel()
    angle, cross = math.hypot(*turn), skew(turn)
    bend = 1 / 12 if angle < 1e-3 else (1 - angle / 2 / math.tan(angle / 2)) / angle**2
    across = cross @ gap[:3, 3]
    return np.concatenate([gap[:3, 3] - across / 2 + bend * cross @ across, turn])


def isotropic(metres: float, radians: float) -> np.ndarray:
    """The covariance for two standard deviations."""
    return np.diag([metres**2] * 3 + [radians**2] * 3)


def chi_squared(error: np.ndarray, covariance: np.ndarray) -> float:
    return float(error @ np.linalg.solve(covariance, error))
