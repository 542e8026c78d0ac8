"""One-to-one descriptor matches between two views. A pair is a row of (first index, second index)."""

import numpy as np

from loopclosure.features.hamming import BLOCK, INDEX_BITS, INDEX_MASK, NOTHING, nearest_of_all, nearest_two
from loopclosure.features.ordering import counting_order
from loopclosure.jit import inline, int64, kernel
from loopclosure.verification.neighbours import supported
from loopclosure.verification.view import ANGLE, IndexedFeatures, X, Y, is_still

MAX_DISTANCE = 80  # Bits of 256. True matches by night reach that, and the best of chance ones starts there.
_BINS = 72  # Of 5 degrees, well within the tolerance.
ANGLE_TOLERANCE = 25.0  # Degrees within which the angle of a feature repeats.
_ROLL_SAMPLES = 128  # Fewer miss the roll of views that barely overlap.


def match_views(
    first: IndexedFeatures, second: IndexedFeatures, max_distance: int = 70, ratio: float = 0.85
) -> np.ndarray:
    """Matches that pass Lowe's ratio test, from a search of all features."""
    found = nearest_of_all(first.codes, second.codes, 1)
    return one_to_one(np.arange(len(first), dtype=np.int32), found, len(second), max_distance, ratio)


@kernel
def one_to_one(rows: np.ndarray, found: np.ndarray, count: int, max_distance: int, ratio: float) -> np.ndarray:
    """Of the rows that chose the same feature, keep the nearest."""
    claims = np.full(count + 1, NOTHING, np.uint32)
    for i in range(len(rows)):
        distance = found[i, 0] >> INDEX_BITS
        passes = (distance <= max_distance) & (distance < ratio * (found[i, 1] >> INDEX_BITS))
        chosen = found[i, 0] & INDEX_MASK if passes else count
        claims[chosen] = min(claims[chosen], distance << INDEX_BITS | rows[i])
    pairs, total = np.empty((count + 1, 2), np.int32), 0
    for chosen in range(count):
        pairs[total, 0], pairs[total, 1] = claims[chosen] & INDEX_MASK, chosen
        total += claims[chosen] != NOTHING
    return pairs[:total]


@inline
def _angle_bins(angles: np.ndarray) -> np.ndarray:
    bins = np.empty(len(angles), np.int32)
    for i in range(len(angles)):
        bins[i] = angles[i] * (_BINS / 360)
    return bins


@kernel
def common_roll(codes: np.ndarray, first: np.ndarray, others: np.ndarray, second: np.ndarray) -> float:
    """The turn between the images, in degrees, on which a sample's distinctive matches agree; else 0.

    Matches that stay at their pixel may travel with the camera and never turn, so they count for little.
    """
    step = len(codes) // _ROLL_SAMPLES + 1
    found, bins, other_bins = nearest_of_all(codes, others, step), _angle_bins(first[ANGLE]), _angle_bins(second[ANGLE])
    votes = np.zeros(_BINS, np.float32)
    for i in range(len(found)):
        distance, runner_up = found[i, 0] >> INDEX_BITS, found[i, 1] >> INDEX_BITS
        if distance <= MAX_DISTANCE:
            turn = other_bins[found[i, 0] & INDEX_MASK] - bins[i * step]
            still = is_still(first, i * step, second, found[i, 0] & INDEX_MASK)
            weight = 1 if still else min(runner_up - distance, 16) + 1
            for offset in range(-3, 4):
                votes[(turn + offset + 2 * _BINS) % _BINS] += weight * (4 - abs(offset))
    best = 0
    for turn in range(_BINS):
        if votes[turn] > max(votes[best], 1.5 * votes[0]):
            best = turn
    return best * (360 / _BINS)


@kernel
def match_along_roll(
    codes: np.ndarray,
    geometry: np.ndarray,
    others: np.ndarray,
    other_geometry: np.ndarray,
    roll: float,
    tolerance: float,
    max_distance: int,
) -> np.ndarray:
    """Matches among features whose angles differ by `roll`, to within `tolerance` degrees.

    At 25 degrees that is a sixth of the work of a full search, with a sixth of the distractors. There is no ratio
    test: by night or on repeated texture it drops most true matches, and their neighbours sort them out better.
    """
    bins, other_bins = _angle_bins(geometry[ANGLE]), _angle_bins(other_geometry[ANGLE])
    turn, window = round(roll * (_BINS / 360)), round(tolerance * (_BINS / 360))
    rows = counting_order(bins, int64(_BINS))[0]
    order, starts = counting_order(other_bins, int64(_BINS))
    count = len(order)
    twice_round = np.empty(2 * count, np.int32)
    for i in range(count):
        twice_round[i] = twice_round[count + i] = order[i]
    spans = np.empty((-(-len(rows) // BLOCK), 2), np.int64)
    for block in range(len(spans)):
        low, high = bins[rows[block * BLOCK]], bins[rows[min(block * BLOCK + BLOCK, len(rows)) - 1]]
        first = (low + turn - window + _BINS) % _BINS
        end = first + min(high - low + 2 * window + 1, _BINS)
        spans[block, 0], spans[block, 1] = starts[first], starts[end % _BINS] + count * (end // _BINS)
    return one_to_one(rows, nearest_two(codes, rows, others, twice_round, spans), count, max_distance, 2.0)


def consistent_matches(
    query: IndexedFeatures,
    stored: IndexedFeatures,
    roll: float | None = None,
    max_distance: int = MAX_DISTANCE,
    tolerance: float = ANGLE_TOLERANCE,
) -> np.ndarray:
    """Matches that turn by one roll and move as their neighbours do. The `roll` is found if not given."""
    views = query.codes, query.geometry, stored.codes, stored.geometry
    if query.features.angles is None or stored.features.angles is None:
        roll, tolerance = 0.0, 180.0
    elif roll is None:
        roll = common_roll(*views)
    return supported(match_along_roll(*views, roll, tolerance, max_distance), query.geometry, stored.geometry, roll)


def consistent_among(pairs: np.ndarray, query: IndexedFeatures, stored: IndexedFeatures) -> np.ndarray:
    """Those of another matcher's pairs that move as their neighbours do, at the roll that most of them share."""
    here, there = (
        view.geometry[X, side] + 1j * view.geometry[Y, side]
        for view, side in zip((query, stored), pairs.T, strict=True)
    )
    turns = np.concatenate([(there - np.roll(there, by)) * (here - np.roll(here, by)).conj() for by in (1, 3, 7, 31)])
    votes = np.bincount(np.rint(np.angle(turns) * (_BINS / 4 / np.pi)).astype(int) % (_BINS // 2), minlength=1)
    return supported(pairs, query.geometry, stored.geometry, float(votes.argmax() * 720 / _BINS))
