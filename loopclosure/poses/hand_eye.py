"""Comparing the odometry's steps with the images', and finding the mount and the unit that reconcile them."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np

from loopclosure.camera.pose_algebra import adjoint, largest_sigma, nearest_rotation, pose_of
from loopclosure.camera.rigid import inverse
from loopclosure.graph.drift import StepErrors, regress

_UNSEEN_LENGTH_SHARE = 0.5  # The standard deviation of a step's length where the images give only its direction.
_FITTING_TOLERANCE, _AGREEING_TOLERANCE = 0.02, 0.1  # Shares of a step's motion.
_AGREEING_CHI_SQUARED = 16.8
_LEVER_SIGMA = 0.3  # Of the scene's distance. A robot that turns about one axis never shows the lever along it.
_ITERATIONS = 3


class StepPair(NamedTuple):
    """One step twice: the odometry's two poses, and an `ImageStep`'s values, with NaN for an unknown distance.

    The fields may also be stacks of many steps.
    """

    earlier: np.ndarray
    later: np.ndarray
    seen: np.ndarray
    covariance: np.ndarray
    distance: np.ndarray
    has_translation: np.ndarray

    @classmethod
    def stack(cls, steps: Sequence[StepPair]) -> StepPair:
        return cls(*map(np.array, zip(*steps, strict=True)))

    @property
    def moved(self) -> np.ndarray:
        """The body's steps."""
        return np.linalg.solve(self.earlier, self.later)


class HandEye(NamedTuple):
    """The camera's pose on the odometry's body, and the odometry's units in one unit of depth."""

    mount: np.ndarray
    scale: float = 1.0


class Disagreement(NamedTuple):
    """For each step, in the camera's frame and the odometry's units: the odometry's motion, and the images' correction
    to it with its covariance. `distance` is the scene's, and `motion` how far the view changed, in radians."""

    expected: np.ndarray
    errors: np.ndarray
    covariances: np.ndarray
    distance: float
    motion: np.ndarray

    def tolerating(self, share: float) -> np.ndarray:
        """Covariances that also let the odometry be off by a share of each step."""
        units = np.diag([self.distance**2] * 3 + [1.0] * 3)
        return 4 * self.covariances + (share * self.motion[:, None, None]) ** 2 * units

    def chi_squared(self, share: float) -> np.ndarray:
        return (self.errors * np.linalg.solve(self.tolerating(share), self.errors[..., None])[..., 0]).sum(axis=1)

    @property
    def agreeing_share(self) -> float:
        return float(np.mean(self.chi_squared(_AGREEING_TOLERANCE) < _AGREEING_CHI_SQUARED))

    @property
    def cost(self) -> float:
        return float(np.mean(np.log1p(self.chi_squared(_FITTING_TOLERANCE) / 6)))


def compare(steps: StepPair, hand_eye: HandEye) -> Disagreement:
    expected, seen = inverse(hand_eye.mount) @ steps.moved @ hand_eye.mount, steps.seen[:, :3, 3]
    lengths, seen_lengths = np.linalg.norm(expected[:, :3, 3], axis=1), np.linalg.norm(seen, axis=1)
    is_ranged, usable = np.isfinite(steps.distance), steps.has_translation
    units = np.where(is_ranged, steps.distance * hand_eye.scale, lengths / (seen_lengths + 1e-12))
    distance = float(np.median(units[usable])) if usable.any() else 0.0
    distance = distance if distance > 1e-9 else 1.0
    units = np.where(usable, np.maximum(units, 1e-6 * distance), distance)
    shifts = np.einsum("ni,nij->nj", units[:, None] * seen - expected[:, :3, 3], expected[:, :3, :3]) * usable[:, None]
    turns = _rotation_vectors(expected[:, :3, :3].transpose(0, 2, 1) @ steps.seen[:, :3, :3])
    factors = np.column_stack([units * usable] * 3 + [np.ones(len(units))] * 3)
    covariances = steps.covariance * factors[:, :, None] * factors[:, None, :]
    along = np.einsum("ni,nij->nj", seen, steps.seen[:, :3, :3]) * (_UNSEEN_LENGTH_SHARE * units * ~is_ranged)[:, None]
    covariances[:, :3, :3] += along[:, :, None] * along[:, None, :] + distance**2 * ~usable[:, None, None] * np.eye(3)
    motion = seen_lengths + np.linalg.norm(_rotation_vectors(steps.seen), axis=1)
    return Disagreement(expected, np.hstack([shifts, turns]), covariances, distance, motion)


