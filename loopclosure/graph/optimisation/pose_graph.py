"""Solving a pose graph: where to start, what may move, and which loops to believe."""

from __future__ import annotations

from collections import defaultdict, deque
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.ndimage import median_filter
from scipy.sparse.csgraph import connected_components
from scipy.spatial.transform import Rotation
from scipy.special import chdtri

from loopclosure.graph.optimisation.least_squares import Edges, gauss_newton
from loopclosure.graph.optimisation.similarities import (
    ROTATION,
    SCALE,
    TRANSLATION,
    TWIST_SIZE,
    applied,
    inverses,
    rotations_of,
)

_BEYOND_GATE = 1e-4  # The chance that an edge with an honest covariance fails its chi-squared gate.
_MISFIT = 4.0  # Gates. A loop whose squared error stays above this is left out.
_VOTERS, _VOTE_STEPS, _OUTVOTED = 3, 15, 10.0
_STRAINED_RUN = 9  # Steps. A shorter run is a slip of the odometry, and no reason to doubt a loop.


class Solution(NamedTuple):
    """`kept` masks the loops that the poses rest on."""

    poses: np.ndarray
    kept: np.ndarray


@dataclass(frozen=True)
class PoseGraph:
    """Nodes are numbered in the order of time, and each of the odometry's `steps` leads from one to the next.

    `placed` says where each segment of odometry starts, and the first node of each connected part stays there.
    `continues` marks the nodes that are in the session and frame of the one before. `ups` is the up direction in each
    body, or zero where gravity is unknown.
    """

    placed: np.ndarray
    continues: np.ndarray
    ups: np.ndarray
    steps: Edges
    loops: Edges

    @property
    def size(self) -> int:
        """The numbers that an edge measures."""
        return self.steps.whitening.shape[1]

    @property
    def scale_drifts(self) -> bool:
        return self.size == TWIST_SIZE

    @property
    def gate(self) -> float:
        return float(chdtri(self.size, _BEYOND_GATE))

    def solved(self) -> Solution:
        poses, kept = self._credible(np.ones(self.loops.size, bool))
        return Solution(self.carried_along(poses, self.placed, self.loops.chosen(kept)), kept)

    def parts(self, loops: Edges) -> np.ndarray:
        """Numbers each node's connected part, in the order of their first nodes."""
        ends = np.concatenate([self.steps.ends, loops.ends])
        adjacency = sparse.coo_matrix((np.ones(len(ends)), ends.T), (len(self.placed),) * 2)
        return connected_components(adjacency, directed=False)[1]

    def minimised(self, poses: np.ndarray, loops: Edges, weights: np.ndarray | float = 1.0) -> np.ndarray:
        """The nearest minimum of the cost of the steps and of `loops`, each of which counts `weights` times."""
        if not loops.size:
            return poses
        weights = np.broadcast_to(weights, loops.size)
        weighted = loops._replace(whitening=loops.whitening * np.sqrt(weights)[:, None, None])
        edges, parts = Edges.together([weighted, self.steps]), self.parts(loops)
        roots = np.unique(parts, return_index=True)[1]
        map_ups = applied(rotations_of(poses[roots]), self.ups[roots])[parts]
        ups = self.ups * map_ups.any(axis=1, keepdims=True)
        bases = _bases(ups, self.scale_drifts)
        bases[roots] = 0
        gates = np.append(self.gate * weights, np.full(self.steps.size, np.inf))
        return gauss_newton(_levelled(poses, ups, map_ups), bases, edges, gates)

    def carried_along(self, poses: np.ndarray, before: np.ndarray, loops: Edges) -> np.ndarray:
        """A part that nothing ties to the rest, as after a stall, keeps its place beside the node before it."""
        poses, parts = poses.copy(), self.parts(loops)
        roots = np.unique(parts, return_index=True)[1]
        for root in roots[self.continues[roots]]:
            members = parts == parts[root]
            poses[members] = poses[root - 1] @ np.linalg.inv(before[root - 1]) @ poses[members]
        return poses

    def strain(self, solution: Solution) -> int:
        """The number of steps in strained runs."""
        return int(np.count_nonzero(self._strained(solution)))

    def _credible(self, offered: np.ndarray) -> Solution:
        """A solution from the `offered` loops that does not strain the odometry.

        The loops of a twin place agree with each other, so none of them misfits: it is the odometry on the way there
        that gives. The strained runs cut the trajectory into pieces. The loops between two pieces stand or fall
        together, and those that ask the least of the odometry are tried first.
        """
        solution = self._fitted(offered)
        strained = self._strained(solution)
        cuts = np.zeros(len(self.placed), int)
        cuts[self.steps.ends[:, 1]] = np.diff(strained, prepend=0) > 0
        pieces = np.sort(np.cumsum(cuts)[self.loops.ends], axis=1)
        crossing = offered & (pieces[:, 0] != pieces[:, 1])
        if not crossing.any():
            return solution
        solution = self._credible(offered & ~crossing)
        gaps = (inverses(self.loops.poses) @ self.loops.between(solution.poses))[:, :3, 3]
        demands = np.linalg.norm(gaps, axis=1) / np.ptp(self.loops.ends, axis=1)
        revisits = [crossing & (pieces == pair).all(axis=1) for pair in np.unique(pieces[crossing], axis=0)]
        return self._extended(solution, sorted(revisits, key=lambda revisit: np.median(demands[revisit])))

    def _extended(self, solution: Solution, revisits: list[np.ndarray]) -> Solution:
        """With those revisits that add no strain, found by bisection."""
        trial = self._fitted(np.any([solution.kept, *revisits], axis=0))
        if self.strain(trial) <= self.strain(solution):
            return trial
        if half := len(revisits) // 2:
            return self._extended(self._extended(solution, revisits[:half]), revisits[half:])
        return solution

    def _strained(self, solution: Solution) -> np.ndarray:
        """Masks the runs of steps that the solution bends beyond their gate.

        Between loops, the steps' errors show directly. If those exceed their covariance, the gate widens to match.
        """
        errors = self.steps.errors(solution.poses)
        watched = np.isin(self.steps.ends, self.loops.ends[solution.kept]).all(axis=1)
        excess = np.median(errors[watched]) / self.size if watched.any() else 1.0
        return median_filter(errors, _STRAINED_RUN, mode="constant") > self.gate * max(excess, 1.0)

    def _fitted(self, offered: np.ndarray) -> Solution:
        """Leaves out the loops that the others and the odometry pull apart."""
        poses = self.minimised(self._start(self.loops.chosen(offered)), self.loops.chosen(offered))
        kept = offered & (self.loops.errors(poses) <= _MISFIT * self.gate)
        if (kept != offered).any():
            # Afresh, since a wrong loop may have twisted the start by a whole turn, which no step undoes.
            poses = self.minimised(self._start(self.loops.chosen(kept)), self.loops.chosen(kept))
            if (regained := offered & ~kept & (self.loops.errors(poses) <= _MISFIT * self.gate)).any():
                kept = kept | regained
                poses = self.minimised(poses, self.loops.chosen(kept))
        return Solution(poses, kept)

    def _start(self, loops: Edges) -> np.ndarray:
        """Follow the odometry, and at each loop jump to where it puts the node, unless the loops before outvote it."""
        poses, steps = self.placed.copy(), dict(zip(self.steps.ends[:, 1].tolist(), self.steps.poses, strict=True))
        closing = defaultdict(list)
        for (first, second), pose, back in zip(loops.ends.tolist(), loops.poses, inverses(loops.poses), strict=True):
            closing[max(first, second)].append((first, pose) if first < second else (second, back))
        votes: deque[tuple[int, np.ndarray]] = deque(maxlen=_VOTERS)
        for node in range(len(poses)):
            if node in steps:
                poses[node] = poses[node - 1] @ steps[node]
                votes = deque(((at, vote @ steps[node]) for at, vote in votes if node - at <= _VOTE_STEPS), _VOTERS)
            else:
                votes.clear()
            if node in closing:
                votes.extend((node, poses[match] @ pose) for match, pose in closing[node])
                poses[node] = _elected([vote for _, vote in votes])
        return poses


