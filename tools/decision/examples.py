"""One run's labelled candidates, and how they may follow each other along a revisit."""

from typing import NamedTuple

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from loopclosure.decision.model import MEASUREMENTS
from loopclosure.retrieval.ridges import REACH
from loopclosure.truth import Label

NAMES = [each.name for each in MEASUREMENTS]
_STRAY = 60  # Inliers up to which an unscored match may be a look-alike.
_THINNING = 7
_LOOKED_BACK = 4  # Keyframes that a revisit may skip.


class Candidates(NamedTuple):
    """In the order of their queries. `pairs` are (query, match) positions in the run.

    `is_alone` marks single queries, and `is_wanted` the right matches of frames that count towards recall.
    """

    pairs: np.ndarray
    measurements: np.ndarray
    labels: np.ndarray
    is_alone: np.ndarray
    is_wanted: np.ndarray

    def measured(self, name: str) -> np.ndarray:
        return self.measurements[:, NAMES.index(name)]


class Examples(NamedTuple):
    """Each candidate stands for as many as `counts` says. `is_beside` marks false ones that a true revisit leads to.

    A row of `links` has a candidate, an earlier one that it may continue, its weight there, and the views between.
    """

    site: str
    is_altered: bool
    candidates: Candidates
    counts: np.ndarray
    is_beside: np.ndarray
    links: np.ndarray

    @classmethod
    def of(cls, site: str, is_altered: bool, candidates: Candidates, steps: np.ndarray) -> "Examples":
        """`steps` has each keyframe's change of view.

        Most candidates show nothing, and one in _THINNING of those says the same at a fraction of the time.
        """
        shows = (candidates.measured("strength") > 0) | (candidates.measured("structure height") > 1.5)
        is_plain = (candidates.labels == Label.FALSE) & ~shows
        kept = ~is_plain | (np.arange(len(is_plain)) % _THINNING == 0)
        candidates = Candidates(*(column[kept] for column in candidates))
        return cls(site, is_altered, candidates, np.where(is_plain, _THINNING, 1)[kept], *_linked(candidates, steps))

    def without(self, columns: np.ndarray) -> "Examples":
        measurements = np.where(columns, np.nan, self.candidates.measurements)
        return self._replace(candidates=self.candidates._replace(measurements=measurements))


def _linked(candidates: Candidates, steps: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    (queries, matches), strengths, positions = candidates.pairs.T, candidates.measured("strength"), np.cumsum(steps)
    back = queries[:, None] - queries
    later, earlier = np.nonzero((back > 0) & (back <= _LOOKED_BACK))
    moved = positions[queries[later]] - positions[queries[earlier]]
    advance = np.abs(positions[matches[later]] - positions[matches[earlier]])
    kept = (advance <= REACH * np.maximum(moved, 1)) & ~candidates.is_alone[later]
    # No sum runs from a true revisit into a false match, or back. Unscored matches that lead to no true one are part
    # of the false run.
    is_false = candidates.labels == Label.FALSE
    joins = kept & ~is_false[later] & ~is_false[earlier]
    runs = connected_components(coo_array((joins[joins], (later[joins], earlier[joins])), shape=(len(queries),) * 2))[1]
    is_true = np.isin(runs, runs[candidates.is_wanted | (~is_false & (strengths > _STRAY))])
    crossing = kept & (is_true[later] != is_true[earlier])
    is_beside = np.isin(np.arange(len(queries)), [later[crossing], earlier[crossing]]) & is_false & (strengths > 0)
    weights, missed = np.minimum(np.minimum(moved, advance), 1), moved - steps[queries[later]]
    return is_beside, np.column_stack([later, earlier, weights, missed])[kept & ~crossing]
