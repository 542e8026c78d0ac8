import numpy as np
import pytest

from loopclosure import LoopClosureError, Vocabulary
from loopclosure.vocabulary import idf
from tests.vocabulary.samples import Nodes, random_descriptors


@pytest.mark.parametrize(
    ("length", "binary"), [(32, True), (1, True), (48, True), (61, True), (128, False), (3, False)]
)
@pytest.mark.parametrize("seed", range(3))
def test_words_match_a_plain_descent_of_a_ragged_tree(length, binary, seed):
    nodes = Nodes(150, length, binary, seed)
    nodes.assert_same_as(nodes.vocabulary())


def test_any_memory_layout_gives_the_same_words():
    for binary in (True, False):
        vocabulary, points = Nodes(binary=binary).vocabulary(), random_descriptors(40, binary=binary)
        expected = vocabulary.words(points)
        unaligned = np.frombuffer(bytearray(1) + points.tobytes(), points.dtype, offset=1).reshape(points.shape)
        read_only = np.frombuffer(points.tobytes(), points.dtype).reshape(points.shape)
        for same in (np.asfortranarray(points), np.repeat(points, 2, axis=0)[::2], unaligned, read_only):
            assert np.array_equal(vocabulary.words(same), expected)
        assert vocabulary.words(np.empty((0, 32), np.uint8)).shape == (0,)
    assert np.array_equal(vocabulary.words(points.astype(float)), expected)


@pytest.mark.parametrize(
    ("descriptors", "cause"),
    [
        (np.zeros((2, 48), np.uint8), "for 32-byte binary descriptors .orb., but these are 48-byte"),
        (np.zeros((2, 32), np.float32), "these are 32-float"),
        (np.zeros((2, 32), int), "uint8 or floating-point"),
        (np.zeros(32, np.uint8), "shape"),
        (np.full((2, 32), np.nan), "finite"),
        (np.full((2, 32), 1e200), "finite"),
        (None, "NoneType"),
    ],
)
def test_descriptors_of_another_kind_are_refused(descriptors, cause):
    with pytest.raises(LoopClosureError, match=cause):
        Nodes().vocabulary().words(descriptors)


def test_idf_treats_an_unseen_word_as_seen_once():
    np.testing.assert_allclose(idf(np.array([0, 1, 4, 8]), 8), np.log([8, 8, 2, 1]), rtol=1e-6)
    assert idf(np.array([0]), 0).tolist() == [0]


def test_the_default_vocabulary_is_an_orb_tree_that_names_its_origin():
    vocabulary = Vocabulary.default()
    assert (vocabulary.descriptor, vocabulary.tree.branches, len(vocabulary.tree.level_ends)) == ("orb", 16, 4)
    assert vocabulary.weights.min() > 0
    assert all("/" not in source["name"] for source in vocabulary.origin["sources"])
