"""Pose files in TUM, KITTI and EuRoC form."""

import os
import re
from dataclasses import dataclass

import numpy as np

from loopclosure.camera.rigid import checked_pose, pose_from
from loopclosure.errors import InputError, LoopClosureError, SourceError
from loopclosure.sources.times import TIME_TITLES
from loopclosure.tables import Table, read_table

_AXIS = re.compile(r"(?:(q|quat\w*|orientation|rot\w*)|p|t|pos\w*|trans\w*)?(?:[_. ]\w+)*?[_. ]?([xyzw])")


@dataclass(frozen=True)
class Trajectory:
    """Body-to-world poses (n, 4, 4). A KITTI file has no stamps."""

    stamps_ns: np.ndarray | None
    poses: np.ndarray


def read_trajectory(path: str | os.PathLike[str], error: type[LoopClosureError] = SourceError) -> Trajectory:
    """TUM (`time x y z qx qy qz qw`), KITTI (a 3x4 matrix a row), or columns in any order under their names."""
    table = read_table(path, error)
    columns = _named_columns(table)
    if columns is None and table.width in (12, 13):
        stamps = np.array(table.nanoseconds(0)) if table.width == 13 else None
        return Trajectory(stamps, _matrices(table))
    if columns is None and table.width != 8:
        raise table.fail(0, f"{table.width} columns; expected 8 (TUM: time x y z qx qy qz qw) or 12 (KITTI)")
    time, *pose = columns or range(8)
    values = table.numbers(pose)
    wrong = np.abs(np.linalg.norm(values[:, 3:], axis=1) - 1) > 0.05
    if wrong.any():
        raise table.fail(int(wrong.argmax()), "qx qy qz qw is not a unit quaternion")
    poses = np.array([pose_from(row[:3], row[3:]) for row in values.tolist()])
    return Trajectory(np.array(table.nanoseconds(time)), poses)


def _named_columns(table: Table) -> list[int] | None:
    """Time, position and quaternion, from titles such as `qw`, `q_RS_w []` or `field.pose.orientation.w`."""
    found: dict[str, int] = {}
    for column, title in enumerate(table.header):
        name = re.sub(r"^(field\.|pose\.)+|\s*[\[(].*", "", title)
        if axis := _AXIS.fullmatch(name):
            found.setdefault(("q" if axis[1] else "") + axis[2], column)
    time, names = table.column(*TIME_TITLES), ("x", "y", "z", "qx", "qy", "qz", "qw")
    if not all(name in found for name in names):
        return None
    if time is None and 0 in found.values():
        raise table.fail(0, "no column is headed 'time'")
    return [time or 0, *(found[name] for name in names)]


def _matrices(table: Table) -> np.ndarray:
    poses = []
    for row, values in enumerate(table.numbers(range(table.width - 12, table.width))):
        try:
            poses.append(checked_pose(values.reshape(3, 4), "the 3x4 matrix"))
        except InputError as error:
            raise table.fail(row, str(error)) from None
    return np.array(poses)
