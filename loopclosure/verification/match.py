"""The one record of a pair of views, from candidate to loop."""

from dataclasses import dataclass

import numpy as np

from loopclosure.results import Check, Reason


@dataclass(frozen=True, eq=False)
class Match:
    """A query view and a stored one. `pairs` holds the inliers' (query, match) feature indices."""

    query_key: int | None
    match_key: int
    similarity: float
    score: float
    pairs: np.ndarray
    reason: Reason
    checks: tuple[Check, ...] = ()
    confirmed_by: str = "features"
    probability: float | None = None
