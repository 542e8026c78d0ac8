"""Where a trajectory comes back to itself."""

import math

import numpy as np

from loopclosure.jit import kernel

_RADIUS_PER_EXTENT, _RADIUS_LIMITS = 0.25, (0.5, 10)
_ANGLE = 45.0
_LEAVING = 2  # The camera has left a place beyond this many times its radius or angle, so jitter is no revisit.


class Revisits:
    """For poses at rising frame positions, where a place reaches `radius` metres and `angle` degrees.

    The default radius follows the size of the scene: a desk's places are smaller than a town's.
    `returns_from[i]` is the first position at which being in pose i's place counts as a return: the camera has left
    it, and more than `gap` frames have passed. `earlier[i]` is the index of the nearest pose to which pose i returns,
    or -1.
    """

    def __init__(
        self,
        positions: np.ndarray,
        poses: np.ndarray,
        radius: float | None = None,
        angle: float | None = None,
        gap: int = 0,
    ) -> None:
        positions = np.array(positions, np.int64)
        points, rotations = np.array(poses[:, :3, 3], float), np.array(poses[:, :3, :3].reshape(-1, 9), float)
        path = np.cumsum(np.linalg.norm(np.diff(points, axis=0, prepend=points[:1]), axis=1))
        extent = np.linalg.norm(np.ptp(points, axis=0))
        self.radius = radius = radius or float(f"{np.clip(_RADIUS_PER_EXTENT * extent, *_RADIUS_LIMITS):.2g}")
        self.angle = angle = angle or _ANGLE
        self.least_trace = _trace_at(angle)
        left = np.empty(len(poses), np.int64)
        _departures(points, rotations, float(_LEAVING * radius), _trace_at(_LEAVING * angle), left)
        self.returns_from = np.maximum(np.append(positions, np.iinfo(np.int64).max)[left], positions + gap + 1)
        self.earlier = np.full(len(poses), -1, np.int64)
        _returns(points, rotations, path, positions, self.returns_from, float(radius), self.least_trace, self.earlier)


def _trace_at(degrees: float) -> float:
    """The trace of a rotation by that angle. It falls as the angle grows."""
    return 1 + 2 * math.cos(math.radians(degrees)) if degrees < 180 else -2.0


@kernel
def _compare(points: np.ndarray, rotations: np.ndarray, first: int, second: int) -> tuple[float, float]:
    squared = trace = 0.0
    for axis in range(3):
        squared += (points[first, axis] - points[second, axis]) ** 2
    for entry in range(9):
        trace += rotations[first, entry] * rotations[second, entry]
    return math.sqrt(squared), trace


@kernel
def _departures(points: np.ndarray, rotations: np.ndarray, radius: float, least_trace: float, left: np.ndarray) -> None:
    for start in range(len(points)):
        left[start] = len(points)
        for later in range(start + 1, len(points)):
            distance, trace = _compare(points, rotations, start, later)
            if distance > radius or trace < least_trace:
                left[start] = later
                break


@kernel
def _returns(
    points: np.ndarray,
    rotations: np.ndarray,
    path: np.ndarray,
    positions: np.ndarray,
    returns_from: np.ndarray,
    radius: float,
    least_trace: float,
    earlier: np.ndarray,
) -> None:
    for query in range(len(points)):
        nearest, match = radius, 0
        while match < query:
            distance, trace = _compare(points, rotations, query, match)
            if distance <= nearest and trace >= least_trace and positions[query] >= returns_from[match]:
                nearest, earlier[query] = distance, match
            # No pose can be nearer until the path has covered the difference.
            match = max(match + 1, np.searchsorted(path, path[match] + distance - nearest - 1e-9))
