"""Every keyframe that the page can name, by row."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping
from itertools import groupby
from typing import NamedTuple

import numpy as np

from loopclosure.detector import LoopDetector
from loopclosure.errors import InputError
from loopclosure.features import Features
from loopclosure.report.records import ReportedKeyframe, ReportedPair, Spool, Thumbnail

_LATELY = 30
_UNKNOWN_POSE = np.full((4, 4), np.nan)


class RowPair(NamedTuple):
    """Two rows, and the run's record of them if it compared them."""

    query: int
    match: int | None
    record: ReportedPair | None = None


class KeyframeTable:
    """The run's own keyframes come first, in order, and then those of the earlier sessions that it met.

    `names` has each row's (session, id), and `poses` its body in the map, or NaN. `origins` numbers the coordinate
    frame of each earlier row's pose, and `origin` that of the run's own; they are equal once loops have joined them.
    """

    def __init__(
        self, own: list[ReportedKeyframe], spool: Spool, detector: LoopDetector, poses: Mapping[int, np.ndarray]
    ) -> None:
        self.own, self.spool, self.detector = own, spool, detector
        self.names = [(detector.session, keyframe.position) for keyframe in own]
        met = {pair.match for keyframe in own for pair in keyframe.pairs if pair.match[0] != detector.session}
        sessions = {session for session, _ in met}
        stored = detector.placements() if met else {}
        earlier = [name for name in stored if name[0] in sessions] + sorted(met - stored.keys())
        self.names += sorted(earlier, key=lambda name: name[0])
        self.rows = {name: row for row, name in enumerate(self.names)}
        placements = [stored.get(name) for name in self.names]
        known = [poses.get(one.position) for one in own] + [each and each.pose for each in placements[len(own) :]]
        self.poses = np.reshape([_UNKNOWN_POSE if pose is None else pose for pose in known], (-1, 4, 4))
        self.odometry = np.reshape([_UNKNOWN_POSE if one.odometry is None else one.odometry for one in own], (-1, 4, 4))
        self.origins = [each.origin if each else None for each in placements]
        own_origins = Counter((each or one).origin for one, each in zip(own, placements, strict=False))
        del own_origins[None]
        self.origin = max(own_origins, key=own_origins.__getitem__, default=None)

    def sessions(self) -> dict[int, range]:
        """Each session's rows."""
        groups = groupby(range(len(self.names)), lambda row: self.names[row][0])
        return {session: range((rows := list(group))[0], rows[-1] + 1) for session, group in groups}

    def frame(self, row: int) -> int:
        return self.names[row][1]

    def pairs(self, query: int) -> list[RowPair]:
        return [RowPair(query, self.rows.get(pair.match), pair) for pair in self.own[query].pairs]

    def loops(self) -> Iterator[tuple[int, int, ReportedPair]]:
        """The query's row, the match's row and the record of each loop."""
        for query, keyframe in enumerate(self.own):
            for loop in keyframe.loops:
                yield query, self.rows[loop.match], loop

    def is_lately(self, query: int, match: int) -> bool:
        """The surroundings of a few keyframes back are alike anyway, so a weak match there means little."""
        return 0 <= query - match <= _LATELY

    def thumbnail(self, row: int) -> Thumbnail | None:
        """A map holds no pictures, so earlier sessions have none."""
        keyframe = self.own[row] if row < len(self.own) else None
        if keyframe is None or keyframe.picture is None or keyframe.size is None:
            return None
        return Thumbnail(self.spool.get(keyframe.picture), keyframe.size)

    def features(self, row: int) -> Features | None:
        """None for a frame that was only localised, or that the map's cap has dropped since."""
        session, id = self.names[row]
        try:
            return self.detector.features(id, session)
        except InputError:
            return None
