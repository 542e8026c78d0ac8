"""Where a trajectory comes back to itself."""

import math

import numpy as np

from loopclosure.jit import inline, kernel

_RADIUS_PER_EXTENT, _RADIUS_LIMITS = 0.25, (0.5, 10)
_ANGLE = 45.0
_LEAVING = 2  # The camera has left a place beyond this many times its radius or angle, so jitter is no revisit.


class PoseReturns:
    """For poses at rising frame positions, where a place reaches `radius` metres and `angle` degrees.

    `returns_from[i]` is the first position at which being in pose i's place counts as a return: the camera has left
    it, and more than `gap` frames have passed. `earlier[i]` is the index of the nearest pose to which pose i returns,
    or -1. With `stored`, only so many poses, the first, can be returned to.
    """

    def __init__(
        self,
        positions: np.ndarray,
        poses: np.ndarray,
        radius: float | None = None,
        angle: float | None = None,
        gap: int = 0,
        stored: int | None = None,
    ) -> None:
        positions = np.array(positions, np.int64)
        points, rotations = np.array(poses[:, :3, 3], float), np.array(poses[:, :3, :3].reshape(-1, 9), float)
        self.radius = radius = radius or default_radius(points)
        self.angle = angle = angle or _ANGLE
        self.chord = _chord(angle)
        left = np.empty(len(poses), np.int64)
        turned = np.empty_like(left)
        _departures(points, _path(points), float(_LEAVING * radius), left)
        _departures(rotations, _path(rotations), _chord(_LEAVING * angle), turned)
        left = np.minimum(left, turned)
        self.returns_from = np.maximum(np.append(positions, np.iinfo(np.int64).max)[left], positions + gap + 1)
        self.earlier = np.full(len(poses), -1, np.int64)
        soonest = np.minimum.accumulate(self.returns_from[::-1])[::-1].copy()
        ends = np.searchsorted(soonest, positions, "right")  # No pose from there on has been left yet.
        ends = ends if stored is None else np.minimum(ends, stored)
        limits = float(radius), self.chord
        _returns(points, rotations, _path(points), positions, self.returns_from, ends, *limits, self.earlier)


def default_radius(points: np.ndarray) -> float:
    """It follows the size of the scene: a desk's places are smaller than a town's."""
    extent = np.linalg.norm(np.ptp(points, axis=0))
    return float(f"{np.clip(_RADIUS_PER_EXTENT * extent, *_RADIUS_LIMITS):.2g}")


def _chord(degrees: float) -> float:
    """The Euclidean distance between two rotation matrices that are so far apart."""
    return math.sqrt(8) * math.sin(math.radians(degrees) / 2) if degrees < 180 else 3.0


def _path(rows: np.ndarray) -> np.ndarray:
    return np.cumsum(np.linalg.norm(np.diff(rows, axis=0, prepend=rows[:1]), axis=1))


@inline
def _distance(rows: np.ndarray, first: int, second: int) -> float:
    squared = 0.0
    for column in range(rows.shape[1]):
        squared += (rows[first, column] - rows[second, column]) ** 2
    return math.sqrt(squared)


@inline
def _skip(path: np.ndarray, index: int, length: float) -> int:
    """A later index, but none beyond the first at which a distance can have changed by `length`."""
    reach, step = path[index] + length - 1e-9, 1
    while index + 2 * step < len(path) and path[index + 2 * step] < reach:
        step *= 2
    return index + step


@kernel
def _departures(rows: np.ndarray, path: np.ndarray, radius: float, left: np.ndarray) -> None:
    for start in range(len(rows)):
        later = start
        while later < len(rows):
            distance = _distance(rows, start, later)
            if distance > radius:
                break
            later = _skip(path, later, radius - distance)
        left[start] = later


@kernel
def _returns(
    points: np.ndarray,
    rotations: np.ndarray,
    path: np.ndarray,
    positions: np.ndarray,
    returns_from: np.ndarray,
    ends: np.ndarray,
    radius: float,
    chord: float,
    earlier: np.ndarray,
) -> None:
    for query in range(len(points)):
        nearest, match = radius, 0
        while match < ends[query]:
            distance = _distance(points, query, match)
            if (
                distance <= nearest
                and positions[query] >= returns_from[match]
                and _distance(rotations, query, match) <= chord
            ):
                nearest, earlier[query] = distance, match
            match = _skip(path, match, distance - nearest)
