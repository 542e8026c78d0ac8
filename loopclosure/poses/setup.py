"""What the steps so far say of the set-up and of the odometry: the mount, the units, and how it errs."""

from __future__ import annotations

import math
from collections.abc import Callable
from enum import Enum, auto
from typing import NamedTuple

import numpy as np

from loopclosure.camera.pose_algebra import distance_between, pose_of, turn_between
from loopclosure.camera.rigid import inverse, pose_from, quaternion_of
from loopclosure.config.mapping import OdometryConfig
from loopclosure.graph.drift import DriftModel
from loopclosure.poses import diagnoses
from loopclosure.poses.hand_eye import Disagreement, HandEye, StepPair, aligned, compare, in_body, refined
from loopclosure.results import Diagnosis

_WINDOW = 96
_FIRST_FITS, _FIT_EVERY = (4, 8, 12, 16, 24, 32, 48), 32  # Counts of steps.
_FIRST_REFINING, _REFINE_EVERY = 16, 2 * _FIT_EVERY
_STEPS_TO_COMPLAIN = 24
_AGREEING_SHARE = 0.75
_WORTH_REFINING, _BETTER = (
    0.25,
    0.6,
)  # Costs: the least that a wrong set-up has, and the share left of it by the right one.
_MOUNT_SIGMA = math.radians(3)
_LEAST_TURN, _LEAST_LEVER, _LEAST_SCALE = math.radians(4), 0.05, math.log(1.2)
# Depth comes in 1/10, 1/100, 1/256, 1/1000, 1/4000, 1/5000 and 1/10000 of a metre.
_UNIT_RATIOS = np.array([1000 / 256, 4, 5, 10, 100, 256, 1000, 5000])
_UNIT_FACTORS, _NEAR_UNIT = np.concatenate([_UNIT_RATIOS, 1 / _UNIT_RATIOS]), 0.08
_SCENE_METRES = 0.1, 200.0


def _with_w_first(pose: np.ndarray) -> np.ndarray:
    return pose_from(pose[:3, 3], np.roll(quaternion_of(pose), -1))


def _with_w_last(pose: np.ndarray) -> np.ndarray:
    return pose_from(pose[:3, 3], np.roll(quaternion_of(pose), 1))


_MISREADINGS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "each pose is inverted: it must be the body in the world, and not the world in the body": inverse,
    "its quaternions are w, x, y, z, but were read as x, y, z, w": _with_w_first,
    "its quaternions are x, y, z, w, but were read as w, x, y, z": _with_w_last,
}


class Trust(Enum):
    """How the odometry compares with the images."""

    UNTESTED = auto()
    AGREES = auto()
    DISAGREES = auto()


