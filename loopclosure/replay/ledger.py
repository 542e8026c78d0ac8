"""The rows of `loops.csv`, `keyframes.csv` and `places.csv`."""

from __future__ import annotations

import json
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from loopclosure.camera.rigid import quaternion_of
from loopclosure.results import Check, Loop, Place, Reason, Result
from loopclosure.tables import write_csv

_POSE = ("tx", "ty", "tz", "qx", "qy", "qz", "qw")


class _Pair(NamedTuple):
    """The columns that both files share, without the arrays of a `Loop`."""

    query: int
    match: int | None
    match_session: int | None
    query_stamp_ns: int | None
    match_stamp_ns: int | None
    score: float
    inliers: int
    pose_kind: str | None = None
    pose: tuple[float | None, ...] = (None,) * len(_POSE)
    scale: float | None = None
    confirmed_by: str | None = None
    probability: float | None = None
    pose_checks: str | None = None

    def cells(self) -> list[object]:
        return [*self[:8], *self.pose, *self[9:]]


_PAIR_COLUMNS = (*_Pair._fields[:8], *_POSE, *_Pair._fields[9:])


@dataclass(slots=True)
class _KeyframeRow:
    pair: _Pair
    reason: Reason
    similarity: float | None
    checks: str | None
    name: str
    place: Place | None
    map_pose: tuple[float | None, ...]


class Ledger:
    """Keeps each keyframe's row until the end, since a later keyframe may decide it."""

    def __init__(self, localize: bool) -> None:
        self._localize = localize
        self.keyframes: dict[int, _KeyframeRow] = {}
        self.loops: list[_Pair] = []
        self.stage_seconds: Counter[str] = Counter()

    def add(self, result: Result, name: str) -> None:
        assert result.id is not None
        pair, similarity, checks = _Pair(result.id, None, None, result.stamp_ns, None, 0.0, 0), None, None
        for best in result.candidates[:1]:
            match = best.match_id, best.match_session, result.stamp_ns, best.match_stamp_ns
            pair = _Pair(result.id, *match, best.score, best.inliers, probability=best.probability)
            similarity = best.similarity
            checks = _checks_cell(best.checks)
        map_pose = _pose_cells(result.pose) if self._localize else ()
        self.keyframes[result.id] = _KeyframeRow(pair, result.reason, similarity, checks, name, result.place, map_pose)
        self.stage_seconds.update(result.seconds)
        self.add_loops(result.loops)

    def add_loops(self, loops: Iterable[Loop]) -> None:
        for loop in loops:
            pair = _Pair(
                loop.query_id,
                loop.match_id,
                loop.match_session,
                loop.query_stamp_ns,
                loop.match_stamp_ns,
                loop.score,
                len(loop.inliers),
                loop.pose_kind,
                _pose_cells(loop.pose),
                loop.scale,
                loop.confirmed_by,
                loop.probability,
                _checks_cell(loop.checks) if loop.checks else None,
            )
            self.loops.append(pair)
            keyframe = self.keyframes[loop.query_id]
            if keyframe.pair.confirmed_by is None or pair.score > keyframe.pair.score:
                if (keyframe.pair.match, keyframe.pair.match_session) != (pair.match, pair.match_session):
                    keyframe.similarity = keyframe.checks = None
                keyframe.pair, keyframe.reason = pair, Reason.ACCEPTED

    def settle(self, places: Mapping[Place, Sequence[int]]) -> None:
        """The run is over: what is still held is unconfirmed, and these are the final places."""
        for keyframe in self.keyframes.values():
            if keyframe.reason == Reason.HELD:
                keyframe.reason = Reason.UNCONFIRMED
        for place, positions in places.items():
            for position in positions:
                self.keyframes[position].place = place

    def places(self) -> dict[Place, list[int]]:
        """The positions of each place's keyframes, in order of first visit."""
        members: dict[Place, list[int]] = {}
        for position, keyframe in self.keyframes.items():
            if keyframe.place and keyframe.place.id is not None:
                members.setdefault(keyframe.place, []).append(position)
        return members

    def write_loops(self, path: Path) -> None:
        ordered = sorted(self.loops, key=lambda pair: (pair.query, -pair.score))
        write_csv(path, _PAIR_COLUMNS, (pair.cells() for pair in ordered))

    def write_keyframes(self, path: Path) -> None:
        has_places = any(keyframe.place for keyframe in self.keyframes.values())
        header = [*_PAIR_COLUMNS, "accepted", "reason", "similarity", "name"]
        header += ["map_" + name for name in _POSE] * self._localize + ["place", "label"] * has_places + ["checks"]

        def cells(one: _KeyframeRow) -> list[object]:
            outcome = int(one.reason == Reason.ACCEPTED), one.reason, one.similarity, one.name
            place = [one.place.id, one.place.text] if one.place else [None, None] * has_places
            return [*one.pair.cells(), *outcome, *one.map_pose, *place, one.checks]

        write_csv(path, header, map(cells, self.keyframes.values()))

    def write_places(self, path: Path) -> None:
        rows = (
            (place.id, place.label, place.probability, place.name, len(positions), positions[0], positions[-1])
            for place, positions in self.places().items()
        )
        write_csv(path, ("place", "label", "probability", "name", "keyframes", "first", "last"), rows)


def _checks_cell(checks: Iterable[Check]) -> str:
    return json.dumps([[stage, _rounded(value), _rounded(threshold)] for stage, value, threshold in checks])


def _rounded(value: float | None) -> float | None:
    return None if value is None else round(float(value), 4)


def _pose_cells(pose: np.ndarray | None) -> tuple[float | None, ...]:
    return (None,) * len(_POSE) if pose is None else (*pose[:3, 3].tolist(), *quaternion_of(pose).tolist())
