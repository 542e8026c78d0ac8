"""Measures that tell a whole place from a copy of part of it."""

import numpy as np

from loopclosure.features.hamming import distance_between
from loopclosure.jit import float_kernel, kernel
from loopclosure.verification.linear_fit import conditioned, null_vector
from loopclosure.verification.view import X, Y

_SIDES = 24  # Of the polygon that stands in for the convex hull.
_CLOSE = 20.0  # Working pixels: about the spacing of 1,000 features.
_SAMPLES = 64  # Pairs, which give a share to within about 6 points.
_FITS = 16  # Only a plane that holds most pairs matters, and that is soon found.


@kernel
def descriptor_distance(pairs: np.ndarray, codes: np.ndarray, others: np.ndarray) -> int:
    """The lower quartile of the pairs' descriptor distances: about 25 bits in equal light, 50 by night."""
    counts = np.zeros(257, np.int32)
    for i in range(len(pairs)):
        counts[distance_between(codes[pairs[i, 0]], others[pairs[i, 1]])] += 1
    distance, seen = 0, counts[0]
    while 4 * seen < len(pairs):
        distance += 1
        seen += counts[distance]
    return distance


@float_kernel
def solidity(inliers: np.ndarray, geometry: np.ndarray, usable: np.ndarray) -> float:
    """Of the features that the inliers enclose, the share that has an inlier close by."""
    xs, ys = geometry[X], geometry[Y]
    places = np.full((2, -(-len(inliers) // 64) * 64), 1e6, np.float32)
    for i, index in enumerate(inliers):
        places[0, i], places[1, i] = xs[index], ys[index]
    us, vs, outside = places[0], places[1], np.zeros(len(xs), np.float32)
    for side in range(_SIDES // 2):
        cos, sin = np.float32(np.cos(2 * np.pi * side / _SIDES)), np.float32(np.sin(2 * np.pi * side / _SIDES))
        low, high = np.float32(1e6), np.float32(-1e6)
        for i in range(len(inliers)):
            low, high = min(low, cos * us[i] + sin * vs[i]), max(high, cos * us[i] + sin * vs[i])
        middle, reach = (low + high) * np.float32(0.5), (high - low) * np.float32(0.5) + np.float32(0.01)
        for i in range(len(xs)):
            outside[i] += np.float32(abs(cos * xs[i] + sin * ys[i] - middle) > reach)
    enclosed = covered = 0
    for i in range(len(xs)):
        if usable[i] and outside[i] == 0:
            x, y, near = xs[i], ys[i], np.float32(0)
            for j in range(len(us)):
                near += np.float32((us[j] - x) * (us[j] - x) + (vs[j] - y) * (vs[j] - y) < np.float32(_CLOSE**2))
            enclosed, covered = enclosed + 1, covered + int(near > 0)
    return covered / max(enclosed, 1)


@float_kernel
def flatness(pairs: np.ndarray, first: np.ndarray, second: np.ndarray) -> float:
    """The share of pairs that one homography explains, by a short RANSAC."""
    count = min(len(pairs), _SAMPLES)
    table, rows = np.empty((count, 5)), np.empty((2 * count, 9))
    for i in range(count):
        x, y, u, v, tolerance = conditioned(pairs[i * len(pairs) // count], first, second)
        for j, value in enumerate((x, y, u, v, tolerance)):
            table[i, j] = value
        for j, value in enumerate((x, y, 1.0, 0.0, 0.0, 0.0, -u * x, -u * y, -u)):
            rows[2 * i, j] = value
        for j, value in enumerate((0.0, 0.0, 0.0, x, y, 1.0, -v * x, -v * y, -v)):
            rows[2 * i + 1, j] = value
    normal, h, agrees = np.empty((9, 9)), np.empty(9), np.empty(count, np.bool_)
    members, most, improved = np.empty(2 * count + 8, np.int32), 0, False
    for attempt in range(_FITS):
        # Four pairs from all over the image, since pairs come sorted by row; or all that agreed with a better fit.
        kept = 0
        for i in range(count if improved else 4):
            pair = i if improved else (i * count // 4 + (attempt * (2 * i + 3) + i) % max(count // 4, 1))
            members[kept], members[kept + 1] = 2 * pair, 2 * pair + 1
            kept += 2 * (not improved or agrees[i])
        null_vector(rows, members[:kept], normal, h)
        explained = 0
        for i in range(count):
            x, y, u, v = table[i, 0], table[i, 1], table[i, 2], table[i, 3]
            w = h[6] * x + h[7] * y + h[8]
            error = (h[0] * x + h[1] * y + h[2] - u * w) ** 2 + (h[3] * x + h[4] * y + h[5] - v * w) ** 2
            agrees[i] = error < table[i, 4] * w * w
            explained += agrees[i]
        improved, most = explained > max(most, 4), max(most, explained)
    return most / max(count, 1)