def _elected(votes: list[np.ndarray]) -> np.ndarray:
    """The latest of the poses, unless the two before agree far better with each other than with it."""
    if len(votes) < _VOTERS:
        return votes[-1]
    oldest, previous, latest = votes
    return previous if np.abs(latest - previous).sum() > _OUTVOTED * np.abs(previous - oldest).sum() else latest


def _bases(ups: np.ndarray, scale_drifts: bool) -> np.ndarray:
    """The twists that each node may take. One that knows gravity turns only about it."""
    bases, level = np.zeros((len(ups), TWIST_SIZE, TWIST_SIZE)), ups.any(axis=1)
    bases[:, TRANSLATION, TRANSLATION], bases[~level, ROTATION, ROTATION] = np.eye(3), np.eye(3)
    bases[level, ROTATION, ROTATION.start] = ups[level]
    bases[:, SCALE, SCALE] = scale_drifts
    return bases[:, :, bases.any(axis=(0, 1))]


def _levelled(poses: np.ndarray, ups: np.ndarray, map_ups: np.ndarray) -> np.ndarray:
    """Each body that knows gravity is tilted, the shortest way, until its up is the map's."""
    level = np.flatnonzero(ups.any(axis=1))
    if not len(level):
        return poses
    tilted = applied(rotations_of(poses[level]), ups[level])
    halfway = np.column_stack([np.cross(tilted, map_ups[level]), 1 + 1e-12 + np.sum(tilted * map_ups[level], axis=1)])
    poses = poses.copy()
    poses[level, :3, :3] = Rotation.from_quat(halfway).as_matrix() @ poses[level, :3, :3]
    return poses
