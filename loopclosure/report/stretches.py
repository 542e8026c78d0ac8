"""The stretches without loops, each with what the run suggests about it."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass
from enum import IntEnum
from itertools import groupby, pairwise

import numpy as np

from loopclosure.report.reasons import BY_ODOMETRY
from loopclosure.report.revisits import SHORT_GAP
from loopclosure.report.table import KeyframeTable, RowPair
from loopclosure.results import Reason

_LEAST_KEYFRAMES = 3  # Fewer are chance, unless odometry refused them.


class Suspicion(IntEnum):
    """What may have gone wrong in a stretch, the least pressing first."""

    NONE = 0
    DOUBTFUL = 1  # The images suggested a place, but not surely enough.
    MISSED = 2  # The poses return to an earlier place.
    GAP = 3  # The loops before and after it follow one route.
    BLIND = 4  # The images have too few features.
    REFUSED = 5  # The images matched, and odometry ruled it out.


@dataclass(frozen=True)
class LooplessStretch:
    """`marked` counts the keyframes behind the suspicion, and `leading` is their commonest reason."""

    rows: range
    suspicion: Suspicion
    marked: int
    leading: Reason
    reasons: list[tuple[Reason, int]]
    example: RowPair


def stretches_of(table: KeyframeTable, by_pose: np.ndarray, by_loops: np.ndarray) -> list[LooplessStretch]:
    """Short gaps between loops are left out.

    `by_pose` has the row that each keyframe returns to by its pose, and `by_loops` by the loops around it; or -1.
    """
    reasons = [keyframe.reason for keyframe in table.own]

    def having(*wanted: Reason) -> np.ndarray:
        return np.array([reason in wanted for reason in reasons], bool)

    has_loop = having(Reason.ACCEPTED)
    # A revisit's first and last views share little with the earlier ones, so they are no fault.
    near_a_loop = np.convolve(has_loop, np.ones(2 * SHORT_GAP + 1))[SHORT_GAP:-SHORT_GAP] > 0
    marks = {
        Suspicion.NONE: ~has_loop,
        Suspicion.DOUBTFUL: _on_a_route(table, having(Reason.UNCONFIRMED, Reason.AMBIGUOUS)),
        Suspicion.MISSED: (by_pose >= 0) & ~near_a_loop,
        Suspicion.GAP: by_loops >= 0,
        Suspicion.BLIND: having(Reason.FEW_FEATURES),
        Suspicion.REFUSED: having(*BY_ODOMETRY),
    }
    stretches = []
    for gap in _runs(np.flatnonzero(~has_loop), 0):
        is_between_loops = gap[0] > 0 and gap[-1] + 1 < len(reasons)
        if len(gap) <= SHORT_GAP and is_between_loops and not marks[Suspicion.REFUSED][gap].any():
            continue
        for suspicion, rows in _divided(gap, marks):
            marked = [row for row in rows if marks[suspicion][row]] or list(rows)
            stretches.append(
                LooplessStretch(
                    rows,
                    suspicion,
                    len(marked),
                    _leading([reasons[row] for row in marked]),
                    Counter(reasons[row] for row in rows).most_common(),
                    _example(table, suspicion, marked, by_loops if suspicion is Suspicion.GAP else by_pose),
                )
            )
    return stretches


def _on_a_route(table: KeyframeTable, undecided: np.ndarray) -> np.ndarray:
    """Those whose likely match lies near that of a neighbour. Chance matches are scattered over the map."""
    best = [table.pairs(query)[0] for query in np.flatnonzero(undecided).tolist() if table.own[query].pairs]
    likely = [
        (query, match)
        for query, match, record in best
        if record and match is not None and record.may_be_as_likely_as(0.5) and not table.is_lately(query, match)
    ]
    marked = np.zeros_like(undecided)
    for (first, start), (second, end) in pairwise(likely):
        if second - first <= SHORT_GAP and abs(end - start) <= 2 * SHORT_GAP:
            marked[[first, second]] = True
    return marked


def _runs(rows: np.ndarray, gap: int) -> list[np.ndarray]:
    """Rising rows, split wherever more than `gap` are missing."""
    return np.split(rows, np.flatnonzero(np.diff(rows) > gap + 1) + 1) if len(rows) else []


def _divided(gap: np.ndarray, marks: dict[Suspicion, np.ndarray]) -> list[tuple[Suspicion, range]]:
    """Cut a gap where the suspicion changes. A short piece joins a more pressing neighbour."""
    suspicions = np.zeros(len(gap), int)
    for suspicion, marked in marks.items():
        for run in _runs(np.flatnonzero(marked[gap]), SHORT_GAP):
            if len(run) >= _LEAST_KEYFRAMES or suspicion is Suspicion.REFUSED:
                suspicions[run[0] : run[-1] + 1] = suspicion
    for piece in np.split(np.arange(len(gap)), np.flatnonzero(np.diff(suspicions)) + 1):
        if len(piece) <= SHORT_GAP:
            suspicions[piece] = suspicions[max(piece[0] - 1, 0) : piece[-1] + 2].max()
    groups = groupby(gap.tolist(), lambda row: Suspicion(suspicions[row - gap[0]]))
    return [(suspicion, range((rows := list(group))[0], rows[-1] + 1)) for suspicion, group in groups]


def _leading(reasons: list[Reason]) -> Reason:
    """Nothing can be done about `recent`, so any other reason tells more."""
    counts = Counter(reasons)
    return max(counts, key=lambda reason: (reason != Reason.RECENT, counts[reason]))


def _example(table: KeyframeTable, suspicion: Suspicion, marked: list[int], returns_to: np.ndarray) -> RowPair:
    middle = marked[len(marked) // 2]
    if suspicion in (Suspicion.MISSED, Suspicion.GAP) and (match := int(returns_to[middle])) >= 0:
        return next((pair for pair in table.pairs(middle) if pair.match == match), RowPair(middle, match))
    if suspicion in (Suspicion.DOUBTFUL, Suspicion.REFUSED):
        best = [(table.own[row].pairs[0].likelihood, row) for row in marked if table.own[row].pairs]
        return table.pairs(max(best)[1])[0] if best else RowPair(middle, None)
    return RowPair(middle, None)
