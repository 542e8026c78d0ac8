"""The frames that a frontend names by their stamps."""

from collections import deque
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from loopclosure.sources.frame import Loader, Packet

ROUNDING_NS = 1000  # Of a stamp that has been seconds in a double.


class NamedStamp(NamedTuple):
    """A frontend's stamp, and what it adds to that frame."""

    stamp_ns: int
    odometry: np.ndarray | None = None
    landmarks: Loader | None = None


class NamedFrames:
    """Joins a frontend's stamps to frames, whichever comes first."""

    def __init__(self, tolerance_ns: int, history: int) -> None:
        self._tolerance_ns = max(tolerance_ns, ROUNDING_NS)
        self._frames: deque[Packet] = deque(maxlen=history)
        self._names: deque[NamedStamp] = deque(maxlen=history)
        self._taken: deque[int] = deque(maxlen=history)
        self.named = self.matched = 0

    @property
    def unmatched(self) -> int:
        return self.named - self.matched - len(self._names)

    def push(self, item: Packet | NamedStamp) -> list[Packet]:
        """Take a frame or a stamp. The frames that are now named carry the frontend's stamp."""
        if isinstance(item, Packet):
            self._frames.append(item)
        else:
            self._names.append(item)
            self.named += 1
        # A name waits until the frames have caught up, since the next one may be nearer.
        return self._join(self._frames[-1].stamp_ns or 0) if self._frames else []

    def flush(self) -> list[Packet]:
        """No frame will follow, so the waiting names take the nearest that there is."""
        return self._join(max((name.stamp_ns for name in self._names), default=0)) if self._frames else []

    def _join(self, until_ns: int) -> list[Packet]:
        found = []
        for _ in range(len(self._names)):
            name = self._names.popleft()
            if name.stamp_ns > until_ns + ROUNDING_NS:
                self._names.append(name)
                continue
            offsets = [abs((frame.stamp_ns or 0) - name.stamp_ns) for frame in self._frames]
            # After a clock reset, the newest frame of a stamp is the one that is meant.
            frame = self._frames[-1 - offsets[::-1].index(min(offsets))]
            if min(offsets) <= self._tolerance_ns and frame.position not in self._taken:
                self._taken.append(frame.position)
                found.append(replace(frame, **{key: one for key, one in name._asdict().items() if one is not None}))
        self.matched += len(found)
        return found
