"""Poses as text that other tools read."""

from __future__ import annotations

import os
from collections.abc import Iterable
from decimal import Decimal
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from loopclosure.camera.rigid import quaternion_of
from loopclosure.errors import MapError, OutputError
from loopclosure.files import replacing
from loopclosure.results import PoseKind
from loopclosure.store import MapStore

if TYPE_CHECKING:
    import networkx as nx

# g2o measures rotation by a quaternion's vector part, which is half the angle.
_TO_G2O = np.array([1.0, 1.0, 1.0, 2.0, 2.0, 2.0])


def write_tum(stamps_ns: Iterable[int | None], poses: Iterable[np.ndarray], path: str | os.PathLike[str]) -> None:
    """`seconds tx ty tz qx qy qz qw`. A pose without a stamp has its row's number."""
    lines = ["# timestamp tx ty tz qx qy qz qw"]
    for row, (stamp_ns, pose) in enumerate(zip(stamps_ns, poses, strict=True)):
        seconds = Decimal(row) if stamp_ns is None else Decimal(int(stamp_ns)).scaleb(-9)
        lines.append(f"{seconds:.9f} {_pose_text(pose)}")
    _write(lines, path)


def write_g2o(graph: nx.MultiDiGraph, path: str | os.PathLike[str]) -> dict[tuple[int, int], int]:
    """Write the keyframes that have poses, their odometry and their metric loops. Returns each node's vertex number."""
    poses = {node: pose for node, pose in graph.nodes(data="pose") if pose is not None}
    vertex = {node: number for number, node in enumerate(poses)}
    lines = [f"VERTEX_SE3:QUAT {vertex[node]} {_pose_text(pose)}" for node, pose in poses.items()]
    for older, newer, edge in graph.edges(data=True):
        is_rigid = edge["pose"] is not None and edge.get("pose_kind") is not PoseKind.SIMILARITY
        if is_rigid and older in vertex and newer in vertex:
            upper = (edge["information"] * np.outer(_TO_G2O, _TO_G2O))[np.triu_indices(6)]
            numbers = " ".join(f"{value:.12g}" for value in upper)
            lines.append(f"EDGE_SE3:QUAT {vertex[older]} {vertex[newer]} {_pose_text(edge['pose'])} {numbers}")
    _write(lines, path)
    return vertex


def export_map(path: Path, out: Path, session: int | None) -> int:
    """Write a map's graph to a .g2o file, or its poses to a TUM file. Returns the number of poses."""
    from loopclosure.graph.network import keyframe_graph

    if out.exists():
        raise OutputError(f"{out} already exists; choose a new name for the result")
    with MapStore(path, read_only=True) as store:
        graph = keyframe_graph(
            list(store.keyframes() if session is None else store.keyframes_of(session)),
            list(store.links()),
            store.sessions(),
        )
    nodes = [node for _, node in graph.nodes(data=True) if node["pose"] is not None]
    if not nodes:
        raise MapError(
            f"{store.name} has no poses{'' if session is None else f' in session {session}'}; they come from odometry"
        )
    if out.suffix.lower() == ".g2o":
        write_g2o(graph, out)
    else:
        write_tum((node["stamp_ns"] for node in nodes), (node["pose"] for node in nodes), out)
    return len(nodes)


def _pose_text(pose: np.ndarray) -> str:
    return " ".join(f"{value:.9f}" for value in (*pose[:3, 3], *quaternion_of(pose)))


def _write(lines: list[str], path: str | os.PathLike[str]) -> None:
    with replacing(Path(path)) as temporary:
        temporary.write_text("\n".join(lines) + "\n", encoding="ascii")
