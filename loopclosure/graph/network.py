"""The map as a networkx graph."""

from collections.abc import Mapping, Sequence
from itertools import chain, pairwise

import networkx as nx
import numpy as np

from loopclosure.camera.pose_algebra import unscaled
from loopclosure.graph.anchoring import bridges
from loopclosure.graph.odometry import motions
from loopclosure.graph.scale import loop_scale_sigma, monocular_sessions, step_scale_sigma
from loopclosure.store import Keyframe, Link, Session


def keyframe_graph(
    keyframes: Sequence[Keyframe], links: Sequence[Link], sessions: Mapping[int, Session]
) -> nx.MultiDiGraph:
    """Nodes are (session, id). Edges run from the older keyframe, keyed "sequence", "covisible" or "loop".

    An edge's `pose` is the newer body in the older one's frame; it and `information` are None where unknown.
    A `scale` converts a keyframe's own units: a node's to the map's, and an edge's to those of its older end.
    """
    node = {keyframe.key: (keyframe.session, keyframe.id) for keyframe in keyframes}
    monocular = monocular_sessions(sessions, links) & {keyframe.session for keyframe in keyframes}
    graph = nx.MultiDiGraph(monocular=bool(monocular))
    for keyframe in keyframes:
        pose, scale = (None, None) if keyframe.pose is None else unscaled(keyframe.pose)
        graph.add_node(
            node[keyframe.key],
            key=keyframe.key,
            stamp_ns=keyframe.stamp_ns,
            odometry=None if keyframe.odometry is None else keyframe.odometry.pose,
            pose=pose,
            scale=scale,
            origin=keyframe.origin,
        )
        for other in filter(node.__contains__, keyframe.covisible):
            graph.add_edge(node[other], node[keyframe.key], "covisible", pose=None, information=None)
    for earlier, later in pairwise(node.values()):
        if earlier[0] == later[0]:
            graph.add_edge(earlier, later, "sequence", pose=None, information=None)
    steps: list[tuple] = [(link.match, link.query, link.pose, link.covariance) for link in bridges(keyframes)]
    for earlier_key, later_key, step, covariance in chain(motions(keyframes), steps):
        graph.add_edge(
            node[earlier_key],
            node[later_key],
            "sequence",
            pose=step,
            scale=1.0,
            scale_sigma=step_scale_sigma(node[later_key][0] in monocular),
            information=np.linalg.inv(covariance),
        )
    # Where several cameras close one loop, the edge is the strongest of them.
    links = [link for link in links if link.query in node and link.match in node]
    for link in sorted(links, key=lambda link: (link.pose is not None, link.score)):
        graph.add_edge(
            node[link.match],
            node[link.query],
            "loop",
            score=link.score,
            inliers=link.inliers,
            pose_kind=link.kind,
            pose=link.pose,
            scale=link.scale,
            scale_sigma=loop_scale_sigma(link),
            information=None if link.covariance is None else np.linalg.inv(link.covariance),
        )
    return graph
