"""Figures that say how good a vocabulary's shape is, and how evenly its words are used."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from loopclosure.vocabulary.tree import Tree


@dataclass(frozen=True)
class Usage:
    """How some descriptors spread over the words.

    balance: the number of equally used words that would have the same entropy, as a share of all words.
    busiest_share: the share of the descriptors that fall on the busiest 1% of the words.
    """

    descriptors: int
    unused_words: int
    balance: float
    busiest_share: float


def word_ids(tree: Tree) -> np.ndarray:
    """The ids that a descriptor can get. FBoW leaves gaps between them, and may give one to several leaves."""
    return np.flatnonzero(np.bincount(~tree.links[tree.links < 0]))


def usage(tree: Tree, words: np.ndarray) -> Usage:
    """The usage by at least one descriptor, from their words."""
    size = len(word_ids(tree))
    counts = np.sort(np.bincount(words))[::-1]
    shares = counts[counts > 0] / len(words)
    balance = np.exp(-(shares * np.log(shares)).sum()) / size
    busiest = shares[: max(size // 100, 1)].sum()
    return Usage(len(words), size - len(shares), round(float(balance), 4), round(float(busiest), 4))


def leaves_per_level(tree: Tree) -> list[int]:
    return [int((level < 0).sum()) for level in np.split(tree.links, tree.level_ends[:-1])]


def leaves_per_branch(tree: Tree) -> np.ndarray:
    """The number of leaves under each of the root's children."""
    branch, parents, ends = np.arange(len(tree.links)), tree.parents, tree.level_ends
    for start, end in pairwise(ends):
        branch[start:end] = branch[parents[start:end]]
    return np.bincount(branch[tree.links < 0])