class SetupEstimate(NamedTuple):
    """Immutable. `given` is the set-up as the user gave it, and `used` what the images have made of it."""

    bounds: OdometryConfig
    given: HandEye
    used: HandEye
    model: DriftModel
    trust: Trust = Trust.UNTESTED
    steps: tuple[StepPair, ...] = ()
    seen: int = 0
    diagnoses: tuple[Diagnosis, ...] = ()

    @classmethod
    def start(cls, bounds: OdometryConfig, given: HandEye) -> SetupEstimate:
        return cls(bounds, given, given, DriftModel.within(bounds))

    def after(self, step: StepPair) -> SetupEstimate:
        setup = self._replace(steps=(*self.steps[1 - _WINDOW :], step), seen=self.seen + 1)
        return setup._fitted() if setup.seen in _FIRST_FITS or setup.seen % _FIT_EVERY == 0 else setup

    @property
    def is_settled(self) -> bool:
        return self.seen >= _STEPS_TO_COMPLAIN

    @property
    def _is_repairing(self) -> bool:
        return self.used.mount is not self.given.mount or self.used.scale != self.given.scale

    def _fitted(self) -> SetupEstimate:
        steps = StepPair.stack(self.steps)
        used, found = self.used, compare(steps, self.used)
        other_scale = None
        if (found.cost > _WORTH_REFINING or self._is_repairing) and (better := self._better(steps, found)) is not None:
            used, other_scale = self._adopted(better, compare(steps, better).distance)
            found = compare(steps, used)
        told, agreeing_share = self._differences(used), found.agreeing_share
        agrees = agreeing_share >= _AGREEING_SHARE and other_scale is None
        is_settled, model = agrees or self.is_settled, self.model
        if is_settled and not agrees:
            # A repair that the later steps do not bear out was a guess.
            told = [*(told if other_scale else ()), self._complaint(steps, other_scale, agreeing_share)]
        if is_settled and other_scale is None:
            model = model.fitted(in_body(steps, used, found), self.bounds)
        trust = Trust.AGREES if agrees else Trust.DISAGREES
        return self._replace(used=used, model=model, trust=trust, diagnoses=tuple(told))

    def _better(self, steps: StepPair, found: Disagreement) -> HandEye | None:
        """A set-up that the steps determine, and that fits them much better than the one in use."""
        used, is_far_off = self.used, found.agreeing_share < 0.9
        is_due = self.seen == _FIRST_REFINING or self.seen % _REFINE_EVERY == _FIT_EVERY
        if not (is_far_off or is_due or (self._is_repairing and self.seen in _FIRST_FITS)):
            return None
        best, sigma = refined(steps, aligned(steps, used.mount[:3, 3]) if is_far_off else used)
        if sigma > _MOUNT_SIGMA:
            best = best._replace(mount=used.mount)
        after = compare(steps, best)
        is_better = after.cost < (1.0 if self._is_repairing else _BETTER) * found.cost
        return best if is_better and after.agreeing_share >= _AGREEING_SHARE else None

    def _adopted(self, best: HandEye, distance: float) -> tuple[HandEye, float | None]:
        """What plainly differs from the user's set-up. A scale that no unit of depth explains is the odometry's."""
        given = self.given
        mount = given.mount
        if distance_between(best.mount, mount) > _LEAST_LEVER * distance:
            mount = best.mount
        elif turn_between(best.mount, mount) > _LEAST_TURN:
            mount = pose_of(best.mount[:3, :3], mount[:3, 3])
        for scale in (given.scale, 1.0):
            if abs(math.log(best.scale / scale)) < _LEAST_SCALE:
                return HandEye(mount, scale), None
        gaps = np.abs(np.log(_UNIT_FACTORS / best.scale))
        if gaps.min() < _NEAR_UNIT and _SCENE_METRES[0] < distance < _SCENE_METRES[1]:
            return HandEye(mount, float(_UNIT_FACTORS[gaps.argmin()])), None
        return HandEye(mount, given.scale), best.scale

    def _differences(self, used: HandEye) -> list[Diagnosis]:
        told = [] if used.mount is self.given.mount else [diagnoses.wrong_mount(used.mount, self.given.mount)]
        return told + [diagnoses.wrong_range_unit(used.scale)] * (used.scale not in (1.0, self.given.scale))

    def _complaint(self, steps: StepPair, scale: float | None, agreeing_share: float) -> Diagnosis:
        if scale is not None:
            return diagnoses.wrong_odometry_scale(scale)
        # Naming the cause takes long, so it is tried once.
        known = next((each for each in self.diagnoses if each.code == "odometry"), None)
        if known is not None:
            return known
        if misreading := self._misreading(steps):
            return diagnoses.wrong_odometry(agreeing_share, misreading)
        lengths = np.linalg.norm(steps.moved[:, :3, 3], axis=1)
        ratios = lengths / (np.linalg.norm(steps.seen[:, :3, 3], axis=1) * steps.distance + 1e-12)
        if np.isfinite(ratios).all():
            unranged = steps._replace(distance=np.full(len(ratios), np.nan))
            if compare(unranged, self.used).agreeing_share >= _AGREEING_SHARE:
                return diagnoses.wrong_odometry_scale(float(np.median(ratios)))
        return diagnoses.wrong_odometry(agreeing_share, None)

    def _misreading(self, steps: StepPair) -> str | None:
        for name, read in _MISREADINGS.items():
            earlier, later = (np.array([read(pose) for pose in poses]) for poses in steps[:2])
            other = steps._replace(earlier=earlier, later=later)
            if compare(other, aligned(other, self.given.mount[:3, 3])).agreeing_share >= _AGREEING_SHARE:
                return name
        return None