def in_body(steps: StepPair, hand_eye: HandEye, found: Disagreement) -> StepErrors:
    moved, carry = steps.moved, adjoint(hand_eye.mount)
    twists = np.hstack([np.einsum("ni,nij->nj", moved[:, :3, 3], moved[:, :3, :3]), _rotation_vectors(moved)])
    errors, covariances = found.errors @ carry.T, carry @ found.covariances @ carry.T
    has_lengths = bool(np.isfinite(steps.distance).mean() > 0.5)
    return StepErrors(twists, steps.later[:, :3, :3], errors, covariances, found.distance, has_lengths)


def aligned(steps: StepPair, lever: np.ndarray) -> HandEye:
    """A rough answer that needs no guess: both sensors turn about the same axes, and move the same way."""
    moved, seen = steps.moved, steps.seen[:, :3, 3] * steps.has_translation[:, None]
    lengths, seen_lengths = np.linalg.norm(moved[:, :3, 3], axis=1), np.linalg.norm(seen, axis=1)
    ours = np.vstack([_rotation_vectors(moved), moved[:, :3, 3] * (seen_lengths / (lengths + 1e-12))[:, None]])
    theirs = np.vstack([_rotation_vectors(steps.seen), seen])
    weights = 1 / (np.maximum(np.linalg.norm(ours, axis=1), np.linalg.norm(theirs, axis=1)) + 0.02)
    ratios = (lengths / (seen_lengths * steps.distance + 1e-12))[np.isfinite(steps.distance)]
    scale = float(np.median(ratios)) if len(ratios) else 1.0
    return HandEye(pose_of(nearest_rotation(ours.T * weights @ theirs), lever), scale if scale > 1e-9 else 1.0)


def refined(steps: StepPair, start: HandEye) -> tuple[HandEye, float]:
    """The best mount and scale near `start`, and the standard deviation of the mount's rotation in radians."""
    (mount, scale), is_ranged = start, np.isfinite(steps.distance)
    for _ in range(_ITERATIONS):
        found = compare(steps, HandEye(mount, scale))
        back, effects = np.linalg.inv(found.expected), np.zeros((len(is_ranged), 6, 7))
        effects[:, :3, :3] = effects[:, 3:, 3:6] = np.eye(3) - back[:, :3, :3]
        effects[:, :3, 3:6] = -np.cross(back[:, :3, 3, None], back[:, :3, :3], axis=1)
        effects[:, :3, 6] = (back[:, :3, 3] - found.errors[:, :3]) * is_ranged[:, None]
        prior = np.array([_LEVER_SIGMA * found.distance] * 3 + [1.0] * 4)
        # The prior holds the whole lever near its start, and not each iteration's part of it.
        so_far = np.append((mount[:3, 3] - start.mount[:3, 3]) @ mount[:3, :3], np.zeros(4))
        change, covariance = regress(
            effects, found.errors + effects @ so_far, found.tolerating(_FITTING_TOLERANCE), prior
        )
        change -= so_far
        mount = mount @ pose_of(cv2.Rodrigues(change[3:6])[0], change[:3])
        scale *= math.exp(min(max(change[6], -1.0), 1.0))
    return HandEye(mount, scale), largest_sigma(covariance[3:6, 3:6])


def _rotation_vectors(poses: np.ndarray) -> np.ndarray:
    """Of (n, 3, 3) or (n, 4, 4). It is exact but at half a turn, and many times quicker than SciPy's."""
    sines = (poses[:, (2, 0, 1), (1, 2, 0)] - poses[:, (1, 2, 0), (2, 0, 1)]) / 2
    sizes = np.linalg.norm(sines, axis=1) + 1e-300
    return sines * (np.arctan2(sizes, (np.einsum("nii->n", poses[:, :3, :3]) - 1) / 2) / sizes)[:, None]
