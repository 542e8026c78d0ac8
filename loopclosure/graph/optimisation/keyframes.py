"""From a map's keyframes and links to a pose graph, and back to their poses."""

import logging
from collections.abc import Collection, Mapping, Sequence

import numpy as np

from loopclosure.camera.pose_algebra import scaled
from loopclosure.graph.anchoring import Placement, bridges, joined
from loopclosure.graph.odometry import motions
from loopclosure.graph.optimisation.least_squares import Edges
from loopclosure.graph.optimisation.loose import LooseLoops, pulled_together, window_of
from loopclosure.graph.optimisation.pose_graph import PoseGraph
from loopclosure.graph.optimisation.reach import FeaturesOf
from loopclosure.graph.optimisation.similarities import ROTATION, SCALE, TWIST_SIZE, adjoints, inverses
from loopclosure.graph.scale import loop_scale_sigma, monocular_sessions, similarity_covariances, step_scale_sigma
from loopclosure.results import PoseKind
from loopclosure.store import Keyframe, Link, Session

logger = logging.getLogger(__name__)

# Of a typical step's. A picture that repeats exactly claims more, which changes no pose but slows the solver.
_LEAST_SIGMA_SHARE = 0.05
_TILT_RADIANS = 0.02  # The error in the odometry's direction of gravity.


def optimised(
    keyframes: Sequence[Keyframe], links: Sequence[Link], sessions: Mapping[int, Session], features_of: FeaturesOf
) -> dict[int, Placement]:
    """Corrected poses by key."""
    tracked = [keyframe for keyframe in keyframes if keyframe.odometry is not None]
    node = {keyframe.key: number for number, keyframe in enumerate(tracked)}
    monocular = monocular_sessions(sessions, links) & {keyframe.session for keyframe in tracked}
    # A similarity must not rescale odometry that is metric, so there it is only a loose loop.
    posed = [link for link in links if link.pose is not None and (monocular or link.kind is PoseKind.METRIC)]
    posed += bridges(keyframes)
    placed = joined(keyframes, posed)
    if not tracked:
        return placed
    links, posed = ([link for link in each if link.query in node and link.match in node] for each in (links, posed))
    size = TWIST_SIZE if monocular else SCALE
    ups = np.array([_up_in_body(keyframe, sessions[keyframe.session]) for keyframe in tracked])
    start, origins = (np.array(column) for column in zip(*map(placed.__getitem__, node), strict=True))
    continues = (np.diff([keyframe.session for keyframe in tracked], prepend=-1) | np.diff(origins, prepend=-1)) == 0
    steps = _steps(tracked, node, monocular, size)
    graph = PoseGraph(start, continues, ups, steps, _loops(posed, node, ups, steps))
    solution = graph.solved()
    if left_out := np.count_nonzero(~solution.kept):
        logger.info("%d of %d loop poses contradict the odometry or the others, and are left out", left_out, len(posed))
    poses = solution.poses
    settled = {window_of(link, tracked, node) for link in posed}
    if unposed := [link for link in links if window_of(link, tracked, node) not in settled]:
        loose = LooseLoops.measured(unposed, tracked, node, features_of)
        poses, origins = pulled_together(graph, solution, origins, loose)
    return placed | dict(zip(node, map(Placement, poses, origins.tolist()), strict=True))


def _up_in_body(keyframe: Keyframe, session: Session) -> np.ndarray:
    assert keyframe.odometry is not None
    return np.zeros(3) if session.up is None else session.up @ keyframe.odometry.pose[:3, :3]


def _steps(keyframes: Sequence[Keyframe], node: Mapping[int, int], monocular: Collection[int], size: int) -> Edges:
    steps = list(motions(keyframes))
    ends = np.array([(node[step.earlier], node[step.later]) for step in steps], int).reshape(-1, 2)
    covariances = similarity_covariances(
        np.reshape([step.covariance for step in steps], (-1, 6, 6)),
        np.ones(len(steps)),
        np.array([step_scale_sigma(keyframes[later].session in monocular) for later in ends[:, 1]]),
    )
    return Edges.measured(ends, np.reshape([step.pose for step in steps], (-1, 4, 4)), covariances[:, :size, :size])


def _loops(links: Sequence[Link], node: Mapping[int, int], ups: np.ndarray, steps: Edges) -> Edges:
    ends = np.array([(node[link.match], node[link.query]) for link in links], int).reshape(-1, 2)
    poses = np.reshape([scaled(link.pose, link.scale) for link in links if link.pose is not None], (-1, 4, 4))
    covariances = similarity_covariances(
        np.array([link.covariance for link in links]).reshape(-1, 6, 6),
        np.array([link.scale for link in links]),
        np.array([loop_scale_sigma(link) for link in links]),
    )
    # Tilt that is held at the odometry's keeps the odometry's error, which a loop must allow for at both ends.
    carry = adjoints(inverses(poses))
    covariances += carry @ _tilt_covariances(ups[ends[:, 0]]) @ carry.swapaxes(1, 2)
    covariances += _tilt_covariances(ups[ends[:, 1]])
    size = steps.whitening.shape[1]
    floor = _LEAST_SIGMA_SHARE**2 * np.median(steps.variances, axis=0) if steps.size else np.zeros(size)
    return Edges.measured(ends, poses, covariances[:, :size, :size] + np.diag(floor))


def _tilt_covariances(ups: np.ndarray) -> np.ndarray:
    covariances = np.zeros((len(ups), TWIST_SIZE, TWIST_SIZE))
    horizontal = np.sum(ups**2, axis=1)[:, None, None] * np.eye(3) - ups[:, None] * ups[:, :, None]
    covariances[:, ROTATION, ROTATION] = _TILT_RADIANS**2 * horizontal
    return covariances
