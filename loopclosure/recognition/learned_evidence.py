"""When learned matches become loops.

Tokens describe what a thing is rather than which one, so a single frame proves little. A frame earns log2(score / bar)
bits, where the bar follows how well different places match here. A run of frames whose matches advance through the map
must earn many bits before any of them is reported. Among look-alike places the bar is too high for that.
"""

import math
from typing import NamedTuple

import numpy as np

from loopclosure.recognition import Match
from loopclosure.recognition.learned_views import has_moved

TO_CONFIRM = 12.0
# In unchanged light the features would confirm a true loop, so there a learned match alone is a look-alike.
LIGHT_CHANGE = 0.25
# Light takes time to change. A match fewer distinct views ago than this is the next room of the same design.
LEAST_VIEWS_AGO = 30
_FLOOR = 4.0
_MARGIN = 2.25
_MEMORY = 24
_QUANTILE = 0.7
# The level of look-alikes that is assumed until there are this many samples.
_ASSUMED, _LEAST_SAMPLES = 8.0, 8
_MOST_PER_FRAME = 2.0
# A higher bar than this shows a site full of look-alikes, where chance runs are longer and bits are worth less.
_PLAIN_BAR = 14.0
_MISS, _PROVEN_MISS = 1.0, 0.5
_PATIENCE, _PROVEN_PATIENCE = 2, 8
_MAX_HELD = 100


def lookalike_level(scores: tuple[float, ...], assumed: float = _ASSUMED) -> float:
    ranked = sorted((*scores, *[assumed] * (_LEAST_SAMPLES - len(scores))))
    return ranked[int(_QUANTILE * len(ranked))]


def remembered(scores: tuple[float, ...], score: float | None) -> tuple[float, ...]:
    return scores if score is None else (*scores[1 - _MEMORY :], score)


def bar_over(level: float, rival: float | None) -> float:
    """`rival` is the score of this frame's second-best place, or None if the map has no other."""
    return _FLOOR + _MARGIN * max(level, _ASSUMED if rival is None else rival / 2)


class Run(NamedTuple):
    """`counted` holds the tokens of the last frame that earned bits, and `counted_key` its match.

    A `proven` run has been confirmed before. It outlasts a longer gap, but must earn back the bits that the gap cost.
    """

    match_key: int
    counted: np.ndarray | None = None
    counted_key: int | None = None
    bits: float = 0.0
    misses: int = 0
    proven: bool = False
    held: tuple[Match, ...] = ()

    @property
    def confirmed(self) -> bool:
        return self.bits >= TO_CONFIRM

    @property
    def reach(self) -> int:
        """How many keyframes from the last match the next may lie."""
        return 3 + 2 * self.misses

    def extended(self, comparison: Match, bar: float, tokens: np.ndarray, light_changed: bool) -> "Run":
        """A frame earns bits only in changed light, and if both the camera and its match have moved on."""
        run = self._replace(match_key=comparison.match_key, misses=0, held=(*self.held[1 - _MAX_HELD :], comparison))
        moved = self.counted is None or (run.match_key != self.counted_key and has_moved(tokens, self.counted))
        if not (light_changed and moved):
            return run
        earned = min(math.log2(comparison.score / bar), _MOST_PER_FRAME) * min(1, _PLAIN_BAR / bar)
        bits = min(self.bits + earned, TO_CONFIRM)
        return run._replace(
            counted=tokens, counted_key=run.match_key, bits=bits, proven=self.proven or bits == TO_CONFIRM
        )

    def missed(self) -> "Run | None":
        """An unproven run gives up what it holds: its start may have been a look-alike beside the true place."""
        run = self._replace(misses=self.misses + 1)
        if self.proven:
            return run._replace(bits=self.bits - _PROVEN_MISS) if self.misses < _PROVEN_PATIENCE else None
        return run._replace(bits=self.bits - _MISS, held=()) if self.bits > _MISS and self.misses < _PATIENCE else None
