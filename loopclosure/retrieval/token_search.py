"""What one kind of token says of a query's candidates.

A true revisit is a narrow ridge in the similarity matrix. Clouds, barriers and bare walls make broad blocks instead,
which are as similar some views before and after as at the peak.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from loopclosure.features.tokens import TokenKind
from loopclosure.jit import brief_kernel, inline
from loopclosure.retrieval.ranking import background, strongest
from loopclosure.retrieval.timeline import LARGE_MAP, NONE, Timeline, along
from loopclosure.retrieval.tokens import ShiftedSigns, TokenIndex

FLANKS = (5, 9)  # Views from a ridge's crest at which it should have ended.
_EITHER_WAY = np.array([*FLANKS, *np.negative(FLANKS)], float)
_FLANKED = 5  # The highest candidates, whose flanks are measured.
_SAMPLES = 24  # Views that show the level of chance.
_SURROUNDINGS = np.outer([-1, 1], [6, 9, 12, 16, 21, 27, 34, 42]).ravel().astype(float)  # The same, round a match.
_LEAST_SPREAD = 0.008  # Of chance correlations. A few views that happen to score alike must not inflate every height.
_LEAST_REST = 0.15  # Of the tokens. Fewer correlate by chance.
_SCANNED, _SCANNED_SHARE = 4096, 8  # The first pass reads this many views, or one in so many, in turn.


class TokenEvidence(NamedTuple):
    """What the tokens say of one stored view. All is NaN if it or the query has none.

    `height` is the `correlation` in deviations above chance, and `weakest` the correlation of the worst quadrant.
    The shift is in shares of the image. `along_map` is the height at the ridge's flanks in the map, and `along_path`
    that of the camera's earlier views with this one; only the highest candidates have those.
    """

    kind: TokenKind | None = None
    correlation: float = np.nan
    weakest: float = np.nan
    shift_x: float = np.nan
    shift_y: float = np.nan
    height: float = np.nan
    along_map: float = np.nan
    along_path: float = np.nan


HEIGHT, ALONG_MAP, ALONG_PATH = range(4, 7)
"""Columns of a table that has a row of `TokenEvidence`, less its kind, for each candidate."""


class TokenSearch:
    """`earlier` are the camera's views at the FLANKS."""

    def __init__(
        self, index: TokenIndex, query: ShiftedSigns, earlier: Sequence[ShiftedSigns], available: np.ndarray, turn: int
    ) -> None:
        self._index, self._query, self._earlier = index, query, earlier
        stride = min(len(available) // _SCANNED + 1, _SCANNED_SHARE)
        self._scanned = np.ascontiguousarray(available[turn % stride :: stride])
        self._rough = index.roughly(query, self._scanned)

    def best(self, count: int) -> np.ndarray:
        return self._scanned[strongest(self._rough, count)]

    def table(self, timeline: Timeline, slots: np.ndarray) -> np.ndarray:
        exactly, others = self._index.exactly, self._scanned[self._rough == self._rough]
        found = exactly(self._query, np.concatenate([slots, others[:: len(others) // _SAMPLES + 1]]))
        level, spread = background(found[len(slots) :, 0])
        highest = strongest(found[: len(slots), 0] - np.float32(level), _FLANKED)
        if len(others) > LARGE_MAP and len(highest):  # The query's whole site may stand above the rest of the map.
            around = along(timeline.links, timeline.path, slots[highest[:1]], _SURROUNDINGS)[0]
            if len(around := around[around != NONE]) > len(FLANKS):
                nearby = background(exactly(self._query, around)[:, 0])
                level, spread = nearby if nearby[0] > level + spread else (level, spread)
        flanks = exactly(self._query, along(timeline.links, timeline.path, slots[highest], _EITHER_WAY).ravel())
        earlier = np.concatenate([found[:0], *(exactly(view, slots[highest]) for view in self._earlier)])
        return _tabulated(found[: len(slots)], highest, flanks, earlier, level, math.hypot(spread, _LEAST_SPREAD))

    def correlation_outside(self, slot: int, cells: np.ndarray) -> float:
        """In the part of the query that is not marked; NaN if little is left."""
        signs = self._query.signs.without(cells)
        if (share := np.count_nonzero(signs.valid) / len(signs.valid)) < _LEAST_REST:
            return math.nan
        return self._index.exactly(signs.shifted(), np.array([slot], np.int32)).item(0) / share**0.5


@brief_kernel
def _tabulated(
    found: np.ndarray, highest: np.ndarray, flanks: np.ndarray, earlier: np.ndarray, level: float, spread: float
) -> np.ndarray:
    """A flank beyond the end of a path is taken to be at chance."""
    table = np.full((len(found), ALONG_PATH + 1), np.nan, np.float32)
    for row in range(len(found)):
        for column in range(HEIGHT):
            table[row, column] = found[row, column]
        table[row, HEIGHT] = (found[row, 0] - level) / spread
    for rank, row in enumerate(highest):
        behind = _mean_above(flanks, 2 * rank * len(FLANKS), (2 * rank + 1) * len(FLANKS), 1, level)
        ahead = _mean_above(flanks, (2 * rank + 1) * len(FLANKS), (2 * rank + 2) * len(FLANKS), 1, level)
        table[row, ALONG_MAP] = max(behind, ahead) / spread
        table[row, ALONG_PATH] = _mean_above(earlier, rank, len(earlier), len(highest), level) / spread
    return table


@inline
def _mean_above(found: np.ndarray, start: int, stop: int, step: int, level: float) -> float:
    total, count = 0.0, 0
    for row in range(start, stop, step):
        if not math.isnan(found[row, 0]):
            total, count = total + found[row, 0] - level, count + 1
    return total / max(count, 1)
