"""A pose that changes over time."""

from bisect import bisect_left, bisect_right
from dataclasses import dataclass, field

import numpy as np

from loopclosure.camera.rigid import interpolate

# A stamp further back than this is a clock reset, not a late message.
LATEST_ARRIVAL_NS = 500_000_000


@dataclass
class _Stretch:
    """Poses in order of time, between two clock resets."""

    stamps: list[int] = field(default_factory=list)
    poses: list[np.ndarray] = field(default_factory=list)

    def covers(self, stamp_ns: int, margin_ns: int = 0) -> bool:
        return bool(self.stamps) and self.stamps[0] - margin_ns <= stamp_ns <= self.stamps[-1] + margin_ns

    def drop_first(self, count: int) -> None:
        del self.stamps[:count], self.poses[:count]


class PoseTrack:
    """Takes poses as they arrive, and is asked for them in about the same order.

    What lies behind the last answer is forgotten, so that after a clock reset an old pose cannot pass for a new one.
    """

    def __init__(self, tolerance_ns: int, gap_ns: int, capacity: int | None = 20_000) -> None:
        self._tolerance_ns, self._gap_ns, self._capacity = tolerance_ns, gap_ns, capacity
        self._stretches = [_Stretch()]
        self.latest: np.ndarray | None = None
        self._last_asked: int | None = None
        self._times_asked = 0

    def add(self, stamp_ns: int, pose: np.ndarray) -> None:
        stretch = self._stretches[-1]
        if stretch.stamps and stamp_ns < stretch.stamps[-1] - LATEST_ARRIVAL_NS:
            self._stretches.append(stretch := _Stretch())
        index = bisect_right(stretch.stamps, stamp_ns)
        stretch.stamps.insert(index, stamp_ns)
        stretch.poses.insert(index, pose)
        self.latest = pose
        if self._capacity:
            del self._stretches[:-2]
            if len(stretch.stamps) > self._capacity:
                stretch.drop_first(self._capacity // 2)

    def is_settled(self, stamp_ns: int) -> bool:
        """Whether later poses would not change the answer for this stamp."""
        return any(
            stretch.covers(stamp_ns) and self._index(stretch, stamp_ns) < len(stretch.stamps)
            for stretch in self._stretches
        )

    def _index(self, stretch: _Stretch, stamp_ns: int) -> int:
        """Where the stamp falls. Under a coarse clock, frames of one stamp take the poses of that stamp in turn."""
        return bisect_left(stretch.stamps, stamp_ns) + self._times_asked * (stamp_ns == self._last_asked)

    def take(self, stamp_ns: int) -> np.ndarray | None:
        """The interpolated pose; across a gap or beyond the ends, only one within the tolerance."""
        covering = (index for index, one in enumerate(self._stretches) if one.covers(stamp_ns, self._tolerance_ns))
        if (found := next(covering, None)) is None:
            return None
        del self._stretches[:found]
        stretch = self._stretches[0]
        stamps, poses = stretch.stamps, stretch.poses
        last_equal = max(bisect_left(stamps, stamp_ns), bisect_right(stamps, stamp_ns) - 1)
        after = min(self._index(stretch, stamp_ns), last_equal, len(stamps) - 1)
        self._times_asked = self._times_asked * (stamp_ns == self._last_asked) + 1
        self._last_asked = stamp_ns
        before = max(after - 1, 0)
        span = stamps[after] - stamps[before]
        pose: np.ndarray | None
        if stamps[before] < stamp_ns < stamps[after] and span <= self._gap_ns:
            pose = interpolate(poses[before], poses[after], (stamp_ns - stamps[before]) / span)
        else:
            nearest = min((after, before), key=lambda index: abs(stamps[index] - stamp_ns))
            pose = poses[nearest] if abs(stamps[nearest] - stamp_ns) <= self._tolerance_ns else None
        stretch.drop_first(max(bisect_right(stamps, stamp_ns - LATEST_ARRIVAL_NS) - 1, 0))
        return pose
