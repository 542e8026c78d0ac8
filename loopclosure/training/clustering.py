"""Growing a tree from descriptors that stay where they were extracted.

The first level comes from a sample. Each of its branches then collects its own descriptors and grows alone.
"""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import numpy as np

from loopclosure.errors import InputError
from loopclosure.parallel import Pool
from loopclosure.training.checkpoint import Arrays, Checkpoint, resumed
from loopclosure.vocabulary.growing import graft, grow
from loopclosure.vocabulary.tree import Tree

FIRST_LEVEL_ROWS = 200_000
FIRST_LEVEL_ROWS_PER_BRANCH = 1000
_MAX_SUBTREE_TASKS = 64

Gather = Callable[[str, Sequence[Any]], list[Any]]


@dataclass(frozen=True)
class Shape:
    branches: int
    levels: int
    seed: int


@dataclass(frozen=True, eq=False)
class Chosen:
    """A shard's frames that count: the row count of each of its frames, and whether that one is kept."""

    sizes: np.ndarray
    kept: np.ndarray

    def rows(self) -> np.ndarray:
        return np.flatnonzero(np.repeat(self.kept, self.sizes))


def cluster(
    pool: Pool, gather: Gather, shards: Sequence[tuple[Any, Chosen]], shape: Shape, checkpoint: Checkpoint
) -> tuple[Tree, list[np.ndarray]]:
    """The tree, and the words of each kept frame. Each shard is a future of `extract_shard`."""
    total = sum(chosen.sizes[chosen.kept].sum() for _, chosen in shards)
    share = max(FIRST_LEVEL_ROWS, FIRST_LEVEL_ROWS_PER_BRANCH * shape.branches) / total
    samples = [pool.submit(_sample, *shard, share, (shape.seed, 0, index)) for index, shard in enumerate(shards)]
    first = pool.submit(resumed, checkpoint.given("first level"), _grow_first_level, samples, shape, pool.size)
    del samples  # Dropping a future frees its result.
    top = gather("Clustering the first level", [first])[0]["centres"]
    subtrees = []
    if shape.levels > 1:
        labels = [pool.submit(_label, *shard, first) for shard in shards]
        for group in np.array_split(np.arange(len(top)), min(len(top), _MAX_SUBTREE_TASKS)):
            branches = range(group[0], group[-1] + 1)
            parts = [
                pool.submit(_take, shard, label, branches) for (shard, _), label in zip(shards, labels, strict=True)
            ]
            subtrees.append(pool.submit(resumed, checkpoint.given(branches), _grow_subtrees, parts, branches, shape))
        del parts, labels
        gather("Clustering the branches", [pool.submit(len, subtree) for subtree in subtrees])
    tree = pool.submit(_assemble, first, subtrees)
    words = gather("Weighing the words", [pool.submit(_words, *shard, tree) for shard in shards])
    return pool.gather([tree])[0], [frame for shard in words for frame in shard]


def _sample(extracted: Arrays, chosen: Chosen, share: float, seed: tuple[int, ...]) -> np.ndarray:
    rows = chosen.rows()
    return extracted["descriptors"][rows[np.random.default_rng(seed).random(len(rows)) < share]]


def _grow_first_level(samples: list[np.ndarray], shape: Shape, threads: int) -> Arrays:
    with ThreadPoolExecutor(threads) as executor:
        centres, _ = grow(np.concatenate(samples), shape.branches, 1, (shape.seed, 1), executor.map)
    if not len(centres):
        raise InputError("training needs descriptors that differ, and these are all the same")
    return {"centres": centres}


def _label(extracted: Arrays, chosen: Chosen, first: Arrays) -> np.ndarray:
    """Each row's branch, or -1 if its frame is not kept."""
    labels = Tree.flat(first["centres"]).words(extracted["descriptors"])
    return np.where(np.repeat(chosen.kept, chosen.sizes), labels, -1)


def _take(extracted: Arrays, labels: np.ndarray, branches: range) -> list[np.ndarray]:
    return [extracted["descriptors"][labels == branch] for branch in branches]


def _grow_subtrees(parts: list[list[np.ndarray]], branches: range, shape: Shape) -> Arrays:
    grown = [
        grow(np.concatenate(pieces), shape.branches, shape.levels - 1, (shape.seed, 2, branch))
        for branch, *pieces in zip(branches, *parts, strict=True)
    ]
    centres, parents = zip(*grown, strict=True)
    ends = np.cumsum([len(nodes) for nodes in parents])
    return {"centres": np.concatenate(centres), "parents": np.concatenate(parents), "ends": ends}


def _assemble(first: Arrays, groups: list[Arrays]) -> Tree:
    subtrees: list[tuple[np.ndarray, np.ndarray]] = []
    for group in groups:
        centres, parents = (np.split(group[name], group["ends"][:-1]) for name in ("centres", "parents"))
        subtrees += zip(centres, parents, strict=True)
    return graft(first["centres"], subtrees)


def _words(extracted: Arrays, chosen: Chosen, tree: Tree) -> list[np.ndarray]:
    frames = np.split(extracted["descriptors"], np.cumsum(chosen.sizes)[:-1])
    return [tree.words(rows) for rows, kept in zip(frames, chosen.kept, strict=True) if kept]
