"""Whether the calibration is that of these images."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from loopclosure.camera import Camera, Pinhole
from loopclosure.camera.pose_algebra import turn_between
from loopclosure.map import CameraView
from loopclosure.poses.steps import ImageStep
from loopclosure.results import Diagnosis
from loopclosure.verification.pose.fitting import INLIER_ERROR
from loopclosure.verification.pose.rays import BEARING, CERTAINTY, NEARNESS, NOISE, bearings
from loopclosure.verification.pose.residuals import ERROR

_FACTORS = np.array([1 / 1.11, 1.0, 1.11])
_LEAST_TURN = math.radians(3)  # Only a turn shows the focal length.
_MOST_TURNS, _MOST_KEYFRAMES = 150, 2000
_LARGEST_VOTE, _WRONG_SIGMAS, _RIGHT_SIGMAS = 4.0, 3.2, 2.5
_OFF_CENTRE, _SAME_FACTOR = 1.3, 1.12
_ADVICE = "Loops get no pose. Give the calibration of these images with --camera (camera= in Python)."


def misplaced_centre(camera: Camera, size: tuple[int, int]) -> Diagnosis | None:
    """A principal point outside the image, or off its middle by one factor both ways, as at another resolution."""
    lens: Any = camera
    if not hasattr(lens, "cx"):
        return None
    across, down = 2 * lens.cx / size[0], 2 * lens.cy / size[1]
    where = f"The calibration's principal point ({lens.cx:.0f}, {lens.cy:.0f})"
    if min(across, down) > 0 and abs(math.log(across / down)) < math.log(_SAME_FACTOR):
        factor = math.sqrt(across * down)
        if abs(math.log(factor)) > math.log(_OFF_CENTRE):
            sizes = f"{2 * lens.cx:.0f}x{2 * lens.cy:.0f} pixels, but these are {size[0]}x{size[1]}"
            return Diagnosis("intrinsics", f"{where} suits images of about {sizes}. {_ADVICE}", 1 / factor)
    if not (0 < across < 2 and 0 < down < 2):
        return Diagnosis("intrinsics", f"{where} lies outside the {size[0]}x{size[1]} image. {_ADVICE}")
    return None


class FocalCheck(NamedTuple):
    """Immutable. The first turns vote between a focal length of `factor` times the given one, a shorter and a longer.

    For those two, `sums` holds by how much they fit worse: in all, and as clipped votes and their squares.
    When one plainly wins, the vote starts again around it.
    """

    factor: float = 1.0
    sums: np.ndarray = np.zeros((3, 2))
    turns: int = 0
    keyframes: int = 0
    is_settled: bool = False

    @property
    def is_confirmed(self) -> bool:
        return self.is_settled and math.isclose(self.factor, 1)

    @property
    def is_open(self) -> bool:
        return not self.is_settled and self.turns < _MOST_TURNS and self.keyframes < _MOST_KEYFRAMES

    def diagnosis(self, camera: Camera) -> Diagnosis | None:
        if math.isclose(factor := self.factor, 1):
            return None
        if self.is_settled:
            shorter, longer = np.maximum(self.sums[0], 1e-9).tolist()
            factor *= _FACTORS[2] ** ((shorter - longer) / (shorter + longer) / 2)
        found = f"The images fit a focal length of about {factor * camera.focal:.0f} pixels"
        return Diagnosis(
            "intrinsics", f"{found}, and not the calibration's {camera.focal:.0f}. {_ADVICE}", float(factor)
        )

    def after(self, step: ImageStep | None, views: tuple[CameraView, CameraView], camera: Camera) -> FocalCheck:
        """`views` are the later and the earlier one."""
        check = self._replace(keyframes=self.keyframes + 1)
        if step is None or not hasattr(camera, "cx") or turn_between(step.pose, np.eye(4)) < _LEAST_TURN:
            return check
        costs = _costs(step, views, camera, self.factor * _FACTORS)
        worse = np.nan_to_num(costs[::2] - costs[1])
        votes = np.clip(worse, -_LARGEST_VOTE, _LARGEST_VOTE)
        sums = self.sums + np.array([worse, votes, votes**2])
        sigmas = sums[1] / np.sqrt(sums[2] + 1e-9)
        check = check._replace(turns=self.turns + 1)
        if sigmas.min() < -_WRONG_SIGMAS:
            return check._replace(factor=float(self.factor * _FACTORS[2 * sigmas.argmin()]), sums=np.zeros((3, 2)))
        return check._replace(sums=sums, is_settled=bool(sigmas.min() > _RIGHT_SIGMAS))


def _costs(step: ImageStep, views: tuple[CameraView, CameraView], camera: Any, factors: np.ndarray) -> np.ndarray:
    """How badly a step fits the focal length times each factor."""
    problem, centre, sides = step.problem, np.array([camera.cx, camera.cy]), []
    for side, own in enumerate((problem.query, problem.match)):
        features, rays = views[side].view.features, np.tile(own, (len(factors), 1, 1))
        pixels = centre + (features.points[step.pairs[:, side]] - centre) / factors[:, None, None]
        rays[..., BEARING] = bearings(camera, pixels.reshape(-1, 2), features.image_size).reshape(len(factors), -1, 3)
        # A pinhole's pixels span less towards the edge, and its depth is along z.
        ahead = rays[..., 2] / own[:, 2] if isinstance(camera, Pinhole) else np.ones(rays.shape[:2])
        rays[..., NOISE] *= ahead**1.5 / factors[:, None]
        rays[..., NEARNESS] *= ahead / factors[:, None]
        rays[..., CERTAINTY] /= ahead / factors[:, None]
        sides.append(rays)
    problems = (replace(problem, query=query, match=match) for query, match in zip(*sides, strict=True))
    errors = np.array([each.fit(step.fit.pose, 10, 1e-3).points[:, ERROR] for each in problems])
    return np.log1p(np.minimum(errors[:, errors.min(axis=0) < INLIER_ERROR], 4 * INLIER_ERROR) / 2).sum(axis=1)
