from types import SimpleNamespace

import numpy as np
import pytest

from loopclosure.retrieval.chance import chance_level
from loopclosure.retrieval.extents import extents_of, is_one_place, leads
from loopclosure.retrieval.ranking import strongest
from loopclosure.retrieval.ridges import Ridges
from loopclosure.retrieval.search import Appearance, Scope, Search, Trail
from loopclosure.retrieval.timeline import LEAST_REACH, Timeline, slope, walk


def timeline_of(count, blank=(), step=1.0):
    timeline = Timeline()
    for key in range(count):
        timeline.add(key, key - 1, key in blank, step)
    return timeline


def scores_with(count, *peaks):
    scores = np.zeros(count, np.float32)
    for where, value in peaks:
        scores[where] = value
    return scores


def extents(timeline, scores, *slots):
    slots = np.array(slots, np.int32)
    return extents_of(timeline.links, timeline.path, slots, scores, 0.0, 0.05)


def test_removal_relinks_neighbours_and_frees_the_slot():
    timeline = timeline_of(300)
    slot = timeline.remove(7)
    assert timeline.add(300, 299, False, 1.0) == slot
    assert [timeline.keys[each] for each in walk(timeline.links, slot, 999)[::-1]] == [*range(7), *range(8, 301)]


def test_recent_views_reach_across_a_passer_by_and_a_covered_lens():
    scores = scores_with(100, (slice(95, 100), 0.9), (slice(90, 93), 0.8), (slice(78, 80), 0.7), (20, 0.5))
    timeline = timeline_of(100, blank=range(80, 90))
    assert slope(timeline.links, timeline.path, scores, 99, 0.1, LEAST_REACH).tolist() == list(range(99, 74, -1))


def test_a_camera_that_has_not_moved_has_left_nothing():
    timeline = timeline_of(100, step=0.0)
    assert len(slope(timeline.links, timeline.path, scores_with(100), 99, 0.1, LEAST_REACH)) == 100


def test_a_place_is_its_whole_peak_and_its_other_visits():
    timeline, scores = timeline_of(200), scores_with(200, (slice(10, 40), 0.6), (slice(100, 104), 0.9), (150, 0.5))
    start, end, again, elsewhere = extents(timeline, scores, 11, 38, 101, 150)
    assert is_one_place(start, end) and not is_one_place(end, again)
    timeline.join(102, 20)
    rows = extents(timeline, scores, 11, 38, 101, 150)
    assert is_one_place(rows[1], rows[2]) and not is_one_place(rows[2], elsewhere)
    assert leads(*np.float32([[6, 5, 9, 1]] * 2), rows).tolist() == [5, 4, 8, -8]


def best_after(gains_at):
    timeline, ridges, slots = timeline_of(200), Ridges(), np.arange(200, dtype=np.int32)
    for frame in range(6):
        ridges, promise = ridges.extended(timeline, slots, gains_at(frame), 1.0, np.inf)
    return promise.argmax()


def test_a_steady_ridge_either_way_beats_stronger_likenesses_that_jump_or_stay():
    assert best_after(lambda i: scores_with(200, (20 + i, 1.5), (60 + 20 * i, 3), (190, 3))) == 25
    assert best_after(lambda i: scores_with(200, (20 - i, 1.5), (60 + 20 * i, 3), (190, 3))) == 15


def test_a_ridge_learns_its_pace():
    def total(positions):
        timeline, ridges, slots = timeline_of(200), Ridges(), np.arange(200, dtype=np.int32)
        for position in positions:
            ridges, sums = ridges.extended(
                timeline, slots, scores_with(200, (slice(None), -2), (position, 2)), 1.0, np.inf
            )
        return sums.max()

    steady = total(range(100, 120))
    assert total(range(100, 140, 2)) > 0.9 * steady and total(range(100, 60, -2)) > 0.9 * steady
    assert total(100 + np.cumsum([3, -1] * 10)) < 0.3 * steady


def chance_among(scores, near=(0,), samples=128):
    timeline = Timeline()
    for key in range(len(scores)):
        timeline.add(key, key - 1 if key else None, False, 1.0)
    return chance_level(timeline, np.arange(len(scores), dtype=np.int32), near, scores.take, samples)


def test_chance_is_that_of_the_lower_half():
    scores = np.random.default_rng(0).normal(3, 0.5, 250)
    assert chance_among(scores, samples=250) == pytest.approx((np.median(scores), scores.std()), abs=0.05)
    with_matches = np.where(scores > 3.5, 50, np.where(np.arange(250) % 9, scores, np.nan))
    assert chance_among(with_matches, samples=250)[1] < 0.6


@pytest.mark.parametrize("samples", [24, 128])
@pytest.mark.parametrize("count", [16, 23, 200, 400, 1000])
def test_chance_is_measured_on_every_camera_of_a_rig(count, samples):
    """The first of three cameras sees nothing that is like the query, and so is under the median."""
    assert chance_among(np.float32(np.arange(3 * count) % 3 > 0), samples=samples)[0] == 1


def test_in_a_large_map_chance_is_that_of_the_site_round_the_best_match():
    scores = np.random.default_rng(0).normal(0, 0.1, 5000)
    scores[2000:2200] += 1
    assert chance_among(scores, near=[2100])[0] == pytest.approx(1, abs=0.05)
    assert chance_among(scores, near=[100])[0] == pytest.approx(0, abs=0.05)


def test_a_site_that_stands_above_a_large_map_is_not_all_recent():
    """The best match by words is a chance one, far from the camera's own site."""
    timeline, similarities = Timeline(), np.random.default_rng(0).normal(1, 0.1, 5000).astype(np.float32)
    for key in range(5000):
        timeline.add(key, None if key in (0, 4900) else key - 1, False, 1.0)
    similarities[4900:] += 1
    similarities[100] = 3
    words = SimpleNamespace(similarities=lambda *_: similarities)
    retrievers = SimpleNamespace(timeline=timeline, words=words, tokens={}, lights={})
    search = Search(retrievers, Appearance(None, {}, [], 1.0, b""), Scope(latest=[4999]), Trail())
    assert 0 < len(search.recent[0]) < 10


def test_strongest_is_a_partial_sort():
    for seed in range(20):
        values = np.random.default_rng(seed).normal(size=seed * 5).astype(np.float32)
        assert strongest(values, 8).tolist() == [i for i in np.argsort(-values)[:8] if values[i] > 0]
