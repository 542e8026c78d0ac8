"""Ridges in the similarity matrix. A true revisit is a narrow one: its match moves on as the camera does.

Clouds, barriers and bare walls make broad blocks instead, which are as similar before and after as at the peak.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from loopclosure.jit import brief_kernel
from loopclosure.retrieval.crests import REACH, Crests, TokenEvidence
from loopclosure.retrieval.ranking import background, strongest
from loopclosure.retrieval.timeline import POSITION, Timeline, along
from loopclosure.retrieval.tokens import ShiftedSigns, TokenIndex

FLANKS = (5, 9)  # Views from a ridge's crest at which it should have ended.
_CREST_AND_FLANKS = np.array([0, *FLANKS, *np.negative(FLANKS)], float)
_SAMPLES = 24  # Views that show the level of chance.
_LEAST_SPREAD = 0.008  # Of chance correlations. A few views that happen to score alike must not inflate every height.
_LEAST_REST = 0.15  # Of the tokens. Fewer correlate by chance.
_SCANNED, _SCANNED_SHARE = 4096, 8  # The first pass reads this many views, or one in so many, in turn.
_FOLLOWED = 8  # Ridges that are carried to the next frame.
_DECAY = 0.9  # For each view, so that a ridge remembers about ten.
_MOST = 12.0  # Of a ridge's sum, so that the frame at hand can still overrule it.
_OFF_PACE = 1.0  # What it costs a ridge to stand still, or to go at twice the camera's pace.


class TokenSearch:
    """One query against one kind of token. `earlier` are the camera's views at the FLANKS."""

    def __init__(
        self, index: TokenIndex, query: ShiftedSigns, earlier: Sequence[ShiftedSigns], available: np.ndarray, turn: int
    ) -> None:
        self._index, self._query, self._earlier = index, query, earlier
        stride = min(len(available) // _SCANNED + 1, _SCANNED_SHARE)
        self._scanned = available[turn % stride :: stride].copy()
        self._rough = index.roughly(query, self._scanned)
        others = self._scanned[self._rough == self._rough]
        self._level, spread = background(index.exactly(query, others[:: len(others) // _SAMPLES + 1].copy())[0])
        self._spread = float(np.hypot(spread, _LEAST_SPREAD))

    def best(self, count: int) -> np.ndarray:
        return self._scanned[strongest(self._rough, count)]

    def heights(self, slots: np.ndarray, query: ShiftedSigns | None = None) -> np.ndarray:
        return (self._index.exactly(query or self._query, slots)[0] - self._level) / self._spread

    def evidence(self, timeline: Timeline, slot: int) -> TokenEvidence:
        slots = along(timeline.links, timeline.path, np.array([slot], np.int32), _CREST_AND_FLANKS)[0]
        correlations, shifts = self._index.exactly(self._query, slots)
        height, *flanks = ((correlations - self._level) / self._spread).tolist()
        if math.isnan(height):
            return TokenEvidence()
        sides = flanks[: len(FLANKS)], flanks[len(FLANKS) :]
        along_map = max(map(_mean, sides))
        along_path = _mean([self.heights(slots[:1], earlier).item() for earlier in self._earlier])
        kind, (x, y) = self._query.signs.kind, shifts[0].tolist()
        return TokenEvidence(
            kind, correlations.item(0), height, along_map, along_path, (x / kind.grid[1], y / kind.grid[0])
        )

    def correlation_outside(self, slot: int, cells: np.ndarray) -> float:
        """In the part of the query that is not marked; NaN if little is left."""
        signs = self._query.signs.without(cells)
        if (share := np.count_nonzero(signs.valid) / len(signs.valid)) < _LEAST_REST:
            return math.nan
        return self._index.exactly(signs.shifted(), np.array([slot], np.int32))[0].item() / share**0.5


def _mean(values: Sequence[float]) -> float:
    """Of those that are known. A flank beyond the end of a path is taken to be at chance."""
    known = [value for value in values if not math.isnan(value)]
    return sum(known) / max(len(known), 1)


class Ridges(NamedTuple):
    """Where the best ridges end, and their sums for going forwards and backwards through the map.

    `usual` says by how much each slot's words have lately resembled every query.
    """

    slots: np.ndarray = np.empty(0, np.int32)
    sums: np.ndarray = np.empty((0, 2), np.float32)
    usual: np.ndarray = np.empty(0, np.float32)
    crests: Crests = Crests()

    def blocks(self, excess: np.ndarray, step: float) -> tuple[np.ndarray, np.ndarray]:
        """`usual` for as many slots as there are now, before and after this query's `excess` over its median."""
        usual = np.zeros_like(excess)
        usual[: len(self.usual)] = self.usual[: len(usual)]
        return usual, usual + np.float32(1 - _DECAY**step) * (excess - usual)

    def onward(self, timeline: Timeline, step: float) -> np.ndarray:
        """The slots to which they may lead after the camera has moved by `step`. Some may be NONE."""
        paces = np.array([-2, -1, -0.01, 0, 0.01, 1, 2]) * max(step, 0.5)
        return along(timeline.links, timeline.path, self.slots[self.slots < len(timeline.keys)], paces).ravel()

    def extended(
        self, timeline: Timeline, slots: np.ndarray, gains: np.ndarray, step: float
    ) -> tuple["Ridges", np.ndarray]:
        """The ridges after this frame's `gains`, and how promising that makes each of `slots`."""
        sums = _extend(self.slots, self.sums, timeline.path, slots, gains, step)
        promise = sums.max(axis=1) + np.float32(1 - step) * gains
        kept = strongest(promise, _FOLLOWED)
        return self._replace(slots=slots[kept], sums=sums[kept]), promise

    def raised(self, slot: int, gain: float) -> "Ridges":
        """With what verifying a view has added, so that features can follow where the retrievers see little."""
        if slot in self.slots:
            return self._replace(sums=self.sums + np.float32(gain) * (self.slots == slot)[:, None])
        sums = np.vstack([self.sums, np.full(2, gain, np.float32)])
        return self._replace(slots=np.append(self.slots, np.int32(slot)), sums=sums)


@brief_kernel
def _extend(
    ends: np.ndarray, before: np.ndarray, path: np.ndarray, slots: np.ndarray, gains: np.ndarray, step: float
) -> np.ndarray:
    sums, decay = np.empty((len(slots), 2), np.float32), _DECAY**step
    for index, slot in enumerate(slots):
        for way in range(2):
            gain = step * gains[index]
            best = gain
            for ridge, end in enumerate(ends):
                advance = (path[slot, POSITION] - path[min(end, len(path) - 1), POSITION]) * (1 - 2 * way)
                if 0 <= advance <= REACH:
                    earned = min(gain, advance * gains[index])  # Nothing for a match that stays where it was.
                    best = max(best, min(before[ridge, way], _MOST) * decay - _OFF_PACE * abs(advance - step) + earned)
            sums[index, way] = best
    return sums
