import numpy as np
import pytest

from loopclosure import LoopDetector, Reason
from loopclosure.truth import Label
from tests.mapping.helpers import feed

MAPPED = 76


@pytest.fixture(scope="module")
def first_lap(laps, lap_images, tmp_path_factory):
    path = tmp_path_factory.mktemp("localize") / "map.db"
    with LoopDetector(camera=laps.camera, map=path) as detector:
        feed(detector, lap_images[:MAPPED], depth=list(map(laps.depth, range(MAPPED))), odometry=laps.poses)
    return path


def test_localising_stores_nothing_and_recovers_when_the_robot_is_carried(first_lap, laps, lap_images, lap_truth):
    before, ids = first_lap.read_bytes(), [*range(85, 100), *range(130, 145)]
    with LoopDetector(camera=laps.camera, map=first_lap, read_only=True) as detector:
        results = [detector.localize(lap_images[id], id) for id in ids]
        assert len(detector) == MAPPED
    assert first_lap.read_bytes() == before
    loops = [loop for result in results for loop in result.loops]
    assert set(ids) - {loop.query_id for loop in loops} <= {130, 131}  # Just after it was set down.
    assert all(
        lap_truth.label[loop.query_id, loop.match_id] == Label.RIGHT and loop.probability > 0.9 for loop in loops
    )
    errors = [np.linalg.norm((each.pose - laps.poses[each.id])[:3, 3]) for each in results if each.pose is not None]
    assert len(errors) >= 26 and max(errors) < 0.1


def test_frames_too_weak_alone_are_held_and_then_reported_under_their_ids(first_lap, lap_images):
    with LoopDetector(config={"recognition": {"strictness": 5}}, map=first_lap, read_only=True) as detector:
        assert detector.query(lap_images[90]).reason is Reason.UNCONFIRMED
        results = [detector.localize(image) for image in lap_images[90:102]]
    assert results[0].reason is Reason.HELD
    assert [loop.query_id for result in results for loop in result.loops][:8] == list(range(8))


def test_odometry_carries_the_pose_while_the_lens_is_covered(first_lap, laps, lap_images):
    with LoopDetector(camera=laps.camera, map=first_lap, read_only=True) as detector:
        for id in range(85, 100):
            result = detector.localize(lap_images[id] * (id < 93), odometry=laps.poses[id])
    assert result.reason is Reason.FEW_FEATURES
    assert np.linalg.norm((result.pose - laps.poses[99])[:3, 3]) < 0.1 and result.covariance.shape == (6, 6)


def test_a_query_finds_a_mapped_frame_wherever_the_camera_has_just_been(lap_images):
    detector = LoopDetector()
    for id in range(36):
        detector.add(lap_images[id], id)
        assert id < 10 or detector.query(lap_images[5]).candidates[0].match_id == 5
