"""A caller's own extractor, matcher, descriptor and candidates."""

import cv2
import numpy as np
import pytest

from loopclosure import Features, LoopClosureError, LoopDetector, Vocabulary
from loopclosure.truth import Label
from tests.mapping.helpers import feed, outcome, random_features


def orb(image):
    return Features(*cv2.ORB_create(1000).detectAndCompute(image, None), image.shape[::-1])


def mutual(query, stored):
    norm = cv2.NORM_HAMMING if query.descriptors.dtype == np.uint8 else cv2.NORM_L2
    return [(m.queryIdx, m.trainIdx) for m in cv2.BFMatcher(norm, True).match(query.descriptors, stored.descriptors)]


def pairs_of(loops):
    return [(loop.query_id, loop.match_id) for loop in loops]


def test_an_extractor_and_a_matcher_find_the_lap(lap_images, lap_truth):
    ids = [*range(0, 40, 2), *range(80, 120, 2)]
    with LoopDetector(extractor=orb, matcher=mutual) as detector:
        labels = [lap_truth.label[pair] for pair in pairs_of(feed(detector, [lap_images[id] for id in ids], ids))]
        assert np.array_equal(detector.features(0).descriptors, orb(lap_images[0]).descriptors)
    assert labels.count(Label.RIGHT) >= 15 and Label.FALSE not in labels


def test_a_mask_applies_to_an_extractors_features(lap_images):
    mask = np.zeros((480, 640), bool)
    mask[:, :320] = True
    points = LoopDetector(extractor=orb).extract(lap_images[3], mask).points
    assert len(points) > 100 and points[:, 0].max() < 320


def test_float_descriptors_reach_the_matcher_whole_and_it_cannot_change_them(tmp_path):
    rng, seen = np.random.default_rng(0), []
    frames = [Features(random_features(i).points, rng.normal(size=(200, 64)), (640, 480)) for i in range(12)]
    vocabulary = Vocabulary.train([frame.descriptors for frame in frames], branches=8, levels=2)

    def matcher(query, stored):
        seen.append((query.descriptors.copy(), stored.descriptors.copy()))
        pairs = mutual(query, stored)
        query.descriptors[:] = stored.descriptors[:] = 0
        return pairs

    with LoopDetector(vocabulary, matcher=matcher) as detector:
        assert pairs_of(feed(detector, [*frames, frames[1]])) == [(12, 1)]
        assert np.array_equal(detector.features(1).descriptors, frames[1].descriptors)
    assert all(any(np.array_equal(side, frame.descriptors) for frame in frames) for pair in seen for side in pair)


def unindexable(features):
    """The same features with other first 64 bits, so that the words' signatures miss them and matching does not."""
    descriptors = features.descriptors.copy()
    descriptors[:, :8] ^= 0b10101
    return Features(features.points + 9, descriptors, features.image_size, features.angles)


@pytest.mark.parametrize("seam", ["descriptor", "candidates"])
def test_a_descriptor_or_a_candidate_finds_what_words_miss(seam, tmp_path):
    vectors, query = np.random.default_rng(0).normal(size=(150, 32)), unindexable(random_features(77))
    with LoopDetector(map=tmp_path / "map") as detector:
        feed(detector, [random_features(seed) for seed in range(150)], descriptor=vectors)
    with LoopDetector(map=tmp_path / "map") as detector:
        assert not detector.query(query).loops
        given = {"descriptor": vectors[77] * 5, "candidates": [(0, 77), (0, 9999), 5, (7, 1)]}
        assert pairs_of(detector.add(query, **{seam: given[seam]}).loops) == [(0, 77)]


def test_a_useless_descriptor_and_wrong_candidates_cost_nothing(lap_images, lap_truth):
    rng, images, ids = np.random.default_rng(0), lap_images[::2], range(0, len(lap_images), 2)
    given = {"descriptor": rng.normal(size=(len(ids), 8)), "candidates": rng.integers(0, 200, (len(ids), 4))}
    plain, helped = (pairs_of(feed(LoopDetector(), images, ids, **extra)) for extra in ({}, given))
    assert {query for query, _ in plain} <= {query for query, _ in helped}
    assert Label.FALSE not in [lap_truth.label[pair] for pair in helped]


def failing(*_):
    raise RuntimeError("out of memory")


@pytest.mark.parametrize(
    ("stage", "fault", "cause"),
    [
        ("extractor", failing, "out of memory"),
        ("extractor", lambda image: (1, 2), "Features"),
        ("extractor", lambda image: orb(image[:100]), "image_size"),
        ("matcher", failing, "out of memory"),
        ("matcher", lambda *_: None, "shape"),
        ("matcher", lambda *_: np.zeros((5, 3), int), "shape"),
        ("matcher", lambda *_: np.zeros((5, 2)), "integer"),
        ("matcher", lambda *_: [(0, -1)], "out of range"),
        ("matcher", lambda query, _: [(len(query), 0)], "out of range"),
        ("descriptor", np.ones(5), "5 values"),
        ("descriptor", [1, np.nan, 2, 3], "NaN"),
        ("descriptor", np.ones((2, 2)), "vector"),
        ("descriptor", "text", "numbers"),
        ("candidates", 5, "collection"),
        ("candidates", [1.5], "integer"),
        ("candidates", range(10**12), "limited"),
    ],
)
def test_a_fault_names_its_stage_and_changes_nothing(lap_images, stage, fault, cause):
    stages = {"extractor": LoopDetector().extract, "matcher": lambda *_: []}
    seams = {name: lambda *arguments, name=name: stages[name](*arguments) for name in stages}
    troubled, calm = LoopDetector(**seams), LoopDetector(**stages)
    for detector in (troubled, calm):
        feed(detector, lap_images[:60:6], descriptor=np.eye(10, 4))
    working = dict(stages)
    stages[stage] = fault
    with pytest.raises(LoopClosureError, match=f"{stage}.*{cause}"):
        troubled.add(lap_images[80], **({} if stage in working else {stage: fault}))
    stages.update(working)
    assert len(troubled) == 10
    assert outcome(troubled.add(lap_images[80])) == outcome(calm.add(lap_images[80]))
