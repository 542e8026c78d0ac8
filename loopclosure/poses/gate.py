"""The odometry stage: it follows the odometry, refuses loops that contradict it, and ties it to the map."""

from __future__ import annotations

import logging
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from loopclosure.config.mapping import OdometryConfig
from loopclosure.graph import correction
from loopclosure.graph.anchoring import Anchor, Placement
from loopclosure.graph.checks import ConsistencyCheck, LoopConstraint, Verdict
from loopclosure.graph.gating import RouteGate
from loopclosure.graph.routes import RouteMap, Shortcut, Waypoint, along
from loopclosure.graph.uncertainty import UncertainPose
from loopclosure.map import CameraView, KeyframeMap
from loopclosure.poses import diagnoses
from loopclosure.poses.closure import Closure
from loopclosure.poses.following import Follower, OdometryInput
from loopclosure.poses.setup import Trust
from loopclosure.results import Check, Diagnosis, PoseKind, Reason
from loopclosure.store import Keyframe, Session

logger = logging.getLogger(__name__)

CONTRADICTIONS = Reason.DRIFT, Reason.INCONSISTENT
_UNJUDGED = Check("odometry agrees with the images", 0, None)


class Fix(NamedTuple):
    """A frame's place in the map, for odometry to carry on. The body's covariance takes the map as true."""

    node: Waypoint
    placement: Placement
    covariance: np.ndarray

    def carried_to(self, node: Waypoint, step: UncertainPose) -> Fix:
        pose, covariance = UncertainPose(self.placement.pose, self.covariance).then(step)
        return Fix(node, Placement(pose, self.placement.origin), covariance)

    def at(self, node: Waypoint) -> Fix | None:
        if node.odometry.segment != self.node.odometry.segment:
            return None
        return self if node.key == self.node.key else self.carried_to(node, along(self.node, node).relative)


