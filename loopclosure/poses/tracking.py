"""Which earlier view a keyframe is compared with, and where the view broke although the odometry did not."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from loopclosure.camera.pose_algebra import turn_between
from loopclosure.graph.routes import Waypoint, moved
from loopclosure.map import CameraView
from loopclosure.poses.steps import Change, Flow, flow_between

_FIRM_MATCHES, _BROKEN_SHARE = 40, 0.15
_USUAL_STEP_RATIO, _USUAL_TURN = 2.5, math.radians(10)


class Reference(NamedTuple):
    """A view, the odometry's `step` to it from the keyframe before, and its `matches` with an earlier view."""

    view: CameraView
    step: np.ndarray | None = None
    matches: int = 0

    @property
    def node(self) -> Waypoint | None:
        keyframe = self.view.keyframe
        return None if keyframe.odometry is None else Waypoint(keyframe.key, keyframe.odometry)

    def split(self, segment: int, key: int) -> Reference:
        if (node := self.node) is None:
            return self
        keyframe = self.view.keyframe._replace(odometry=moved(node, segment, key).odometry)
        return self._replace(view=self.view._replace(keyframe=keyframe))


class ViewTracker(NamedTuple):
    """Immutable. The `reference` stays while the view is still, so that slow motion adds up.

    The `skipped` keyframes came after it, and were not compared. `before_gap` is the last reference before the view was
    lost. `breaks` are the keys at which the robot may have been moved, and that nobody has collected yet.
    """

    reference: Reference | None = None
    skipped: tuple[Reference, ...] = ()
    before_gap: Reference | None = None
    breaks: tuple[int, ...] = ()

    @property
    def is_up_to_date(self) -> bool:
        """Whether every break so far has been found."""
        return not self.skipped and self.before_gap is None

    def flow_to(self, view: CameraView) -> Flow:
        if self.reference is None:
            return Flow(Change.LOST, np.empty((0, 2), np.int32))
        flow = flow_between(self.reference.view, view)
        is_chance = len(flow.pairs) < min(_BROKEN_SHARE * self.reference.matches, _FIRM_MATCHES)
        return flow._replace(change=Change.LOST) if flow.change is Change.MOVED and is_chance else flow

    def caught_up(self) -> ViewTracker:
        """After comparing the skipped keyframes one by one."""
        tracker = self._replace(skipped=())
        for each in self.skipped:
            tracker = tracker.after(each, tracker.flow_to(each.view))
        return tracker

    def after(self, arrived: Reference, flow: Flow) -> ViewTracker:
        reference, before = self.reference, self.before_gap
        if reference is None or flow.change is Change.LOST:
            return ViewTracker(arrived, (), before or reference, self.breaks)
        if flow.change is Change.STILL:
            is_new_segment = arrived.node is not None and _segment(reference) != _segment(arrived)
            return ViewTracker(arrived if is_new_segment else reference, (), before, self.breaks)
        arrived = arrived._replace(matches=len(flow.pairs))
        is_break = before is not None and _is_break(before, reference, arrived)
        return ViewTracker(arrived, breaks=self.breaks + (reference.view.keyframe.key,) * is_break)

    def split(self, segment: int, key: int) -> ViewTracker:
        reference, before = (each and each.split(segment, key) for each in (self.reference, self.before_gap))
        return ViewTracker(reference, tuple(each.split(segment, key) for each in self.skipped), before, self.breaks)


def _segment(reference: Reference) -> int | None:
    odometry = reference.view.keyframe.odometry
    return None if odometry is None else odometry.segment


def _is_break(before: Reference, after: Reference, following: Reference) -> bool:
    """The odometry made a usual step, or none, but the view is another. Behind a covered lens, it goes on further."""
    earlier, later = before.view.keyframe.odometry, after.view.keyframe.odometry
    usual = [each.step for each in (before, following) if each.step is not None]
    firm = min(before.matches, following.matches)
    if earlier is None or later is None or earlier.segment != later.segment or not usual or firm < _FIRM_MATCHES:
        return False
    length = _USUAL_STEP_RATIO * max(math.hypot(*step[:3, 3]) for step in usual)
    turn = max(_USUAL_TURN, *(1.5 * turn_between(step, np.eye(4)) for step in usual))
    if later.travelled - earlier.travelled > length or later.turned - earlier.turned > turn:
        return False
    flow = flow_between(before.view, after.view)
    return flow.change is not Change.STILL and len(flow.pairs) < max(_FIRM_MATCHES / 2, _BROKEN_SHARE * firm)
