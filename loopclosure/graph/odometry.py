"""Following odometry through its resets, and its uncertainty between any two keyframes.

Each `Odometry` holds what has added up since its segment began, in its own frame: the `covariance` of the errors
that are independent from step to step, and the `drift`, whose columns are what one standard deviation of each
constant bias has done. The uncertainty between two keyframes is then a difference, whatever lay between them.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from loopclosure.camera.pose_algebra import adjoint, distance_between, turn_between
from loopclosure.camera.rigid import inverse
from loopclosure.graph.drift import BIASES, nominal_covariance
from loopclosure.graph.uncertainty import UncertainPose, isotropic
from loopclosure.store import Keyframe, Odometry

_STEPS_TO_LEARN = 3
_JUMP_RATIO, _LEAST_JUMP_METRES = 8.0, 2.0
_SPEED_RATIO, _LEAST_JUMP_SPEED = 4.0, 5.0
_RESTART_RATIO = 4.0
_ROUNDING = 1e-13  # Of the sums, which a difference of two cannot resolve.
_NOMINAL_DRIFT = isotropic(0.05, 0.003)  # Per metre, for maps that hold no measured drift.


class Odometer(NamedTuple):
    """The state after the latest keyframe. It is immutable, so a failed `add` has nothing to undo."""

    odometry: Odometry | None = None
    stamp_ns: int | None = None
    steps: int = 0
    longest: float = 0.0
    fastest: float = 0.0
    was_reset: bool = False
    skipped: int = 0

    def without_pose(self, reset: bool) -> Odometer:
        return self._replace(was_reset=self.was_reset or reset, skipped=self.skipped + 1)

    @classmethod
    def starting(cls, key: int, pose: np.ndarray, stamp_ns: int | None) -> Odometer:
        """A new segment. What was learned is dropped, so that a robot that really became faster resets only once."""
        return cls(Odometry(pose, key, 0.0, 0.0, np.zeros((6, 6)), np.zeros((6, BIASES))), stamp_ns)

    def advanced(self, pose: np.ndarray, stamp_ns: int | None, covariance: np.ndarray, drift: np.ndarray) -> Odometer:
        """`covariance` and `drift` are the step's."""
        last = self.odometry
        assert last is not None and last.covariance is not None and last.drift is not None
        length, carry = distance_between(last.pose, pose), adjoint(inverse(pose) @ last.pose)
        odometry = Odometry(
            pose,
            last.segment,
            last.travelled + length,
            last.turned + turn_between(last.pose, pose),
            carry @ last.covariance @ carry.T + covariance,
            carry @ last.drift + drift,
        )
        longest = max(self.longest, length / (1 + self.skipped))
        fastest = max(self.fastest, self._speed(length, stamp_ns) or 0.0)
        return Odometer(odometry, stamp_ns, self.steps + 1, longest, fastest)

    def is_jump(self, pose: np.ndarray, stamp_ns: int | None) -> bool:
        """A step that no motion so far resembles, or a long one that lands on the origin."""
        if self.odometry is None or self.steps < _STEPS_TO_LEARN:
            return False
        whole = distance_between(self.odometry.pose, pose)
        length, speed = whole / (1 + self.skipped), self._speed(whole, stamp_ns)
        if length > _RESTART_RATIO * self.longest and math.hypot(*pose[:3, 3]) <= 1.5 * self.longest:
            return True
        too_fast = speed is None or speed > max(_SPEED_RATIO * self.fastest, _LEAST_JUMP_SPEED)
        return too_fast and length > max(_JUMP_RATIO * self.longest, _LEAST_JUMP_METRES)

    def _speed(self, length: float, stamp_ns: int | None) -> float | None:
        seconds = 0.0 if stamp_ns is None or self.stamp_ns is None else (stamp_ns - self.stamp_ns) / 1e9
        return length / seconds if seconds > 0 else None


class Motion(NamedTuple):
    """The odometry from one keyframe to the next: the later one's pose in the earlier, and its covariance."""

    earlier: int
    later: int
    pose: np.ndarray
    covariance: np.ndarray


def step_between(earlier: Odometry, later: Odometry) -> UncertainPose:
    """With the independent errors alone, as an optimiser takes them. Both are of one segment."""
    pose = inverse(earlier.pose) @ later.pose
    return UncertainPose(pose, _independent(earlier, later, adjoint(inverse(pose))))


def _independent(earlier: Odometry, later: Odometry, carry: np.ndarray) -> np.ndarray:
    if earlier.covariance is None or later.covariance is None:
        return nominal_covariance(later.travelled - earlier.travelled, later.turned - earlier.turned)
    covariance = later.covariance - carry @ earlier.covariance @ carry.T
    return (covariance + covariance.T) / 2 + np.diag(_ROUNDING * later.covariance.diagonal())


def path_between(earlier: Odometry, later: Odometry) -> UncertainPose:
    """With the biases too, which dominate a long path."""
    pose = inverse(earlier.pose) @ later.pose
    carry = adjoint(inverse(pose))
    covariance = _independent(earlier, later, carry)
    if earlier.drift is None or later.drift is None:
        return UncertainPose(pose, covariance + _NOMINAL_DRIFT * (later.travelled - earlier.travelled) ** 2)
    drift = later.drift - carry @ earlier.drift
    return UncertainPose(pose, covariance + drift @ drift.T)


def motions(keyframes: Iterable[Keyframe]) -> Iterator[Motion]:
    """Between consecutive poses of each segment. The keyframes come in the order of their keys."""
    last_key, last = 0, None
    for keyframe in keyframes:
        if (odometry := keyframe.odometry) is None:
            continue
        if last is not None and last.segment == odometry.segment:
            yield Motion(last_key, keyframe.key, *step_between(last, odometry))
        last_key, last = keyframe.key, odometry
