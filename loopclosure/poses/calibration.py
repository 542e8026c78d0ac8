"""The user's set-up against the images: what is wrong with it, and the session with that repaired."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from loopclosure.config.mapping import OdometryConfig
from loopclosure.map import CameraView
from loopclosure.poses import diagnoses
from loopclosure.poses.hand_eye import HandEye, StepPair
from loopclosure.poses.intrinsics import FocalCheck, misplaced_centre
from loopclosure.poses.setup import SetupEstimate, Trust
from loopclosure.poses.steps import ImageStep
from loopclosure.results import Diagnosis
from loopclosure.store import Session

_MILLIMETRE_BASELINE, _FAR_SCENE = 10.0, 500.0  # Metres.


class CalibrationCheck(NamedTuple):
    """Immutable. `found` holds what single frames showed, and is None before the first."""

    session: Session
    setup: SetupEstimate
    focal: FocalCheck = FocalCheck()
    found: tuple[Diagnosis, ...] | None = None

    @classmethod
    def start(cls, session: Session, bounds: OdometryConfig) -> CalibrationCheck:
        return cls(session, SetupEstimate.start(bounds, HandEye(session.body_T_camera(), session.range_scale)))

    @property
    def needs_steps(self) -> bool:
        """Even where there is no odometry."""
        return self.session.rig is not None and self.focal.is_open

    @property
    def trust(self) -> Trust:
        return Trust.UNTESTED if self._intrinsics_fault else self.setup.trust

    @property
    def diagnoses(self) -> tuple[Diagnosis, ...]:
        fault = self._intrinsics_fault
        others = (each for each in self.found or () if each.code != "intrinsics")
        # Wrong intrinsics spoil the measurements of the odometry.
        return tuple({each.code: each for each in (*others, *((fault,) if fault else self.setup.diagnoses))}.values())

    @property
    def repaired(self) -> Session:
        is_true = self.session.has_true_intrinsics and self._intrinsics_fault is None
        mount, scale = self.setup.used if is_true else self.setup.given
        rows = self.session.mount if mount is self.setup.given.mount else tuple(map(tuple, mount.tolist()))
        return self.session._replace(mount=rows, range_scale=scale, has_true_intrinsics=is_true)

    @property
    def _intrinsics_fault(self) -> Diagnosis | None:
        """An off-centre principal point is right for a cropped image, so a confirmed focal length clears it."""
        if self.session.rig is None or self.focal.is_confirmed:
            return None
        of_centre = next((each for each in self.found or () if each.code == "intrinsics"), None)
        return of_centre or self.focal.diagnosis(self.session.rig[0])

    def inspecting(self, view: CameraView) -> CalibrationCheck:
        check, rig, ranges = self, self.session.rig, view.view.ranges
        if rig is not None and self.found is None:
            check = self._replace(found=())._finding(misplaced_centre(rig[0], view.view.features.image_size))
            baseline = math.hypot(*rig.first_T_cameras[1][:3, 3]) if len(rig) > 1 else 0.0
            if baseline >= _MILLIMETRE_BASELINE and ranges is not None:
                given = self.setup.given._replace(scale=0.001)
                check = check._replace(setup=self.setup._replace(given=given, used=given))
                check = check._finding(diagnoses.long_baseline(baseline))
        return check._finding(diagnoses.swapped_cameras()) if ranges is not None and ranges.is_swapped else check

    def after(
        self, step: ImageStep | None, views: tuple[CameraView, CameraView], moved_by: np.ndarray | None
    ) -> CalibrationCheck:
        """`views` are the step's later and earlier one, and `moved_by` is the odometry between them."""
        check, distance = self, step and step.distance
        if moved_by is None and distance and distance * self.setup.used.scale > _FAR_SCENE:
            check = self._finding(diagnoses.far_scene(distance))
        if self.session.rig is None or not self.focal.is_open:
            return check
        return check._replace(focal=self.focal.after(step, views, self.session.rig[0]))

    def learning(self, step: StepPair) -> CalibrationCheck:
        return self._replace(setup=self.setup.after(step))

    def _finding(self, diagnosis: Diagnosis | None) -> CalibrationCheck:
        found = self.found or ()
        is_new = diagnosis is not None and all(each.code != diagnosis.code for each in found)
        return self._replace(found=(*found, diagnosis)) if diagnosis and is_new else self
