"""Ground truth in any of its usual forms, as one rule that labels pairs of frames."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from loopclosure.config.recording import QuaternionOrder
from loopclosure.errors import InputError
from loopclosure.evaluation import truth_files
from loopclosure.evaluation.detections import Detections
from loopclosure.evaluation.poses import camera_poses
from loopclosure.truth import Label, Truth

_MARGIN = 3  # Pairs within this many radii may well share a view.


@dataclass(frozen=True)
class Tolerance:
    """`frames` widens listed pairs; `radius` (metres) and `angle` (degrees) bound a place on a trajectory.

    Pairs at most `gap` frames apart are recent.
    """

    frames: int = 0
    radius: float | None = None
    angle: float | None = None
    gap: int = 0


@dataclass(frozen=True, eq=False)
class GroundTruth:
    """`loop[frame]` is true for a revisit, `label(queries, matches)` gives `Label`s, and `rule` says how, in words."""

    loop: np.ndarray
    label: Callable[[np.ndarray, np.ndarray], np.ndarray] = field(repr=False)
    rule: str
    poses: np.ndarray | None = None
    is_per_frame: bool = True  # The file has a row for each frame, and so states their number.
    frame: str | None = None  # Whose poses a trajectory was taken for, where there was a choice.


def load_truth(
    path: Path,
    found: Detections | None = None,
    tolerance: Tolerance | None = None,
    one_based: bool = False,
    order: QuaternionOrder | None = None,
    mount: np.ndarray | None = None,
) -> GroundTruth:
    """Read labels, a pair list, a matrix or a trajectory. `found` gives the stamps to look up in a trajectory.

    With the camera's `mount` on a body, a trajectory is taken for the body's or the camera's, whichever fits `found`.
    """
    given, found = tolerance or Tolerance(), found or Detections([], [], [], [])
    content = truth_files.read_truth(Path(path), one_based, order)
    if isinstance(content, Truth):
        if given != Tolerance():
            raise InputError(f"{path} labels every pair itself, so no tolerance applies to it")
        return from_labels(content)
    if isinstance(content, truth_files.Pairs):
        if given.radius or given.angle:
            raise InputError(f"{path} lists pairs, so its tolerance is in frames, not a radius or an angle")
        return from_pairs(content, given, max([*found.query, *found.match, *found.keyframes, -1]) + 1)
    if given.frames or one_based:
        raise InputError(f"{path} is a trajectory, so its tolerance is a radius and an angle, not frames")
    poses, frame = camera_poses(found, truth_files.poses_of_frames(content, found.keyframes), mount)
    return replace(from_poses(poses, given), frame=frame)


def from_labels(truth: Truth) -> GroundTruth:
    return GroundTruth(truth.loop, lambda query, match: truth.label[query, match], "the file's own label for each pair")


def from_pairs(pairs: truth_files.Pairs, tolerance: Tolerance, frames_run: int) -> GroundTruth:
    count = pairs.frames or max(frames_run, int(pairs.same.max(initial=-1)) + 1)

    def codes(first: np.ndarray, second: np.ndarray) -> np.ndarray:
        return np.maximum(first, second) * count + np.minimum(first, second)

    same, doubtful = np.unique(codes(*pairs.same.T)), np.unique(codes(*pairs.doubtful.T))
    later, earlier = np.divmod(same, count)
    # Some matrices mark the band along the diagonal: the pairs that reach it without a break.
    behind = np.searchsorted(same, later * (count + 1)) - np.arange(len(same))
    unbroken = later - earlier == behind
    band, revisits = same[unbroken], same[~unbroken & (later - earlier > tolerance.gap)]

    def label(query: np.ndarray, match: np.ndarray) -> np.ndarray:
        code, row = codes(query, match), np.maximum(query, match) * count
        low, high = np.maximum(code - tolerance.frames, row), np.minimum(code + tolerance.frames, row + count - 1)
        right = np.searchsorted(revisits, high, "right") > np.searchsorted(revisits, low)
        recent = (np.abs(query - match) <= tolerance.gap) | np.isin(code, band)
        return np.select([recent, right, np.isin(code, doubtful)], [Label.RECENT, Label.RIGHT, Label.UNSCORED])

    loop = np.zeros(count, bool)
    loop[revisits // count] = True
    near = f"within {tolerance.frames} frames of" if tolerance.frames else "exactly"
    return GroundTruth(
        loop, label, f"right if the match is {near} {pairs.meaning}{_recent(tolerance)}", None, pairs.frames > 0
    )


def from_poses(poses: np.ndarray, tolerance: Tolerance) -> GroundTruth:
    """`poses` has a 4x4 matrix for each frame, of NaN where the truth is unknown."""
    from loopclosure.truth.returns import PoseReturns

    known = np.flatnonzero(np.isfinite(poses).all(axis=(1, 2)))
    revisits = PoseReturns(known, poses[known], tolerance.radius, tolerance.angle, tolerance.gap)
    radius, angle = revisits.radius, revisits.angle
    loop, returns_from = np.zeros(len(poses), bool), np.zeros(len(poses), np.int64)
    loop[known], returns_from[known] = revisits.earlier >= 0, revisits.returns_from

    def label(query: np.ndarray, match: np.ndarray) -> np.ndarray:
        distance = np.linalg.norm(poses[query, :3, 3] - poses[match, :3, 3], axis=1)
        chord = np.linalg.norm(poses[query, :3, :3] - poses[match, :3, :3], axis=(1, 2))
        recent = np.maximum(query, match) < returns_from[np.minimum(query, match)]
        right = (distance <= radius) & (chord <= revisits.chord)
        return np.select(
            [np.isnan(distance), recent, right, distance <= _MARGIN * radius],
            [Label.UNSCORED, Label.RECENT, Label.RIGHT, Label.UNSCORED],
        )

    rule = (
        f"right within {radius:g} m and {angle:g} degrees once the camera has left; false beyond {_MARGIN * radius:g} m"
    )
    return GroundTruth(loop, label, rule + _recent(tolerance), poses, len(known) == len(poses))


def _recent(tolerance: Tolerance) -> str:
    return f"; recent within {tolerance.gap} frames" if tolerance.gap else ""
