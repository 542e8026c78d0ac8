"""k-means for float descriptors, with distances from matrix products."""

from collections.abc import Callable
from typing import Any

import numpy as np

from loopclosure.jit import kernel

ITERATIONS = 20
_SEEDING_POINTS_PER_CENTRE = 40
# Centres drift the same way for many steps, so going past the mean about halves the steps needed.
_OVERSHOOT = 0.8
_CHUNK_DISTANCES = 2**18


def kmeans(
    points: np.ndarray, k: int, seed: Any = 0, iterations: int = ITERATIONS, spread: Callable[..., Any] = map
) -> np.ndarray:
    """At most `k` centres for float32 rows, by k-means++ and Lloyd's algorithm. None of them is without points.

    `spread` stands in for `map` to use several threads; the result does not depend on it.
    """
    return cluster_floats(points, k, np.random.default_rng(seed), iterations, spread)[0]


def cluster_floats(
    points: np.ndarray, k: int, random: np.random.Generator, iterations: int, spread: Callable[..., Any] = map
) -> tuple[np.ndarray, np.ndarray]:
    """The centres, and each point's index among them."""
    points = np.require(points, np.float32, ["C", "W"])
    sample = points
    if len(points) > _SEEDING_POINTS_PER_CENTRE * k:
        sample = points[random.choice(len(points), _SEEDING_POINTS_PER_CENTRE * k, replace=False)]
    centres = _seed(sample, k, random)
    if len(centres) < k and sample is not points:  # Mostly copies: the sample may have missed the few others.
        centres = _seed(points, k, random)
    sums, sizes = np.zeros(centres.shape), np.zeros(len(centres), np.int64)
    labels = np.full(len(points), -1, np.int32)
    overshot = False
    for step in range(iterations + 1):
        moved = _reassign(points, nearest_centres(points, centres, spread), labels, sums, sizes)
        if step == iterations or not (moved or overshot):
            break
        means = np.divide(sums, sizes[:, None], out=centres.copy(), where=sizes[:, None] > 0)
        overshot = 0 < step < iterations - 2 and moved > len(centres)
        centres = means + _OVERSHOOT * (means - centres) if overshot else means
    return centres[sizes > 0], (np.cumsum(sizes > 0) - 1)[labels]


def nearest_centres(points: np.ndarray, centres: np.ndarray, spread: Callable[..., Any] = map) -> np.ndarray:
    """The index of the nearest centre to each point."""
    # Measuring from the centres' mean keeps float32 precise in a tight cluster far from the origin.
    origin = centres.mean(axis=0)
    directions = centres - origin
    offsets = directions @ origin + np.einsum("ij,ij->i", directions, directions) / 2
    labels = np.empty(len(points), np.int32)
    step = max(_CHUNK_DISTANCES // len(centres), 64)

    def label(start: int) -> None:
        closeness = points[start : start + step] @ directions.T
        closeness -= offsets
        labels[start : start + step] = closeness.argmax(axis=1)

    list(spread(label, range(0, len(points), step)))
    return labels


def _seed(points: np.ndarray, k: int, random: np.random.Generator) -> np.ndarray:
    """Greedy k-means++: of a few draws, take the one that helps most. Stops early when every point is a centre."""
    chosen = [int(random.integers(len(points)))]
    shifted = points - points[chosen[0]]
    norms = nearest = np.einsum("ij,ij->i", shifted, shifted)
    rounding = 1e-5 * norms
    trials = 2 + int(np.log(k))
    while len(chosen) < k and (running := np.cumsum(nearest, dtype=np.float64))[-1] > 0:
        drawn = np.searchsorted(running, random.random(trials) * running[-1], side="right")
        distances = np.minimum(nearest, norms + norms[drawn, None] - 2 * (shifted[drawn] @ shifted.T))
        best = distances.sum(axis=1).argmin()
        nearest = np.where(distances[best] > rounding, distances[best], 0)
        chosen.append(drawn[best])
    return points[chosen]


@kernel
def _reassign(points: np.ndarray, nearest: np.ndarray, labels: np.ndarray, sums: np.ndarray, sizes: np.ndarray) -> int:
    """Move the points whose nearest centre changed between the clusters' sums, and count them."""
    moved = 0
    for row in range(len(points)):
        old, new = labels[row], nearest[row]
        if old == new:
            continue
        for cluster, sign in ((old, -1), (new, 1)):
            if cluster >= 0:
                sizes[cluster] += sign
                for axis in range(points.shape[1]):
                    sums[cluster, axis] += sign * np.float64(points[row, axis])
        labels[row] = new
        moved += 1
    return moved
