"""The whole detector on rendered walks, against their exact ground truth."""

from collections import Counter

import cv2
import numpy as np
import pytest

from loopclosure import Features, LoopDetector, Reason, synthetic
from loopclosure.truth import Label


def run(frames, **options):
    with LoopDetector(**options) as detector:
        results = [detector.add(frame) for frame in frames]
        return results, [loop for result in results for loop in result.loops] + list(detector.flush())


def labels(loops, truth):
    return Counter(Label(truth.label[loop.query_id, loop.match_id]) for loop in loops)


def recall(loops, truth):
    found = {loop.query_id for loop in loops if truth.label[loop.query_id, loop.match_id] == Label.RIGHT}
    return truth.loop[sorted(found)].sum() / truth.loop.sum()


def with_body(frames, body):
    """The lower quarter shows the robot, shaking and under changing light, and a clock is burnt in."""
    for index, frame in enumerate(frames):
        frame = frame.copy()
        frame[-120:] = np.roll(body, index % 3 - 1, axis=1) * (0.85 + 0.15 * np.sin(index / 9))
        yield cv2.putText(frame, f"CAM 1  12:{index // 60:02}:{index % 60:02}  REC", (20, 40), 0, 0.9, 255, 2)


@pytest.fixture(scope="module")
def lap_run(lap_images):
    return run(lap_images)


@pytest.fixture(scope="module")
def one_way():
    return synthetic.one_way(length=30).images()


@pytest.fixture(scope="module")
def body(lap_images):
    return lap_images[20][200:320]


def test_the_second_lap_is_found_and_nothing_else(lap_run, lap_truth):
    assert recall(lap_run[1], lap_truth) > 0.95
    assert labels(lap_run[1], lap_truth).keys() <= {Label.RIGHT, Label.UNSCORED}


def test_the_same_input_gives_the_same_output(lap_run, lap_images):
    def summary(loops):
        return [(loop.query_id, loop.match_id, loop.score, loop.inliers.tolist()) for loop in loops]

    assert summary(run(lap_images)[1]) == summary(lap_run[1])


@pytest.mark.parametrize(
    "config", [{"recognition": {"signatures": False}}, {"recognition": {"idf": "training"}}], ids=str
)
def test_other_settings_find_the_lap_too(lap_images, lap_truth, config):
    loops = run(lap_images, config=config)[1]
    assert recall(loops, lap_truth) > 0.9
    assert Label.FALSE not in labels(loops, lap_truth)


@pytest.mark.parametrize("with_angles", [True, False])
def test_opencvs_own_features_find_the_lap(lap_images, lap_truth, with_angles):
    found = (cv2.ORB_create(1000).detectAndCompute(image, None) for image in lap_images)
    frames = (
        Features(points if with_angles else cv2.KeyPoint_convert(points), rows, (640, 480)) for points, rows in found
    )
    loops = run(frames)[1]
    assert recall(loops, lap_truth) > 0.9
    assert Label.FALSE not in labels(loops, lap_truth)


def test_held_loops_come_later_under_their_own_ids(lap_images, lap_truth):
    # So strict that no frame of the second lap is enough alone.
    results, loops = run(lap_images, config={"recognition": {"strictness": 8}})
    held = {result.id for result in results if result.reason is Reason.HELD}
    late = {loop.query_id for result in results for loop in result.loops if loop.query_id < result.id}
    expired = {id for result in results for id in result.expired}
    assert len(late) > 3
    assert late | expired <= held
    assert not late & expired
    assert all(id > len(results) - 30 for id in held - late - expired)
    assert len({loop.query_id for loop in loops}) == len(loops)
    assert recall(loops, lap_truth) > 0.9


def test_every_result_explains_itself(lap_run):
    for result in lap_run[0]:
        own = [loop for loop in result.loops if loop.query_id == result.id]
        assert (result.reason is Reason.ACCEPTED) == bool(own)
        assert (result.reason is Reason.NO_CANDIDATE) == (not result.candidates)
        assert all(candidate.checks for candidate in result.candidates)
        assert [loop.match_id for loop in own] == [each.match_id for each in result.candidates[: len(own)]]


