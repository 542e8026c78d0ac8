"""What unrelated views score against one query."""

import math
from collections.abc import Callable, Iterable
from functools import cache

import numpy as np

from loopclosure.retrieval.timeline import NONE, Timeline, along

_LARGE_MAP = 256  # Views from which a map may hold several sites. One site reaches a quarter of that either way.


def chance_level(
    timeline: Timeline, pool: np.ndarray, near: Iterable[int], score: Callable[[np.ndarray], np.ndarray], samples: int
) -> tuple[float, float]:
    """The level and spread of the `score` of slots in the `pool`; NaN if none has one.

    In a large map the query's whole site may stand above the rest, so the views round each `near` slot count too.
    """
    shares, offsets = _scattered(samples)
    levels = [_background(score(pool if len(pool) <= samples else pool[(shares * len(pool)).astype(int)]))]
    if len(pool) > _LARGE_MAP:
        for around in along(timeline.links, timeline.path, np.array([*dict.fromkeys(near)], np.int32), offsets):
            if len(around := around[around != NONE]) > samples / 8:
                levels.append(_background(score(around)))
    return max(levels, key=sum)


@cache
def _scattered(count: int) -> tuple[np.ndarray, np.ndarray]:
    """Shares of a pool, and views along a path. A rig's views alternate, so an even stride could meet one camera."""
    return np.arange(count) * (5**0.5 - 1) / 2 % 1, np.linspace(-1, 1, 2 * (count // 3)) * _LARGE_MAP / 4


def _background(sample: np.ndarray) -> tuple[float, float]:
    """The median, and the deviation below it: the lower half holds no true match."""
    known = sorted([value for value in sample.tolist() if value == value])
    if not known:
        return math.nan, math.nan
    half = len(known) // 2
    return known[half], (math.pi / 2) ** 0.5 * (half * known[half] - sum(known[:half])) / max(half, 1)
