"""k-majority: k-means for binary descriptors, where a centre takes each bit by its members' vote."""

import numpy as np

from loopclosure.jit import inline, kernel
from loopclosure.vocabulary.descent import NODE_MASK, nearest_key


@kernel
def split_binary(
    points: np.ndarray, k: int, iterations: int, random: np.ndarray, centres: np.ndarray, sizes: np.ndarray
) -> int:
    """Cluster uint64 rows, and sort them by cluster in place.

    Fills `centres` and `sizes`, and returns how many clusters there are: at most `k`, none of them empty.
    `random` is the generator's state, a single uint64.
    """
    count, lanes = points.shape
    labels = np.empty(count, np.int64)
    k = _seed(points, k, random, centres, labels)
    votes = np.zeros((k, lanes, 64), np.int32)
    for cluster in range(k):
        sizes[cluster] = 0
    for row in range(count):
        _vote(points, row, votes, sizes, labels[row], 1)
    for _ in range(iterations if count > k else 0):
        if not _elect(votes, sizes, centres):
            break
        for row in range(count):
            nearest = nearest_key(centres, 0, k, points, row) & NODE_MASK
            if nearest != labels[row]:
                _vote(points, row, votes, sizes, labels[row], -1)
                _vote(points, row, votes, sizes, nearest, 1)
                labels[row] = nearest
    return _sort(points, labels, k, centres, sizes)


@kernel
def split_binary_groups(
    points: np.ndarray, groups: np.ndarray, k: int, iterations: int, random: np.ndarray, out: tuple[np.ndarray, ...]
) -> None:
    """`split_binary` on each (start, size) group. `out` takes all centres, their sizes, and the count per group."""
    centres, sizes, counts = out
    done = 0
    for group in range(len(groups)):
        start, size = groups[group, 0], groups[group, 1]
        counts[group] = split_binary(points[start : start + size], k, iterations, random, centres[done:], sizes[done:])
        done += counts[group]


@inline
def _below(random: np.ndarray, limit: int) -> int:
    """A random integer, by SplitMix64."""
    random[0] += np.uint64(0x9E3779B97F4A7C15)
    value = (random[0] ^ random[0] >> np.uint64(30)) * np.uint64(0xBF58476D1CE4E5B9)
    value = (value ^ value >> np.uint64(27)) * np.uint64(0x94D049BB133111EB)
    return np.int64((value ^ value >> np.uint64(31)) % np.uint64(limit))  # type: ignore[return-value]


@inline
def _seed(points: np.ndarray, k: int, random: np.ndarray, centres: np.ndarray, labels: np.ndarray) -> int:
    """k-means++; a Hamming distance is already a squared Euclidean one. Stops early when every point is a centre."""
    count, lanes = points.shape
    chosen = _below(random, count)
    found = 0
    while found < k:
        for lane in range(lanes):
            centres[found, lane] = points[chosen, lane]
        total = 0
        for row in range(count):
            key = nearest_key(centres, found, found + 1, points, row)
            labels[row] = min(labels[row], key) if found else key
            total += labels[row] >> 32
        found += 1
        if total == 0:
            break
        target = _below(random, total)
        chosen = -1
        while target >= 0:
            chosen += 1
            target -= labels[chosen] >> 32
    for row in range(count):
        labels[row] &= NODE_MASK
    return found


@inline
def _vote(points: np.ndarray, row: int, votes: np.ndarray, sizes: np.ndarray, cluster: int, sign: int) -> None:
    sizes[cluster] += sign
    for lane in range(points.shape[1]):
        value = np.int64(points[row, lane])
        tally = votes[cluster, lane]
        for bit in range(64):
            tally[bit] += sign * (value >> bit & 1)


@inline
def _elect(votes: np.ndarray, sizes: np.ndarray, centres: np.ndarray) -> bool:
    """Give each centre its members' majority bits; a tie keeps the old bit. Returns whether any centre moved."""
    moved = False
    for cluster in range(votes.shape[0]):
        for lane in range(votes.shape[1]):
            old, new = np.int64(centres[cluster, lane]), np.int64(0)
            tally = votes[cluster, lane]
            for bit in range(64):
                new |= np.int64(2 * tally[bit] + (old >> bit & 1) > sizes[cluster]) << bit
            centres[cluster, lane] = np.uint64(new)
            moved |= new != old
    return moved


@inline
def _sort(points: np.ndarray, labels: np.ndarray, k: int, centres: np.ndarray, sizes: np.ndarray) -> int:
    """Put each cluster's points together, and drop the empty clusters."""
    places = np.empty(k, np.int64)
    kept = start = 0
    for cluster in range(k):
        places[cluster] = start
        start += sizes[cluster]
        sizes[kept] = sizes[cluster]
        for lane in range(points.shape[1]):
            centres[kept, lane] = centres[cluster, lane]
        kept += sizes[kept] > 0
    for row in range(len(points)):
        cluster = labels[row]
        labels[row] = places[cluster]
        places[cluster] += 1
    column = np.empty(len(points), np.uint64)
    for lane in range(points.shape[1]):
        for row in range(len(points)):
            column[labels[row]] = points[row, lane]
        for row in range(len(points)):
            points[row, lane] = column[row]
    return kept
