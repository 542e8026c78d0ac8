"""Pose files: TUM, KITTI, EuRoC, VINS, and rows of 7 or 16 values."""

import os
import re
from dataclasses import dataclass

import numpy as np

from loopclosure.camera.rigid import checked_pose, pose_from
from loopclosure.config.recording import QuaternionOrder
from loopclosure.errors import InputError, LoopClosureError, SourceError
from loopclosure.sources.times import TIME_TITLES
from loopclosure.tables import Table, read_table

_AXIS = re.compile(r"(?:(q|quat\w*|orientation|rot\w*)|p|t|pos\w*|trans\w*)?(?:[_. ]\w+)*?[_. ]?([xyzw])")
_AXES = ("x", "y", "z", "qx", "qy", "qz", "qw")
_COLUMNS = {"xyzw": (0, 1, 2, 3, 4, 5, 6), "wxyz": (0, 1, 2, 4, 5, 6, 3)}
_LAST_ROW = (0, 0, 0, 1)
# Pose with velocity, as VINS writes it, and with the IMU's biases too, as in EuRoC's ground truth.
_STATE_WIDTHS = (11, 17)
_VINS_DECIMALS = re.compile(r"-?\d+[.,]\d{5}")
_WHOLE = re.compile(r"(\d{1,19})([.,]0*)?")
_EPOCH_NS = 10**17
_ROUNDED_EPOCH_NS = re.compile(r"\d[.,]\d+[eE]\+?18")  # As a spreadsheet saves it.
_SHORTEST_STEP_NS = 10**6


@dataclass(frozen=True)
class PoseFile:
    """Body-to-world poses (n, 4, 4), and their stamps if the file has any."""

    stamps_ns: np.ndarray | None
    poses: np.ndarray


def read_trajectory(
    path: str | os.PathLike[str], error: type[LoopClosureError] = SourceError, order: QuaternionOrder | None = None
) -> PoseFile:
    return poses_in(read_table(path, error), order)


def poses_in(table: Table, order: QuaternionOrder | None = None) -> PoseFile:
    """Columns in any order under their names, a matrix, or `[time] x y z` and a quaternion.

    `order` is that of a quaternion whose columns have no names. It is needed only if the file does not show it.
    """
    if named := _named_columns(table):
        time, columns = named
        return PoseFile(_stamps(table, time), _poses(table, columns))
    if table.width in (12, 13, 16) or (table.width == 17 and _is_4x4(table.numbers(range(1, 17)))):
        return PoseFile(_stamps(table, 0 if table.width % 2 else None), _matrices(table))
    if table.width == 7:
        return PoseFile(None, _poses(table, list(_COLUMNS[order or "xyzw"])))
    if table.width < 7 or not (order or table.width in (8, *_STATE_WIDTHS)):
        raise table.fail(
            0,
            f"{table.width} columns; expected 8 (TUM: time x y z qx qy qz qw), 7 (no time), 12 or 16 (a matrix), "
            "or a header that names the columns",
        )
    stamps = _vins_stamps(table)
    poses = _poses(table, [1 + column for column in _COLUMNS[order or ("wxyz" if stamps else _order_shown(table))]])
    return PoseFile(np.array(stamps) if stamps else _stamps(table, 0), poses)


def _stamps(table: Table, column: int | None) -> np.ndarray | None:
    return None if column is None else np.array(table.nanoseconds(column))


def _whole_nanoseconds(table: Table) -> list[int] | None:
    """The first column, if it is such. A simulator's clock starts near zero, so there the steps tell."""
    cells = [_WHOLE.fullmatch(row[0]) for row in table.rows]
    stamps = [int(cell[1]) for cell in cells if cell]
    if len(stamps) < len(cells) or max(stamps) >= 2**63:
        return None
    has_long_steps = max(stamps) - min(stamps) >= _SHORTEST_STEP_NS * max(len(stamps) - 1, 1)
    return stamps if max(stamps) >= _EPOCH_NS or (has_long_steps and max(stamps) < _EPOCH_NS // 100) else None


def _has_vins_digits(table: Table) -> bool:
    return all(_VINS_DECIMALS.fullmatch(cell) for row in table.rows for cell in row[1:])


def _vins_stamps(table: Table) -> list[int] | None:
    """None unless the rows start with whole nanoseconds, and end in a comma or carry the velocity."""
    is_ended = table.ends_with_delimiter and (table.delimiter == "," or _has_vins_digits(table))
    return _whole_nanoseconds(table) if is_ended or table.width in _STATE_WIDTHS else None


def _order_shown(table: Table) -> QuaternionOrder:
    """TUM's, unless the file could as well be one of VINS's or EuRoC's that was saved again."""
    is_nanoseconds = _whole_nanoseconds(table) or _ROUNDED_EPOCH_NS.fullmatch(table.rows[0][0])
    if table.width > 8 or (is_nanoseconds and (table.delimiter in (",", ";") or _has_vins_digits(table))):
        raise table.fail(
            0,
            "the quaternion could be qx qy qz qw (TUM) or qw qx qy qz (VINS, EuRoC); "
            "give --quaternion-order xyzw or wxyz, or a header that names the columns",
        )
    return "xyzw"


def _named_columns(table: Table) -> tuple[int | None, list[int]] | None:
    """Time, and position and quaternion, from titles such as `qw`, `q_RS_w []` or `field.pose.orientation.w`."""
    found: dict[str, int] = {}
    for column, title in enumerate(table.header):
        name = re.sub(r"^(field\.|pose\.)+|\s*[\[(].*", "", title)
        if axis := _AXIS.fullmatch(name):
            found.setdefault(("q" if axis[1] else "") + axis[2], column)
    if not all(name in found for name in _AXES):
        return None
    columns = [found[name] for name in _AXES]
    if table.width == len(columns):
        return None, columns
    time = table.column(*TIME_TITLES)
    if time is None and 0 in columns:
        raise table.fail(0, "no column is headed 'time'")
    return time or 0, columns


def _poses(table: Table, columns: list[int]) -> np.ndarray:
    values = table.numbers(columns)
    wrong = np.abs(np.linalg.norm(values[:, 3:], axis=1) - 1) > 0.05
    if wrong.any():
        where = f"columns {min(columns[3:]) + 1} to {max(columns[3:]) + 1} of its {table.width} columns"
        raise table.fail(int(wrong.argmax()), f"{where} are not a unit quaternion")
    return np.array([pose_from(row[:3], row[3:]) for row in values.tolist()])


def _is_4x4(values: np.ndarray) -> bool:
    return np.allclose(values[0, 12:], _LAST_ROW) or np.allclose(values[0, 3::4], _LAST_ROW)


def _matrices(table: Table) -> np.ndarray:
    rows = table.width // 4
    matrices = table.numbers(range(table.width % 2, table.width)).reshape(-1, rows, 4)
    if rows == 4 and np.allclose(matrices[:, :, 3], _LAST_ROW) and not np.allclose(matrices[:, 3], _LAST_ROW):
        matrices = matrices.transpose(0, 2, 1)  # Column by column, as OpenGL and ARKit store them.
    poses = []
    for row, matrix in enumerate(matrices):
        try:
            poses.append(checked_pose(matrix, f"the {rows}x4 matrix"))
        except InputError as error:
            raise table.fail(row, str(error)) from None
    return np.array(poses)
