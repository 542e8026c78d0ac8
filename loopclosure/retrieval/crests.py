"""What the tokens say of a candidate, alone and added up along the ridge that leads to it.

By night one view's tokens prove little. But chance does not keep to a path, and a revisit does.
"""

import math
from typing import NamedTuple

import numpy as np

from loopclosure.features.tokens import TokenKind
from loopclosure.retrieval.extents import Extent, apart

REACH = 3.0  # Views through the map for each of the camera's: any speed, since both are changes of view.
CHANCE_HEIGHT = 1.5  # Deviations that the best of a few unrelated views reaches.
_MOST_GAIN = 2.5  # From one view, either way, so that only a long ridge has a high sum.
_DECAY = 0.95  # For each view.
_BLACK = 8.0  # Grey levels that are added, so that noise in the dark is no change of light.


class TokenEvidence(NamedTuple):
    """What the tokens say of one stored view. All is NaN if it or the query has none.

    `height` is the `correlation` in deviations above chance. `along_map` is the height at the ridge's flanks in the
    map, and `along_path` that of the camera's earlier views with this one. `shift` is in shares of the image.
    """

    kind: TokenKind | None = None
    correlation: float = np.nan
    height: float = np.nan
    along_map: float = np.nan
    along_path: float = np.nan
    shift: tuple[float, float] = (0.0, 0.0)


class Crests(NamedTuple):
    """Recent candidates' extents and sums, with the views that the camera has moved since each."""

    ends: tuple[tuple[Extent, float, float], ...] = ()
    step: float = 1.0

    def aged(self, step: float) -> "Crests":
        ends = ((extent, total, since + step) for extent, total, since in self.ends[-32:])
        return Crests(tuple(end for end in ends if end[2] <= REACH + 1), step)

    def including(self, extent: Extent, total: float) -> "Crests":
        return self._replace(ends=(*self.ends, (extent, total, 0.0))) if total > 0 else self

    def sum_at(self, extent: Extent, tokens: TokenEvidence) -> float:
        """A view adds only as far as both the camera and its match have moved on. A view that was skipped costs 1."""
        if tokens.kind is None:
            return math.nan
        excess = tokens.height - max(tokens.along_map, tokens.along_path, 0) - CHANCE_HEIGHT
        best = gain = min(max(excess, -_MOST_GAIN), _MOST_GAIN)
        for end, total, since in self.ends:
            if (advance := apart(end, extent)) <= REACH * max(since, 1):
                weight = min(since, advance, 1) if gain > 0 else self.step
                best = max(best, total * _DECAY**since + weight * gain - (since - self.step))
        return best


def light_change(first: bytes, second: bytes) -> float:
    """How much the log ratios of two lights' cells differ, plus a share of their mean: exposure alone says little."""
    if not any(first) or not any(second):
        return math.nan
    ratios = [math.log((a + _BLACK) / (b + _BLACK)) for a, b in zip(first, second, strict=True)]
    exposure = sum(ratios) / len(ratios)
    return sum(abs(ratio - exposure) for ratio in ratios) / len(ratios) + abs(exposure) / 4