class Gate(NamedTuple):
    """Immutable: each step gives the next gate, so a failed `add` has nothing to undo.

    `stored_routes` is None until the map's loops have been read. `applied` is the repaired session that the map has
    been given, and `logged` names the diagnoses that were.
    """

    map: KeyframeMap
    bounds: OdometryConfig
    consistency: ConsistencyCheck
    follower: Follower | None = None
    routing: RouteGate = RouteGate()
    stored_routes: RouteMap | None = None
    anchor: Anchor | None = None
    fix: Fix | None = None
    applied: Session | None = None
    logged: frozenset[tuple[str, float | None]] = frozenset()

    @classmethod
    def start(cls, map: KeyframeMap, bounds: OdometryConfig) -> Gate:
        return cls(map, bounds, ConsistencyCheck(bounds))

    @property
    def diagnoses(self) -> tuple[Diagnosis, ...]:
        return () if self.follower is None else self.follower.diagnoses

    def advanced(self, view: CameraView, given: OdometryInput) -> tuple[Gate, Keyframe]:
        """Take in a new frame's first view and its odometry. Returns its keyframe with that odometry."""
        gate = self
        if given.pose is not None and self.stored_routes is None:
            routes = RouteMap.of(self.map.store)
            gate = self._replace(stored_routes=routes, routing=RouteGate(routes))
        follower = self.follower or Follower.start(self.map.sessions[view.keyframe.session], self.bounds)
        follower, odometry, bridges, view_breaks = follower.advanced(view, given)
        anchor, fix = self.anchor, self.fix
        if odometry is not None and (anchor is None or anchor.segment != odometry.segment):
            anchor = Anchor(odometry.segment, np.eye(4), odometry.segment)
        if bridges and any(each is not None and each.parked is not None for each in (follower, self.follower)):
            anchor = self._through_stall(bridges[0]) or anchor
        for bridge in bridges:
            fix = _across(fix, bridge)
        gate = gate._replace(follower=follower, anchor=anchor, fix=fix)
        if bridges or view_breaks:
            gate = gate._replace(routing=gate.routing.with_shortcuts(bridges, view_breaks))
        return gate, view.keyframe._replace(odometry=odometry)

    def check(self, closures: Sequence[Closure]) -> tuple[Gate, list[Closure], list[Verdict]]:
        """Each closure as it may be stored, and its verdict. Those that say most are judged first."""
        if self._is_distrusted:
            # The bodies' poses would be in another frame or unit than the odometry's edges.
            unposed = [each._replace(link=each.link._replace(pose=None, covariance=None)) for each in closures]
            return (
                self._replace(fix=None),
                unposed,
                [Verdict(Reason.ACCEPTED, (*each.loop.checks, _UNJUDGED)) for each in closures],
            )
        gate, verdicts = self, {}
        distance = None if self.follower is None else self.follower.distance
        loops = [each.constraint(self.bounds, distance) for each in closures]
        for index in sorted(range(len(loops)), key=lambda index: -_strength(loops[index])):
            gate, verdicts[index] = gate._judged(closures[index], loops[index])
        passed = [each for index, each in enumerate(closures) if verdicts[index].reason is Reason.ACCEPTED]
        ordered = [
            Verdict(verdicts[at].reason, each.loop.checks + verdicts[at].checks) for at, each in enumerate(closures)
        ]
        return gate._anchored(passed), list(closures), ordered

    def has_route(self, closure: Closure) -> bool:
        """Whether odometry and earlier loops predict its pose."""
        match, query = closure.match, closure.query
        if match.odometry is None or query.odometry is None or closure.monocular:
            return False
        return (
            self.routing.routes.route(Waypoint(match.key, match.odometry), Waypoint(query.key, query.odometry))
            is not None
        )

    def settled(self, session: int) -> Gate:
        """After a frame: bring the map in line with what was found out, and log what is new."""
        if self.follower is None:
            return self
        gate = self if self.routing.moved_at is None else self._split(self.routing.moved_at)
        if (repaired := self.follower.calibration.repaired) != (self.applied or self.follower.calibration.session):
            self.map.revise_session(session, repaired)
            gate = gate._replace(applied=repaired)
        for diagnosis in gate.diagnoses:
            # The first few steps may take one unit of depth for another.
            subject = diagnosis.code, diagnosis.value if diagnosis.code == "range_scale" else None
            if subject not in gate.logged:
                logger.warning("%s", diagnosis.message)
                gate = gate._replace(logged=gate.logged | {subject})
        return gate

    def place(self, keyframe: Keyframe) -> Placement | None:
        """Where its odometry puts the latest keyframe in the map."""
        return None if self.anchor is None or keyframe.odometry is None else self.anchor.place(keyframe.odometry)

    def locate(self, keyframe: Keyframe) -> Fix | None:
        """Where the latest loop with a translation, and the odometry since, put a frame."""
        if self.fix is None or keyframe.odometry is None or self._is_distrusted:
            return None
        return self.fix.at(Waypoint(keyframe.key, keyframe.odometry))

    def following(self, anchor: Anchor | None) -> Gate:
        """Take over the correction of newly stored poses, if it is for the current odometry."""
        is_current = anchor is not None and self.anchor is not None and anchor.segment == self.anchor.segment
        return self._replace(anchor=anchor) if is_current else self

    @property
    def _is_distrusted(self) -> bool:
        return self.follower is not None and self.follower.calibration.trust is Trust.DISAGREES

    def _through_stall(self, bridge: Shortcut) -> Anchor | None:
        """The images carry the pose while the odometry stands still."""
        before = self.map.store.keyframe_of_view(bridge.earlier.key)
        if before is None or before.pose is None or before.origin is None:
            return None
        return Anchor.at(bridge.later.odometry, Placement(before.pose @ bridge.relative.pose, before.origin))

    def _judged(self, closure: Closure, loop: LoopConstraint | None) -> tuple[Gate, Verdict]:
        if loop is None or closure.query.odometry is None or closure.match.odometry is None:
            return self, Verdict(Reason.ACCEPTED)
        query, match = (
            Waypoint(closure.query.key, closure.query.odometry),
            Waypoint(closure.match.key, closure.match.odometry),
        )
        ours, theirs = (self.map.sessions[keyframe.session].up for keyframe in (closure.query, closure.match))
        ups = None if ours is None or theirs is None else (np.array(ours), np.array(theirs))
        verdict, consistency = self.consistency.judge(loop, query.odometry, match.odometry, ups)
        route = self.routing.routes.route(match, query)
        if verdict.reason is Reason.ACCEPTED:
            reason, checks = self.routing.judge(loop, match, query, route, None if ups is None else ups[0])
            verdict = Verdict(reason, verdict.checks + checks)
            if reason is not Reason.ACCEPTED:
                consistency = self.consistency._replace(refuted=(loop, reason))
        gate = self._replace(consistency=consistency)
        if verdict.reason is Reason.ACCEPTED:
            base = None if query.key < self.map.next_key + closure.query.cameras else self.stored_routes
            return gate._replace(routing=self.routing.accepting(loop, match, query, route, base)), verdict
        if verdict.reason in CONTRADICTIONS:
            is_sure = self.follower is not None and self.follower.tracker.is_up_to_date
            gate = gate._replace(routing=self.routing.refusing(loop, match, query, route, is_sure))
            if len(gate.routing.twins) > len(self.routing.twins) and gate.follower is not None:
                event = diagnoses.twins(closure.query.id, math.hypot(*gate.routing.twins[-1].offset))
                gate = gate._replace(follower=gate.follower.told(event))
        return gate, verdict

    def _split(self, key: int) -> Gate:
        """The robot was moved just before `key`."""
        assert self.follower is not None and self.follower.odometer.odometry is not None
        store, segment, id = self.map.store, self.follower.odometer.odometry.segment, None
        if key < self.map.next_key:
            first = next((each for each in list(store.keyframes(key)) if each.odometry is not None), None)
            if first is None or first.odometry is None:
                return self._replace(routing=self.routing.split(-1, key))
            segment, key, id = first.odometry.segment, first.key, first.id
            with store.writing():
                store.split_segment(key)
                correction.mark_outdated(store)
        elif key < segment:  # Frames that are not stored, and a segment that has ended since.
            segment = -1
        anchor = self.anchor
        if anchor is not None and anchor.segment == segment:
            anchor = Anchor(key, anchor.correction, key)
        return self._replace(
            consistency=ConsistencyCheck(self.bounds),
            follower=self.follower.split(segment, key).told(diagnoses.kidnapping(id)),
            routing=self.routing.split(segment, key),
            anchor=anchor,
            fix=None,
        )

    def _anchored(self, closures: Sequence[Closure]) -> Gate:
        """The latest loop with a translation ties the odometry to the map, but never to a younger frame."""
        anchor, fix = self.anchor, self.fix
        for closure in sorted(closures, key=lambda each: (each.query.key, each.loop.score)):
            query, placement = closure.query, closure.placement
            # A similarity must not rescale odometry that is said to be metric.
            rescales = closure.link.kind is PoseKind.SIMILARITY and not self.map.sessions[query.session].monocular
            if anchor is None or placement is None or query.odometry is None or rescales:
                continue
            if query.odometry.segment == anchor.segment:
                fix = Fix(Waypoint(query.key, query.odometry), placement, closure.geometry.body_covariance)
                if placement.origin <= anchor.origin:
                    anchor = Anchor.at(query.odometry, placement)
        return self._replace(anchor=anchor, fix=fix)


def _across(fix: Fix | None, bridge: Shortcut) -> Fix | None:
    before = fix and fix.at(bridge.earlier)
    return before.carried_to(bridge.later, bridge.relative) if before else fix


def _strength(loop: LoopConstraint | None) -> int:
    return loop.strength if loop else 0
