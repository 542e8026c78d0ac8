"""Small descriptors and trees, and plain references to hold the kernels against."""

import numpy as np

from loopclosure import Vocabulary
from loopclosure.vocabulary.contents import Contents
from loopclosure.vocabulary.descriptors import name_for
from loopclosure.vocabulary.tree import Tree


def random_descriptors(count, length=32, binary=True, seed=0):
    random = np.random.default_rng(seed)
    if binary:
        return random.integers(0, 256, (count, length), np.uint8)
    return random.normal(size=(count, length)).astype(np.float32)


def distances(points, centres):
    if points.dtype == np.uint8:
        return np.unpackbits(points[:, None] ^ centres, axis=2).sum(axis=2, dtype=int)
    return np.square(points[:, None].astype(float) - centres).sum(axis=2)


class Nodes:
    """A ragged tree as DBoW lists it: parents before children, and words in the order of the leaves."""

    def __init__(self, count=40, length=32, binary=True, seed=0):
        random = np.random.default_rng(seed)
        self.centres = random_descriptors(count, length, binary, seed)
        self.parents = np.array([-1, -1] + [random.integers(-1, node // 2) for node in range(2, count)])
        self.leaves = ~np.isin(np.arange(count), self.parents)
        self.words = np.where(self.leaves, np.cumsum(self.leaves) - 1, -1)
        self.node_weights = np.where(self.leaves, random.random(count, np.float32) * 9, 0).astype(np.float32)
        self.weights = self.node_weights[self.leaves]

    def vocabulary(self):
        tree = Tree.from_parents(self.centres, self.parents, self.words)
        return Vocabulary(Contents(tree, self.weights, name_for(self.centres), {}))

    def path(self, point, node=-1):
        """For each level below a node: its children from nearest to farthest, and their distances."""
        while len(children := np.flatnonzero(self.parents == node)):
            apart = distances(point[None], self.centres[children])[0]
            order = np.argsort(apart, kind="stable")
            yield children[order], apart[order]
            node = children[order[0]]

    def word(self, point, node=-1):
        return self.words[[node, *(children[0] for children, _ in self.path(point, node))][-1]]

    def assert_same_as(self, vocabulary):
        points = random_descriptors(100, self.centres.shape[1], self.centres.dtype == np.uint8, seed=99)
        assert vocabulary.words(points).tolist() == [self.word(point) for point in points]
        np.testing.assert_allclose(vocabulary.weights, self.weights, rtol=1e-6)
