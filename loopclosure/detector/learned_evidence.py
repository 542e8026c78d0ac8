"""When learned matches become loops.

Tokens describe what a thing is rather than which one, so a single frame proves little. A frame earns log2(score / bar)
bits, where the bar follows how well different places match here. A run of frames whose matches advance through the map
must earn many bits before any of them is reported. Among look-alike places the bar is too high for that.
"""

import math
from typing import NamedTuple

import numpy as np

from loopclosure.detector.learned_views import has_moved
from loopclosure.detector.recognition import Comparison

TO_CONFIRM = 14.0
_FLOOR = 4.0
_MARGIN = 2.25
_MEMORY = 24
_QUANTILE = 0.7
# The level of look-alikes that is assumed until there are this many samples.
_ASSUMED, _LEAST_SAMPLES = 8.0, 8
_MOST_PER_FRAME = 2.0
_MISS = 0.5
_PATIENCE, _CONFIRMED_PATIENCE = 2, 5
_MAX_HELD = 100


def lookalike_level(scores: tuple[float, ...]) -> float:
    ranked = sorted((*scores, *[_ASSUMED] * (_LEAST_SAMPLES - len(scores))))
    return ranked[int(_QUANTILE * len(ranked))]


def remembered(scores: tuple[float, ...], score: float) -> tuple[float, ...]:
    return (*scores[1 - _MEMORY :], score)


def bar_over(level: float, rival: float) -> float:
    """`rival` is the score of this frame's second-best place."""
    return _FLOOR + _MARGIN * max(level, rival / 2)


class Run(NamedTuple):
    """`counted` holds the tokens of the last frame that earned bits, and `counted_key` its match."""

    match_key: int
    counted: np.ndarray | None = None
    counted_key: int | None = None
    bits: float = 0.0
    misses: int = 0
    held: tuple[Comparison, ...] = ()

    @property
    def confirmed(self) -> bool:
        return self.bits >= TO_CONFIRM

    def extended(self, comparison: Comparison, bar: float, tokens: np.ndarray) -> "Run":
        """A frame earns bits only if both the camera and its match have moved on."""
        run = self._replace(match_key=comparison.match_key, misses=0, held=(*self.held[1 - _MAX_HELD :], comparison))
        if self.counted is not None and (run.match_key == self.counted_key or not has_moved(tokens, self.counted)):
            return run
        bits = self.bits + min(math.log2(comparison.score / bar), _MOST_PER_FRAME)
        return run._replace(counted=tokens, counted_key=run.match_key, bits=bits)

    def missed(self) -> "Run | None":
        if self.misses >= (_CONFIRMED_PATIENCE if self.confirmed else _PATIENCE):
            return None
        return self._replace(misses=self.misses + 1, bits=self.bits if self.confirmed else max(self.bits - _MISS, 0))
