"""Collects results while a run goes on."""

from __future__ import annotations

from array import array
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from loopclosure.report.records import Closure, Keyframe, Spool, Thumbnail
from loopclosure.results import Loop, PoseKind, Reason, Result

if TYPE_CHECKING:
    from loopclosure.detector import LoopDetector


class RunReport:
    """Give it every keyframe's result, in order, then `write` it. Its temporary file goes into `folder`."""

    thumbnail = staticmethod(Thumbnail.of)

    def __init__(self, folder: Path | None = None) -> None:
        self.spool = Spool(folder)
        self.keyframes: dict[int, Keyframe] = {}
        self.closures: list[Closure] = []
        self.seconds: dict[str, array[float]] = defaultdict(lambda: array("f"))

    def __enter__(self) -> RunReport:
        return self

    def __exit__(self, *_: object) -> None:
        self.spool.close()

    def add(
        self, result: Result, thumbnail: Thumbnail | None = None, odometry: np.ndarray | None = None, name: str = ""
    ) -> None:
        assert result.id is not None
        self.keyframes[result.id] = Keyframe(
            result.id,
            name,
            result.reason,
            result.candidates[0] if result.candidates else None,
            None if odometry is None else np.array(odometry),
            self.spool.put(thumbnail.jpeg) if thumbnail else None,
            thumbnail.size if thumbnail else None,
        )
        for stage, seconds in result.seconds.items():
            self.seconds[stage].append(seconds)
        self.add_loops(result.loops)

    def add_loops(self, loops: Iterable[Loop]) -> None:
        for loop in loops:
            self.keyframes[loop.query_id].reason = Reason.ACCEPTED
            points = [ends for ends in (loop.query_points, loop.match_points) if ends is not None]
            metric = loop.pose is not None and loop.pose_kind == PoseKind.METRIC
            self.closures.append(
                Closure(
                    loop.query_id,
                    loop.match_id,
                    loop.match_session,
                    loop.score,
                    len(loop.inliers),
                    loop.pose_kind,
                    float(np.linalg.norm(loop.pose[:3, 3])) if metric and loop.pose is not None else None,
                    loop.confirmed_by == "learned",
                    self.spool.put(np.hstack(points).astype(np.float32).tobytes() if points else b""),
                )
            )

    def write(
        self,
        path: Path,
        detector: LoopDetector,
        facts: Mapping[str, object] | None = None,
        notes: Sequence[str] = (),
        corrected: Mapping[int, np.ndarray] | None = None,
        places: Mapping[int, tuple[int | None, str]] | None = None,
    ) -> None:
        """`corrected` has poses in the map, and `places` each place's id and label, both by frame position."""
        from loopclosure.report.page import write_page

        for keyframe in self.keyframes.values():
            if keyframe.reason == Reason.HELD:  # The run is over, and nothing confirmed it.
                keyframe.reason = Reason.UNCONFIRMED
        write_page(path, self, detector, facts or {}, notes, corrected or {}, places or {})
