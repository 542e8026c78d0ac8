"""Poses as text that other tools read."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator, Mapping
from decimal import Decimal
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from loopclosure.camera.pose_algebra import skew
from loopclosure.camera.rigid import quaternion_of
from loopclosure.files import replacing
from loopclosure.graph.scale import similarity_covariances
from loopclosure.results import PoseKind

if TYPE_CHECKING:
    import networkx as nx

Node = tuple[int, int]
Edge = tuple[int, int, Mapping[str, Any]]

# g2o measures a rigid rotation by a quaternion's vector part, which is half the angle.
_TO_G2O = np.array([1.0, 1.0, 1.0, 2.0, 2.0, 2.0])
_ROTATION_FIRST = [3, 4, 5, 0, 1, 2, 6]
_UNIT_CAMERA = "1 1 0 0"  # A Sim(3) vertex has focal lengths and a principal point, which pose edges do not use.


def write_tum(stamps_ns: Iterable[int | None], poses: Iterable[np.ndarray], path: str | os.PathLike[str]) -> None:
    """`seconds tx ty tz qx qy qz qw`. A pose without a stamp has its row's number."""
    lines = ["# timestamp tx ty tz qx qy qz qw"]
    for row, (stamp_ns, pose) in enumerate(zip(stamps_ns, poses, strict=True)):
        seconds = Decimal(row) if stamp_ns is None else Decimal(int(stamp_ns)).scaleb(-9)
        lines.append(f"{seconds:.9f} {_pose_text(pose)}")
    _write(lines, path)


def write_g2o(graph: nx.MultiDiGraph, path: str | os.PathLike[str]) -> dict[Node, int]:
    """Write the keyframes that have poses, with their odometry and loop poses. Returns each node's vertex number.

    A monocular graph is written in Sim(3), and any other in SE(3).
    """
    posed = {name: node for name, node in graph.nodes(data=True) if node["pose"] is not None}
    vertex = {name: number for number, name in enumerate(posed)}
    edges = [
        (vertex[older], vertex[newer], edge)
        for older, newer, edge in graph.edges(data=True)
        if edge["pose"] is not None and older in vertex and newer in vertex
    ]
    _write((_similarity_lines if graph.graph.get("monocular") else _rigid_lines)(posed.values(), edges), path)
    return vertex


def _rigid_lines(nodes: Iterable[Mapping[str, Any]], edges: Iterable[Edge]) -> Iterator[str]:
    for number, node in enumerate(nodes):
        yield f"VERTEX_SE3:QUAT {number} {_pose_text(node['pose'])}"
    for older, newer, edge in edges:
        if edge.get("pose_kind") is not PoseKind.SIMILARITY:
            information = edge["information"] * np.outer(_TO_G2O, _TO_G2O)
            yield f"EDGE_SE3:QUAT {older} {newer} {_pose_text(edge['pose'])} {_upper_text(information)}"


def _similarity_lines(nodes: Iterable[Mapping[str, Any]], edges: Iterable[Edge]) -> Iterator[str]:
    for number, node in enumerate(nodes):
        yield f"VERTEX_SIM3:EXPMAP {number} {_logarithm_text(node['pose'], node['scale'])} {_UNIT_CAMERA}"
    for older, newer, edge in edges:
        stacks = (np.array([each]) for each in (np.linalg.inv(edge["information"]), edge["scale"], edge["scale_sigma"]))
        information = np.linalg.inv(similarity_covariances(*stacks)[0])[_ROTATION_FIRST][:, _ROTATION_FIRST]
        measurement = _logarithm_text(edge["pose"], edge["scale"])
        yield f"EDGE_SIM3:EXPMAP {older} {newer} {measurement} {_upper_text(information)}"


def _logarithm_text(pose: np.ndarray, scale: float) -> str:
    """The twist whose exponential is the similarity: rotation vector, translation part, and log of scale."""
    from scipy.linalg import expm
    from scipy.spatial.transform import Rotation

    turn, generator = Rotation.from_matrix(pose[:3, :3]).as_rotvec(), np.eye(6, k=3)
    generator[:3, :3] = skew(turn) + np.log(scale) * np.eye(3)
    # The upper right block of this exponential takes a twist's translation part to the translation.
    shift = np.linalg.solve(expm(generator)[:3, 3:], pose[:3, 3])
    return " ".join(f"{value:.15g}" for value in (*turn, *shift, np.log(scale)))


def _pose_text(pose: np.ndarray) -> str:
    return " ".join(f"{value:.9f}" for value in (*pose[:3, 3], *quaternion_of(pose)))


def _upper_text(matrix: np.ndarray) -> str:
    return " ".join(f"{value:.12g}" for value in matrix[np.triu_indices(len(matrix))])


def _write(lines: Iterable[str], path: str | os.PathLike[str]) -> None:
    with replacing(Path(path)) as temporary:
        temporary.write_text("".join(f"{line}\n" for line in lines), encoding="ascii")
