"""Placing odometry in the map without optimising. Poses here may carry a scale."""

from __future__ import annotations

from collections import defaultdict, deque
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from loopclosure.camera.pose_algebra import scaled
from loopclosure.camera.rigid import inverse
from loopclosure.graph.odometry import motions
from loopclosure.results import PoseKind
from loopclosure.store import Keyframe, Link, Odometry


class Placement(NamedTuple):
    """A pose, and the number of the frame that it is in."""

    pose: np.ndarray
    origin: int


class Anchor(NamedTuple):
    """Where one segment's odometry frame lies in the map."""

    segment: int
    correction: np.ndarray
    origin: int

    @classmethod
    def at(cls, reading: Odometry, placement: Placement) -> Anchor:
        return cls(reading.segment, placement.pose @ inverse(reading.pose), placement.origin)

    def place(self, reading: Odometry) -> Placement:
        return Placement(self.correction @ reading.pose, self.origin)


def placed_by(link: Link, match: Keyframe) -> Placement | None:
    """Where a loop puts its query."""
    if link.pose is None or match.pose is None or match.origin is None:
        return None
    return Placement(match.pose @ scaled(link.pose, link.scale), match.origin)


def bridges(keyframes: Sequence[Keyframe]) -> list[Link]:
    """The steps that the images measured across breaks in the odometry. They can be wrong, as a loop can."""
    keys = {keyframe.key for keyframe in keyframes}
    return [
        Link(keyframe.key, earlier, 0.0, 0, "bridge", PoseKind.METRIC, bridge.pose, bridge.covariance)
        for keyframe in keyframes
        if keyframe.odometry and (bridge := keyframe.odometry.bridge)
        if (earlier := keyframe.key - bridge.keys_back) in keys
    ]


def joined(keyframes: Sequence[Keyframe], links: Sequence[Link]) -> dict[int, Placement]:
    """The stored poses, with each frame moved as a whole into the oldest that odometry and loops lead to."""
    placed = {
        keyframe.key: Placement(keyframe.pose, keyframe.origin)
        for keyframe in keyframes
        if keyframe.pose is not None and keyframe.origin is not None
    }
    origins = sorted({placement.origin for placement in placed.values()})
    if len(origins) < 2:
        return placed
    strongest_first = sorted(links, key=lambda link: -link.inliers)
    edges = [(motion.earlier, motion.later, motion.pose) for motion in motions(keyframes)]
    edges += [
        (link.match, link.query, scaled(link.pose, link.scale)) for link in strongest_first if link.pose is not None
    ]
    shifts: dict[int, dict[int, np.ndarray]] = defaultdict(dict)
    for first, second, pose in edges:
        here, there = placed.get(first), placed.get(second)
        if here and there and here.origin != there.origin and there.origin not in shifts[here.origin]:
            shift = here.pose @ pose @ np.linalg.inv(there.pose)
            shifts[here.origin][there.origin], shifts[there.origin][here.origin] = shift, np.linalg.inv(shift)
    frames: dict[int, Placement] = {}
    for root in origins:
        waiting = deque([(root, np.eye(4))])
        while waiting:
            origin, pose = waiting.popleft()
            if origin not in frames:
                frames[origin] = Placement(pose, root)
                waiting.extend((other, pose @ shift) for other, shift in shifts[origin].items())
    return {key: Placement(frames[origin].pose @ pose, frames[origin].origin) for key, (pose, origin) in placed.items()}
