"""Following the odometry and the images side by side, to learn how far the odometry can be trusted, and where not."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from loopclosure.camera.pose_algebra import adjoint, distance_between, pose_of, turn_between
from loopclosure.camera.rigid import inverse
from loopclosure.config.mapping import OdometryConfig
from loopclosure.graph.odometry import Odometer
from loopclosure.graph.routes import Node, Shortcut, moved
from loopclosure.graph.uncertainty import UncertainPose, chi_squared, isotropic, twist_between
from loopclosure.map import CameraView
from loopclosure.poses import diagnoses
from loopclosure.poses.hand_eye import HandEye, StepPair
from loopclosure.poses.intrinsics import FocalCheck, misplaced_centre
from loopclosure.poses.setup import SetupEstimate, Trust
from loopclosure.poses.steps import Change, Flow, ImageStep, flow_between, measure_step
from loopclosure.results import Diagnosis
from loopclosure.store import Odometry, Session
from loopclosure.verification.pose.estimation import rescaled

# Motion is in radians of change in the view: a turn, plus a length over the scene's distance.
_JUMP_MOTION, _JUMP_RATIO = 0.3, 1.5
_GLITCH_MOTION, _GLITCH_CHI_SQUARED = 0.02, 40.0
_FROZEN_SHARE, _FROZEN_RADIANS = 0.01, 1e-4
_SCENE_CHANGE = 3.0  # Without depth, the scene's distance is taken to change by at most this factor in a step.
_ALL_STEPS, _THEN_EVERY = 32, 3  # Which steps go into the estimate of the set-up.
_FIRM_MATCHES, _BROKEN_SHARE = 40, 0.15
_USUAL_STEP_RATIO, _USUAL_TURN = 2.5, math.radians(10)
_STOREY_METRES, _UPRIGHT_SINE, _LIFT_RADIANS = 1.5, 0.35, math.radians(15)
_PLACEHOLDER_VARIANCE, _LEAST_COVARIANCE = 1e3, 1e-14 * np.eye(6)
_MILLIMETRE_BASELINE, _FAR_SCENE = 10.0, 500.0


class OdometryInput(NamedTuple):
    """What the caller gives with a keyframe."""

    pose: np.ndarray | None = None
    reset: bool = False
    covariance: np.ndarray | None = None


class Reference(NamedTuple):
    """A view that later ones are compared with. `matches` tied it to the one before, over the odometry's `step`."""

    view: CameraView
    matches: int = 0
    step: np.ndarray | None = None

    @property
    def node(self) -> Node | None:
        keyframe = self.view.keyframe
        return None if keyframe.odometry is None else Node(keyframe.key, keyframe.odometry)


class Sighting(NamedTuple):
    """The images' word on the body's motion since the reference. `error` is their correction to the odometry."""

    relative: UncertainPose
    error: np.ndarray
    is_jump: bool
    is_glitch: bool


class Advance(NamedTuple):
    """`bridges` tie a new segment to the keyframes before it. At `view_break`, the robot may have been moved."""

    follower: Follower
    odometry: Odometry | None
    bridges: tuple[Shortcut, ...] = ()
    view_break: int | None = None


