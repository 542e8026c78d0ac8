"""Adding up one retriever's gains along paths through the map. Chance does not keep to a path, and a revisit does."""

from typing import NamedTuple

import numpy as np

from loopclosure.jit import brief_kernel
from loopclosure.retrieval.ranking import strongest
from loopclosure.retrieval.timeline import POSITION, Timeline, along

REACH = 3.0  # Views through the map for each of the camera's: any speed, since both are changes of view.
DECAY = 0.95  # For each view, so that a ridge remembers about twenty.
_FOLLOWED = 6  # Ridges that are carried to the next frame.
_OFF_PACE = 1.0  # What it costs a ridge to lie one view off where its pace leads.
_ADAPTING = 0.4  # The share by which that pace follows each view.
_PACES = np.array([-2, -1, -0.01, 0, 0.01, 1, 2, 3])


class Ridges(NamedTuple):
    """Where the best ridges end, with rows of their sum and their pace: views through the map for one of the camera's.

    The pace is negative going backwards, and 0 for a ridge that has just begun.
    """

    slots: np.ndarray = np.empty(0, np.int32)
    sums: np.ndarray = np.empty((0, 2), np.float32)

    def onward(self, timeline: Timeline, step: float) -> np.ndarray:
        """The slots to which they may lead after the camera has moved by `step`. Some may be NONE."""
        ends = self.slots[self.slots < len(timeline.keys)]
        return along(timeline.links, timeline.path, ends, _PACES * max(step, 0.5)).ravel()

    def extended(
        self, timeline: Timeline, slots: np.ndarray, gains: np.ndarray, step: float, most: float
    ) -> tuple["Ridges", np.ndarray]:
        """The ridges after this frame's `gains`, and the best sum at each of `slots`. None carries over `most`."""
        sums, best = _extend(self.slots, self.sums, timeline.path, slots, gains, step, most)
        kept = strongest(best, _FOLLOWED)
        return Ridges(slots[kept], sums[kept]), best

    def raised(self, slots: list[int], gains: list[float]) -> "Ridges":
        """With what verifying some views has added, so that features can follow where the retrievers see little."""
        ends = dict(zip(self.slots.tolist(), self.sums.tolist(), strict=True))
        for slot, gain in zip(slots, gains, strict=True):
            if slot in ends or gain > 0:
                ends.setdefault(slot, [0.0, 0.0])[0] += gain
        return Ridges(np.array(list(ends), np.int32), np.array(list(ends.values()), np.float32).reshape(-1, 2))


@brief_kernel
def _extend(
    ends: np.ndarray,
    before: np.ndarray,
    path: np.ndarray,
    slots: np.ndarray,
    gains: np.ndarray,
    step: float,
    most: float,
) -> tuple[np.ndarray, np.ndarray]:
    """In the best sums, the frame at hand counts in full however little the camera has moved."""
    sums, totals, decay = np.empty((len(slots), 2), np.float32), np.empty(len(slots), np.float32), DECAY**step
    for index, slot in enumerate(slots):
        gain = step * gains[index]
        best, best_pace = gain, 0.0
        for ridge, end in enumerate(ends):
            advance, pace = path[slot, POSITION] - path[min(end, len(path) - 1), POSITION], before[ridge, 1]
            if abs(advance) <= REACH:
                pace = pace or np.sign(advance)
                earned = min(gain, abs(advance) * gains[index])  # Nothing for a match that stays where it was.
                off = advance - pace * step if pace else step
                total = min(before[ridge, 0], most) * decay - _OFF_PACE * abs(off) + earned
                if total > best:
                    best, best_pace = total, pace + _ADAPTING * off * (pace != 0)
        sums[index, 0], sums[index, 1], totals[index] = best, best_pace, best + gains[index] - gain
    return sums, totals
