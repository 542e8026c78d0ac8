"""The outer bounds on a loop: the most that odometry may drift, gravity, and the other loops."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from loopclosure.camera.pose_algebra import distance_between, largest_sigma, scaled, turn_between
from loopclosure.camera.rigid import inverse
from loopclosure.config.mapping import OdometryConfig
from loopclosure.graph.uncertainty import UncertainPose
from loopclosure.results import Check, PoseKind, Reason
from loopclosure.store import Link, Odometry

_SIGMAS = 3.0
# The odometry's jitter and mount, which no pose's own covariance knows of.
_SLACK_METRES, _SLACK_SCENE_SHARE, _SLACK_RADIANS = 0.1, 0.05, math.radians(3)
_SCENES_APART = 4.0  # Two cameras that match are at most this many times the scene's distance apart.
_MONOCULAR_DRIFT = 4.0  # Drifting scale makes this many times the drift.
_REMEMBERED = 32
_SAME_REVISIT = 15  # Keys.

_VOTE = np.dtype(
    [
        ("segments", np.int64, 2),
        ("travelled", float, 2),
        ("turned", float, 2),
        ("position", float, 3),  # The query's, in its odometry.
        ("transform", float, (4, 4)),  # From the query's odometry to the match's.
        ("rotation", float, (3, 3)),
        ("metres", float),
        ("radians", float),
        ("drift", float),
    ]
)


class LoopConstraint(NamedTuple):
    """What a loop says of the query body in the match body, and by how many metres and radians it may be off at most.

    `keys` are the query's and the match's. `strength` is 2 with a translation, 1 with only a rotation, and else 0.
    `relative` says the same with a covariance, and `distance` is the scene's; both need a calibration.
    """

    keys: tuple[int, int]
    strength: int
    pose: np.ndarray
    scale: float
    metres: float
    radians: float
    scale_drifts: bool
    relative: UncertainPose | None = None
    distance: float = 0.0

    def is_same_revisit(self, keys: tuple[int, int]) -> bool:
        return max(abs(ours - theirs) for ours, theirs in zip(self.keys, keys, strict=True)) <= _SAME_REVISIT


class Verdict(NamedTuple):
    reason: Reason
    checks: tuple[Check, ...] = ()


def bounded_constraint(
    link: Link, relative: UncertainPose, scene_distance: float | None, monocular: bool, config: OdometryConfig
) -> LoopConstraint:
    """A loop that has no translation still says that its cameras are near enough to see one scene."""
    (pose, covariance), strength = relative, (link.kind is not None) + (link.pose is not None)
    radians = _SLACK_RADIANS + _SIGMAS * largest_sigma(covariance[3:, 3:]) if strength else math.inf
    if scene_distance is None:
        metres = config.view_distance
    elif link.pose is not None:
        metres = _SLACK_METRES + _SLACK_SCENE_SHARE * scene_distance + _SIGMAS * largest_sigma(covariance[:3, :3])
    else:
        metres = _SLACK_METRES + _SCENES_APART * scene_distance
    scale_drifts = monocular or link.kind is PoseKind.SIMILARITY
    return LoopConstraint((link.query, link.match), strength, pose, link.scale, metres, radians, scale_drifts)


class ConsistencyCheck(NamedTuple):
    """Remembers the latest loops, accepted and outvoted. It is immutable: judging gives the next one."""

    config: OdometryConfig
    accepted: np.ndarray = np.empty(0, _VOTE)
    outvoted: np.ndarray = np.empty(0, _VOTE)
    refuted: tuple[LoopConstraint, Reason] | None = None

    def judge(
        self, loop: LoopConstraint, query: Odometry, match: Odometry, ups: tuple[np.ndarray, np.ndarray] | None
    ) -> tuple[Verdict, ConsistencyCheck]:
        """`ups` holds the up directions of the two odometries, if both know gravity."""
        # A loop that says too little to be refuted shares the fate of a better-known one of the same revisit.
        if (
            self.refuted is not None
            and loop.strength < self.refuted[0].strength
            and loop.is_same_revisit(self.refuted[0].keys)
        ):
            return Verdict(self.refuted[1]), self
        checks: list[Check] = []
        for reason, stage, error, allowance in self._errors(loop, query, match, ups):
            checks.append(Check(f"{stage} to spare", allowance - error, 0.0))
            if not error <= allowance:
                return Verdict(reason, tuple(checks)), self._replace(refuted=(loop, reason))
        vote = self._vote(loop, query, match)
        checks.append(Check("agreeing loops' lead", lead := self._lead(vote), 1))
        votes = vote if loop.strength else vote[:0]
        if lead < 1:
            after = self._replace(outvoted=_appended(self.outvoted, votes), refuted=(loop, Reason.INCONSISTENT))
            return Verdict(Reason.INCONSISTENT, tuple(checks)), after
        return Verdict(Reason.ACCEPTED, tuple(checks)), self._replace(
            accepted=_appended(self.accepted, votes), refuted=None
        )

    def _errors(
        self, loop: LoopConstraint, query: Odometry, match: Odometry, ups: tuple[np.ndarray, np.ndarray] | None
    ) -> list[tuple[Reason, str, float, float]]:
        errors, turns = [], math.isfinite(loop.radians)
        if ups is not None and turns:
            cosine = ups[1] @ match.pose[:3, :3] @ loop.pose[:3, :3] @ query.pose[:3, :3].T @ ups[0]
            allowance = self.config.max_tilt + math.degrees(loop.radians - _SLACK_RADIANS)
            errors.append((Reason.TILT, "degrees of tilt", math.degrees(math.acos(np.clip(cosine, -1, 1))), allowance))
        if query.segment == match.segment:
            expected = inverse(match.pose) @ query.pose
            factor = _MONOCULAR_DRIFT if loop.scale_drifts else 1.0
            metres, radians = self._drift(abs(query.travelled - match.travelled), abs(query.turned - match.turned))
            gap = distance_between(expected, loop.pose)
            errors.append((Reason.DRIFT, "metres of drift", gap, loop.metres + factor * metres))
            if turns:
                turn, allowance = turn_between(expected, loop.pose), loop.radians + factor * radians
                errors.append((Reason.DRIFT, "degrees of drift", math.degrees(turn), math.degrees(allowance)))
        return errors

    def _drift(self, travelled: np.ndarray | float, turned: np.ndarray | float) -> tuple:
        config = self.config
        return config.drift * travelled, config.turn_drift * turned + math.radians(config.degrees_per_metre) * travelled

    def _vote(self, loop: LoopConstraint, query: Odometry, match: Odometry) -> np.ndarray:
        transform = match.pose @ scaled(loop.pose, loop.scale) @ inverse(query.pose)
        along = (query.segment, match.segment), (query.travelled, match.travelled), (query.turned, match.turned)
        factor = _MONOCULAR_DRIFT if loop.scale_drifts else 1.0
        rotation = transform[:3, :3] / loop.scale
        return np.array([(*along, query.pose[:3, 3], transform, rotation, loop.metres, loop.radians, factor)], _VOTE)

    def _lead(self, vote: np.ndarray) -> int:
        """By how many loops the new one's camp outnumbers the accepted loops that contradict it.

        Outvoted loops count for it, so that one wrong loop that came first does not shut out all the right ones.
        """
        against = self.accepted[self._contradict(vote[0], self.accepted)]
        if not len(against):
            return 1
        others = np.concatenate([self.accepted, self.outvoted])
        allies = ~self._contradict(vote[0], others) & self._contradict(against[-1], others)
        return 1 + int(np.count_nonzero(allies)) - len(against)

    def _contradict(self, vote: np.void, others: np.ndarray) -> np.ndarray:
        """Whether the cycle through both loops and the odometry between them fails to close."""
        travelled, turned = (np.abs(others[name] - vote[name]).sum(axis=1) for name in ("travelled", "turned"))
        metres, radians = self._drift(travelled * vote["drift"], turned * vote["drift"])
        lever = np.linalg.norm(others["position"] - vote["position"], axis=1)
        gap = np.linalg.norm((others["transform"] - vote["transform"]) @ np.append(vote["position"], 1), axis=1)
        turn = np.arccos(np.clip((np.einsum("nij,ij->n", others["rotation"], vote["rotation"]) - 1) / 2, -1, 1))
        too_far = gap > metres + vote["metres"] + others["metres"] + others["radians"] * lever
        too_turned = turn > radians + vote["radians"] + others["radians"]
        return (too_far | too_turned) & (others["segments"] == vote["segments"]).all(axis=1)


def _appended(votes: np.ndarray, vote: np.ndarray) -> np.ndarray:
    return np.concatenate([votes, vote], dtype=_VOTE)[-_REMEMBERED:]
