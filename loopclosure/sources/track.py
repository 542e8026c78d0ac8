"""A pose that changes over time."""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from dataclasses import dataclass, field

import numpy as np

from loopclosure.camera.rigid import interpolate

# A stamp further back than this is a clock reset, not a late message.
LATEST_ARRIVAL_NS = 500_000_000


@dataclass
class _ClockSpan:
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
        self._spans = [_ClockSpan()]
        self.latest: np.ndarray | None = None
        self._last_asked: int | None = None
        self._times_asked = 0

    def add(self, stamp_ns: int, pose: np.ndarray) -> None:
        span = self._spans[-1]
        if span.stamps and stamp_ns < span.stamps[-1] - LATEST_ARRIVAL_NS:
            self._spans.append(span := _ClockSpan())
        index = bisect_right(span.stamps, stamp_ns)
        span.stamps.insert(index, stamp_ns)
        span.poses.insert(index, pose)
        self.latest = pose
        if self._capacity:
            del self._spans[:-2]
            if len(span.stamps) > self._capacity:
                span.drop_first(self._capacity // 2)

    def is_settled(self, stamp_ns: int) -> bool:
        """Whether later poses would not change the answer for this stamp."""
        return any(span.covers(stamp_ns) and self._index(span, stamp_ns) < len(span.stamps) for span in self._spans)

    def _index(self, span: _ClockSpan, stamp_ns: int) -> int:
        """Where the stamp falls. Under a coarse clock, frames of one stamp take the poses of that stamp in turn."""
        return bisect_left(span.stamps, stamp_ns) + self._times_asked * (stamp_ns == self._last_asked)

    def take(self, stamp_ns: int) -> np.ndarray | None:
        """The interpolated pose; across a gap or beyond the ends, only one within the tolerance."""
        covering = (index for index, one in enumerate(self._spans) if one.covers(stamp_ns, self._tolerance_ns))
        if (found := next(covering, None)) is None:
            return None
        del self._spans[:found]
        span = self._spans[0]
        stamps, poses = span.stamps, span.poses
        last_equal = max(bisect_left(stamps, stamp_ns), bisect_right(stamps, stamp_ns) - 1)
        after = min(self._index(span, stamp_ns), last_equal, len(stamps) - 1)
        self._times_asked = self._times_asked * (stamp_ns == self._last_asked) + 1
        self._last_asked = stamp_ns
        before = max(after - 1, 0)
        gap = stamps[after] - stamps[before]
        pose: np.ndarray | None
        if stamps[before] < stamp_ns < stamps[after] and gap <= self._gap_ns:
            pose = interpolate(poses[before], poses[after], (stamp_ns - stamps[before]) / gap)
        else:
            nearest = min((after, before), key=lambda index: abs(stamps[index] - stamp_ns))
            pose = poses[nearest] if abs(stamps[nearest] - stamp_ns) <= self._tolerance_ns else None
        span.drop_first(max(bisect_right(stamps, stamp_ns - LATEST_ARRIVAL_NS) - 1, 0))
        return pose


class EdgeTrack(PoseTrack):
    """A transform on /tf. It may be the odometry, a joint, or a fixed mount that is only repeated now and then."""

    def __init__(self, tolerance_ns: int, gap_ns: int) -> None:
        super().__init__(tolerance_ns, gap_ns)
        self.has_moved = self._is_slow = self._rests = False
        self.count = 0
        self._newest_ns: int | None = None

    def add(self, stamp_ns: int, pose: np.ndarray) -> None:
        self._rests = self.latest is None or np.array_equal(pose, self.latest)
        self.has_moved = self.has_moved or not self._rests
        self._is_slow = self._is_slow or self._is_long_after(stamp_ns)
        self.count, self._newest_ns = self.count + 1, stamp_ns
        super().add(stamp_ns, pose)

    def _is_long_after(self, stamp_ns: int) -> bool:
        return self._newest_ns is not None and stamp_ns - self._newest_ns > LATEST_ARRIVAL_NS

    def is_fixed(self, stamp_ns: int) -> bool:
        """Whether it has never moved, and comes too seldom to be waited for."""
        return not self.has_moved and (self._is_slow or self._is_long_after(stamp_ns))

    def pose_at(self, stamp_ns: int | None) -> np.ndarray | None:
        """For a part of the robot, which stays where it came to rest. Without a time, the latest."""
        if stamp_ns is None or not self.has_moved:
            return self.latest
        pose = self.take(stamp_ns)
        return self.latest if pose is None and self._rests else pose

    def rewound(self) -> EdgeTrack:
        """With no history, but with what that has shown."""
        track = EdgeTrack(self._tolerance_ns, self._gap_ns)
        track.has_moved, track._is_slow, track.count, track.latest = (
            self.has_moved,
            self._is_slow,
            self.count,
            self.latest,
        )
        return track
