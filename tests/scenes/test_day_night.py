"""Loops across a change of light: by the structure tokens, and with the `day-night` preset."""

import cv2
import numpy as np
import pytest
from skimage import data, img_as_ubyte

from loopclosure import Config, LoopDetector, synthetic
from loopclosure.errors import MapError
from loopclosure.features.tokens import STRUCTURE
from loopclosure.merging import merge_maps
from loopclosure.store import MapStore
from tests.mapping.helpers import feed
from tests.scenes.pictures import write_network
from tools.decision.alterations import relit


def wall_passes(smear):
    """Along a wall of photographs by day, and smeared under uneven lamps a quarter of a step further on."""
    names = "astronaut", "camera", "chelsea", "coins", "coffee", "page", "rocket", "colorwheel", "horse", "text"
    photographs = (np.atleast_3d(img_as_ubyte(getattr(data, name)()))[..., 0] for name in names)
    wall = np.hstack([cv2.resize(np.ascontiguousarray(each), (320, 240)) for each in photographs])
    day = [wall[:, x : x + 320] for x in range(0, 2880, 60)]
    smeared = 255 - cv2.GaussianBlur(wall, (0, 0), smear)  # Inverted, since `relit` inverts.
    return day, [relit(x, smeared[:, x : x + 320]) for x in range(15, 1815, 60)]


@pytest.fixture(scope="module")
def passes():
    return wall_passes(smear=5)


def closed(loops, first_night_id=0):
    """How many night frames have their loop. None may be wrong."""
    assert all(abs(loop.query_id - first_night_id - loop.match_id) <= 4 for loop in loops)
    return len(loops)


def test_structure_closes_a_pass_that_features_cannot(passes):
    day, night = passes
    loops = feed(detector := LoopDetector(), day + night)
    assert closed(loops, len(day)) >= 22
    assert "structure" in {loop.confirmed_by for loop in loops}
    features = [detector.extract(image) for image in day + night]
    assert len(feed(LoopDetector(), features)) < 5
    assert closed(feed(LoopDetector(), features, image=day + night), len(day)) == len(loops)


def test_structure_serves_localising_merging_and_replaying(passes, tmp_path):
    for name, images in zip(("day", "night"), passes, strict=True):
        with LoopDetector(map=tmp_path / name) as detector:
            feed(detector, images)
    with LoopDetector(map=tmp_path / "day", read_only=True) as detector:
        assert closed([loop for image in passes[1] for loop in detector.localize(image).loops]) >= 20
    assert merge_maps([tmp_path / "day", tmp_path / "night"], tmp_path / "both", workers=1).loops >= 20
    with MapStore(tmp_path / "both", read_only=True) as store:
        replayed = feed(LoopDetector(), [stored.observation for stored in store.playback()])
    live = feed(LoopDetector(), passes[0] + passes[1])
    assert [(loop.query_id, loop.match_id, loop.score) for loop in replayed] == [
        (loop.query_id, loop.match_id, loop.score) for loop in live
    ]


def test_structure_works_for_a_rigs_second_camera_and_under_a_mask(passes):
    mask, dark = np.ones((240, 320), bool), np.zeros((240, 320), np.uint8)
    mask[200:] = False
    images = passes[0] + passes[1]
    loops = feed(LoopDetector(), [[dark, image] for image in images], mask=[[None, mask]] * len(images))
    assert closed(loops, len(passes[0])) >= 18
    assert {(loop.query_camera, loop.match_camera) for loop in loops} == {(1, 1)}


def test_the_rendered_night_has_metric_loops(laps, lap_images):
    ids = [*range(40), *range(82, 112)]
    frames = [lap_images[id] if id < 80 else laps.night(id) for id in ids]
    loops = feed(LoopDetector(camera=laps.camera), frames, ids, depth=list(map(laps.depth, ids)))
    true = [np.linalg.inv(laps.poses[loop.match_id]) @ laps.poses[loop.query_id] for loop in loops]
    errors = [
        np.linalg.norm((loop.pose - pose)[:3, 3])
        for loop, pose in zip(loops, true, strict=True)
        if loop.pose_kind == "metric"
    ]
    assert len(loops) >= 24 and len(errors) >= 0.7 * len(loops) and np.median(errors) < 0.05


def test_a_poster_in_other_light_is_no_loop():
    images = synthetic.poster_rooms().images()
    assert not feed(LoopDetector(), [relit(i, each) if 2 * i > len(images) else each for i, each in enumerate(images)])


def test_a_map_keeps_its_learned_tokens_and_refuses_another_network(network_folder, lap_images, tmp_path):
    def opened(folder):
        config = Config.load("day-night").updated(learned={"model": str(folder)})
        return LoopDetector(config=config, map=tmp_path / "map")

    with opened(network_folder) as detector:
        feed(detector, lap_images[:24:2])
        detector.remove(3)
    with opened(network_folder) as detector:
        assert detector.query(lap_images[10]).candidates[0].match_id == 5
    with pytest.raises(MapError, match="another network"):
        opened(write_network(tmp_path / "other", seed=1))


@pytest.mark.slow
def test_dinov2s_tokens_alone_close_the_pass_from_a_map_without_the_network(tmp_path):
    """As in a map of format 1, which has no structure."""
    passes, prepare = wall_passes(smear=3), LoopDetector(config="day-night").prepare
    frames = [prepare(image) for image in passes[0] + passes[1]]
    assert closed(feed(LoopDetector(), frames), len(passes[0])) >= 22
    with LoopDetector(map=tmp_path / "map") as detector:
        feed(detector, frames)
    with MapStore(tmp_path / "map") as store, store.writing():
        for key in range(len(frames)):
            store.attach(key, {STRUCTURE.attachment: None})
    with MapStore(tmp_path / "map", read_only=True) as store:
        loops = feed(LoopDetector(), [stored.observation for stored in store.playback()])
    assert closed(loops, len(passes[0])) >= 18 and "learned" in {loop.confirmed_by for loop in loops}
