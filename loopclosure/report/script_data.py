"""The keyframes as the page's script reads them; `templates/run.js` is the other side."""

from __future__ import annotations

import math
from itertools import pairwise
from typing import Any

from loopclosure.report.reasons import outcome_of
from loopclosure.report.records import ReportedPair
from loopclosure.report.table import KeyframeTable

_LARGEST_EXACT = 2**53  # For a number in JavaScript.
_LONGEST_NAME = 120


def keyframe_columns(table: KeyframeTable, read: range | None) -> dict[str, Any]:
    """Frame numbers are text, since a map's ids may be any int64."""
    layouts: dict[tuple[tuple[str, str], ...], int] = {}

    def pair_entry(pair: ReportedPair) -> list[Any]:
        """Its checks are a layout of stages and outcomes, which many share, then the values, then the thresholds."""
        checks = pair.checks.unpacked()
        layout = layouts.setdefault(tuple((each.stage, outcome_of(each, pair.reason)) for each in checks), len(layouts))
        thresholds = (each.threshold for each in checks if each.threshold is not None)
        entry = [table.rows[pair.match], pair.reason, _number(pair.score), pair.inliers, _number(pair.probability)]
        entry.append([layout, *(_number(each.value) for each in checks), *map(_number, thresholds)])
        return [*entry, pair.confirmed_by, pair.pose_kind, _number(pair.metres)] if pair.is_loop else entry

    pairs = [[pair_entry(pair) for pair in keyframe.pairs] for keyframe in table.own]
    start = next((keyframe.stamp_ns for keyframe in table.own if keyframe.stamp_ns is not None), 0)
    names = [keyframe.name[-_LONGEST_NAME:] for keyframe in table.own]
    return {
        "frames": [str(id) for _, id in table.names],
        "sessions": [_session_entry(table, session, rows, read) for session, rows in table.sessions().items()],
        "reasons": [keyframe.reason for keyframe in table.own],
        "pairs": pairs,
        "checkLayouts": list(layouts),
        "seconds": [None if one.stamp_ns is None else round((one.stamp_ns - start) / 1e9, 2) for one in table.own],
        "names": names if len(set(names)) > 1 else [],  # A bag's frames all bear its topic.
    }


def _session_entry(table: KeyframeTable, session: int, rows: range, read: range | None) -> dict[str, Any]:
    """An axis is spaced by frame, from `start` to before `end`; or by keyframe, if the ids cannot be laid on one."""
    ids = [table.frame(row) for row in rows]
    by_frame = all(earlier < later for earlier, later in pairwise(ids)) and max(map(abs, ids)) < _LARGEST_EXACT
    start, end = (ids[0], ids[-1] + 1) if by_frame else (0, len(ids))
    if by_frame and read and session == table.detector.session:
        end = max(end, read.stop)
    return {"number": session, "first": rows.start, "stop": rows.stop, "byFrame": by_frame, "start": start, "end": end}


def _number(value: float | None) -> float | str | None:
    """Four digits, and no more bytes than those need. JSON has no word for what is not finite."""
    if value is None or not math.isfinite(value):
        return value and str(value)
    rounded = float(f"{value:.4g}")
    return int(rounded) if rounded.is_integer() else rounded
