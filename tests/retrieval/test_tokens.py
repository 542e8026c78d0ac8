import itertools

import cv2
import numpy as np
import pytest
from scipy import ndimage

from loopclosure.features.structure import PROJECTION, structure_of, structure_tokens
from loopclosure.features.tokens import STRUCTURE, TOKEN_KINDS
from loopclosure.retrieval.tokens import ACROSS, UP, Signs, TokenIndex, centred_signs


def signs_of(kind, tokens):
    return Signs(kind, *centred_signs(tokens.ravel(), np.zeros(tokens.size, np.float32), 0.0)[:2])


def index_of(kind, *views):
    index = TokenIndex(kind)
    for slot, tokens in enumerate(views):
        index.reserve(slot + 2)
        index.add(slot, signs_of(kind, tokens).words)
    return index


def test_cells_are_pooled_histograms_of_orientations_and_directions(laps):
    grey = cv2.resize(laps.image(3), (192, 128), interpolation=cv2.INTER_AREA)
    smooth = ndimage.gaussian_filter(grey.astype(float), 0.8, mode="mirror", radius=2)
    dy, dx = (ndimage.correlate1d(smooth, [-1, 0, 1], axis, mode="mirror") for axis in (0, 1))
    strength = np.hypot(dx, dy) / (ndimage.uniform_filter(np.hypot(dx, dy), 25, mode="mirror") + 4)
    nearness = np.cos(2 * np.arctan2(dy, dx)[..., None] - np.arange(8) * np.pi / 4) - 0.5**0.5
    signed = 0.2 * np.dstack([dx, dy, -dx, -dy]) * (strength / np.maximum(np.hypot(dx, dy), 1e-9))[..., None]
    responses = np.dstack([strength[..., None] * nearness, signed]).clip(0)
    rows, columns = (np.maximum(8 - abs(np.arange(n) + 0.5 - np.arange(4, n, 8)[:, None]), 0) / 64 for n in grey.shape)
    expected = np.einsum("ay,bx,yxo->abo", rows, columns, responses, optimize=True)
    assert np.abs(structure_of(grey)[0] - np.minimum(400 * np.sqrt(expected) + 0.5, 255)).max() < 1.01


def test_tokens_are_whitened_patches_and_zero_under_a_mask(laps):
    mask = np.ones((480, 640), np.uint8)
    mask[360:] = 0
    cells = structure_of(laps.image(3), mask)[0]
    patch = cells[4:7, 9:12].ravel().astype(float)
    expected = np.append(patch / np.linalg.norm(patch), 1) @ np.load(PROJECTION)
    tokens = structure_tokens(cells.ravel())
    assert tokens[4, 9] == pytest.approx(expected / np.linalg.norm(expected), abs=1e-4)
    assert tokens[:10].any(axis=2).all() and not tokens[10:].any()


@pytest.mark.parametrize("kind", TOKEN_KINDS, ids=lambda kind: kind.name)
def test_a_shifted_view_is_found_with_its_shift(kind):
    rng = np.random.default_rng(0)
    stored, other = rng.normal(size=(2, *kind.grid, kind.length)).astype(np.float32)
    index, slots = index_of(kind, stored, other), np.array([0, 1, 2, -1], np.int32)
    for dx, dy in itertools.product(range(-ACROSS, ACROSS + 1, 2), range(-UP, UP + 1)):
        query = signs_of(kind, np.roll(stored, (-dy, -dx), (0, 1)) + rng.normal(0, 1, stored.shape).astype("f4"))
        correlations, weakest, *shifts = index.exactly(query.shifted(), slots).T
        overlap = (1 - abs(dx) / kind.grid[1]) * (1 - abs(dy) / kind.grid[0])
        assert [shifts[0][0] * kind.grid[1], shifts[1][0] * kind.grid[0]] == pytest.approx([dx, dy])
        assert (1 - 2 * abs(dx) / kind.grid[1]) ** 0.5 * 0.4 < weakest[0] < correlations[0]
        assert correlations[0] == pytest.approx(
            0.5 * overlap**0.5, abs=0.05
        )  # Equal noise flips a quarter of the signs.
        assert abs(correlations[1]) < 0.04 and np.isnan(correlations[2:]).all()
        rough = index.roughly(query.shifted(), slots)
        assert np.isnan(rough[2:]).all() and (dy or rough[0] > 0.3 > 0.1 > rough[1])


def test_tokens_that_are_left_out_say_nothing():
    stored, query = np.random.default_rng(0).normal(size=(2, *STRUCTURE.grid, 64)).astype(np.float32)
    query[10:], cells = stored[10:], np.zeros((16, 24), bool)
    cells[11:] = True
    index, signs, slot = index_of(STRUCTURE, stored), signs_of(STRUCTURE, query), np.zeros(1, np.int32)
    assert index.exactly(signs.shifted(), slot)[0, 0] > 0.25
    assert index.exactly(signs.without(cells).shifted(), slot)[0, 0] < 0.04
