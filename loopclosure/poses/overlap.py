"""What a loop without a translation still says: both cameras look at one scene, from about the same distance."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from loopclosure.camera.pose_algebra import pose_of, skew
from loopclosure.graph.uncertainty import UncertainPose, isotropic
from loopclosure.verification.pose import Estimate
from loopclosure.verification.pose.rays import BEARING
from loopclosure.verification.pose.starts import aligning_rotation

_FORWARD = np.array([0.0, 0.0, 1.0])
_LEAST_PAIRS = 8
# Standard deviations: radians, and shares of the scene's distance. The gate admits about five of them.
_ORBIT_SIGMA, _ACROSS_SIGMA, _ALONG_SIGMA, _SHIFT_SHARE = 0.2, 0.03, 0.06, 0.3
_UNMATCHED_PAN_SIGMA, _UNMATCHED_ALONG_SIGMA = 0.08, 0.18
_ALL_ROUND = 0.5  # The length of the mean bearing, below which the scene has no middle.


class Overlap(NamedTuple):
    """The query camera in the match camera, with the match's distance from the scene as the unit of length."""

    pose: np.ndarray
    covariance: np.ndarray

    def at(self, distance: float) -> UncertainPose:
        units = np.array([distance] * 3 + [1.0] * 3)
        return UncertainPose(
            pose_of(self.pose[:3, :3], distance * self.pose[:3, 3]), self.covariance * np.outer(units, units)
        )


def overlap_of(query: np.ndarray, match: np.ndarray, estimate: Estimate | None) -> Overlap:
    """From paired rays. Without enough of them, the two images are only known to look alike as a whole."""
    if len(query) < _LEAST_PAIRS:
        covariance = isotropic(_ACROSS_SIGMA, _UNMATCHED_PAN_SIGMA) + _orbit(_FORWARD, _ORBIT_SIGMA**2 * np.eye(3))
        covariance[2, 2] += _UNMATCHED_ALONG_SIGMA**2
        return Overlap(np.eye(4), covariance)
    middles = query[:, BEARING].mean(axis=0), match[:, BEARING].mean(axis=0)
    lengths = [math.hypot(*middle) for middle in middles]
    rotation = aligning_rotation(query, match) if estimate is None else estimate.pose[:3, :3]
    turning = _ORBIT_SIGMA**2 * np.eye(3) if estimate is None else estimate.covariance[3:, 3:]
    if min(lengths) < _ALL_ROUND:
        return Overlap(pose_of(rotation, 0.0), isotropic(_UNMATCHED_ALONG_SIGMA, 0.0) + _orbit(np.zeros(3), turning))
    # The scene looks larger from nearer by.
    sizes = [math.sqrt(max(1 - length * length, 1e-9)) / length for length in lengths]
    ahead = middles[0] / lengths[0]
    scene = ahead * min(max(sizes[1] / sizes[0], 0.2), 5.0)
    shift = middles[1] / lengths[1] - rotation @ scene
    # The scene is not all at one distance, which matters the more the further apart the cameras are.
    own_shift = _SHIFT_SHARE * shift @ rotation
    covariance = isotropic(math.hypot(_ACROSS_SIGMA, *own_shift / 2), 0.0) + _orbit(scene, turning)
    covariance[:3, :3] += _ALONG_SIGMA**2 * np.outer(ahead, ahead) + np.outer(own_shift, own_shift)
    return Overlap(pose_of(rotation, shift), covariance)


def _orbit(point: np.ndarray, turning: np.ndarray) -> np.ndarray:
    """The covariance of a pose that turns about a point."""
    effect = np.vstack([skew(point), np.eye(3)])
    return effect @ turning @ effect.T
