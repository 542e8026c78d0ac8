from types import SimpleNamespace

import numpy as np
import pytest

from loopclosure import LoopClosureError, LoopDetector
from loopclosure.retrieval import index as index_module
from loopclosure.retrieval.index import InvertedFile, WordBag
from loopclosure.retrieval.voting import plain_weights, signature_weights

WORDS, SLOTS = 12, 40
VOCABULARY = SimpleNamespace(size=WORDS, weights=np.linspace(0.5, 3, WORDS, dtype=np.float32))


def random_bag(rng, count=None):
    count = rng.integers(0, 60) if count is None else count
    signatures = np.packbits(rng.random((count, 64)) < 0.11, axis=1).view(np.uint64)[:, 0]
    return WordBag(
        rng.integers(WORDS, size=count, dtype=np.int32), signatures, rng.integers(256, size=count, dtype=np.uint8)
    )


def plain_scores(query, stored, weights, live):
    """The voting rule, one feature and one view at a time."""
    scores = np.zeros(SLOTS)
    for word, signature, tag in zip(*(part.tolist() for part in query), strict=True):
        votes, postings = np.zeros(SLOTS), 0
        for slot, bag in stored.items():
            for other, other_tag in zip(*(part[bag.words == word].tolist() for part in bag[1:]), strict=True):
                postings, distance = postings + 1, (signature ^ other).bit_count()
                if distance < len(weights.distance):
                    vote = weights.turn[(other_tag // 16 - tag // 16) % 16] * weights.cells[tag % 16, other_tag % 16]
                    votes[slot] = max(votes[slot], vote * weights.distance[distance])
        if votes.any():
            votes *= np.log(1 + len(stored) / postings) if live else VOCABULARY.weights[word]
            scores += votes / np.sqrt(votes.sum())
    return scores


def assert_proportional(found, expected):
    assert found * expected.sum() == pytest.approx(expected * found.sum(), rel=1e-3, abs=1e-5)
    assert found.any() == expected.any()


@pytest.mark.parametrize(("live", "weights"), [(True, signature_weights()), (False, plain_weights())])
@pytest.mark.parametrize("seed", range(3))
def test_scores_agree_with_brute_force_through_adds_and_removals(live, weights, seed):
    rng, index, stored = np.random.default_rng(seed), InvertedFile(VOCABULARY, live, weights), {}
    for step in range(120):
        slot = int(rng.integers(SLOTS))
        if slot in stored:
            index.remove(slot, stored.pop(slot).to_bytes())
        else:
            stored[slot] = random_bag(rng)
            index.add(slot, stored[slot].to_bytes())
        if step % 20 == 0:
            query = random_bag(rng, 30)
            assert_proportional(index.similarities(query, SLOTS), plain_scores(query, stored, weights, live))


def test_restoring_in_batches_equals_adding_one_by_one(monkeypatch):
    monkeypatch.setattr(index_module, "_BATCH_POSTINGS", 9000)
    rng = np.random.default_rng(0)
    bags = [random_bag(rng, count).to_bytes() for count in [0, *[3000] * 12]]  # Lists longer than one chunk.
    added, restored = (InvertedFile(VOCABULARY, True, signature_weights()) for _ in range(2))
    for slot, bag in enumerate(bags):
        added.add(slot, bag)
    restored.restore(enumerate(bags), len(bags))
    query = random_bag(rng, 30)
    assert np.array_equal(added.similarities(query, 13), restored.similarities(query, 13))
    assert added.similarities(query, 13)[1:].all()


def test_over_budget_the_commonest_word_is_left_out(monkeypatch):
    monkeypatch.setattr(index_module, "_BUDGET", 50)
    monkeypatch.setattr(index_module, "_BUDGET_PER_VIEW", 0)
    index, rng = InvertedFile(VOCABULARY, True, plain_weights()), np.random.default_rng(0)
    for slot, count in enumerate((100, 10)):
        index.add(slot, random_bag(rng, count)._replace(words=np.full(count, slot, np.int32)).to_bytes())
    scores = index.similarities(random_bag(rng, 2)._replace(words=np.array([0, 1], np.int32)), 2)
    assert scores[0] == 0 < scores[1]


@pytest.mark.parametrize("damage", [lambda bag: bag[:-1], lambda bag: bag[:-4] + b"\xff" * 4, lambda bag: bag * 9000])
def test_a_damaged_bag_is_refused(damage):
    bag = damage(random_bag(np.random.default_rng(0), 5).to_bytes())
    with pytest.raises(LoopClosureError, match="index is damaged"):
        InvertedFile(VOCABULARY, True, plain_weights()).restore([(0, bag)], 1)


def test_closing_a_detector_frees_its_postings(laps):
    with LoopDetector() as detector:
        detector.add(laps.image(0))
        table = detector._map.retrievers.words._table
        assert table.any()
    assert not table.any()
