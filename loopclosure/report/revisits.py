"""Loops grouped into revisits: the times that the camera came back to known ground."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass
from itertools import groupby, pairwise

import numpy as np

from loopclosure.report.table import KeyframeTable, RowPair
from loopclosure.results import Reason

SHORT_GAP = 5  # So few keyframes without a loop interrupt nothing.
_LONGEST_GAP = 60  # Keyframes without a loop, after which even a return to the same route is a new revisit.
_PACE = 2.5  # How many times faster or slower than before the camera may pass a route.
_JUMP = 20  # Matches that lie further apart, in keyframes, are on different parts of the map.
_END_LOOPS = 5  # So many loops at either side of a gap tell where the revisit stood.


@dataclass(frozen=True)
class ReturnVisit:
    """`rows` run from its first loop to its last. `parts` are the rows that it returns to, the most matched first."""

    rows: range
    parts: list[range]
    loops: int
    strongest: RowPair
    gaps: list[tuple[Reason, int]]


def revisits_of(table: KeyframeTable) -> list[ReturnVisit]:
    """A revisit goes on across a gap if the matches after it are where the earlier route would have led."""
    loops = list(table.loops())
    first_visit = np.arange(len(table.names))
    for query, match, _ in reversed(loops):
        first_visit[query] = match  # Of its strongest loop.
    for query in range(len(table.own)):
        first_visit[query] = first_visit[first_visit[query]]
    ends = np.array([(query, match, first_visit[match]) for query, match, _ in loops]).reshape(-1, 3)
    gaps = np.flatnonzero(np.diff(ends[:, 0]) > SHORT_GAP + 1) + 1
    runs = np.split(np.arange(len(loops)), gaps) if loops else []
    groups: list[list[int]] = []
    for run in runs:
        if groups and _continues(ends[groups[-1]], ends[run]):
            groups[-1] += run.tolist()
        else:
            groups.append(run.tolist())
    revisits = []
    for group in groups:
        rows = range(loops[group[0]][0], loops[group[-1]][0] + 1)
        strongest = max((loops[index] for index in group), key=lambda loop: loop[2].score)
        reasons = Counter(table.own[row].reason for row in rows)
        del reasons[Reason.ACCEPTED]
        parts = _parts(table, ends[group])
        revisits.append(ReturnVisit(rows, parts, len(group), RowPair(*strongest), reasons.most_common()))
    return revisits


def expected_matches(table: KeyframeTable, revisits: list[ReturnVisit]) -> np.ndarray:
    """For each keyframe in a gap of a revisit, the row that the loops around it point to. For any other, -1."""
    expected = np.full(len(table.own), -1)
    for revisit in revisits:
        ends = [(row, table.rows[loop.match]) for row in revisit.rows for loop in table.own[row].loops[:1]]
        for (first, start), (last, end) in pairwise(ends):
            is_one_route = table.names[start][0] == table.names[end][0] and abs(end - start) <= _PACE * (last - first)
            for row in range(first + 1, last):
                share = (row - first) / (last - first)
                expected[row] = start + round((share if is_one_route else round(share)) * (end - start))
    return expected


def _continues(before: np.ndarray, after: np.ndarray) -> bool:
    """Rows of query, match, and the match's first visit. On a third lap, matches hop between the first two."""
    if after[0, 0] - before[-1, 0] > _LONGEST_GAP:
        return False
    steps = after[:_END_LOOPS, None] - before[None, -_END_LOOPS:]
    queries, matches = steps[..., :1], np.abs(steps[..., 1:])
    # Where the matches stood still, the camera has been elsewhere and come back.
    return bool(((matches <= _PACE * queries) & (matches >= queries / _PACE - SHORT_GAP)).any())


def _parts(table: KeyframeTable, ends: np.ndarray) -> list[range]:
    """The stretches of the map that hold the matches. Where the revisit had a gap, its matches may have one too."""
    reach = max(_JUMP, _PACE * np.diff(ends[:, 0]).max(initial=0))
    parts: list[np.ndarray] = []
    for _, group in groupby(sorted(ends[:, 1].tolist()), lambda row: table.names[row][0]):
        matches = np.array(list(group))
        parts += np.split(matches, np.flatnonzero(np.diff(matches) > reach) + 1)
    return [range(part[0], part[-1] + 1) for part in sorted(parts, key=len, reverse=True)]
