"""Whether the calibration is that of these images."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from loopclosure.camera import Camera
from loopclosure.camera.pose_algebra import pose_of, turn_between
from loopclosure.map import CameraView
from loopclosure.poses.steps import ImageStep
from loopclosure.results import Diagnosis
from loopclosure.verification.pose.fitting import Problem
from loopclosure.verification.pose.rays import BEARING, NOISE, bearings
from loopclosure.verification.pose.residuals import ERROR

_FACTORS = np.array([1 / 1.11, 1.0, 1.11])
_LEAST_TURN = math.radians(3)  # Only a turn shows the focal length.
_MOST_TURNS, _MOST_KEYFRAMES = 80, 2000
_CLEARLY_BETTER, _CLEARLY_WORSE = 20.0, 40.0  # In summed robust cost.
_LEAST_ERROR = 0.07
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
    """Sums how well the first turns fit a shorter focal length, the given one and a longer one. Immutable."""

    costs: np.ndarray = np.zeros(3)
    turns: int = 0
    keyframes: int = 0

    @property
    def is_confirmed(self) -> bool:
        return bool(min(self.costs[0], self.costs[2]) > _CLEARLY_WORSE)

    @property
    def is_open(self) -> bool:
        is_exhausted = self.turns >= _MOST_TURNS or self.keyframes >= _MOST_KEYFRAMES
        return not (is_exhausted or self.is_confirmed or self.factor is not None)

    @property
    def factor(self) -> float | None:
        """What the focal length has to be multiplied by, once it is plainly wrong."""
        shorter, _, longer = self.costs.tolist()
        if min(shorter, longer) > -_CLEARLY_BETTER:
            return None
        lowest = (shorter - longer) / 2 / max(shorter + longer, abs(shorter - longer) / 6)
        factor = float(_FACTORS[2] ** lowest)
        return factor if abs(math.log(factor)) > _LEAST_ERROR else None

    def diagnosis(self, camera: Camera) -> Diagnosis | None:
        if (factor := self.factor) is None:
            return None
        found = f"The images fit a focal length of about {factor * camera.focal:.0f} pixels"
        return Diagnosis("intrinsics", f"{found}, and not the calibration's {camera.focal:.0f}. {_ADVICE}", factor)

    def after(self, step: ImageStep | None, earlier: CameraView, later: CameraView, camera: Camera) -> FocalCheck:
        lens: Any = camera
        if step is None or not hasattr(lens, "cx") or turn_between(step.pose, np.eye(4)) < _LEAST_TURN:
            return self._replace(keyframes=self.keyframes + 1)
        inliers, centre, sides = step.fit.inliers, np.array([lens.cx, lens.cy]), []
        for side, (view, own) in enumerate(((later.view, step.problem.query), (earlier.view, step.problem.match))):
            pixels = centre + (view.features.points[step.pairs[inliers, side]] - centre) / _FACTORS[:, None, None]
            rays = np.zeros((*pixels.shape[:2], 6))
            rays[..., BEARING] = bearings(camera, pixels.reshape(-1, 2), view.features.image_size).reshape(3, -1, 3)
            rays[..., NOISE] = own[inliers, NOISE] / _FACTORS[:, None]
            sides.append(rays)
        start = pose_of(step.pose[:3, :3], step.fit.pose[:3, 3] / (math.hypot(*step.fit.pose[:3, 3]) + 1e-300))
        fits = (
            Problem(query, match, unit_baseline=True).fit(start, 10, 1e-3) for query, match in zip(*sides, strict=True)
        )
        costs = np.array([np.log1p(fit.points[:, ERROR] / 2).sum() for fit in fits])
        return FocalCheck(self.costs + np.nan_to_num(costs - costs[1]), self.turns + 1, self.keyframes + 1)
