"""Collects results while a run goes on."""

from __future__ import annotations

from array import array
from collections import defaultdict
from collections.abc import Iterable, Mapping
from pathlib import Path

import numpy as np

from loopclosure.detector import LoopDetector
from loopclosure.report.page import write_page
from loopclosure.report.records import PackedChecks, ReportedKeyframe, ReportedPair, RunFacts, Spool, Thumbnail
from loopclosure.report.table import KeyframeTable
from loopclosure.results import Candidate, Loop, Place, PoseKind, Reason, Result

_CANDIDATES = 3


class RunReport:
    """Give it every keyframe's result, in order, then `write` it. Its temporary file goes into `folder`."""

    thumbnail = staticmethod(Thumbnail.of)

    def __init__(self, folder: Path | None = None) -> None:
        self._spool = Spool(folder)
        self._keyframes: dict[int, ReportedKeyframe] = {}
        self._seconds: dict[str, array[float]] = defaultdict(lambda: array("f"))

    def __enter__(self) -> RunReport:
        return self

    def __exit__(self, *_: object) -> None:
        self._spool.close()

    def add(
        self, result: Result, thumbnail: Thumbnail | None = None, odometry: np.ndarray | None = None, name: str = ""
    ) -> None:
        assert result.id is not None
        self._keyframes[result.id] = ReportedKeyframe(
            result.id,
            name,
            result.stamp_ns,
            _unless_confirmed(result.reason),
            _pairs_of(result.candidates),
            None if odometry is None else np.array(odometry),
            result.origin,
            self._spool.put(thumbnail.jpeg) if thumbnail else None,
            thumbnail.size if thumbnail else None,
        )
        for stage, seconds in result.seconds.items():
            self._seconds[stage].append(seconds)
        self.add_loops(result.loops)

    def add_loops(self, loops: Iterable[Loop]) -> None:
        for loop in loops:
            keyframe, match = self._keyframes[loop.query_id], (loop.match_session, loop.match_id)
            earlier = next((pair.checks.unpacked() for pair in keyframe.pairs if pair.match == match), [])
            checks = PackedChecks.of(list({check.stage: check for check in (*earlier, *loop.checks)}.values()))
            is_metric = loop.pose_kind == PoseKind.METRIC
            metres = float(np.linalg.norm(loop.pose[:3, 3])) if is_metric and loop.pose is not None else None
            figures = loop.score, len(loop.inliers), loop.probability, checks
            pair = ReportedPair(match, Reason.ACCEPTED, *figures, loop.confirmed_by, loop.pose_kind, metres)
            # Only the first camera has a picture.
            has_points = len(loop.inliers) > 0 and loop.query_camera == loop.match_camera == 0
            if has_points and loop.query_points is not None and loop.match_points is not None:
                pair = pair._replace(lines=self._spool.put_lines(loop.query_points, loop.match_points))
            others = [other for other in keyframe.pairs if not other.is_loop and other.match != match]
            keyframe.pairs = sorted([*keyframe.loops, pair], key=lambda pair: -pair.score) + others
            keyframe.reason = Reason.ACCEPTED

    def write(
        self,
        path: Path,
        detector: LoopDetector,
        facts: RunFacts | None = None,
        poses: Mapping[int, np.ndarray] | None = None,
        places: Mapping[int, Place] | None = None,
    ) -> None:
        """`poses` are in the map, as optimised or localised. They and `places` are by frame position."""
        table = KeyframeTable(list(self._keyframes.values()), self._spool, detector, poses or {})
        write_page(path, table, facts or RunFacts(), places or {}, self._seconds)


def _pairs_of(candidates: Iterable[Candidate]) -> list[ReportedPair]:
    """Checks take most of the page, so only those of the best candidate and the best possible loop are kept."""
    pairs: list[ReportedPair] = []
    for candidate, _ in zip(candidates, range(_CANDIDATES), strict=False):
        checks = candidate.checks if all(pair.reason == Reason.RECENT for pair in pairs) else ()
        figures = candidate.score, candidate.inliers, candidate.probability, PackedChecks.of(checks)
        match = candidate.match_session, candidate.match_id
        pairs.append(ReportedPair(match, _unless_confirmed(candidate.reason), *figures))
    return pairs


def _unless_confirmed(reason: Reason) -> Reason:
    """What stands at the end of the run, unless a loop comes for it."""
    return Reason.UNCONFIRMED if reason in (Reason.HELD, Reason.ACCEPTED) else reason
