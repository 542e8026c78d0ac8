"""From a map's keyframes and links to a pose graph, and back to their poses."""

import logging
from collections.abc import Mapping, Sequence

import numpy as np

from loopclosure.camera.pose_algebra import scaled
from loopclosure.graph.anchoring import Placement, joined
from loopclosure.graph.odometry import motions
from loopclosure.graph.optimisation.least_squares import Edges
from loopclosure.graph.optimisation.pose_graph import PoseGraph
from loopclosure.graph.optimisation.similarities import ROTATION, SCALE, TRANSLATION, TWIST_SIZE, adjoints, inverses
from loopclosure.results import PoseKind
from loopclosure.store import Keyframe, Link, Session

logger = logging.getLogger(__name__)

_MONOCULAR_SCALE_SIGMA, _METRIC_SCALE_SIGMA = 0.01, 1e-5  # Of the log of scale, in one step.
_GRAVITY_RADIANS = 0.02


def optimised(
    keyframes: Sequence[Keyframe], links: Sequence[Link], sessions: Mapping[int, Session]
) -> dict[int, Placement]:
    """Corrected poses by key."""
    placed = joined(keyframes, links)
    tracked = [keyframe for keyframe in keyframes if keyframe.odometry is not None]
    if not tracked:
        return placed
    node = {keyframe.key: number for number, keyframe in enumerate(tracked)}
    links = [link for link in links if link.pose is not None and link.query in node and link.match in node]
    metric = [link for link in links if link.kind is PoseKind.METRIC]
    # Odometry that most loops find rescaled is monocular, whatever the settings said.
    monocular = np.array([sessions[keyframe.session].monocular for keyframe in tracked])
    monocular |= not monocular.any() and 2 * len(metric) < len(links)
    size, links = (TWIST_SIZE, links) if monocular.any() else (SCALE, metric)
    ups = np.array([_up_in_body(keyframe, sessions[keyframe.session]) for keyframe in tracked])
    start = np.array([placed[key].pose for key in node])
    steps, loops = _steps(tracked, node, monocular, size), _loops(links, node, ups, size)
    graph = PoseGraph(start, ups, steps, loops)
    solution = graph.solved()
    if left_out := np.count_nonzero(~solution.kept):
        logger.info("%d of %d loops contradict the odometry or the others, and are left out", left_out, len(links))
    poses, frames = solution.poses, [(keyframe.session, placed[keyframe.key].origin) for keyframe in tracked]
    # A part that nothing ties to the rest, as after a stall, keeps its place beside the keyframe before it.
    parts = graph.parts(loops.chosen(solution.kept))
    for root in np.unique(parts, return_index=True)[1][1:]:
        if frames[root] == frames[root - 1]:
            members = parts == parts[root]
            poses[members] = poses[root - 1] @ np.linalg.inv(start[root - 1]) @ poses[members]
    return placed | {key: Placement(pose, placed[key].origin) for key, pose in zip(node, poses, strict=True)}


def _up_in_body(keyframe: Keyframe, session: Session) -> np.ndarray:
    assert keyframe.odometry is not None
    return np.zeros(3) if session.up is None else session.up @ keyframe.odometry.pose[:3, :3]


def _steps(keyframes: Sequence[Keyframe], node: Mapping[int, int], monocular: np.ndarray, size: int) -> Edges:
    steps = list(motions(keyframes))
    ends = np.array([(node[step.earlier], node[step.later]) for step in steps], int).reshape(-1, 2)
    scale_sigmas = np.where(monocular[ends[:, 1]], _MONOCULAR_SCALE_SIGMA, _METRIC_SCALE_SIGMA)
    covariances = _with_scale([step.covariance for step in steps], scale_sigmas)
    return Edges.measured(ends, np.reshape([step.pose for step in steps], (-1, 4, 4)), covariances[:, :size, :size])


def _loops(links: Sequence[Link], node: Mapping[int, int], ups: np.ndarray, size: int) -> Edges:
    ends = np.array([(node[link.match], node[link.query]) for link in links], int).reshape(-1, 2)
    poses = np.reshape([scaled(link.pose, link.scale) for link in links if link.pose is not None], (-1, 4, 4))
    scale_sigmas = np.hypot([link.scale_sigma for link in links], _MONOCULAR_SCALE_SIGMA)
    covariances = _with_scale([link.covariance for link in links], scale_sigmas)
    units = np.ones((len(links), TWIST_SIZE))
    units[:, TRANSLATION] /= np.array([link.scale for link in links])[:, None]  # From the match's to the query's.
    covariances *= units[:, None] * units[:, :, None]
    # Tilt that is held at the odometry's keeps the odometry's error, which a loop must allow for at both ends.
    carry = adjoints(inverses(poses))
    covariances += carry @ _tilt_covariances(ups[ends[:, 0]]) @ carry.swapaxes(1, 2)
    covariances += _tilt_covariances(ups[ends[:, 1]])
    return Edges.measured(ends, poses, covariances[:, :size, :size])


def _with_scale(covariances: Sequence[np.ndarray | None], scale_sigmas: np.ndarray) -> np.ndarray:
    padded = np.zeros((len(covariances), TWIST_SIZE, TWIST_SIZE))
    padded[:, :SCALE, :SCALE], padded[:, SCALE, SCALE] = np.array(covariances).reshape(-1, 6, 6), scale_sigmas**2
    return padded


def _tilt_covariances(ups: np.ndarray) -> np.ndarray:
    covariances = np.zeros((len(ups), TWIST_SIZE, TWIST_SIZE))
    horizontal = np.sum(ups**2, axis=1)[:, None, None] * np.eye(3) - ups[:, None] * ups[:, :, None]
    covariances[:, ROTATION, ROTATION] = _GRAVITY_RADIANS**2 * horizontal
    return covariances
