"""A tree of cluster centres, of any shape."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from loopclosure.errors import VocabularyError
from loopclosure.vocabulary.descent import descend
from loopclosure.vocabulary.descriptors import as_lanes

MAX_NODES = 2**24 - 1
MAX_LEVELS = 64


@dataclass(frozen=True, eq=False)
class Tree:
    """Nodes in breadth-first order, without the root. The children of one parent form a block; block 0 is the root's.

    centres: (nodes, length), uint8 or float32.
    links: int32 per node; the block of its children, or `~word` for a leaf.
    starts: int32; block b is the nodes `starts[b]:starts[b + 1]`.
    """

    centres: np.ndarray
    links: np.ndarray
    starts: np.ndarray

    @classmethod
    def from_parents(cls, centres: np.ndarray, parents: np.ndarray, words: np.ndarray | None = None) -> Tree:
        """From nodes in any order, each with its parent's index (-1 for the root). Siblings keep their order.

        `words` has each leaf's word and -1 for the other nodes. Without it, leaves are numbered breadth-first.
        """
        count = len(parents)
        if not 0 < count <= MAX_NODES:
            raise VocabularyError(f"the tree has {count} nodes, and must have 1 to {MAX_NODES}")
        if parents.min() < -1 or parents.max() >= count:
            raise VocabularyError("a node's parent does not exist")
        families = np.bincount(parents + 1, minlength=count + 1)
        order = _breadth_first(parents, families)
        children = families[order + 1]
        inner = children > 0
        links = np.cumsum(inner, dtype=np.int32)
        if words is None:
            links[~inner] = ~np.arange(count - links[-1])
        elif ((words[order] < 0) != inner).any():
            raise VocabularyError("a branch ends without a word, or a word has children; the file may be cut short")
        else:
            links[~inner] = ~words[order[~inner]]
        starts = np.cumsum(np.concatenate([[0, families[0]], children[inner]]), dtype=np.int32)
        return cls(centres.take(order, axis=0), links, starts)

    @classmethod
    def flat(cls, centres: np.ndarray) -> Tree:
        return cls.from_parents(centres, np.full(len(centres), -1))

    def check(self, size: int) -> None:
        """Make sure that every descent stays inside the arrays and ends at one of `size` words."""
        inner = np.flatnonzero(self.links >= 0)
        sound = (
            np.array_equal(self.links[inner], np.arange(1, len(self.starts) - 1))
            and self.starts[0] == 0
            and self.starts[-1] == len(self.links)
            and (self.starts[1:] > self.starts[:-1]).all()
            and (self.starts[1:-1] > inner).all()
            and ~self.links.min() < size
        )
        if not sound:
            raise VocabularyError("the nodes do not form a tree")

    @property
    def branches(self) -> int:
        """The most children that any node has."""
        return int(np.diff(self.starts).max())

    @property
    def parents(self) -> np.ndarray:
        """Each node's parent; -1 for the root."""
        return np.repeat(np.append(-1, np.flatnonzero(self.links >= 0)), np.diff(self.starts))

    @cached_property
    def level_ends(self) -> list[int]:
        """For each level, the index after its last node."""
        ends = [int(self.starts[1])]
        while ends[-1] < len(self.links):
            ends.append(int(self.starts[self.links[: ends[-1]].max() + 1]))
        return ends

    @cached_property
    def _lanes(self) -> np.ndarray:
        return as_lanes(self.centres)

    def words(self, descriptors: np.ndarray) -> np.ndarray:
        """The word of each descriptor, which must be of the centres' kind and as `as_descriptors` gives it."""
        at = np.zeros(len(descriptors), np.int32)
        descend(self._lanes, self.links, self.starts, as_lanes(descriptors), at)
        return ~at


def _breadth_first(parents: np.ndarray, families: np.ndarray) -> np.ndarray:
    by_parent = np.argsort(parents, kind="stable")
    family_ends = np.cumsum(families)
    levels = [np.array([-1])]
    while (sizes := families[levels[-1] + 1]).any():
        if len(levels) > MAX_LEVELS:
            raise VocabularyError(f"the tree is deeper than the limit of {MAX_LEVELS} levels")
        shifts = family_ends[levels[-1] + 1] - np.cumsum(sizes)
        levels.append(by_parent[np.repeat(shifts, sizes) + np.arange(sizes.sum())])
    order = np.concatenate(levels)[1:]
    if len(order) < len(parents):
        raise VocabularyError("the tree has a cycle: some nodes never lead to the root")
    return order
