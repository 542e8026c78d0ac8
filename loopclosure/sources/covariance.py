"""The uncertainty of odometry between two keyframes, from the covariances in its messages.

It is summed as the covariance of d in `true = Exp(d) @ pose`. That form adds up along a path, and is the same for every
frame on the robot, so it needs no mount.
"""

from __future__ import annotations

from bisect import bisect_left
from typing import Any, NamedTuple

import numpy as np

from loopclosure.camera.pose_algebra import adjoint, pose_of
from loopclosure.camera.rigid import inverse

_KEPT = 4000  # Messages.
_ROUNDING = 1e-12  # Of the largest variance.


class SummedCovariance(NamedTuple):
    """The covariance so far: as the pose's own states it, and as the twist's adds up to."""

    of_pose: np.ndarray
    of_twist: np.ndarray

    def since(self, earlier: SummedCovariance, pose: np.ndarray) -> np.ndarray | None:
        """The covariance of the step that ends at `pose`, in that frame. None unless the messages show one.

        A filter's pose covariance may shrink, and then the twist's counts. An axis that neither speaks of stays zero.
        """
        carry = adjoint(inverse(pose))
        for now, before in zip(self, earlier, strict=True):
            step = carry @ (now - before) @ carry.T
            step, is_stated = (step + step.T) / 2, np.abs(step.diagonal()) > _ROUNDING * np.abs(step).max()
            stated = step[np.ix_(is_stated, is_stated)]
            if stated.size and np.linalg.eigvalsh(stated)[0] > _ROUNDING * stated.max():
                return step * np.outer(is_stated, is_stated)
        return None


class CovarianceTrack:
    """Takes `Odometry` or pose messages as they arrive, and is asked for about the same times.

    A covariance that is the same in two messages was typed into the driver, and says less than the images do.
    """

    def __init__(self, gap_ns: int) -> None:
        self._gap_ns = gap_ns
        self._stamps: list[int] = []
        self._sums: list[np.ndarray] = []
        self._summed, self._previous = np.zeros((6, 6)), np.zeros((2, 6, 6))

    def push(self, stamp_ns: int, pose: np.ndarray, message: Any) -> None:
        stated, twist = given = np.array([_covariance(getattr(message, part, None)) for part in ("pose", "twist")])
        if not self._stamps and (given == self._previous).all():
            return
        elapsed_ns = stamp_ns - self._stamps[-1] if self._stamps else 0
        if elapsed_ns < 0:
            self._stamps, self._sums = [], []
        # ROS states a pose's error along the fixed frame's axes, and a twist's along the body's.
        shift, carry = adjoint(pose_of(np.eye(3), pose[:3, 3])), adjoint(pose)
        self._summed = self._summed + (max(elapsed_ns, 0) / 1e9) ** 2 * carry @ twist @ carry.T
        sums = np.array([shift @ stated @ shift.T, self._summed])
        sums[(given == self._previous).all(axis=(1, 2))], self._previous = np.nan, given
        self._stamps.append(stamp_ns)
        self._sums.append(sums)
        if len(self._stamps) > 2 * _KEPT:
            del self._stamps[:_KEPT], self._sums[:_KEPT]

    def is_settled(self, stamp_ns: int) -> bool:
        """A pairer already waits for the poses, which come in the same messages."""
        return True

    def take(self, stamp_ns: int) -> SummedCovariance | None:
        after = bisect_left(self._stamps, stamp_ns)
        if after < len(self._stamps) and self._stamps[after] == stamp_ns:
            return SummedCovariance(*self._sums[after])
        if not 0 < after < len(self._stamps) or (span := self._stamps[after] - self._stamps[after - 1]) > self._gap_ns:
            return None
        share = (stamp_ns - self._stamps[after - 1]) / span
        return SummedCovariance(*((1 - share) * self._sums[after - 1] + share * self._sums[after]))


def _covariance(part: Any) -> np.ndarray:
    """Zero where a message has none, or marks it as unknown with -1 or NaN."""
    covariance = np.reshape(getattr(part, "covariance", np.zeros(36)), (6, 6)).astype(float)
    return covariance if np.isfinite(covariance).all() and covariance.diagonal().min() >= 0 else np.zeros((6, 6))
