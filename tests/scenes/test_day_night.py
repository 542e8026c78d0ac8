from types import SimpleNamespace

import cv2
import numpy as np
import pytest
from skimage import data, img_as_ubyte

from loopclosure import Config, LoopDetector, Reason, synthetic
from loopclosure.errors import MapError
from loopclosure.recognition import Match, Recognition
from loopclosure.recognition.learned import LearnedRecogniser
from loopclosure.recognition.learned_views import LearnedView, compare
from tests.scenes.pictures import picture, write_network

WALL = np.random.default_rng(0).normal(size=(16, 1000, 128))
SILENT = Recognition(Reason.FEW_MATCHES)
DAY = [(place, False) for place in range(50)]


def view_of(place, night, seed=0):
    """The camera slides along a wall of tokens, four patches a step. The night adds noise and relights each patch."""
    random = np.random.default_rng([place, night, seed])
    tokens = WALL[:, 4 * place : 4 * place + 16].reshape(256, 128) + random.normal(0, 0.3 + night, (256, 128))
    grey = random.integers(0, 120, (16, 16), np.uint8) if night else np.full((16, 16), 150, np.uint8)
    return LearnedView.of(tokens, grey, None)._replace(blank=False)


class Session:
    """Feeds the learned recogniser, beside an ordinary one whose answers the test dictates."""

    def __init__(self, network_folder):
        self.stored, self.config = {}, Config(learned={"enabled": True, "model": str(network_folder)})
        self.reopen()

    def reopen(self):
        self.recogniser = LearnedRecogniser(self.config, lambda key: self.stored[key]["tokens"])
        self.recogniser.restore((key, key - 1 if key else None, each["learned"]) for key, each in self.stored.items())

    def walk(self, route, ordinary=lambda key: SILENT):
        found = []
        for place, night in route:
            key = len(self.stored)
            step = self.recogniser.observe(
                key, view_of(place, night, key), SimpleNamespace(recognition=ordinary(key), recent=[])
            )
            self.stored[key] = step.attachments
            self.recogniser.commit(step)
            found.append(step.recognition)
        return found


def learned_loops(recognitions):
    return [
        (loop.query_key, loop.match_key)
        for each in recognitions
        for loop in each.sightings
        if loop.confirmed_by == "learned"
    ]


def by_night(places):
    return [(place, True) for place in places]


def orb(key, match, reason, inliers=20):
    return Match(key, match, 0.5, 30.0, np.zeros((inliers, 2), np.int32), reason)


@pytest.fixture
def mapped(network_folder):
    session = Session(network_folder)
    assert not learned_loops(session.walk(DAY))
    return session


def test_tokens_match_where_views_overlap_and_not_under_a_mask():
    mean = np.zeros((256, 128), np.float32)
    day, night, elsewhere = (view.centred(mean) for view in (view_of(0, False), view_of(1, True), view_of(9, True)))
    assert compare(day, night)[:2] == (192, pytest.approx(0.75)) and compare(day, elsewhere).inliers == 0
    mask = np.repeat([1, 0], 32 * 64).reshape(64, 64)
    masked = LearnedView.of(view_of(0, False).tokens.astype(float), picture("bars", 0, (64, 64)), mask)
    assert compare(masked.centred(mean), masked.centred(mean)).inliers == 128


@pytest.mark.parametrize("reopened", [False, True])
def test_a_walk_by_night_is_held_and_then_closed_from_its_first_frame(mapped, reopened):
    if reopened:
        mapped.reopen()
    found = mapped.walk(by_night(range(15)))
    assert learned_loops(found) == [(50 + place, place) for place in range(15)]
    assert [each.reason for each in found[::14]] == [Reason.HELD, Reason.ACCEPTED]


def test_a_short_likeness_expires(mapped):
    found = mapped.walk(by_night([5, 6, 7, *range(100, 106)]))
    assert not learned_loops(found) and [key for each in found for key in each.expired] == [50, 51, 52]


@pytest.mark.parametrize(
    "route", [[(5, True)] * 25, DAY[:20], by_night([3, 17, 9, 0, 12] * 4)], ids=["parked", "same light", "no order"]
)
def test_matches_that_prove_nothing_close_no_loop(mapped, route):
    assert not learned_loops(mapped.walk(route))


