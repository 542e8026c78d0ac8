"""Following odometry through its resets, and how far to trust it."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from loopclosure.camera.pose_algebra import distance_between, turn_between
from loopclosure.camera.rigid import inverse
from loopclosure.store import Keyframe, Odometry

_STEPS_TO_LEARN = 3
_JUMP_RATIO, _LEAST_JUMP_METRES = 8.0, 2.0
_SPEED_RATIO, _LEAST_JUMP_SPEED = 4.0, 5.0
_RESTART_RATIO = 4.0

# The noise of one step: a floor, and shares of its length and of its turn.
_METRES_SIGMA, _LENGTH_SHARE = 1e-3, 0.02
_RADIANS_SIGMA, _TURN_SHARE, _RADIANS_PER_METRE = 5e-4, 0.02, 5e-4


class Odometer(NamedTuple):
    """The state after the latest keyframe. It is immutable, so a failed `add` has nothing to undo."""

    odometry: Odometry | None = None
    stamp_ns: int | None = None
    steps: int = 0
    longest: float = 0.0
    fastest: float = 0.0
    was_reset: bool = False
    skipped: int = 0

    def advanced(self, key: int, pose: np.ndarray | None, stamp_ns: int | None, reset: bool) -> Odometer:
        if pose is None:
            return self._replace(was_reset=self.was_reset or reset, skipped=self.skipped + 1)
        last = self.odometry
        if last is not None and not (reset or self.was_reset):
            length = distance_between(last.pose, pose)
            seconds = 0.0 if stamp_ns is None or self.stamp_ns is None else (stamp_ns - self.stamp_ns) / 1e9
            speed = length / seconds if seconds > 0 else None
            if not self._is_jump(pose, length / (1 + self.skipped), speed):
                turned = last.turned + turn_between(last.pose, pose)
                reading = Odometry(pose, last.segment, last.travelled + length, turned)
                longest = max(self.longest, length / (1 + self.skipped))
                return Odometer(reading, stamp_ns, self.steps + 1, longest, max(self.fastest, speed or 0.0))
        # What was learned is dropped, so that a robot that really became much faster resets only once.
        return Odometer(Odometry(pose, key, 0.0, 0.0), stamp_ns)

    def _is_jump(self, pose: np.ndarray, length: float, speed: float | None) -> bool:
        """A step that no motion so far resembles, or a long one that lands on the origin."""
        if self.steps < _STEPS_TO_LEARN:
            return False
        if length > _RESTART_RATIO * self.longest and math.hypot(*pose[:3, 3]) <= 1.5 * self.longest:
            return True
        too_fast = speed is None or speed > max(_SPEED_RATIO * self.fastest, _LEAST_JUMP_SPEED)
        return too_fast and length > max(_JUMP_RATIO * self.longest, _LEAST_JUMP_METRES)


class Motion(NamedTuple):
    """The odometry from one keyframe to the next: the later one's pose in the earlier, and six standard deviations."""

    earlier: int
    later: int
    pose: np.ndarray
    sigmas: np.ndarray

    @property
    def covariance(self) -> np.ndarray:
        return np.diag(self.sigmas**2)


def sigmas_between(earlier: Odometry, later: Odometry) -> np.ndarray:
    length, turn = abs(later.travelled - earlier.travelled), abs(later.turned - earlier.turned)
    metres = _METRES_SIGMA + _LENGTH_SHARE * length
    radians = _RADIANS_SIGMA + _TURN_SHARE * turn + _RADIANS_PER_METRE * length
    return np.array([metres] * 3 + [radians] * 3)


def motions(keyframes: Iterable[Keyframe]) -> Iterator[Motion]:
    """Between consecutive readings of each segment. The keyframes come in the order of their keys."""
    last_key, last = 0, None
    for keyframe in keyframes:
        if (reading := keyframe.odometry) is None:
            continue
        if last is not None and last.segment == reading.segment:
            yield Motion(last_key, keyframe.key, inverse(last.pose) @ reading.pose, sigmas_between(last, reading))
        last_key, last = keyframe.key, reading
