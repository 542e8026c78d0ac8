"""Growing a tree by clustering each level's groups again."""

from collections.abc import Callable, Sequence
from numbers import Integral
from typing import Any

import numpy as np

from loopclosure.errors import InputError
from loopclosure.vocabulary.descriptors import as_lanes
from loopclosure.vocabulary.kmajority import split_binary_groups
from loopclosure.vocabulary.kmeans import ITERATIONS, cluster_floats
from loopclosure.vocabulary.tree import Tree

MAX_BRANCHES = 65_535
MAX_TRAINED_LEVELS = 16


def check_shape(branches: int, levels: int, seed: int) -> None:
    limits = {"branches": (branches, 2, MAX_BRANCHES), "levels": (levels, 1, MAX_TRAINED_LEVELS)}
    for name, (value, least, most) in (limits | {"seed": (seed, 0, 2**32 - 1)}).items():
        if not isinstance(value, Integral) or not least <= value <= most:
            raise InputError(f"{name} must be a whole number from {least} to {most}, not {value!r}")


def grow(
    descriptors: np.ndarray, branches: int, levels: int, seed: Any, spread: Callable[..., Any] = map
) -> tuple[np.ndarray, np.ndarray]:
    """The centres and parents of a tree's nodes. Reorders `descriptors` in place.

    A group that cannot be divided stays a leaf, so there are no nodes at all if the descriptors are all the same.
    """
    random = np.random.default_rng(seed)
    points = as_lanes(descriptors)
    all_centres, all_parents = [points[:0]], [np.empty(0, np.int64)]
    nodes, starts, sizes = np.array([-1]), np.array([0]), np.array([len(points)])
    for _ in range(levels):
        divisible = sizes > 1
        if not divisible.any():
            break
        nodes, groups = nodes[divisible], np.column_stack([starts, sizes])[divisible]
        if points.dtype == np.uint64:
            centres, sizes, counts = _split_binary(points, groups, branches, random)
        else:
            centres, sizes, counts = _split_floats(points, groups, branches, random, spread)
        starts = np.cumsum(sizes) - sizes + np.repeat(groups.sum(axis=1) - np.cumsum(groups[:, 1]), counts)
        divided = np.repeat(counts > 1, counts)
        all_centres.append(centres[divided])
        all_parents.append(np.repeat(nodes, counts)[divided])
        starts, sizes = starts[divided], sizes[divided]
        nodes = sum(map(len, all_parents[:-1])) + np.arange(len(sizes))
    centres = np.concatenate(all_centres).view(descriptors.dtype)[:, : descriptors.shape[1]]
    return np.ascontiguousarray(centres), np.concatenate(all_parents)


def graft(top: np.ndarray, subtrees: Sequence[tuple[np.ndarray, np.ndarray]]) -> Tree:
    """The tree with the centres `top` as its first level, and a result of `grow` under each of the first of them."""
    parents = [np.full(len(top), -1)]
    count = len(top)
    for branch, (_, local) in enumerate(subtrees):
        parents.append(np.where(local < 0, branch, local + count))
        count += len(local)
    return Tree.from_parents(np.concatenate([top, *(centres for centres, _ in subtrees)]), np.concatenate(parents))


def _split_binary(
    points: np.ndarray, groups: np.ndarray, k: int, random: np.random.Generator
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    most = np.minimum(groups[:, 1], k).sum()
    centres, sizes = np.empty((most, points.shape[1]), np.uint64), np.empty(most, np.int64)
    counts = np.empty(len(groups), np.int64)
    state = random.integers(2**64, size=1, dtype=np.uint64)
    split_binary_groups(points, groups, int(k), ITERATIONS, state, (centres, sizes, counts))
    return centres[: counts.sum()], sizes[: counts.sum()], counts


def _split_floats(
    points: np.ndarray, groups: np.ndarray, k: int, random: np.random.Generator, spread: Callable[..., Any]
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    all_centres, sizes = [], []
    for start, size in groups:
        members = points[start : start + size]
        centres, labels = cluster_floats(members, k, random, ITERATIONS, spread)
        members[:] = members[np.argsort(labels, kind="stable")]
        all_centres.append(centres)
        sizes.append(np.bincount(labels))
    return np.concatenate(all_centres), np.concatenate(sizes), np.array([len(centres) for centres in all_centres])