def test_a_stretch_that_the_map_holds_twice_is_no_loop(network_folder):
    session = Session(network_folder)
    session.walk(DAY[:20] + DAY[:20] + [(place, False) for place in range(100, 135)])
    assert not learned_loops(session.walk(by_night(range(20))))


def test_features_that_see_well_and_refuse_have_the_last_word(mapped):
    def refusing(key):
        return Recognition(Reason.LAYOUT, comparisons=(orb(key, key - 50, Reason.LAYOUT, 100),))

    assert not learned_loops(mapped.walk(by_night(range(15)), refusing))


def test_a_keyframe_that_the_features_close_gets_no_second_loop(mapped):
    answers = {
        52: Recognition(Reason.ACCEPTED, (orb(52, 2, Reason.ACCEPTED),)),
        **dict.fromkeys((53, 54, 63), Recognition(Reason.HELD)),
        62: Recognition(Reason.WEAK, (orb(53, 3, Reason.ACCEPTED),), expired=(54,)),
    }
    found = mapped.walk(by_night(range(15)), lambda key: answers.get(key, SILENT))
    assert sorted(key for key, _ in learned_loops(found)) == [50, 51, *range(54, 63), 64]
    assert not any(each.expired for each in found)
    assert [loop.query_key for loop in mapped.recogniser.flush(())] == [63]


def test_one_frame_is_only_a_candidate_and_a_removed_keyframe_not_even_that(mapped):
    found = mapped.recogniser.query(view_of(20, True), SILENT)
    assert (found.reason, found.sightings, found.comparisons[0].match_key) == (Reason.UNCONFIRMED, (), 20)
    mapped.recogniser.remove(20)
    assert mapped.recogniser.query(view_of(20, True), SILENT).comparisons[0].match_key in (19, 21)


def test_a_map_keeps_its_tokens_and_refuses_another_network(network_folder, lap_images, tmp_path):
    def opened(folder):
        return LoopDetector(
            config=Config.load("day-night").updated(learned={"model": str(folder)}), map=tmp_path / "map"
        )

    with opened(network_folder) as detector:
        for image in lap_images[:24:2]:
            detector.add(image)
        detector.remove(3)
    with opened(network_folder) as detector:
        checks = [check.stage for candidate in detector.query(lap_images[10]).candidates for check in candidate.checks]
        assert "learned score" in checks
    with pytest.raises(MapError, match="another network"):
        opened(write_network(tmp_path / "other", seed=1))


def relit(image, seed):
    """Light and dark swap, as windows and sky do by night, and only some parts are under lamps."""
    random = np.random.default_rng(seed)
    lamps = cv2.resize(random.random((4, 5)) ** 2, image.shape[::-1], interpolation=cv2.INTER_CUBIC).clip(0.4)
    return ((255 - image) * lamps + random.normal(0, 1.5, image.shape)).clip(0, 255).astype(np.uint8)


def loops_in(images, config):
    with LoopDetector(config=config) as detector:
        return [loop for image in images for loop in detector.add(image).loops] + list(detector.flush())


@pytest.mark.slow
def test_dinov2_closes_a_relit_pass_along_photographs():
    names = "astronaut", "camera", "chelsea", "coins", "coffee", "page", "rocket", "colorwheel", "horse", "text"
    photographs = (np.atleast_3d(img_as_ubyte(getattr(data, name)()))[..., 0] for name in names)
    wall = np.hstack([cv2.resize(np.ascontiguousarray(each), (320, 240)) for each in photographs])
    day = [wall[:, x : x + 320] for x in range(0, 2880, 60)]
    images = day + [relit(wall[:, x : x + 320], x) for x in range(15, 1815, 60)]
    loops = loops_in(images, "day-night")
    assert all(abs(loop.query_id - len(day) - loop.match_id) <= 3 for loop in loops)
    assert len(loops) >= 18 and len(loops) > 2 * len(loops_in(images, None))
    assert all(loop.pose is None for loop in loops if loop.confirmed_by == "learned")


@pytest.mark.slow
def test_dinov2_does_not_take_a_poster_in_other_light_for_a_loop():
    images = synthetic.poster_rooms().images()
    assert not loops_in(
        [relit(image, i) if 2 * i > len(images) else image for i, image in enumerate(images)], "day-night"
    )