class Follower(NamedTuple):
    """Immutable. `before_gap` is the last reference before the view was lost, and `parked` the last before a stall.

    `level` sums the outer products of the directions of travel and of the images' rows, which span the floor's plane.
    `distance` is the scene's at the latest step, in the odometry's units.
    """

    session: Session
    setup: SetupEstimate
    odometer: Odometer = Odometer()
    focal: FocalCheck = FocalCheck()
    reference: Reference | None = None
    before_gap: Reference | None = None
    parked: Reference | None = None
    level: np.ndarray = np.zeros((3, 3))
    distance: float | None = None
    measured: int = 0
    events: tuple[Diagnosis, ...] = ()
    centre_fault: Diagnosis | None = None
    far_scene: float | None = None

    @classmethod
    def start(cls, session: Session, bounds: OdometryConfig) -> Follower:
        return cls(session, SetupEstimate.start(bounds, HandEye(session.body_T_camera(), session.range_scale)))

    @property
    def intrinsics_fault(self) -> Diagnosis | None:
        """An off-centre principal point is right for a cropped image, so a confirmed focal length clears it."""
        if self.session.rig is None or self.focal.is_confirmed:
            return None
        return self.centre_fault or self.focal.diagnosis(self.session.rig[0])

    @property
    def diagnoses(self) -> tuple[Diagnosis, ...]:
        fault = self.intrinsics_fault
        of_setup = (fault,) if fault else self.setup.diagnoses  # Wrong intrinsics spoil the other measurements.
        if self.far_scene and self.setup.used.scale == 1 and self.odometer.odometry is None:
            of_setup += (diagnoses.far_scene(self.far_scene),)
        return tuple({each.code: each for each in (*self.events, *of_setup)}.values())

    @property
    def trust(self) -> Trust:
        return Trust.UNTESTED if self.intrinsics_fault else self.setup.trust

    @property
    def repaired(self) -> Session:
        """The session as the images show it."""
        is_true = self.session.has_true_intrinsics and self.intrinsics_fault is None
        mount, scale = self.setup.used if is_true else self.setup.given
        rows = self.session.mount if mount is self.setup.given.mount else tuple(map(tuple, mount.tolist()))
        return self.session._replace(mount=rows, range_scale=scale, has_true_intrinsics=is_true)

    def told(self, event: Diagnosis) -> Follower:
        is_new = all(each.code != event.code for each in self.events)
        return self._replace(events=(*self.events, event)) if is_new else self

    def advanced(self, view: CameraView, given: OdometryInput) -> Advance:
        follower, reference, rig = self._inspecting(view), self.reference, self.session.rig
        if given.pose is None and not (rig is not None and self.focal.is_open):
            return Advance(follower._replace(odometer=self.odometer.without_pose(given.reset)), None)
        flow = Flow(Change.LOST, np.empty((0, 2))) if reference is None else flow_between(reference.view, view)
        node = None if reference is None or given.pose is None else reference.node
        moved_by = None if node is None or given.pose is None else inverse(node.odometry.pose) @ given.pose
        step = None
        if reference is not None and flow.change is Change.MOVED:
            if len(flow.pairs) < _BROKEN_SHARE * reference.matches and len(flow.pairs) < _FIRM_MATCHES:
                flow = flow._replace(change=Change.LOST)
            elif rig is not None:
                mount, is_trusted = self.setup.used.mount, self.setup.trust is Trust.AGREES
                expected = inverse(mount) @ moved_by @ mount if is_trusted and moved_by is not None else None
                step = measure_step(reference.view, view, flow.pairs, rig[0], expected)
                step = step._replace(distance=None) if step and self.session.monocular else step
                if step is not None and step.distance is not None and step.distance > _FAR_SCENE and not self.far_scene:
                    follower = follower._replace(far_scene=step.distance)
                if self.focal.is_open:
                    follower = follower._replace(focal=self.focal.after(step, (view, reference.view), rig[0], moved_by))
        if given.pose is None:
            advance = Advance(follower._replace(odometer=self.odometer.without_pose(given.reset)), None)
        else:
            advance = follower._with_pose(view, given, flow, step, moved_by)
        arrived = Reference(view._replace(keyframe=view.keyframe._replace(odometry=advance.odometry)))
        return advance.follower._referring(advance, arrived, flow, moved_by)

    def split(self, segment: int, key: int) -> Follower:
        """After the keyframes of a segment from `key` on have become one of their own."""
        odometer, references = self.odometer, []
        if odometer.odometry is not None and odometer.odometry.segment == segment:
            odometer = odometer._replace(odometry=odometer.odometry._replace(segment=key))
        for each in (self.reference, self.before_gap):
            if each is not None and (node := each.node) is not None:
                keyframe = each.view.keyframe._replace(odometry=moved(node, segment, key).odometry)
                each = each._replace(view=each.view._replace(keyframe=keyframe))
            references.append(each)
        return self._replace(odometer=odometer, reference=references[0], before_gap=references[1], parked=None)

    def _inspecting(self, view: CameraView) -> Follower:
        """What one frame shows by itself."""
        follower, rig, ranges = self, self.session.rig, view.view.ranges
        if rig is not None and self.reference is None:
            follower = self._replace(centre_fault=misplaced_centre(rig[0], view.view.features.image_size))
            baseline = distance_between(np.eye(4), rig.first_T_cameras[1]) if len(rig) > 1 else 0.0
            if baseline >= _MILLIMETRE_BASELINE and ranges is not None:
                given = self.setup.given._replace(scale=0.001)
                follower = follower._replace(setup=self.setup._replace(given=given, used=given))
                follower = follower.told(diagnoses.long_baseline(baseline))
        return follower.told(diagnoses.swapped_cameras()) if ranges is not None and ranges.is_swapped else follower

    def _with_pose(
        self, view: CameraView, given: OdometryInput, flow: Flow, step: ImageStep | None, moved_by: np.ndarray | None
    ) -> Advance:
        pose, (key, _, id, stamp_ns), last = given.pose, view.keyframe[:4], self.odometer.odometry
        assert pose is not None
        follower, is_reset = self, given.reset or self.odometer.was_reset
        is_stall = not is_reset and flow.is_whole and moved_by is not None and self._is_frozen(moved_by)
        is_stall = is_stall and (step is not None or self.session.rig is None)
        seen = None if step is None or moved_by is None else self._sighting(step, moved_by, pose, is_reset or is_stall)
        is_jump = seen.is_jump if seen is not None else self.odometer.is_jump(pose, stamp_ns)
        if last is not None and (is_jump or (seen is not None and seen.is_glitch)) and not is_reset and not is_stall:
            error = twist_between(last.pose, pose) if seen is None else -seen.error
            if self._is_lift(error, pose):
                is_jump, seen, step = False, None, None
            elif is_jump:
                follower = self.told(diagnoses.jump(id, math.hypot(*error[:3]), math.degrees(math.hypot(*error[3:]))))
        if last is None or is_reset or is_stall or is_jump:
            odometer = Odometer.starting(key, pose, stamp_ns)
            assert odometer.odometry is not None
            follower = follower.told(diagnoses.stall(id)) if is_stall else follower
            parked = (self.parked or self.reference) if is_stall else None
            bridges = self._bridges(Node(key, odometer.odometry), flow, seen)
            if is_jump and step is not None and not is_reset:
                follower = follower._learning(step, pose)  # Or odometry that is always wrong would never be found out.
            return Advance(follower._replace(odometer=odometer, parked=parked), odometer.odometry, bridges)
        covariance, drift = self.setup.model.step(inverse(last.pose) @ pose, pose[:3, :3])
        covariance = covariance if given.covariance is None else _filled_in(given.covariance, covariance)
        if seen is not None and seen.is_glitch:  # Either may be right, so a loop may side with either.
            covariance = covariance + np.outer(seen.error, seen.error)
        odometer = self.odometer.advanced(pose, stamp_ns, covariance, drift)
        assert odometer.odometry is not None
        follower = self._replace(odometer=odometer)
        if step is not None and moved_by is not None:
            follower = follower._learning(step, pose)
        follower, bridges = follower._unparked(view, Node(key, odometer.odometry))
        return Advance(follower, odometer.odometry._replace(step_covariance=given.covariance), bridges)

    def _is_frozen(self, moved_by: np.ndarray) -> bool:
        usual = None if self.reference is None else (self.parked or self.reference).step
        limit = 1e-9 + (0.0 if usual is None else _FROZEN_SHARE * math.hypot(*usual[:3, 3]))
        return math.hypot(*moved_by[:3, 3]) <= limit and turn_between(moved_by, np.eye(4)) <= _FROZEN_RADIANS

    def _sighting(self, step: ImageStep, moved_by: np.ndarray, pose: np.ndarray, is_broken: bool) -> Sighting | None:
        """None unless the odometry has earned trust: only then are the mount and the unit known."""
        if self.trust is not Trust.AGREES or self.distance is None:
            return None
        (mount, scale), shift = self.setup.used, math.hypot(*step.pose[:3, 3])
        expected, unit = inverse(mount) @ moved_by @ mount, self.distance
        if step.distance is not None:
            unit = step.distance * scale
        elif step.has_translation and not is_broken:
            unit = min(max(expected[:3, 3] @ step.pose[:3, 3] / shift**2, unit / _SCENE_CHANGE), unit * _SCENE_CHANGE)
        seen = pose_of(step.pose[:3, :3], unit * step.pose[:3, 3])
        error = twist_between(expected, seen)
        size = math.hypot(*error[:3]) / unit + math.hypot(*error[3:])
        if size < _GLITCH_MOTION and not is_broken:
            return Sighting(UncertainPose(moved_by, np.zeros((6, 6))), np.zeros(6), False, False)
        is_jump = size > max(_JUMP_MOTION, _JUMP_RATIO * (shift + turn_between(step.pose, np.eye(4))))
        if step.distance is None and is_jump:
            unit, seen = self.distance, pose_of(step.pose[:3, :3], self.distance * step.pose[:3, 3])
        covariance = rescaled(step.covariances()[1], unit)
        if step.distance is None:
            along = seen[:3, 3] @ seen[:3, :3] * (0.5 if is_broken or is_jump else 0.2)
            covariance[:3, :3] += np.outer(along, along)
        if not step.has_translation:
            covariance[:3, :3] = (0.02 * unit) ** 2 * np.eye(3)
            covariance[:3, 3:] = covariance[3:, :3] = 0
        relative, error = UncertainPose(seen, covariance).between_bodies(mount, mount), adjoint(mount) @ error
        usual = self.setup.model.step(moved_by, pose[:3, :3])[0]
        return Sighting(relative, error, is_jump, chi_squared(error, relative.covariance + usual) > _GLITCH_CHI_SQUARED)

    def _is_lift(self, error: np.ndarray, pose: np.ndarray) -> bool:
        """A lift moves the robot straight up or down while the view stays, and often into a twin of the last storey."""
        shift, up = pose[:3, :3] @ error[:3], self.setup.model.up
        if (length := math.hypot(*shift)) < _STOREY_METRES or math.hypot(*error[3:]) > _LIFT_RADIANS:
            return False
        if up is not None:
            return bool(abs(up @ shift) / length > math.sqrt(1 - _UPRIGHT_SINE**2))
        return bool(shift @ self.level @ shift < (_UPRIGHT_SINE * length) ** 2 * self.level.trace() / 2)

    def _bridges(self, start: Node, flow: Flow, seen: Sighting | None) -> tuple[Shortcut, ...]:
        before = None if self.reference is None else self.reference.node
        if before is not None and seen is not None:
            return (Shortcut(before, start, seen.relative),)
        return () if before is None or flow.change is not Change.STILL else self._standing(before, start)

    def _standing(self, earlier: Node, later: Node) -> tuple[Shortcut, ...]:
        """Between two keyframes that show one view."""
        if self.distance is None:
            return ()
        return (Shortcut(earlier, later, UncertainPose(np.eye(4), isotropic(0.03 * self.distance, 0.03))),)

    def _unparked(self, view: CameraView, node: Node) -> tuple[Follower, tuple[Shortcut, ...]]:
        """If the view from before a stall comes back, something large had moved past a robot that really stood."""
        if self.parked is None or (before := self.parked.node) is None:
            return self, ()
        if not self._is_frozen(inverse(before.odometry.pose) @ node.odometry.pose):
            return self._replace(parked=None), ()
        if flow_between(self.parked.view, view).change is not Change.STILL:
            return self, ()
        return self._replace(parked=None), self._standing(before, node)

    def _learning(self, step: ImageStep, pose: np.ndarray) -> Follower:
        node = None if self.reference is None else self.reference.node
        if node is None:
            return self
        setup, distance, shift = self.setup, self.distance, math.hypot(*step.pose[:3, 3])
        mount, ranged = setup.used.mount, step.distance
        travel = (pose @ mount - node.odometry.pose @ mount)[:3, 3]
        if self.measured < _ALL_STEPS or self.measured % _THEN_EVERY == 0 or setup.trust is not Trust.AGREES:
            values = step.pose, step.covariances()[0], ranged or math.nan, step.has_translation
            setup = setup.after(StepPair(node.odometry.pose, pose, *map(np.asarray, values)))
        if ranged is not None:
            distance = ranged * setup.used.scale
        elif step.has_translation and (latest := math.hypot(*travel) / shift) > 0:
            distance = latest if distance is None else distance * min(max(latest / distance, 0.25), 4.0) ** 0.5
        return self._replace(setup=setup, distance=distance, measured=self.measured + 1)

    def _referring(self, advance: Advance, arrived: Reference, flow: Flow, moved_by: np.ndarray | None) -> Advance:
        """The view that the next keyframe is compared with. It stays while still, so that slow motion adds up."""
        reference, before = self.reference, self.before_gap
        if flow.change is Change.LOST:
            return advance._replace(follower=self._replace(reference=arrived, before_gap=before or reference))
        assert reference is not None
        if flow.change is Change.STILL:
            ends = reference.node, arrived.node
            is_new_segment = ends[1] is not None and (
                ends[0] is None or ends[0].odometry.segment != ends[1].odometry.segment
            )
            return advance._replace(follower=self._replace(reference=arrived) if is_new_segment else self)
        arrived, level = Reference(arrived.view, len(flow.pairs), moved_by), self.level
        if moved_by is not None and advance.odometry is not None and advance.odometry.travelled > 0:
            orientation, travel = advance.odometry.pose[:3, :3], moved_by[:3, 3] @ moved_by[:3, :3]
            along = np.array([travel / (math.hypot(*travel) + 1e-12), self.setup.used.mount[:3, 0]]) @ orientation.T
            level = level + along.T @ along
        is_break = before is not None and _is_view_break(before, reference, arrived)
        follower = self._replace(reference=arrived, before_gap=None, level=level)
        return advance._replace(follower=follower, view_break=reference.view.keyframe.key if is_break else None)


