"""The pairs that a run proposed, read back from its CSV files."""

from __future__ import annotations

import csv
import io
import logging
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from loopclosure.camera.rigid import pose_from
from loopclosure.errors import InputError
from loopclosure.tables import read_text

logger = logging.getLogger(__name__)

Row = dict[str, str]


@dataclass(eq=False)
class Detections:
    """One entry per pair of frame positions; any array-likes will do.

    `poses` has the pose kind and 4x4 pose of the entries that have one, by index. `keyframes` has the stamp of every
    keyframe, by position.
    """

    query: Any
    match: Any
    score: Any
    accepted: Any
    poses: dict[int, tuple[str, np.ndarray]] = field(default_factory=dict)
    keyframes: dict[int, int | None] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.query, self.match = np.asarray(self.query, np.int64), np.asarray(self.match, np.int64)
        self.score, self.accepted = np.asarray(self.score, float), np.asarray(self.accepted, bool)


def read_detections(path: Path, session: int | None = None) -> Detections:
    """From one CSV file, or from a run's folder: its loops, and the best candidate of every other keyframe.

    With `session`, matches in other sessions are left out, since their positions belong to other recordings.
    """
    keyframes: list[Row] = []
    if path.is_dir():
        keyframes = read_rows(path / "keyframes.csv")
        rows = read_rows(path / "loops.csv") + [row for row in keyframes if row.get("accepted") == "0"]
    else:
        rows = read_rows(path)
    rows = [row for row in rows if row["match"] not in ("", "-1")]
    own = [row for row in rows if session is None or row.get("match_session") == str(session)]
    if len(own) < len(rows):
        logger.warning("%d matches in a map's earlier sessions are not scored", len(rows) - len(own))
    try:
        found = Detections(
            [int(row["query"]) for row in own],
            [int(row["match"]) for row in own],
            [float(row["score"]) for row in own],
            [bool(int(row.get("accepted", "1"))) for row in own],
            {index: (row.get("pose_kind", ""), _pose(row)) for index, row in enumerate(own) if row.get("qw")},
            {int(row["query"]): int(row["query_stamp_ns"]) if row.get("query_stamp_ns") else None for row in keyframes},
        )
    except (ValueError, ArithmeticError, KeyError) as error:
        raise InputError(f"{path} has a cell that is missing or is not a plain number: {error}") from None
    if np.isnan(found.score).any() or min([*found.query, *found.match, *found.keyframes, 0]) < 0:
        raise InputError(f"{path} has a negative frame position, or a score that is not a number")
    return found


def read_rows(path: Path) -> list[Row]:
    reader = csv.DictReader(io.StringIO(read_text(path)), restval="", skipinitialspace=True)
    try:
        if not {"query", "match", "score"} <= set(reader.fieldnames or ()):
            raise InputError(f"{path} must start with a comma-separated header that has query, match and score")
        return list(reader)
    except csv.Error as error:
        raise InputError(f"{path} is not a CSV file: {error}") from None


def _pose(row: Row) -> np.ndarray:
    position = [float(row.get(name) or 0) for name in ("tx", "ty", "tz")]
    return pose_from(position, [float(row[name]) for name in ("qx", "qy", "qz", "qw")])
