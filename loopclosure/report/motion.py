"""The trajectory: what the loops did to it, where it returns, and how it looks from above."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from loopclosure.report.table import KeyframeTable
from loopclosure.results import PoseKind
from loopclosure.truth.returns import PoseReturns, default_radius

_UNMOVED = 1e-3  # Metres.
_LEAST_LOOPS, _LEAST_RADIUS = 10, 1.0
_PLAN_UNITS = 100_000  # The plan's longer side, in the whole numbers that the page holds.


class CorrectionSummary(NamedTuple):
    """`shift` is how far the keyframe that moved most did so; None if the trajectory was not corrected."""

    headline: str
    detail: str
    shift: float | None = None


@dataclass(frozen=True)
class ReturnsByPose:
    """`rows` has the row that each of the run's keyframes returns to, or -1. `radius` is None without poses."""

    rows: np.ndarray
    radius: float | None = None
    angle: float | None = None


class RunMotion:
    """`odometry` is moved so that it starts where the poses in the map do, which an earlier session may decide."""

    def __init__(self, table: KeyframeTable) -> None:
        self._table = table
        self.unit = "map units" if table.detector.config.pose.monocular else "m"
        self._mapped, self._odometry = table.poses[: len(table.own)], table.odometry
        self._both = np.flatnonzero(_known(self._mapped) & _known(self._odometry))
        for first in self._both[:1]:
            self._odometry = self._mapped[first] @ np.linalg.inv(self._odometry[first]) @ self._odometry
        self._own = self._mapped if _known(self._mapped).any() else self._odometry
        is_in_the_map = self._own is self._mapped and table.origin is not None
        earlier = range(len(table.own), len(table.names))
        self._joined = [row for row in earlier if is_in_the_map and table.origins[row] == table.origin]
        self.correction = self._summary()

    def _summary(self) -> CorrectionSummary:
        table, loops = self._table, [loop for *_, loop in self._table.loops()]
        if table.detector.read_only:
            located = int(_known(self._mapped).sum())
            detail = "Localising corrects nothing."
            if not located and loops:
                detail += " A pose needs a calibration (`--camera`), and a map that was made with odometry."
            return CorrectionSummary(f"{located:,} of {len(table.own):,} keyframes have a pose in the map", detail)
        has_translation = any(loop.pose_kind in (PoseKind.METRIC, PoseKind.SIMILARITY) for loop in loops)
        remedy = "Depth (`--depth`) or stereo (`--right`)" if table.detector.rig else "A calibration (`--camera`)"
        rough = "" if has_translation else f" No loop has a translation. {remedy} would give a fine correction."
        shifts = np.linalg.norm(self._mapped[self._both, :3, 3] - self._odometry[self._both, :3, 3], axis=1)
        if shifts.max(initial=0) > _UNMOVED:
            path = np.linalg.norm(np.diff(self._mapped[self._both, :3, 3], axis=0), axis=1).sum()
            most, last, length = (f"{_figure(value)} {self.unit}" for value in (shifts.max(), shifts[-1], path))
            where = f"It moved most at frame {table.frame(self._both[shifts.argmax()])}"
            detail = f"{where}, and by {last} at the end of its {length}.{rough}"
            return CorrectionSummary(f"Corrected by up to {most}", detail, float(shifts.max()))
        if not _known(self._odometry).any():
            why = "There is no odometry to correct. Give it with `--odometry`."
        elif not len(self._both):
            why = "The run ended before the trajectory was optimised."
        elif not loops:
            why = "No loop was found."
        elif any(diagnosis.code == "odometry" for diagnosis in table.detector.diagnoses):
            why = "The odometry disagrees with the images, as the note above says."
        else:
            why = f"The loops moved no keyframe by as much as a millimetre.{rough}"
        if self._joined:
            why += f" As a whole, it is placed in the frame of session {table.names[self._joined[0]][0]}."
        return CorrectionSummary("Trajectory not corrected", why)

    def returns(self) -> ReturnsByPose:
        count = len(self._own)
        rows = np.concatenate([np.array(self._joined, int), np.arange(count)])
        poses = np.concatenate([self._table.poses[self._joined], self._own])
        rows, poses = rows[_known(poses)], poses[_known(poses)]
        returns_to, is_own = np.full(count, -1), rows < count
        stored = int((~is_own).sum()) if self._table.detector.read_only else len(rows)
        if not is_own.any() or not stored:
            return ReturnsByPose(returns_to)
        found = PoseReturns(np.arange(len(rows)), poses, self._radius(rows, poses), stored=stored)
        returns_to[rows[is_own]] = np.where(found.earlier < 0, -1, rows[found.earlier])[is_own]
        return ReturnsByPose(returns_to, found.radius, found.angle)

    def _radius(self, rows: np.ndarray, poses: np.ndarray) -> float:
        """How far a place reaches. A large building's rooms are small, which only the run's own loops can tell."""
        points = dict(zip(rows.tolist(), poses[:, :3, 3].tolist(), strict=True))
        ends = [(query, match) for query, match, _ in self._table.loops() if query in points and match in points]
        radius = default_radius(poses[:, :3, 3])
        if len(ends) < _LEAST_LOOPS:
            return radius
        reach = np.percentile([math.dist(points[query], points[match]) for query, match in ends], 90)
        return min(float(f"{max(2 * reach, _LEAST_RADIUS):.2g}"), radius)

    def plan(self) -> dict[str, Any] | None:
        """Every row seen along the axis on which there is least motion, as whole numbers with y pointing down."""
        table, count = self._table, len(self._own)
        points = np.concatenate([self._own, table.poses[count:]])[:, :3, 3]
        if not np.isfinite(points).any():
            return None
        kept = np.delete([0, 1, 2], 2 - (np.nanmax(points, axis=0) - np.nanmin(points, axis=0))[::-1].argmin())
        points = points[:, kept] * [1, -1]
        apart = self._set_apart(points)
        before = self._odometry[:, kept, 3] * [1, -1] if self.correction.shift else points[:0]
        every = np.concatenate([points, before])
        low, high = np.nanmin(every, axis=0), np.nanmax(every, axis=0)
        step = max((high - low).max(), 1.0e-2) / _PLAN_UNITS
        name = "Corrected" if self.correction.shift else "Odometry"
        return {
            "name": "Localised" if table.detector.read_only and self._own is self._mapped else name,
            "points": _whole((points - low) / step),
            "odometry": _whole((before - low) / step),
            "size": ((high - low) / step).tolist(),
            "step": step,
            "unit": self.unit,
            "axes": ["xyz"[axis] for axis in kept],
            "apart": apart,
        }

    def _set_apart(self, points: np.ndarray) -> list[int]:
        """Put what is in another coordinate frame beside the rest, and name the sessions that this concerns."""
        table, joined = self._table, set(self._joined)
        is_placed = np.isfinite(points[:, 0])
        groups: dict[int | None, list[int]] = {}
        for row in range(len(self._own), len(points)):
            if is_placed[row] and row not in joined:
                groups.setdefault(table.origins[row], []).append(row)
                is_placed[row] = False
        moved = set()
        for rows in groups.values():
            if is_placed.any():
                placed = points[is_placed]
                margin = 0.15 * np.ptp(placed, axis=0).max()
                points[rows] += (placed[:, 0].max() + margin, placed[:, 1].min()) - points[rows].min(axis=0)
                moved |= {table.names[row][0] for row in rows}
            is_placed[rows] = True
        return sorted(moved)


def _known(poses: np.ndarray) -> np.ndarray:
    return np.isfinite(poses[:, 0, 3])


def _whole(points: np.ndarray) -> list[list[int] | None]:
    return [[round(x), round(y)] if x == x else None for x, y in points.tolist()]


def _figure(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.1f}" if value >= 1 else f"{value:.2g}"
