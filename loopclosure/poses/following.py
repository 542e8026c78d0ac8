"""Following the odometry and the images side by side, to learn how far the odometry can be trusted, and where not."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from loopclosure.camera.pose_algebra import turn_between
from loopclosure.camera.rigid import inverse
from loopclosure.config.mapping import OdometryConfig
from loopclosure.graph.odometry import Odometer
from loopclosure.graph.routes import Shortcut, Waypoint
from loopclosure.graph.uncertainty import UncertainPose, isotropic, twist_between
from loopclosure.map import CameraView
from loopclosure.poses import diagnoses
from loopclosure.poses.calibration import CalibrationCheck
from loopclosure.poses.hand_eye import StepPair
from loopclosure.poses.jumps import Discrepancy, Floor, discrepancy
from loopclosure.poses.setup import Trust
from loopclosure.poses.steps import Change, Flow, ImageStep, flow_between, measure_step
from loopclosure.poses.tracking import Reference, ViewTracker
from loopclosure.results import Diagnosis
from loopclosure.store import Bridge, Odometry, Session

# Once the odometry is trusted, one comparison spans several keyframes, up to a change in the view of so many radians.
_STEPS_TO_TRUST, _MOST_SKIPPED, _SPAN_MOTION = 8, 3, 0.2
_FROZEN_SHARE, _FROZEN_RADIANS = 0.01, 1e-4
_STANDING_SIGMA = 0.03  # Radians, and a share of the scene's distance.
_PLACEHOLDER_VARIANCE, _LEAST_COVARIANCE = 1e3, 1e-14 * np.eye(6)


class OdometryInput(NamedTuple):
    """What the caller gives with a keyframe."""

    pose: np.ndarray | None = None
    reset: bool = False
    covariance: np.ndarray | None = None


class Advance(NamedTuple):
    """`bridges` tie a new segment to the keyframes before it. At `view_breaks`, the robot may have been moved."""

    follower: Follower
    odometry: Odometry | None
    bridges: tuple[Shortcut, ...] = ()
    view_breaks: tuple[int, ...] = ()


class Follower(NamedTuple):
    """Immutable. `parked` is the last reference before a stall that still lasts, and `distance` the scene's of late, in
    the odometry's units."""

    calibration: CalibrationCheck
    odometer: Odometer = Odometer()
    tracker: ViewTracker = ViewTracker()
    floor: Floor = Floor()
    parked: Reference | None = None
    distance: float | None = None
    events: tuple[Diagnosis, ...] = ()

    @classmethod
    def start(cls, session: Session, bounds: OdometryConfig) -> Follower:
        return cls(CalibrationCheck.start(session, bounds))

    @property
    def diagnoses(self) -> tuple[Diagnosis, ...]:
        return self.calibration.diagnoses + self.events

    def told(self, event: Diagnosis) -> Follower:
        is_new = all(each.code != event.code for each in self.events)
        return self._replace(events=(*self.events, event)) if is_new else self

    def split(self, segment: int, key: int) -> Follower:
        """After the keyframes of a segment from `key` on have become one of their own."""
        odometer = self.odometer
        if odometer.odometry is not None and odometer.odometry.segment == segment:
            odometer = odometer._replace(odometry=odometer.odometry._replace(segment=key))
        return self._replace(odometer=odometer, tracker=self.tracker.split(segment, key), parked=None)

    def advanced(self, view: CameraView, given: OdometryInput) -> Advance:
        follower, last = self._replace(calibration=self.calibration.inspecting(view)), self.odometer.odometry
        if given.pose is None and not follower.calibration.needs_steps:
            return Advance(follower._replace(odometer=self.odometer.without_pose(given.reset)), None)
        own_step = None if last is None or given.pose is None else inverse(last.pose) @ given.pose
        is_frozen = own_step is not None and self._is_frozen(own_step)
        flow = step = None
        if is_frozen or not self._may_skip(view, given):
            tracker = self.tracker.caught_up() if is_frozen else self.tracker
            if (flow := tracker.flow_to(view)).change is Change.LOST and tracker.skipped:
                tracker = tracker.caught_up()
                flow = tracker.flow_to(view)
            follower, step = follower._replace(tracker=tracker)._measuring(view, flow, given, is_frozen)
        if given.pose is None:
            advance = Advance(follower._replace(odometer=self.odometer.without_pose(given.reset)), None)
        else:
            advance = follower._with_pose(view, given, own_step, flow, step)
        arrived = Reference(view._replace(keyframe=view.keyframe._replace(odometry=advance.odometry)), own_step)
        tracker = advance.follower.tracker
        tracker = (
            tracker._replace(skipped=(*tracker.skipped, arrived)) if flow is None else tracker.after(arrived, flow)
        )
        follower = advance.follower._replace(tracker=tracker._replace(breaks=()))
        return Advance(follower, advance.odometry, advance.bridges, tracker.breaks)

    def _moved_by(self, pose: np.ndarray | None) -> np.ndarray | None:
        """The odometry since the reference."""
        node = self.tracker.reference and self.tracker.reference.node
        return None if node is None or pose is None else inverse(node.odometry.pose) @ pose

    def _may_skip(self, view: CameraView, given: OdometryInput) -> bool:
        tracker, calibration = self.tracker, self.calibration
        if tracker.reference is None or tracker.before_gap or self.parked or len(tracker.skipped) >= _MOST_SKIPPED:
            return False
        if given.pose is None:
            return len(tracker.skipped) < _MOST_SKIPPED - 1
        if self._is_broken(view, given):
            return False
        if (moved_by := self._moved_by(given.pose)) is None or not tracker.reference.matches:
            return False
        motion = turn_between(moved_by, np.eye(4))
        if calibration.session.rig is None:
            return motion < _SPAN_MOTION
        if calibration.trust is Trust.DISAGREES:
            return calibration.setup.is_settled and not tracker.skipped
        if self.distance is None or calibration.setup.seen < _STEPS_TO_TRUST:
            return False
        return motion + math.hypot(*moved_by[:3, 3]) / self.distance < _SPAN_MOTION

    def _is_broken(self, view: CameraView, given: OdometryInput) -> bool:
        is_jump = given.pose is not None and self.odometer.is_jump(given.pose, view.keyframe.stamp_ns)
        return given.reset or self.odometer.was_reset or is_jump

    def _measuring(
        self, view: CameraView, flow: Flow, given: OdometryInput, is_frozen: bool
    ) -> tuple[Follower, ImageStep | None]:
        calibration, reference, moved_by = self.calibration, self.tracker.reference, self._moved_by(given.pose)
        if reference is None or flow.change is not Change.MOVED or calibration.session.rig is None:
            return self, None
        mount = calibration.setup.used.mount
        # From a wrong start, a flat scene's fit can take a shift for a turn.
        is_trusted = calibration.setup.trust is Trust.AGREES and not is_frozen and not self._is_broken(view, given)
        expected = inverse(mount) @ moved_by @ mount if is_trusted and moved_by is not None else None
        step = measure_step(reference.view, view, flow.pairs, calibration.session, expected)
        return self._replace(calibration=calibration.after(step, (view, reference.view), moved_by)), step

    def _with_pose(
        self,
        view: CameraView,
        given: OdometryInput,
        own_step: np.ndarray | None,
        flow: Flow | None,
        step: ImageStep | None,
    ) -> Advance:
        """`own_step` is the odometry since the keyframe before. `flow` is None for a keyframe that is skipped."""
        pose, (key, _, id, stamp_ns), setup = given.pose, view.keyframe[:4], self.calibration.setup
        assert pose is not None
        moved_by, is_reset = self._moved_by(pose), given.reset or self.odometer.was_reset or own_step is None
        if self.parked and own_step is not None and self.calibration.trust is not Trust.AGREES:
            is_reset |= not self._is_frozen(own_step)  # It may be catching up, and the images cannot yet tell.
        is_moving = flow is not None and flow.is_whole and (step is not None or self.calibration.session.rig is None)
        is_stall = not is_reset and is_moving and own_step is not None and self._is_stall(own_step, moved_by)
        found, is_jump = None, flow is not None and self.odometer.is_jump(pose, stamp_ns)
        if step is not None and moved_by is not None and self.calibration.trust is Trust.AGREES and self.distance:
            found = discrepancy(step, None if is_reset or is_stall else moved_by, setup.used, self.distance)
            is_jump = found is not None and found.is_jump
        follower = self
        if is_stall:
            follower = self.told(diagnoses.stall(id))._replace(parked=self.parked or self.tracker.reference)
        elif own_step is not None and not is_reset and (is_jump or found is not None):
            error = twist_between(np.eye(4), own_step) if found is None else found.error
            if self.floor.is_lift(error, pose, setup.model.up):
                is_jump, found, step = False, None, None
            elif is_jump:
                follower = self.told(diagnoses.jump(id, math.hypot(*error[:3]), math.degrees(math.hypot(*error[3:]))))
        # A jump is learned from too, or odometry that is always wrong would never be found out.
        follower = follower if step is None or is_reset or is_stall else follower._learning(step, pose)
        if own_step is None or is_reset or is_stall or is_jump:
            odometer = Odometer.starting(key, pose, stamp_ns)
            assert odometer.odometry is not None
            follower = follower._replace(odometer=odometer, parked=follower.parked if is_stall else None)
            odometry, bridges = odometer.odometry, self._bridges(Waypoint(key, odometer.odometry), flow, found)
            if bridges and not is_reset:  # After a reset, even the odometry's unit may be another.
                odometry = odometry._replace(bridge=Bridge(key - bridges[0].earlier.key, *bridges[0].relative))
            return Advance(follower, odometry, bridges)
        covariance, drift = setup.model.step(own_step, pose[:3, :3])
        is_slip = found is not None and found.is_slip(covariance * (1 + len(self.tracker.skipped)))
        covariance = covariance if given.covariance is None else _filled_in(given.covariance, covariance)
        if found is not None and is_slip:  # Either may be right, so a loop may side with either.
            covariance = covariance + np.outer(found.error, found.error)
        odometer = self.odometer.advanced(pose, stamp_ns, covariance, drift)
        assert odometer.odometry is not None
        follower, bridges = follower._replace(odometer=odometer)._unparked(view, Waypoint(key, odometer.odometry))
        return Advance(follower, odometer.odometry._replace(step_covariance=given.covariance), bridges)

    def _is_frozen(self, moved_by: np.ndarray) -> bool:
        reference = self.parked or self.tracker.reference
        usual = 0.0 if reference is None or reference.step is None else math.hypot(*reference.step[:3, 3])
        is_in_place = math.hypot(*moved_by[:3, 3]) <= 1e-9 + _FROZEN_SHARE * usual
        return is_in_place and turn_between(moved_by, np.eye(4)) <= _FROZEN_RADIANS

    def _is_stall(self, own_step: np.ndarray, moved_by: np.ndarray | None) -> bool:
        return moved_by is not None and self._is_frozen(own_step) and self._is_frozen(moved_by)

    def _bridges(self, start: Waypoint, flow: Flow | None, found: Discrepancy | None) -> tuple[Shortcut, ...]:
        if (before := self.tracker.reference and self.tracker.reference.node) is None:
            return ()
        if found is not None:
            return (Shortcut(before, start, found.seen),)
        return self._standing(before, start) if flow is not None and flow.change is Change.STILL else ()

    def _standing(self, earlier: Waypoint, later: Waypoint) -> tuple[Shortcut, ...]:
        """Between two keyframes that show one view."""
        if self.distance is None:
            return ()
        covariance = isotropic(_STANDING_SIGMA * self.distance, _STANDING_SIGMA)
        return (Shortcut(earlier, later, UncertainPose(np.eye(4), covariance)),)

    def _unparked(self, view: CameraView, node: Waypoint) -> tuple[Follower, tuple[Shortcut, ...]]:
        """If the view from before a stall comes back, something large had moved past a robot that really stood."""
        if self.parked is None or (before := self.parked.node) is None:
            return self, ()
        if not self._is_frozen(inverse(before.odometry.pose) @ node.odometry.pose):
            return self._replace(parked=None), ()
        if flow_between(self.parked.view, view).change is not Change.STILL:
            return self, ()
        return self._replace(parked=None), tuple(each._replace(overrules=True) for each in self._standing(before, node))

    def _learning(self, step: ImageStep, pose: np.ndarray) -> Follower:
        if (node := self.tracker.reference and self.tracker.reference.node) is None:
            return self
        values = step.pose, step.covariance, step.distance or math.nan, step.has_translation
        calibration = self.calibration.learning(StepPair(node.odometry.pose, pose, *map(np.asarray, values)))
        (mount, scale), distance = calibration.setup.used, self.distance
        travel = math.hypot(*((pose - node.odometry.pose) @ mount[:, 3])[:3])
        if step.distance is not None:
            distance = step.distance * scale
        elif step.has_translation and (latest := travel / math.hypot(*step.pose[:3, 3])) > 0:
            distance = latest if distance is None else distance * math.sqrt(min(max(latest / distance, 0.25), 4.0))
        floor = self.floor.after(node.odometry.pose, pose, mount)
        return self._replace(calibration=calibration, distance=distance, floor=floor)


def _filled_in(given: np.ndarray, measured: np.ndarray) -> np.ndarray:
    """Drivers mark an axis that they know nothing of with a huge variance, or with zero."""
    is_known = (given.diagonal() > 0) & (given.diagonal() < _PLACEHOLDER_VARIANCE)
    return given * np.outer(is_known, is_known) + measured * np.outer(~is_known, ~is_known) + _LEAST_COVARIANCE
