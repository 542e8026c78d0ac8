"""What the detector returns."""

from __future__ import annotations

from dataclasses import dataclass, field
from enum import Enum
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    import numpy as np

UNKNOWN = "unknown"
"""The label of a view or a place that is of no class, or of no clear one."""


class _Text(str, Enum):
    def __str__(self) -> str:
        return str(self.value)


class Reason(_Text):
    """Why a keyframe or a candidate has no loop."""

    ACCEPTED = "accepted"
    FEW_FEATURES = "few_features"
    NO_CANDIDATE = "no_candidate"
    RECENT = "recent"
    FEW_MATCHES = "few_matches"
    FEW_INLIERS = "few_inliers"
    LAYOUT = "layout"
    WEAK = "weak"
    AMBIGUOUS = "ambiguous"
    HELD = "held"
    UNCONFIRMED = "unconfirmed"
    DRIFT = "drift"
    TILT = "tilt"
    INCONSISTENT = "inconsistent"


class PoseKind(_Text):
    """How much of a loop's pose is known."""

    METRIC = "metric"
    SIMILARITY = "similarity"
    DIRECTION = "direction"
    ROTATION = "rotation"


class Check(NamedTuple):
    """One stage's value for a pair of keyframes, and the least that passes (None if it only informs)."""

    stage: str
    value: float
    threshold: float | None


class Diagnosis(NamedTuple):
    """A fault in the set-up or the odometry. `message` says what was measured, and which setting mends it."""

    code: str
    message: str
    value: float | None = None


@dataclass(frozen=True)
class Candidate:
    """A stored keyframe that was compared with the query."""

    match_id: int
    match_session: int
    similarity: float
    score: float
    inliers: int
    reason: Reason
    checks: tuple[Check, ...] = ()
    match_stamp_ns: int | None = None
    probability: float | None = None


@dataclass(frozen=True, eq=False)
class Loop:
    """Two keyframes that see the same place.

    `inliers` holds (query, match) feature indices, and `query_points` and `match_points` their pixels.
    `pose` is the query camera in the match camera's optical frame: a point moves from the one to the other as
    `scale * R @ point + t`. `information` is the inverse covariance of d in `true = pose @ Exp(d)`, in the order
    tx, ty, tz, rx, ry, rz. `body_pose` and `body_information` say the same of the two bodies.
    `checks` are those that the pose failed: why it is not metric, or why there is none.
    """

    query_id: int
    match_id: int
    match_session: int
    score: float
    inliers: np.ndarray
    query_stamp_ns: int | None = None
    match_stamp_ns: int | None = None
    pose_kind: PoseKind | None = None
    pose: np.ndarray | None = None
    scale: float | None = None
    information: np.ndarray | None = None
    body_pose: np.ndarray | None = None
    body_information: np.ndarray | None = None
    query_points: np.ndarray | None = None
    match_points: np.ndarray | None = None
    query_camera: int = 0
    match_camera: int = 0
    confirmed_by: str = "features"
    probability: float | None = None
    checks: tuple[Check, ...] = ()


@dataclass(frozen=True)
class Place:
    """Keyframes that belong together: their scene class, and the name that a user gave them."""

    id: int | None
    label: str
    probability: float
    name: str | None = None

    @property
    def text(self) -> str:
        return self.name or self.label


@dataclass(frozen=True)
class MappedPlace(Place):
    """A place with its keyframes, as (session, id), and where it is in the frame `origin`; None without poses.

    `body_pose` is the body at the most central keyframe, and so a goal to drive to; `pose` is the first camera there.
    `extent` is (2, 3): the lowest and the highest corner of the box round the body's positions at the keyframes.
    """

    keyframes: tuple[tuple[int, int], ...] = ()
    pose: np.ndarray | None = field(default=None, compare=False)
    body_pose: np.ndarray | None = field(default=None, compare=False)
    origin: int | None = None
    extent: np.ndarray | None = field(default=None, compare=False)


@dataclass(frozen=True, eq=False)
class Result:
    """The outcome for one frame.

    `loops` may hold loops of earlier keyframes that were `held` and are now confirmed; `expired` names
    the held keyframes that are now given up. `candidates` come best first. `seconds` is the time per stage.
    `pose` is the first camera in the map, `body_pose` the body, and `correction` takes odometry to the map.
    Parts of a map that no loop joins have frames of their own, and `origin` numbers the one that is meant.
    `covariance` is that of a localised `body_pose` in the map, in the order and sense of a loop's `information`.
    """

    id: int | None
    reason: Reason
    loops: tuple[Loop, ...] = ()
    candidates: tuple[Candidate, ...] = ()
    expired: tuple[int, ...] = ()
    seconds: dict[str, float] = field(default_factory=dict)
    stamp_ns: int | None = None
    pose: np.ndarray | None = None
    body_pose: np.ndarray | None = None
    correction: np.ndarray | None = None
    origin: int | None = None
    place: Place | None = None
    covariance: np.ndarray | None = None


@dataclass(frozen=True, eq=False)
class Trajectory:
    """One session's body poses, (n, 4, 4): in the map, and as odometry gave them (NaN where it gave none).

    `scales` converts each keyframe's own units to the map's. They differ from 1 only with monocular odometry.
    """

    ids: list[int]
    stamps_ns: list[int | None]
    poses: np.ndarray
    odometry: np.ndarray
    scales: np.ndarray

    def __len__(self) -> int:
        return len(self.ids)
