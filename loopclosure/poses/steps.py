"""How the camera moved between neighbouring keyframes, from the images alone."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum, auto
from functools import cached_property
from typing import NamedTuple

import numpy as np

from loopclosure.camera.pose_algebra import pose_of
from loopclosure.map import CameraView
from loopclosure.store import Session
from loopclosure.verification.comparison import consistent_matches
from loopclosure.verification.pose import rays_of, scene_distance
from loopclosure.verification.pose.estimation import in_units, is_supported, rescaled
from loopclosure.verification.pose.fitting import Fit, Problem, middle
from loopclosure.verification.pose.rays import NOISE, RANGE
from loopclosure.verification.pose.residuals import ERROR
from loopclosure.verification.pose.starts import aligning_rotation, direction_starts
from loopclosure.verification.view import X, Y

_LEAST_MATCHES = 20
_STILL_PIXELS, _MOVED_PIXELS = 3.5, 12.0  # Of a 640 x 480 image.
_STILL_SHARE = 0.15  # Of the features. Fewer that stay in place are a caption, or the robot's own body.
_WHOLE_SHARE = 0.8
_PAIRS = 96
_SCALE_STIFFNESS = 0.02**-2
_LEAST_PARALLAX = 4.0  # In a ray's standard deviations.


class Change(Enum):
    """How a view relates to an earlier one."""

    LOST = auto()
    STILL = auto()
    MOVED = auto()


class Flow(NamedTuple):
    """`pairs` are the (later, earlier) features that moved. `is_whole` says that few stayed."""

    change: Change
    pairs: np.ndarray
    is_whole: bool = False


def flow_between(earlier: CameraView, later: CameraView) -> Flow:
    pairs, first, second = consistent_matches(later.indexed, earlier.indexed), later.indexed, earlier.indexed
    moves = np.hypot(
        *(first.geometry[axis].take(pairs[:, 0]) - second.geometry[axis].take(pairs[:, 1]) for axis in (X, Y))
    )
    moving = pairs[moves > _STILL_PIXELS]
    if np.count_nonzero(moves > _MOVED_PIXELS) >= max(_LEAST_MATCHES, len(pairs) / 4):
        return Flow(Change.MOVED, moving, len(moving) >= _WHOLE_SHARE * len(pairs))
    is_still = len(pairs) >= max(_LEAST_MATCHES, _STILL_SHARE * len(first))
    return Flow(Change.STILL if is_still else Change.LOST, moving)


@dataclass(frozen=True, eq=False)
class ImageStep:
    """The later camera in the earlier one's frame, with the scene's distance as the unit of length.

    `distance` is that unit as depth or stereo give it, or None. `pairs` index the two views' own features.
    The `rivals` fit nearly as well.
    """

    pose: np.ndarray
    distance: float | None
    has_translation: bool
    problem: Problem
    fit: Fit
    pairs: np.ndarray
    rivals: Sequence[Fit] = ()

    @cached_property
    def covariance(self) -> np.ndarray:
        """Of the random errors alone."""
        return rescaled(self.problem.covariance(self.fit, self.rivals), self._per_unit)

    @property
    def systematic_sigmas(self) -> np.ndarray:
        return self.problem.systematic_sigmas(self.fit) * ([self._per_unit] * 3 + [1.0] * 3)

    @property
    def _per_unit(self) -> float:
        return 1 / self.fit.scene_distance if self.problem.unit_baseline else 1.0


def measure_step(
    earlier: CameraView, later: CameraView, pairs: np.ndarray, session: Session, expected: np.ndarray | None
) -> ImageStep | None:
    """`expected` is where the odometry puts the later camera. It only spares a search, and may be wrong."""
    assert session.rig is not None
    pairs = pairs[np.arange(_PAIRS) * len(pairs) // _PAIRS] if len(pairs) > _PAIRS else pairs
    pairs = np.stack([later.view.original(pairs[:, 0]), earlier.view.original(pairs[:, 1])], 1)
    query, match = (
        rays_of(session.rig[0], view.features, pairs[:, side], None if view.ranges is None else view.ranges.values)
        for side, view in enumerate((later.view, earlier.view))
    )
    if (distance := scene_distance(match)) is not None:
        problem = Problem(in_units(query, distance), in_units(match, distance), False, _SCALE_STIFFNESS)
        fit = problem.fit(pose_of(aligning_rotation(query, match), 0.0), 12, 1e-3)
        if _fits(fit):
            return ImageStep(fit.pose, None if session.monocular else distance, True, problem, fit, pairs)
    query[:, RANGE] = match[:, RANGE] = 0
    problem, fits = Problem(query, match, unit_baseline=True), []
    if expected is not None and (length := math.hypot(*expected[:3, 3])) > 0:
        fits = [problem.fit(pose_of(expected[:3, :3], expected[:3, 3] / length), 8, 1e-3)]
    if not (fits and _fits(fits[0])):
        fits = problem.search(direction_starts(aligning_rotation(query, match), match))
    if not (fits and _fits(fits[0])):
        return None
    fit, parallax = fits[0], 1 / fits[0].scene_distance
    pose = pose_of(fit.pose[:3, :3], fit.pose[:3, 3] * parallax)
    return ImageStep(pose, None, parallax > _LEAST_PARALLAX * middle(query[:, NOISE]), problem, fit, pairs, fits[1:])


def _fits(fit: Fit) -> bool:
    return is_supported(fit.points[:, ERROR], [], "", _LEAST_MATCHES)
