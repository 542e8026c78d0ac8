from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from sklearn.cluster import KMeans

from loopclosure import LoopClosureError, Vocabulary
from loopclosure.vocabulary.kmeans import kmeans, nearest_centres
from tests.vocabulary.samples import distances, random_descriptors


def noisy_copies(prototypes, copies, flips, seed=0):
    noise = np.random.default_rng(seed).random((len(prototypes) * copies, prototypes.shape[1] * 8)) < flips
    return np.repeat(prototypes, copies, axis=0) ^ np.packbits(noise, axis=1)


@pytest.mark.parametrize("length", [32, 61])
def test_k_majority_recovers_planted_prototypes(length):
    prototypes = random_descriptors(5, length)
    centres = Vocabulary.train(noisy_copies(prototypes, 80, 0.005), branches=5, levels=1).tree.centres
    assert sorted(centres.tolist()) == sorted(prototypes.tolist())


@pytest.mark.parametrize("seed", range(5))
def test_each_binary_centre_has_the_majority_bits_of_its_members(seed):
    points = noisy_copies(random_descriptors(12, seed=seed), 20, 0.2, seed)
    vocabulary = Vocabulary.train(points, branches=4, levels=2, seed=seed)
    words, tree = vocabulary.words(points), vocabulary.tree
    for node in np.flatnonzero(tree.links < 0):
        shares = np.unpackbits(points[words == ~tree.links[node]], axis=1).mean(axis=0)
        assert (np.abs(shares - np.unpackbits(tree.centres[node])) <= 0.5).all()


@pytest.mark.parametrize("binary", [True, False])
@pytest.mark.parametrize(("count", "branches", "levels"), [(2, 16, 4), (7, 16, 1), (300, 3, 3), (300, 2, 16)])
def test_every_word_is_used_by_its_training_descriptors(binary, count, branches, levels):
    points = np.repeat(random_descriptors(count, 16, binary), 2, axis=0)
    vocabulary = Vocabulary.train(points, branches, levels)
    assert vocabulary.size == min(count, branches**levels)
    assert len(set(vocabulary.words(points))) == vocabulary.size


def test_weights_are_the_idf_of_the_training_images():
    images = [random_descriptors(30, seed=seed) for seed in range(9)]
    vocabulary = Vocabulary.train(images, 4, 3)
    holders = [sum(word in vocabulary.words(image) for image in images) for word in range(vocabulary.size)]
    np.testing.assert_allclose(vocabulary.weights, np.log(9 / np.array(holders)), rtol=1e-6)


def test_a_single_image_gives_equal_weights_instead_of_none():
    assert set(Vocabulary.train(random_descriptors(200), 4, 2).weights) == {1}


@pytest.mark.parametrize("binary", [True, False])
def test_the_seed_decides_the_bytes_and_the_input_is_left_alone(binary):
    points = random_descriptors(500, binary=binary)
    first, again, other = (Vocabulary.train(points, 4, 2, seed) for seed in (1, 1, 2))
    assert first.to_bytes() == again.to_bytes()
    assert first.fingerprint != other.fingerprint
    assert np.array_equal(points, random_descriptors(500, binary=binary))


@pytest.mark.parametrize(
    ("descriptors", "options", "cause"),
    [
        (np.ones((500, 32), np.uint8), {}, "two different"),
        (np.full((5000, 8), 0.1, np.float32), {}, "two different"),
        (random_descriptors(1), {}, "two different"),
        ([], {}, "no descriptors"),
        ([random_descriptors(9), random_descriptors(9, 48)], {}, "mix of 32-byte binary and 48-byte"),
        (random_descriptors(9), {"branches": 1}, "branches must"),
        (random_descriptors(9), {"levels": 0}, "levels must"),
        (random_descriptors(9), {"seed": -1}, "seed must"),
        (random_descriptors(9), {"descriptor": "sift"}, "cannot be 'sift'"),
    ],
)
def test_hopeless_training_says_why(descriptors, options, cause):
    with pytest.raises(LoopClosureError, match=cause):
        Vocabulary.train(descriptors, **options)


def test_k_means_is_as_tight_as_scikit_learn():
    points = random_descriptors(4000, 8, binary=False) + np.repeat(random_descriptors(40, 8, False, 1), 100, axis=0)
    centres = kmeans(points, 25)
    apart = distances(points, centres)
    assert apart.min(axis=1).sum() < 1.01 * KMeans(25, n_init=1, random_state=0).fit(points).inertia_
    assert np.array_equal(nearest_centres(points, centres), apart.argmin(axis=1))


def test_k_means_finds_the_few_points_among_copies():
    points = np.concatenate([np.zeros((20_000, 4), np.float32), random_descriptors(3, 4, binary=False)])
    assert sorted(kmeans(points, 5).tolist()) == np.unique(points, axis=0).tolist()


def test_threads_do_not_change_k_means():
    points = random_descriptors(9000, 8, binary=False)
    with ThreadPoolExecutor(3) as executor:
        assert np.array_equal(kmeans(points, 100, spread=executor.map), kmeans(points, 100))
