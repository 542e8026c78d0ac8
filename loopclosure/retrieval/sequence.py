"""Sequence evidence: a place that resembled the last few frames too is likelier than a chance likeness."""

from typing import NamedTuple

import numpy as np

from loopclosure.jit import brief_kernel
from loopclosure.retrieval.timeline import NEXT, NONE, PREVIOUS

_DECAY = 0.8
# What a view passes on to itself and to its neighbours: the camera may go faster than before, or back.
_AHEAD = (0.9, 1.0, 0.9, 0.8)
_BEHIND = (0.9, 0.8, 0.7)
_KEPT = 24
_BACKGROUND_SAMPLES = 128


class Evidence(NamedTuple):
    """The few slots with the most evidence, best first."""

    slots: np.ndarray = np.empty(0, np.int32)
    values: np.ndarray = np.empty(0, np.float32)

    def without(self, slot: int) -> "Evidence":
        return Evidence(self.slots[self.slots != slot], self.values[self.slots != slot])


def background(scores: np.ndarray) -> tuple[float, float]:
    """The median similarity, and its spread, from an even sample."""
    sample = np.sort(scores[:: len(scores) // _BACKGROUND_SAMPLES + 1])
    median = float(sample[len(sample) // 2])
    return median, median - float(sample[len(sample) // 6])


def accumulate(before: Evidence, scores: np.ndarray, links: np.ndarray, level: float, spread: float) -> Evidence:
    """Add one frame's similarities, which are negative for views that cannot be its match."""
    peak = max(float(scores.max()) - level, 0) + 2 * spread + 1e-6
    values = _carry(before.slots, before.values, scores, links, level, 1 / peak)
    slots = strongest(values, _KEPT)
    return Evidence(slots, values[slots])


@brief_kernel
def _carry(
    slots: np.ndarray, evidence: np.ndarray, scores: np.ndarray, links: np.ndarray, level: float, gain: float
) -> np.ndarray:
    values = np.zeros(len(scores), np.float32)
    for i in range(len(slots)):
        for direction in (NEXT, PREVIOUS):
            slot = slots[i]
            for step in range(len(_AHEAD) if direction == NEXT else len(_BEHIND)):
                if slot != NONE:
                    share = _AHEAD[step] if direction == NEXT else _BEHIND[step]
                    values[slot] = max(values[slot], evidence[i] * _DECAY * share)
                    slot = links[slot, direction]
    for slot in range(len(scores)):
        gained = values[slot] + (scores[slot] - np.float32(level)) * np.float32(gain)
        values[slot] = gained if scores[slot] >= 0 else np.float32(0)
    return values


@brief_kernel
def strongest(values: np.ndarray, count: int) -> np.ndarray:
    """The indices of the `count` largest positive values, largest first."""
    best, found, bar = np.empty(count + 1, np.int32), 0, np.float32(0)
    for index, value in enumerate(values):
        if value > bar:
            position = found
            while position and values[best[position - 1]] < value:
                best[position] = best[position - 1]
                position -= 1
            best[position], found = index, min(found + 1, count)
            if found == count:
                bar = values[best[count - 1]]
    return best[:found]
