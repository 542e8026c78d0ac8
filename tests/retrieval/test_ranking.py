import numpy as np

from loopclosure.retrieval.ranking import Ranking
from loopclosure.retrieval.sequence import Evidence, strongest
from loopclosure.retrieval.timeline import NEXT, NONE, Timeline, walk


def timeline_of(count, blank=()):
    timeline = Timeline()
    for key in range(count):
        timeline.add(key, key - 1, key in blank, 0.0)
    return timeline


def scores_with(count, **peaks):
    scores = np.full(count, 0.1, np.float32)
    for where, value in peaks.values():
        scores[where] = value
    return scores


def test_removal_relinks_neighbours_and_frees_the_slot():
    timeline = timeline_of(300)
    slot = timeline.remove(7)
    assert timeline.add(300, 299, False, 0.0) == slot
    assert [timeline.keys[slot] for slot in walk(timeline.links, 0, NEXT, 999)] == [*range(7), *range(8, 301)]


def test_recent_views_reach_across_a_passer_by_and_a_covered_lens():
    scores = scores_with(100, now=(slice(95, 100), 0.9), before=(slice(90, 93), 0.8), earlier=(slice(78, 80), 0.7))
    scores[20] = 0.5
    ranking = Ranking(timeline_of(100, blank=range(80, 90)), scores, 99, (), None)
    assert ranking.recent.tolist() == list(range(99, 74, -1))
    assert ranking.best_unvisited() == 20


def test_a_place_is_its_whole_peak_and_its_earlier_visit():
    timeline, scores = timeline_of(100), scores_with(100, first=(slice(10, 14), 0.6), second=(slice(50, 54), 0.9))
    timeline.join(51, 11)
    ranking = Ranking(timeline, scores, NONE, (), None)
    assert {11, 50, 51, 52, 53} <= ranking.visit(ranking.best_unvisited())
    assert ranking.best_unvisited() == 10


def test_excluded_and_allowed_keys_limit_the_candidates():
    scores = scores_with(50, best=(5, 0.9), next=(30, 0.5))
    assert Ranking(timeline_of(50), scores, NONE, [5, 999], None).best_unvisited() == 30
    assert Ranking(timeline_of(50), scores, NONE, (), [40]).best_unvisited() == 40
    assert Ranking(timeline_of(50), scores, NONE, (), []).best_unvisited() == NONE


def test_a_steady_run_beats_stronger_chance_likenesses():
    timeline, evidence = timeline_of(200), Evidence()
    for step in range(6):
        scores = scores_with(200, run=(20 + step, 0.5), chance=(60 + 20 * step, 0.8))
        evidence = Ranking(timeline, scores, NONE, (), None).evidence(evidence)
    assert evidence.slots[0] == 25


def test_strongest_is_a_partial_sort():
    for seed in range(20):
        values = np.random.default_rng(seed).normal(size=seed * 5).astype(np.float32)
        assert strongest(values, 8).tolist() == [i for i in np.argsort(-values)[:8] if values[i] > 0]