@pytest.mark.parametrize("has_body", [False, True])
def test_a_covered_lens_makes_no_loop(one_way, body, has_body):
    rng, frames = np.random.default_rng(0), []
    for index, image in enumerate(one_way):
        frames.append(image)
        if index % 20 == 10:
            dark = rng.normal(14, 1 + index // 20, (4 + index // 10, *image.shape))
            frames += [*dark.clip(0, 255).astype(np.uint8), image]
    assert run(with_body(frames, body) if has_body else frames)[1] == []


def test_standing_still_behind_passers_by_makes_no_loop(one_way, lap_images):
    rng, parked = np.random.default_rng(0), []
    for index in range(150):
        parked.append(cv2.add(one_way[20], rng.integers(0, 6, (480, 640), np.uint8)))
        if (step := index % 50 - 36) >= 0:
            parked[-1][:, 30 * step : 30 * step + 220] = lap_images[5][:, :220]
    assert run([*one_way[:20], *parked, *one_way[20:50]])[1] == []


def test_the_robots_body_needs_no_mask(lap_images, lap_truth, one_way):
    loops = run(with_body(lap_images, one_way[50][200:320]))[1]
    assert recall(loops, lap_truth) > 0.85
    assert labels(loops, lap_truth).keys() <= {Label.RIGHT, Label.UNSCORED}


def test_a_poster_in_two_rooms_is_no_loop():
    results, loops = run(synthetic.poster_rooms().images())
    assert loops == []
    assert any(result.reason is Reason.LAYOUT and result.candidates[0].inliers > 50 for result in results)


@pytest.mark.parametrize(
    ("seed", "step"),
    [(0, 0.6), *(pytest.param(*case, marks=pytest.mark.slow) for case in [(0, 0.3), (4, 0.25), (5, 0.45)])],
)
def test_another_aisle_is_no_loop_but_the_same_one_is(seed, step):
    walk = synthetic.warehouse(seed=seed, step=step)
    results, loops = run(walk.images())
    found = labels(loops, walk.truth())
    assert Label.FALSE not in found
    assert found[Label.RIGHT] >= 6 / step
    assert any(result.reason is Reason.LAYOUT and result.candidates[0].inliers > 100 for result in results)


def test_places_that_fit_equally_well_are_ambiguous(one_way, tmp_path):
    # The same stretch stands twice in the map, and the frontend knows that they are different places.
    frames = [*one_way[:60], *one_way[10:25], *one_way[60:]]
    with LoopDetector() as detector:
        for index, frame in enumerate(frames):
            detector.add(frame, covisible=range(index))
        query = np.roll(one_way[17], 12, axis=1)
        assert detector.query(query).reason is Reason.AMBIGUOUS
        assert detector.add(query).reason is Reason.AMBIGUOUS
        assert detector.query(one_way[40]).loops[0].match_id == 40


def test_a_standing_cameras_keyframes_are_one_candidate(lap_images):
    with LoopDetector() as detector:
        for image in lap_images[:40]:
            for _ in range(3):
                detector.add(image)
        views = [[each.match_id // 3 for each in detector.localize(image).candidates] for image in lap_images[80:110]]
    assert all(0 < len(each) == len(set(each)) for each in views)


def test_a_third_visit_is_not_ambiguous_and_joins_the_first(lap_images):
    third = [np.roll(image, 12, axis=1) for image in lap_images[10:30]]
    loops = [loop for loop in run(lap_images + third)[1] if loop.query_id >= len(lap_images)]
    assert len(loops) == len(third)
    assert all(abs(loop.match_id - (loop.query_id - len(lap_images) + 10)) <= 1 for loop in loops)


@pytest.mark.parametrize("removed", [[0], [1], [0, 1], [1, 0]], ids=str)
def test_visits_stay_one_place_when_those_that_joined_them_are_removed(lap_images, tmp_path, removed):
    def visit(number, **options):
        with LoopDetector(map=tmp_path / "map", **options) as detector:
            step = detector.localize if detector.read_only else detector.add
            frames = (np.roll(image, 8 * number, axis=1) for image in lap_images[10:30])
            return sum(len(step(frame).loops) for frame in frames)

    assert [visit(number) for number in range(4)] == [0, 20, 20, 20]
    for session in removed:
        with LoopDetector(map=tmp_path / "map") as detector:
            for id in range(20):
                detector.remove(id, session)
    assert visit(4, read_only=True) == 20


def test_features_that_crowd_on_a_poster_make_no_loop():
    walk = synthetic.poster_rooms(seed=1)
    frames = (Features(*cv2.ORB_create(1000).detectAndCompute(image, None), (640, 480)) for image in walk.images())
    assert run(frames)[1] == []


def test_more_features_do_not_raise_the_scores(lap_images):
    with LoopDetector(config={"features": {"count": 3000}}) as detector:
        assert 850 < detector.compare(lap_images[5], lap_images[5])[0].score < 1001


def test_one_frame_finds_its_place_in_a_dense_map():
    walk = synthetic.two_laps(step=0.03)
    with LoopDetector() as detector:
        for index in range(100, 160):
            detector.add(walk.image(index))
        reasons = [detector.query(walk.image(len(walk) // 2 + index)).reason for index in range(100, 160, 10)]
    assert reasons == [Reason.ACCEPTED] * 6


def test_one_frame_of_an_unmapped_aisle_is_not_found():
    walk = synthetic.warehouse(step=0.6)
    truth = walk.truth()
    with LoopDetector() as detector:
        for index in range(50):
            detector.add(walk.image(index))
        found = [(index, loop) for index in range(50, len(walk)) for loop in detector.query(walk.image(index)).loops]
    found = Counter(Label(truth.label[index, loop.match_id]) for index, loop in found)
    assert Label.FALSE not in found
    assert found[Label.RIGHT] >= 10


def test_a_passer_by_that_takes_all_the_features_and_comes_again_makes_no_loop(one_way, lap_images):
    rng, bare = np.random.default_rng(0), (one_way[20] // 8 + 100).astype(np.uint8)
    frames = [cv2.add(bare, rng.integers(0, 3, bare.shape, np.uint8)) for _ in range(60)]
    for index, frame in enumerate(frames):
        if (step := index % 20 - 12) >= 0:
            frame[:, 30 * step : 30 * step + 400] = np.tile(lap_images[5][160:320, 100:500], (3, 1))
    assert run([*one_way[:10], *frames])[1] == []
