"""What the tokens say of a query's candidates.

A true revisit is a narrow ridge in the similarity matrix. Clouds, barriers and bare walls make broad blocks instead,
which are as similar some views before and after as at the peak.
"""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from loopclosure.features.tokens import STRUCTURE, TokenKind
from loopclosure.jit import brief_kernel, inline, int64
from loopclosure.retrieval.chance import chance_level
from loopclosure.retrieval.ranking import strongest
from loopclosure.retrieval.timeline import Timeline, along
from loopclosure.retrieval.tokens import ShiftedSigns, TokenIndex

FLANKS = (5, 9)  # Views from a ridge's crest at which it should have ended.
_EITHER_WAY = np.array([*FLANKS, *np.negative(FLANKS)], float)
_FLANKED = 5  # The highest candidates, whose flanks are measured.
_SAMPLES = 24  # Views that show the level of chance.
_LEAST_SPREAD = 0.008  # Of chance correlations. A few views that happen to score alike must not inflate every height.
_LEAST_REST = 0.15  # Of the tokens. Fewer correlate by chance.
_SCANNED, _SCANNED_SHARE = 4096, 8  # The first pass reads this many views, or one in so many, in turn.
_NEWEST = 512  # It reads these every time: most loops close there.


class TokenEvidence(NamedTuple):
    """What the tokens say of one stored view. All is NaN if it or the query has none.

    `height` is the `correlation` in deviations above chance, and `weakest` the correlation of the worst quadrant.
    With several kinds of token, the heights are of all together, and `kind` is the highest.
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


class _Scan:
    """One kind of token, after the first pass."""

    def __init__(self, index: TokenIndex, query: ShiftedSigns, scanned: np.ndarray) -> None:
        self.index, self.query, self._scanned = index, query, scanned
        self.rough = index.roughly(query, scanned)
        self._level = self._spread = math.nan

    def measure(self, timeline: Timeline, slots: np.ndarray) -> np.ndarray:
        """The rows of `TokenIndex.exactly`. The best of them says where chance is measured."""
        found = self.index.exactly(self.query, slots)
        if len(best := strongest(found[:, 0] + np.float32(1), 1)):
            pool = self._scanned[self.rough == self.rough]
            self._level, spread = chance_level(timeline, pool, slots[best].tolist(), self._correlations, _SAMPLES)
            self._spread = math.hypot(spread, _LEAST_SPREAD)
        return found

    def _correlations(self, slots: np.ndarray) -> np.ndarray:
        return self.index.exactly(self.query, slots)[:, 0]

    def heights(self, found: np.ndarray) -> np.ndarray:
        return (found[:, 0] - self._level) / self._spread


class TokenSearch:
    """The first pass reads the `available` slots. `earlier` has the camera's views at the FLANKS."""

    def __init__(
        self,
        indexes: Mapping[TokenKind, TokenIndex],
        query: Mapping[TokenKind, ShiftedSigns],
        earlier: Sequence[Mapping[TokenKind, ShiftedSigns]],
        available: np.ndarray,
        turn: int,
    ) -> None:
        stride = min(len(available) // _SCANNED + 1, _SCANNED_SHARE)
        newest = available[-_NEWEST:] if stride > 1 else available[:0]
        older = available[turn % stride : len(available) - len(newest) : stride]
        self._scanned, self._older, self._earlier = np.concatenate([older, newest]), len(older), earlier
        self._scans = {kind: _Scan(indexes[kind], signs, self._scanned) for kind, signs in query.items()}

    def shortlists(self, count: int) -> list[np.ndarray]:
        """The newest views have their own, or chance among the thousands of others would crowd them out."""
        parts = (np.s_[: self._older], np.s_[self._older :]) if self._older < len(self._scanned) else (np.s_[:],)
        return [
            self._scanned[part][strongest(scan.rough[part], count)] for scan in self._scans.values() for part in parts
        ]

    def table(self, timeline: Timeline, slots: np.ndarray, is_left: np.ndarray) -> tuple[list[TokenKind], np.ndarray]:
        """Each slot's kind and row of evidence. The correlations and the shift are of the first kind that it has.

        Flanks are measured only where `is_left` says that the camera is well past the view.
        """
        table = np.full((len(slots), ALONG_PATH + 1), np.nan, np.float32)
        if not self._scans:
            return [], table
        found = {kind: scan.measure(timeline, slots) for kind, scan in self._scans.items()}
        heights = {kind: scan.heights(found[kind]) for kind, scan in self._scans.items()}
        first, *others = found
        kinds, table[:, :HEIGHT], table[:, HEIGHT] = [first] * len(slots), found[first], _together(heights)
        for kind in others:
            np.copyto(table[:, :HEIGHT], found[kind], where=np.isnan(table[:, :HEIGHT]))
            for row in np.flatnonzero(np.fmax(heights[first], heights[kind]) == heights[kind]):
                kinds[row] = kind
        highest = strongest(table[:, HEIGHT] * is_left, _FLANKED)
        query = {kind: scan.query for kind, scan in self._scans.items()}
        flanks = self._heights(query, along(timeline.links, timeline.path, slots[highest], _EITHER_WAY).ravel())
        earlier = np.concatenate([flanks[:0], *(self._heights(view, slots[highest]) for view in self._earlier)])
        _fill_flanks(table, highest, flanks, earlier)
        return kinds, table

    def _heights(self, view: Mapping[TokenKind, ShiftedSigns], slots: np.ndarray) -> np.ndarray:
        scans = ((kind, scan) for kind, scan in self._scans.items() if kind in view)
        heights = {kind: scan.heights(scan.index.exactly(view[kind], slots)) for kind, scan in scans}
        return _together(heights) if heights else np.empty(0, np.float32)

    def correlation_outside(self, slot: int, cells: np.ndarray) -> float:
        """Of the structure tokens in the part of the query that is not marked; NaN if little is left."""
        if (scan := self._scans.get(STRUCTURE)) is None:
            return math.nan
        signs = scan.query.signs.without(cells)
        if (share := np.count_nonzero(signs.valid) / len(signs.valid)) < _LEAST_REST:
            return math.nan
        return scan.index.exactly(signs.shifted(), np.array([slot], np.int32)).item(0) / share**0.5


def _together(heights: Mapping[TokenKind, np.ndarray]) -> np.ndarray:
    """Several kinds' heights as one, whose chance deviation is 1 again. The highest of them would raise chance."""
    if len(heights) == 1:
        return next(iter(heights.values()))
    rows = np.array([*heights.values()])
    weights = np.array([kind.weight for kind in heights], np.float32)[:, None] * (rows == rows)
    lengths = np.linalg.norm(weights, axis=0)
    return np.nansum(weights * rows, axis=0) / np.where(lengths, lengths, np.float32(np.nan))


@brief_kernel
def _fill_flanks(table: np.ndarray, highest: np.ndarray, flanks: np.ndarray, earlier: np.ndarray) -> None:
    """A flank beyond the end of a path is taken to be at chance."""
    for rank, row in enumerate(highest):
        behind = _known_mean(flanks, 2 * rank * len(FLANKS), (2 * rank + 1) * len(FLANKS), int64(1))
        ahead = _known_mean(flanks, (2 * rank + 1) * len(FLANKS), (2 * rank + 2) * len(FLANKS), int64(1))
        table[row, ALONG_MAP] = max(behind, ahead)
        table[row, ALONG_PATH] = _known_mean(earlier, rank, len(earlier), len(highest))


@inline
def _known_mean(heights: np.ndarray, start: int, stop: int, step: int) -> float:
    total, count = 0.0, 0
    for row in range(start, stop, step):
        if not math.isnan(heights[row]):
            total, count = total + heights[row], count + 1
    return total / max(count, 1)
