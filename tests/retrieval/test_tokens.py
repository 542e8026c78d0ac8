import itertools

import cv2
import numpy as np
import pytest
from scipy import ndimage

from loopclosure.features.structure import PROJECTION, structure_of, structure_tokens
from loopclosure.features.tokens import STRUCTURE, TOKEN_KINDS
from loopclosure.jit import differing_bits, numba
from loopclosure.retrieval.timeline import Timeline
from loopclosure.retrieval.token_search import HEIGHT, TokenSearch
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


@pytest.mark.parametrize("count", [8, 48, 248])
def test_differing_bits_are_counted_as_by_numpy(count):
    counted = numba.njit(lambda query, stored, count: differing_bits(query, 3, 300, stored, 5, count))
    query, stored = np.random.default_rng(count).integers(1 << 64, size=(2, 600), dtype=np.uint64)
    differing = (query[3:][:count] ^ stored[5:][:count]) & query[300:][:count]
    assert counted(query, stored, count) == np.unpackbits(differing.view(np.uint8)).sum()
    assert counted(query | ~query, stored & ~stored, count) == 64 * count


def search_of(views, query, available, turn=0):
    """`views` and `query` have tokens by kind. Slots beyond the views have none."""
    timeline, indexes = Timeline(), {kind: index_of(kind, *tokens) for kind, tokens in views.items()}
    for key in range(available):
        timeline.add(key, key - 1, False, 1.0)
    for index in indexes.values():
        index.reserve(available)
    signs = {kind: signs_of(kind, tokens).shifted() for kind, tokens in query.items()}
    return timeline, indexes, lambda: TokenSearch(indexes, signs, [], np.arange(available, dtype=np.int32), turn)


def test_two_kinds_together_stand_higher_than_either_and_leave_chance_as_it_was():
    rng, slots = np.random.default_rng(0), np.arange(60, dtype=np.int32)
    views = {kind: rng.normal(size=(60, *kind.grid, kind.length)).astype(np.float32) for kind in TOKEN_KINDS}
    query = {kind: tokens[7] + rng.normal(0, 4, tokens[7].shape).astype(np.float32) for kind, tokens in views.items()}

    def heights(*kinds):
        timeline, _, search = search_of(views, {kind: query[kind] for kind in kinds}, len(slots))
        return search().table(timeline, slots, np.ones(len(slots), bool))[1][:, HEIGHT]

    together, alone = heights(*TOKEN_KINDS), [heights(kind) for kind in TOKEN_KINDS]
    assert together[7] > max(each[7] for each in alone) > 5
    assert np.delete(together, 7).std() < 1.2 * max(np.delete(each, 7).std() for each in alone)


def test_in_a_large_map_the_newest_views_are_read_every_time_and_the_others_by_turns():
    tokens, size = np.random.default_rng(0).normal(size=(*STRUCTURE.grid, 64)).astype(np.float32), 10_000
    found = []
    for turn in range(3):
        _, indexes, search = search_of({STRUCTURE: []}, {STRUCTURE: tokens}, size, turn)
        for slot in (100, size - 100):
            indexes[STRUCTURE].add(slot, signs_of(STRUCTURE, tokens).words)
        found += np.concatenate(search().shortlists(12)).tolist()
    assert (found.count(100), found.count(size - 100)) == (1, 3)


def test_tokens_that_are_left_out_say_nothing():
    stored, query = np.random.default_rng(0).normal(size=(2, *STRUCTURE.grid, 64)).astype(np.float32)
    query[10:], cells = stored[10:], np.zeros((16, 24), bool)
    cells[11:] = True
    index, signs, slot = index_of(STRUCTURE, stored), signs_of(STRUCTURE, query), np.zeros(1, np.int32)
    assert index.exactly(signs.shifted(), slot)[0, 0] > 0.25
    assert index.exactly(signs.without(cells).shifted(), slot)[0, 0] < 0.04
