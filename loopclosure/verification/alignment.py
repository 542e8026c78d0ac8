"""Features for a loop that tokens have found. Their alignment says where each feature's partner must be."""

import numpy as np

from loopclosure.features.hamming import INDEX_BITS, NOTHING, distance_between
from loopclosure.features.ordering import counting_order
from loopclosure.jit import inline, int64, kernel
from loopclosure.verification.epipolar import epipolar_inliers
from loopclosure.verification.match import Match
from loopclosure.verification.matching import ANGLE_TOLERANCE, MAX_DISTANCE, one_to_one
from loopclosure.verification.neighbours import supported
from loopclosure.verification.view import ANGLE, IndexedFeatures, X, Y

ENOUGH_INLIERS = 30  # With these, features confirm a loop by themselves.
_WINDOW = 60.0  # Working pixels: about two tokens, for parallax.
_RATIO = 0.95  # In so small a window, chance matches would vouch for each other without any ratio test.
_BAND, _BANDS = 8.0, 256  # Upright strips of the image, of which only those in the window are searched.


def aligned(query: IndexedFeatures, stored: IndexedFeatures, match: Match) -> Match:
    """The match as it is if its features suffice. Else it is confirmed by its tokens, with what they lead to."""
    tokens = match.proposal.tokens
    if len(match.pairs) >= ENOUGH_INLIERS or tokens.kind is None or not tokens.height > len(match.pairs) / 10:
        return match
    guides = (tokens, match.agreement) if match.agreement.strength else (tokens,)  # A few inliers say it more finely.
    found = [guided_pairs(query, stored, (guide.shift_x, guide.shift_y)) for guide in guides]
    agreement = match.agreement._replace(pairs=max(*found, match.pairs, key=len))
    return match._replace(agreement=agreement, confirmed_by=tokens.kind.name)


def guided_pairs(query: IndexedFeatures, stored: IndexedFeatures, shift: tuple[float, float]) -> np.ndarray:
    """Inliers among the matches that lie near where `shift`, in shares of the image, puts them."""
    stretch = np.divide(stored.size, query.size)
    expected = query.geometry.copy()
    expected[[X, Y]] = query.geometry[[X, Y]] * stretch[:, None] + np.multiply(shift, stored.size)[:, None]
    has_angles = query.features.angles is not None and stored.features.angles is not None
    tolerance = ANGLE_TOLERANCE if has_angles else 180.0  # Tokens agree only where neither view is rolled.
    found = _nearest_two_nearby(query.codes, expected, stored.codes, stored.geometry, _WINDOW, tolerance)
    pairs = one_to_one(np.arange(len(query), dtype=np.int32), found, len(stored), MAX_DISTANCE, _RATIO)
    return epipolar_inliers(supported(pairs, query.geometry, stored.geometry, 0.0), query.geometry, stored.geometry)[0]


@inline
def _band(x: float) -> int:
    return int(min(max(x / _BAND, 0), _BANDS - 1))


@kernel
def _nearest_two_nearby(
    codes: np.ndarray, expected: np.ndarray, others: np.ndarray, geometry: np.ndarray, window: float, tolerance: float
) -> np.ndarray:
    """Packed as `nearest_two` packs them."""
    found, near = np.full((len(codes), 2), NOTHING, np.uint32), np.empty(len(others) + 1, np.uint32)
    bands, columns = np.empty(len(others), np.int32), np.empty((2, len(others)), np.float32)
    for j in range(len(others)):
        bands[j] = _band(geometry[X, j])
    order, starts = counting_order(bands, int64(_BANDS))
    xs, ys, reach = columns[0], columns[1], np.float32(window * window)
    for rank, j in enumerate(order):
        xs[rank], ys[rank] = geometry[X, j], geometry[Y, j]
    for i in range(len(codes)):
        x, y, count = expected[X, i], expected[Y, i], 0
        for rank in range(np.uint32(starts[_band(x - window)]), np.uint32(starts[_band(x + window) + 1])):
            near[np.uint32(count)] = order[rank]
            count += (xs[rank] - x) * (xs[rank] - x) + (ys[rank] - y) * (ys[rank] - y) < reach
        for j in near[:count]:
            if tolerance < abs(expected[ANGLE, i] - geometry[ANGLE, j]) < 360 - tolerance:
                continue
            packed = np.uint32(distance_between(codes[i], others[j]) << INDEX_BITS | j)
            found[i, 0], found[i, 1] = min(found[i, 0], packed), min(found[i, 1], max(found[i, 0], packed))
    return found
