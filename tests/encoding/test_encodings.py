import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.cluster.vq import vq
from skimage.feature import fisher_vector as reference_fisher_vector
from sklearn.feature_extraction.text import TfidfTransformer
from sklearn.metrics.pairwise import chi2_kernel, manhattan_distances
from sklearn.mixture import GaussianMixture

from loopclosure import LoopClosureError
from loopclosure import encoding as e

NO_WORDS = np.empty(0, int)


@pytest.fixture
def random():
    return np.random.default_rng(0)


def test_histogram_sums_to_one_or_is_all_zeros():
    assert e.word_histogram([0, 2, 2, 2], 4).tolist() == [0.25, 0, 0.75, 0]
    assert e.word_histogram([], 3).tolist() == [0, 0, 0]


def test_tf_idf_agrees_with_scikit_learn(random):
    documents = [random.integers(0, 30, 25) for _ in range(20)]
    counts = np.array([np.bincount(words, minlength=30) for words in documents])
    weights = e.idf(np.count_nonzero(counts, axis=0), len(documents))
    # scikit-learn adds 1 to the logarithm.
    expected = counts / 25 * (TfidfTransformer(smooth_idf=False).fit(counts).idf_ - 1)
    np.testing.assert_allclose([e.tf_idf(words, weights) for words in documents], expected, atol=1e-6)


@settings(max_examples=30, deadline=None, derandomize=True)
@given(st.integers(1, 200), st.integers(1, 9), st.integers(0, 3), st.integers(1, 700), st.integers(1, 700))
def test_pyramid_agrees_with_numpy_histograms(count, size, levels, width, height):
    random = np.random.default_rng(count)
    points, words = (random.random((count, 2)) * (width, height)).astype(np.float32), random.integers(0, size, count)
    rows = np.column_stack((points[:, 1], points[:, 0], words))
    expected = np.concatenate(
        [
            np.histogramdd(rows, (2**level, 2**level, size), ((0, height), (0, width), (0, size)))[0].ravel()
            / 2 ** (levels - level)
            for level in range(levels + 1)
        ]
    )
    found = e.spatial_pyramid(points, words, (width, height), size, levels)
    np.testing.assert_allclose(found, expected / expected.sum(), atol=1e-6)


def test_pyramid_of_400_words_has_8400_values():
    pyramid = e.spatial_pyramid(np.empty((0, 2)), NO_WORDS, (64, 48), 400)
    assert pyramid.shape == (8400,) and not pyramid.any()


def test_points_outside_the_image_go_to_border_cells():
    assert e.pyramid_cells([(-5, -5), (64, 0), (1e30, 1e30), (np.nan, 47)], (64, 48), 1).tolist() == [0, 1, 3, 2]


def test_chi_squared_weighs_a_gap_by_the_size_of_its_bins():
    assert e.chi_squared_distances([0.1, 0], [0, 0]).item() == pytest.approx(0.1)
    assert e.chi_squared_distances([0.5], [0.4]).item() == pytest.approx(0.0111, abs=1e-4)


def test_kernels_agree_with_scikit_learn(random):
    a, b = (random.dirichlet(np.ones(70), rows) * (random.random((rows, 70)) < 0.6) for rows in (37, 5))
    np.testing.assert_allclose(e.chi_squared_kernel(a, b, 0.7), chi2_kernel(a, b, gamma=0.7), rtol=1e-5)
    expected = (a.sum(axis=1)[:, None] + b.sum(axis=1) - manhattan_distances(a, b)) / 2
    np.testing.assert_allclose(e.intersection_kernel(a, b), expected, rtol=1e-5)
    assert e.histogram_intersection(a[3], b[2]) == pytest.approx(expected[3, 2])


@pytest.mark.parametrize("binary", [False, True])
def test_vlad_agrees_with_summed_residuals(random, binary):
    descriptors = random.integers(0, 256, (300, 32), np.uint8) if binary else random.normal(size=(300, 16))
    rows = np.unpackbits(descriptors, axis=1).astype(float) if binary else descriptors
    centres = random.random((7, rows.shape[1]))
    words = vq(rows, centres)[0]
    residuals = np.concatenate([(rows[words == word] - centres[word]).sum(axis=0) for word in range(7)])
    np.testing.assert_allclose(e.vlad(descriptors, centres, normalise=False), residuals, atol=1e-3)
    roots = np.sign(residuals) * np.sqrt(np.abs(residuals))
    np.testing.assert_allclose(e.vlad(descriptors, centres), roots / np.linalg.norm(roots), atol=1e-4)


def test_fisher_vector_agrees_with_scikit_image(random):
    fitted = GaussianMixture(5, covariance_type="diag", random_state=0).fit(random.normal(size=(400, 6)))
    mixture, descriptors = e.Mixture(fitted.weights_, fitted.means_, fitted.covariances_), random.normal(size=(700, 6))
    # scikit-image starts with the gradient by the weights, and gives that by the deviations the opposite sign.
    expected = reference_fisher_vector(descriptors, fitted)[5:] * np.repeat([1, -1], 30)
    np.testing.assert_allclose(e.fisher_vector(descriptors, mixture, normalise=False), expected, atol=2e-4)
    assert np.linalg.norm(e.fisher_vector(descriptors, mixture)) == pytest.approx(1)


def test_moments_of_regions_add_up(random):
    mixture = e.Mixture(np.full(3, 1 / 3), random.normal(size=(3, 4)), np.ones((3, 4)))
    descriptors, regions = random.normal(size=(1100, 4)), random.integers(0, 2, 1100)
    expected = [mixture.moments(descriptors[regions == region])[0] for region in range(2)]
    np.testing.assert_allclose(mixture.moments(descriptors, regions, 2), expected, rtol=1e-4, atol=1e-3)


def test_a_featureless_image_encodes_as_zeros():
    nothing, centres = np.empty((0, 32), np.uint8), np.eye(2, 4)
    assert e.vlad(nothing, centres).tolist() == [0] * 8
    assert e.fisher_vector(nothing, e.Mixture([0.5, 0.5], centres, np.ones((2, 4)))).tolist() == [0] * 16


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: e.word_histogram([4], 4), "0 to 3"),
        (lambda: e.word_histogram([0.5], 4), "integers"),
        (lambda: e.spatial_pyramid([(1, 1)], [-1], (4, 4), 2), "0 to 1"),
        (lambda: e.spatial_pyramid([(1, 1)], [0, 1], (4, 4), 2), "as many words"),
        (lambda: e.spatial_pyramid([(1, 1)], None, (4, 4), levels=40), "levels"),
        (lambda: e.pyramid_cells([(1, 1)], (0, 4), 1), "image_size"),
        (lambda: e.chi_squared_kernel([1, -1], [1, 1]), "negative"),
        (lambda: e.intersection_kernel([1, 1], [1, 1, 1]), "one length"),
        (lambda: e.vlad(np.ones((3, 5)), np.ones((2, 4))), "5 values"),
        (lambda: e.Mixture([1], [[0]], [[0]]), "positive"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(LoopClosureError, match=message):
        call()


def test_labelling_imports_no_scikit_learn():
    code = (
        "import sys, numpy; sys.modules['sklearn'] = None; from loopclosure import SceneClassifier;"
        "print(SceneClassifier.default().label(numpy.zeros((99, 99), 'u1')).label)"
    )
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout == "unknown\n"
