"""Loose constraints: loops that say only that two keyframes are within some reach of each other."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from scipy.ndimage import mean, median, median_filter

from loopclosure.camera.pose_algebra import nearest_rotation, pose_of
from loopclosure.graph.optimisation.least_squares import Edges
from loopclosure.graph.optimisation.pose_graph import PoseGraph, Solution
from loopclosure.graph.optimisation.reach import FeaturesOf, reach_of
from loopclosure.graph.optimisation.similarities import TRANSLATION, applied, inverses, rotations_of, scales_of
from loopclosure.store import Keyframe, Link

_WINDOW = 8  # Keyframes. Their loops err alike, so only the strongest is used.
_SAME_REVISIT = 4 * _WINDOW
_CORRELATED = 8  # Constraints. Up to this many of a revisit count as one, as when it keeps to another lane.
_SIGMAS_IN_REACH, _MISFIT_REACHES = 2.0, 1.5
# Covariances add up as noise does, but drift is steady: over a hundred steps it comes to ten times as much.
_STEADY_DRIFT = 10.0
_LEAST_TO_JOIN, _REACHES_TO_JOIN = 3, 3.0
_HEADING_RADIANS, _GRAVITY_RADIANS = 1.0, 1e-3


class LooseLoops(NamedTuple):
    """`ends` has the match's node and the query's. A revisit is a run of loops that move on together."""

    ends: np.ndarray
    reaches: np.ndarray
    revisits: np.ndarray

    @classmethod
    def measured(
        cls, links: Sequence[Link], keyframes: Sequence[Keyframe], node: Mapping[int, int], features_of: FeaturesOf
    ) -> LooseLoops:
        strongest = {window_of(link, keyframes, node): link for link in sorted(links, key=lambda link: link.score)}
        rows = [
            (node[link.match], node[link.query], reach)
            for _, link in sorted(strongest.items())
            if (reach := reach_of(link, keyframes, node[link.match], features_of))
        ]
        table = np.reshape(rows, (-1, 3))
        ends, reaches = table[:, :2].astype(int), table[:, 2]
        segments = np.array([_segment(keyframes[end]) for end in ends.ravel()]).reshape(-1, 2)
        breaks = (np.abs(np.diff(ends, axis=0, prepend=ends[:1])) > _SAME_REVISIT).any(axis=1)
        breaks |= np.diff(segments, axis=0, prepend=segments[:1]).any(axis=1)
        # Where the robot turned on the spot, its view ended sooner than distance would have ended it.
        return cls(ends, np.maximum(reaches, median_filter(reaches, 5, mode="mirror")), np.cumsum(breaks))

    def chosen(self, which: np.ndarray) -> LooseLoops:
        return LooseLoops(*(column[which] for column in self))

    def between(self, poses: np.ndarray) -> np.ndarray:
        return inverses(poses[self.ends[:, 0]]) @ poses[self.ends[:, 1]]

    def gaps(self, poses: np.ndarray) -> np.ndarray:
        """The distances between the ends, in reaches."""
        return np.linalg.norm(self.between(poses)[:, :3, 3], axis=1) / self.reaches

    def edges(self, poses: np.ndarray, size: int) -> Edges:
        """An end within reach is held where it is, and one beyond is drawn as far inside as it was outside.

        Wherever within reach the truth lies, that target is no farther from it than the end was.
        """
        targets = self.between(poses)
        targets[:, :3, 3] *= np.clip(2 / np.maximum(self.gaps(poses), 1) - 1, 0, 1)[:, None]
        sigmas = np.full((len(targets), size), np.pi)  # Of rotation and scale, nothing is known.
        sigmas[:, TRANSLATION] = (self.reaches / _SIGMAS_IN_REACH / scales_of(targets))[:, None]
        sigmas *= np.sqrt(np.minimum(np.bincount(self.revisits)[self.revisits], _CORRELATED))[:, None]
        return Edges(self.ends, targets, np.eye(size) / sigmas[:, None])


def window_of(link: Link, keyframes: Sequence[Keyframe], node: Mapping[int, int]) -> tuple[int, int, int]:
    """Loops of one window are neighbours, between the same two segments."""
    query, match = node[link.query], node[link.match]
    return _segment(keyframes[match]), _segment(keyframes[query]), query // _WINDOW


def _segment(keyframe: Keyframe) -> int:
    assert keyframe.odometry is not None
    return keyframe.odometry.segment


def pulled_together(
    graph: PoseGraph, solution: Solution, origins: np.ndarray, loose: LooseLoops
) -> tuple[np.ndarray, np.ndarray]:
    """The poses and their origins.

    A revisit that stays out of reach, or that strains the odometry, is left out.
    """
    firm = graph.loops.chosen(solution.kept)
    parts, strain = graph.parts(firm), graph.strain(solution)
    while len(loose.ends):
        start, frames, usable = _joined(graph, solution.poses, origins, parts, loose)
        if not (usable.gaps(start) > _MISFIT_REACHES).any():
            return start, frames
        loops = Edges.together([firm, usable.edges(start, graph.size)])
        weights = np.repeat([1.0, _STEADY_DRIFT**2], [firm.size, len(usable.ends)])
        poses = graph.carried_along(graph.minimised(start, loops, weights), start, loops)
        names = np.unique(usable.revisits)
        blame = median(usable.gaps(poses), usable.revisits, names)
        if blame.max() > _MISFIT_REACHES:
            blame[blame <= _MISFIT_REACHES] = 0
        elif graph.strain(solution._replace(poses=poses)) > strain:
            demands = np.maximum(usable.gaps(start) - 1, 0) * usable.reaches / np.ptp(usable.ends, axis=1)
            blame = mean(demands, usable.revisits, names)
        else:
            return poses, frames
        # The worst go first, since they may be what keeps the others out of reach.
        loose = loose.chosen(~np.isin(loose.revisits, names[blame >= blame.max() / 2]))
    return solution.poses, origins


def _joined(
    graph: PoseGraph, poses: np.ndarray, origins: np.ndarray, parts: np.ndarray, loose: LooseLoops
) -> tuple[np.ndarray, np.ndarray, LooseLoops]:
    """Lay parts that only loose loops connect onto each other, longest revisit first. Returns the usable loops too."""
    poses, origins, parts = poses.copy(), origins.copy(), parts.copy()
    crossing = loose.chosen(np.ptp(parts[loose.ends], axis=1) > 0)
    names, counts = np.unique(crossing.revisits, return_counts=True)
    for name in names[np.argsort(-counts, kind="stable")]:
        revisit = crossing.chosen(crossing.revisits == name)
        older, younger = np.lexsort((parts[revisit.ends[0]], origins[revisit.ends[0]]))
        fixed, moving = revisit.ends[:, older], revisit.ends[:, younger]
        reach = float(np.median(revisit.reaches * scales_of(poses[revisit.ends[:, 0]])))
        length = np.linalg.norm(np.ptp(poses[revisit.ends[:, 0], :3, 3], axis=0))
        if parts[fixed[0]] == parts[moving[0]] or len(fixed) < _LEAST_TO_JOIN or length < _REACHES_TO_JOIN * reach:
            continue
        is_foreign = origins[fixed[0]] != origins[moving[0]]
        if is_foreign or np.median(revisit.gaps(poses)) > 2:
            members = origins == origins[moving[0]] if is_foreign else parts == parts[moving[0]]
            poses[members] = _alignment(graph, poses, fixed, moving, reach) @ poses[members]
            origins[members] = origins[fixed[0]]
        parts[parts == parts[moving[0]]] = parts[fixed[0]]
    return poses, origins, loose.chosen(np.ptp(parts[loose.ends], axis=1) == 0)


def _alignment(graph: PoseGraph, poses: np.ndarray, fixed: np.ndarray, moving: np.ndarray, reach: float) -> np.ndarray:
    """The similarity that lays one track on the other.

    A straight track leaves the roll about it open. Gravity settles that, or else that both faced about the same way.
    """
    tracks = [poses[nodes, :3, 3] for nodes in (fixed, moving)]
    target, source = (track - track.mean(axis=0) for track in tracks)
    spreads = np.linalg.norm(target), np.linalg.norm(source)
    scale = spreads[0] / spreads[1] if graph.scale_drifts and all(spreads) else 1.0
    rotations = [rotations_of(poses[nodes]) for nodes in (fixed, moving)]
    ups = [applied(rotation, graph.ups[nodes]) for rotation, nodes in zip(rotations, (fixed, moving), strict=True)]
    moments = scale * target.T @ source * (_SIGMAS_IN_REACH / reach) ** 2 + ups[0].T @ ups[1] / _GRAVITY_RADIANS**2
    moments += np.sum(rotations[0] @ rotations[1].swapaxes(1, 2), axis=0) / (2 * _HEADING_RADIANS**2)
    linear = scale * nearest_rotation(moments)
    return pose_of(linear, tracks[0].mean(axis=0) - linear @ tracks[1].mean(axis=0))