def _filled_in(given: np.ndarray, measured: np.ndarray) -> np.ndarray:
    """Drivers mark an axis that they know nothing of with a huge variance, or with zero."""
    is_known = (given.diagonal() > 0) & (given.diagonal() < _PLACEHOLDER_VARIANCE)
    return given * np.outer(is_known, is_known) + measured * np.outer(~is_known, ~is_known) + _LEAST_COVARIANCE


def _is_view_break(before: Reference, after: Reference, following: Reference) -> bool:
    """The odometry made a usual step, or none, but the view is another. Behind a covered lens, it goes on further."""
    earlier, later = before.node, after.node
    if earlier is None or later is None or earlier.odometry.segment != later.odometry.segment:
        return False
    usual = [each.step for each in (before, following) if each.step is not None]
    firm = min(before.matches, following.matches)
    return (
        firm >= _FIRM_MATCHES
        and bool(usual)
        and later.odometry.travelled - earlier.odometry.travelled
        <= _USUAL_STEP_RATIO * max(math.hypot(*step[:3, 3]) for step in usual)
        and later.odometry.turned - earlier.odometry.turned
        <= max(_USUAL_TURN, *(1.5 * turn_between(step, np.eye(4)) for step in usual))
        and (flow := flow_between(before.view, after.view)).change is not Change.STILL
        and len(flow.pairs) < max(_FIRM_MATCHES / 2, _BROKEN_SHARE * firm)
    )
