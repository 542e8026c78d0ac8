"""What recognition finds, in terms of view keys."""

from dataclasses import dataclass, field

import numpy as np

from loopclosure.results import Check, Reason


@dataclass(frozen=True, eq=False)
class Comparison:
    """A query view and a stored one. `pairs` holds the inliers' (query, match) feature indices."""

    query_key: int | None
    match_key: int
    similarity: float
    score: float
    pairs: np.ndarray
    reason: Reason
    checks: tuple[Check, ...] = ()
    learned: bool = False


@dataclass(frozen=True, eq=False)
class Recognition:
    """`sightings` are accepted now, and may be of views that were held; `expired` views are given up."""

    reason: Reason
    sightings: tuple[Comparison, ...] = ()
    comparisons: tuple[Comparison, ...] = ()
    expired: tuple[int, ...] = ()
    seconds: dict[str, float] = field(default_factory=dict)
