"""One step of trusted odometry against the images: it agrees, slips a little, jumps, or was a ride in a lift.

Motion is the change in the view, in radians: the turn, plus the length over the scene's distance.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from loopclosure.camera.pose_algebra import adjoint, pose_of, turn_between
from loopclosure.camera.rigid import inverse
from loopclosure.graph.uncertainty import UncertainPose, chi_squared, twist_between
from loopclosure.poses.hand_eye import HandEye
from loopclosure.poses.steps import ImageStep
from loopclosure.verification.pose.estimation import rescaled

_JUMP_MOTION, _JUMP_RATIO = 0.3, 1.5
_SLIP_MOTION, _SLIP_CHI_SQUARED = 0.02, 40.0
# Without depth, a step's length follows from the scene's distance, which changes by at most this factor meanwhile.
_SCENE_CHANGE = 3.0
_GUESSED_LENGTH_SHARE, _UNSEEN_SHIFT = 0.4, 0.02
_STOREY_METRES, _UPRIGHT_SINE, _LIFT_RADIANS = 1.5, 0.35, math.radians(15)


class Discrepancy(NamedTuple):
    """The body's motion as the images show it, and their correction to the odometry's."""

    seen: UncertainPose
    error: np.ndarray
    is_jump: bool

    def is_slip(self, odometry_covariance: np.ndarray) -> bool:
        return chi_squared(self.error, self.seen.covariance + odometry_covariance) > _SLIP_CHI_SQUARED


def discrepancy(step: ImageStep, moved_by: np.ndarray | None, hand_eye: HandEye, distance: float) -> Discrepancy | None:
    """None if it is too small to matter. `moved_by` is None if the odometry is known to be broken.

    `distance` is the scene's of late, in the odometry's units.
    """
    (mount, scale), shift = hand_eye, math.hypot(*step.pose[:3, 3])
    expected = np.eye(4) if moved_by is None else inverse(mount) @ moved_by @ mount
    unit = distance if step.distance is None else step.distance * scale
    if step.distance is None and step.has_translation and moved_by is not None:
        unit = min(max(expected[:3, 3] @ step.pose[:3, 3] / shift**2, unit / _SCENE_CHANGE), unit * _SCENE_CHANGE)
    seen = pose_of(step.pose[:3, :3], unit * step.pose[:3, 3])
    error = twist_between(expected, seen)
    size = math.hypot(*error[:3]) / (distance if step.distance is None else unit) + math.hypot(*error[3:])
    if size < _SLIP_MOTION and moved_by is not None:
        return None
    is_jump = size > max(_JUMP_MOTION, _JUMP_RATIO * (shift + turn_between(step.pose, np.eye(4))))
    if step.distance is None and is_jump:
        unit, seen = distance, pose_of(step.pose[:3, :3], distance * step.pose[:3, 3])
    covariance = rescaled(step.covariance + np.diag(step.systematic_sigmas**2), unit)
    if step.distance is None:
        along = _GUESSED_LENGTH_SHARE * seen[:3, 3] @ seen[:3, :3]
        covariance[:3, :3] += np.outer(along, along)
    if not step.has_translation:
        covariance[:3], covariance[:, :3] = 0, 0
        covariance[:3, :3] = (_UNSEEN_SHIFT * unit) ** 2 * np.eye(3)
    return Discrepancy(UncertainPose(seen, covariance).between_bodies(mount, mount), adjoint(mount) @ error, is_jump)


class Floor(NamedTuple):
    """The plane that the directions of travel and of the images' rows span, in the odometry's frame."""

    moments: np.ndarray = np.zeros((3, 3))

    def after(self, earlier: np.ndarray, later: np.ndarray, mount: np.ndarray) -> Floor:
        travel = (later - earlier)[:3, 3]
        directions = np.array([travel / (math.hypot(*travel) + 1e-12), later[:3, :3] @ mount[:3, 0]])
        return Floor(self.moments + directions.T @ directions)

    def is_lift(self, error: np.ndarray, pose: np.ndarray, up: np.ndarray | None) -> bool:
        """A lift moves the robot straight up or down while the view stays, and often into a twin of the last storey."""
        shift = pose[:3, :3] @ error[:3]
        if (length := math.hypot(*shift)) < _STOREY_METRES or math.hypot(*error[3:]) > _LIFT_RADIANS:
            return False
        if up is not None:
            return bool(abs(up @ shift) / length > math.sqrt(1 - _UPRIGHT_SINE**2))
        return bool(shift @ self.moments @ shift < (_UPRIGHT_SINE * length) ** 2 * self.moments.trace() / 2)
