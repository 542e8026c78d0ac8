"""The odometry stage: it follows the odometry, refuses loops that contradict it, and ties it to the map."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from loopclosure.config import Config
from loopclosure.graph.anchoring import Anchor, Placement
from loopclosure.graph.checks import Referee, Verdict
from loopclosure.graph.odometry import Odometer
from loopclosure.poses.closure import Closure
from loopclosure.results import PoseKind, Reason
from loopclosure.store import Keyframe, Session


class Gate(NamedTuple):
    """Immutable: each step gives the next gate, so a failed `add` has nothing to undo."""

    sessions: Mapping[int, Session]
    referee: Referee
    odometer: Odometer = Odometer()
    anchor: Anchor | None = None

    @classmethod
    def start(cls, sessions: Mapping[int, Session], config: Config) -> Gate:
        return cls(sessions, Referee(config.odometry))

    def advanced(self, keyframe: Keyframe, pose: np.ndarray | None, reset: bool) -> tuple[Gate, Keyframe]:
        """Take in a new keyframe's odometry pose. Returns the keyframe with its odometry."""
        odometer, anchor = self.odometer.advanced(keyframe.key, pose, keyframe.stamp_ns, reset), self.anchor
        odometry = None if pose is None else odometer.odometry
        if odometry is not None and (anchor is None or anchor.segment != odometry.segment):
            anchor = Anchor(odometry.segment, np.eye(4), odometry.segment)
        return self._replace(odometer=odometer, anchor=anchor), keyframe._replace(odometry=odometry)

    def check(self, closures: Sequence[Closure]) -> tuple[Gate, list[Verdict]]:
        """A verdict for each closure. Those that say most are judged first."""
        gate, verdicts = self, {}
        for index, closure in sorted(enumerate(closures), key=lambda each: -_strength(each[1])):
            gate, verdicts[index] = gate._judged(closure)
        ordered = [verdicts[index] for index in range(len(closures))]
        passed = [each for each, verdict in zip(closures, ordered, strict=True) if verdict.reason is Reason.ACCEPTED]
        return gate._anchored(passed), ordered

    def place(self, keyframe: Keyframe) -> Placement | None:
        """Where its odometry puts the latest keyframe in the map."""
        return None if self.anchor is None or keyframe.odometry is None else self.anchor.place(keyframe.odometry)

    def following(self, anchor: Anchor | None) -> Gate:
        """Take over the correction of newly stored poses, if it is for the current odometry."""
        is_current = anchor is not None and self.anchor is not None and anchor.segment == self.anchor.segment
        return self._replace(anchor=anchor) if is_current else self

    def _judged(self, closure: Closure) -> tuple[Gate, Verdict]:
        query, match = closure.query, closure.match
        if closure.claim is None or query.odometry is None or match.odometry is None:
            return self, Verdict(Reason.ACCEPTED)
        ours, theirs = (self.sessions[keyframe.session].up for keyframe in (query, match))
        ups = None if ours is None or theirs is None else (np.array(ours), np.array(theirs))
        verdict, referee = self.referee.judge(closure.claim, query.odometry, match.odometry, ups)
        return self._replace(referee=referee), verdict

    def _anchored(self, closures: Sequence[Closure]) -> Gate:
        """The latest loop with a translation ties the odometry to the map, but never to a younger frame."""
        anchor = self.anchor
        for closure in sorted(closures, key=lambda each: (each.query.key, each.loop.score)):
            query, placement = closure.query, closure.placement
            # A similarity must not rescale odometry that is said to be metric.
            rescales = closure.link.kind is PoseKind.SIMILARITY and not self.sessions[query.session].monocular
            if anchor is None or placement is None or query.odometry is None or rescales:
                continue
            if query.odometry.segment == anchor.segment and placement.origin <= anchor.origin:
                anchor = Anchor.at(query.odometry, placement)
        return self._replace(anchor=anchor)


def _strength(closure: Closure) -> int:
    return closure.claim.strength if closure.claim else 0
