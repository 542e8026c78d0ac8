import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from loopclosure.features.hamming import INDEX_BITS, INDEX_MASK, NOTHING, binary_codes, nearest_of_all
from loopclosure.features.ordering import counting_order


def distances(first, second):
    return np.unpackbits(first[:, None] ^ second, axis=2).sum(axis=2)


@settings(max_examples=50, derandomize=True, deadline=None)
@given(st.integers(0, 70), st.integers(2, 70), st.sampled_from([2, 256]))
def test_the_two_nearest_are_those_of_brute_force(count, others, levels):
    rng = np.random.default_rng(count * others)
    first, second = (rng.integers(0, levels, (size, 32), np.uint8) for size in (count, others))
    found, apart = nearest_of_all(first.view(np.uint32), second.view(np.uint32), 1), distances(first, second)
    assert np.array_equal(found & INDEX_MASK, apart.argsort(axis=1, kind="stable")[:, :2])
    assert np.array_equal(found >> INDEX_BITS, np.sort(apart, axis=1)[:, :2])


def test_a_complement_is_256_bits_away_and_a_missing_neighbour_is_nothing():
    code = np.zeros((1, 8), np.uint32)
    assert nearest_of_all(code, ~code, 1).tolist() == [[256 << INDEX_BITS, NOTHING]]


@pytest.mark.parametrize("length", [16, 48, 64])
def test_codes_of_other_lengths_keep_the_share_of_differing_bits(length):
    rng = np.random.default_rng(0)
    first = rng.integers(0, 256, (200, length), np.uint8)
    second = first ^ np.packbits(rng.random((200, length * 8)) < 0.2, axis=1)
    assert np.unpackbits(binary_codes(first) ^ binary_codes(second)).mean() == pytest.approx(0.2, abs=0.01)


def test_codes_of_float_descriptors_measure_their_angle():
    rng = np.random.default_rng(0)
    first = rng.random((200, 128), np.float32)
    second = first + rng.normal(0, 0.2, first.shape).astype(np.float32)
    angles = [np.arccos(np.corrcoef(a, b)[0, 1]) for a, b in zip(first, second, strict=True)]
    differing = np.unpackbits(binary_codes(first) ^ binary_codes(second)).mean()
    assert differing == pytest.approx(np.mean(angles) / np.pi, abs=0.01)


@settings(max_examples=30, derandomize=True, deadline=None)
@given(st.lists(st.integers(0, 9), max_size=40))
def test_counting_order_is_a_stable_argsort(keys):
    keys = np.array(keys, np.int32)
    order, starts = counting_order(keys, 10)
    assert np.array_equal(order, np.argsort(keys, kind="stable"))
    assert np.array_equal(starts, np.searchsorted(np.sort(keys), np.arange(11)))
