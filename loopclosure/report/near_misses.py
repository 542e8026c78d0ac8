"""The rejected candidates that are likeliest to be real loops."""

import numpy as np

from loopclosure.report.reasons import BY_ODOMETRY
from loopclosure.report.revisits import SHORT_GAP
from loopclosure.report.table import KeyframeTable, RowPair
from loopclosure.results import Reason
from loopclosure.verification.epipolar import SAMPLE

_COUNT = 12
_MOST_EXAMINED = 100
_LEAST_PROBABILITY = 0.02
_FEW = Reason.FEW_MATCHES, Reason.FEW_INLIERS
_LEAST_WITH_FEW = 0.1  # The probability at which the images' structure makes up for their features.
# Uneven, so that they do not all fall on the same spot of the laps in between.
_SHARES_OF_THE_WAY = 0.5, 0.29, 0.81


def near_misses(table: KeyframeTable, returns_to: np.ndarray) -> list[RowPair]:
    """The likeliest first, and no two from the same moment.

    `returns_to` has the row that each keyframe should return to, by the poses or the loops around it, or -1.
    What that bears out comes first, and then what odometry alone refused.
    """
    ranked = []
    for query, keyframe in enumerate(table.own):
        for pair in () if keyframe.reason == Reason.ACCEPTED else keyframe.pairs:
            match = table.rows[pair.match]
            is_expected = bool(returns_to[query] >= 0 and abs(returns_to[query] - match) <= SHORT_GAP)
            support = is_expected, pair.reason in BY_ODOMETRY
            is_credible = pair.may_be_as_likely_as(_LEAST_PROBABILITY) and not table.is_lately(query, match)
            is_chance = pair.reason in _FEW and (pair.probability or 0) < _LEAST_WITH_FEW
            if pair.reason != Reason.RECENT and not is_chance and (any(support) or is_credible):
                ranked.append((support, pair.likelihood, query, match, pair))
    chosen: list[RowPair] = []
    examined: list[int] = []
    for *_, query, match, pair in sorted(ranked, key=lambda entry: entry[:2], reverse=True):
        if len(chosen) == _COUNT or len(examined) == _MOST_EXAMINED:
            break
        if all(abs(query - other) > SHORT_GAP // 2 for other in examined):
            examined.append(query)
            if _has_left(table, query, match):
                chosen.append(RowPair(query, match, pair))
    return chosen


def _has_left(table: KeyframeTable, query: int, match: int) -> bool:
    """Whether some keyframe on the way shared much less with the match than the query does.

    If none did, the match has only been fading from view, however many keyframes ago it was.
    """
    if match >= len(table.own):
        return True
    if (earlier := table.features(match)) is None:
        return True

    def inliers(row: int) -> int:
        features = table.features(row)
        return 0 if features is None else len(table.detector.compare(features, earlier)[0].pairs)

    little = max(inliers(query) / 2, SAMPLE)
    return any(inliers(round(match + share * (query - match))) <= little for share in _SHARES_OF_THE_WAY)
