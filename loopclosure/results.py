"""What the detector returns."""

from __future__ import annotations

from dataclasses import dataclass, field
from enum import Enum
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    import numpy as np


class _Text(str, Enum):
    def __str__(self) -> str:
        return str(self.value)


class Reason(_Text):
    """Why a keyframe or a candidate has no loop."""

    ACCEPTED = "accepted"
    FEW_FEATURES = "few_features"
    NO_CANDIDATE = "no_candidate"
    FEW_MATCHES = "few_matches"
    FEW_INLIERS = "few_inliers"
    LAYOUT = "layout"
    WEAK = "weak"
    AMBIGUOUS = "ambiguous"
    HELD = "held"
    UNCONFIRMED = "unconfirmed"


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
    bar: float | None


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


@dataclass(frozen=True, eq=False)
class Loop:
    """Two keyframes that see the same place. `inliers` holds (query, match) feature indices."""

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


@dataclass(frozen=True, eq=False)
class Result:
    """The outcome for one frame.

    `loops` may hold loops of earlier keyframes that were `held` and are now confirmed; `expired` names
    the held keyframes that are now given up. `candidates` come best first. `seconds` is the time per stage.
    """

    id: int | None
    reason: Reason
    loops: tuple[Loop, ...] = ()
    candidates: tuple[Candidate, ...] = ()
    expired: tuple[int, ...] = ()
    seconds: dict[str, float] = field(default_factory=dict)
