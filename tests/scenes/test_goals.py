"""Places to drive to, and the name of the place that a localising camera is in."""

import json

import numpy as np
import pytest

from loopclosure import Features, LoopClosureError, LoopDetector, Reason, Result
from loopclosure.camera import Pinhole
from loopclosure.config import Config
from loopclosure.map.attachments import SCENE
from loopclosure.map.naming import stored_places
from loopclosure.places import PlaceTracker
from loopclosure.store import MapStore
from tests.support import run_cli

MOUNT = np.array([[0, 0, 1, 0.2], [-1, 0, 0, 0], [0, -1, 0, 0.5], [0, 0, 0, 1]], float)
# Ten metres east, and then ten north, a keyframe every metre.
CORNER = [(x, 0) for x in range(10)] + [(10, y) for y in range(11)]


def at(x, y):
    pose = np.eye(4)
    pose[:2, 3] = x, y
    return pose


def features(seed):
    random = np.random.default_rng(seed)
    return Features(random.uniform(0, 400, (30, 2)), random.integers(0, 256, (30, 32), np.uint8), (640, 480))


def record(label):
    return json.dumps({label: 0.8, "other": 0.2}).encode()


@pytest.fixture
def corner(tmp_path):
    """The corner is a LivingRoom, and then a Kitchen."""
    with LoopDetector(camera=Pinhole(400, 400, 320, 240, body_T_camera=MOUNT), map=tmp_path / "map") as detector:
        for id, position in enumerate(CORNER):
            frame = detector.prepare(features(id))
            frame.attachments[SCENE] = record("LivingRoom" if id < 12 else "Kitchen")
            detector.add(frame, id, odometry=at(*position))
    return tmp_path / "map"


def test_the_goal_is_a_pose_that_the_robot_had_and_the_extent_holds_them_all(corner):
    with LoopDetector(map=corner) as detector:
        detector.name_place("Hall", range(4, 16), session=0)
        hall = detector.find_place("Hall")
        assert (hall.name, hall.keyframes, hall.origin) == ("Hall", tuple((0, id) for id in range(4, 16)), 0)
        np.testing.assert_allclose([hall.body_pose, hall.pose], [at(8, 0), at(8, 0) @ MOUNT], atol=1e-6)
        np.testing.assert_allclose(hall.extent, [[4, 0, 0], [10, 5, 0]], atol=1e-6)
        detector.set_poses({(0, id): at(x + 100, y) for id, (x, y) in enumerate(CORNER)})
        assert detector.find_place("Hall").body_pose[0, 3] == pytest.approx(108)


def test_keyframes_far_away_or_in_another_frame_do_not_move_the_goal_out_of_the_place(corner):
    with LoopDetector(map=corner) as detector:
        for id in range(9):
            detector.add(features(100 + id), id, odometry=at(-50, id))
        detector.name_place("dock", [0, 1, 2, 3, 20], session=0)
        detector.name_place("dock", range(9))
        dock = detector.find_place("dock")
        assert len(dock.keyframes) == 14 and dock.origin == 0 and dock.extent[0, 0] == pytest.approx(0)
        assert dock.body_pose[:2, 3] == pytest.approx([2, 0])


def test_a_place_is_found_as_people_type_it_by_its_name_before_its_label(corner):
    with LoopDetector(map=corner) as detector:
        assert detector.find_place("kitchen").keyframes[0] == (0, 12)
        assert detector.find_place(" living  room").label == "LivingRoom"
        assert [detector.find_place(name) for name in ("garage", "unknown", "-")] == [None] * 3
        for id, name in enumerate(["Kitchen", "Caf\u00e9", "dock", "Dock"]):
            detector.name_place(name, [id], session=0)
        assert [detector.find_place(name).id for name in ("KITCHEN", "cafe\u0301", "dock", "Dock")] == [0, 1, 2, 3]
        for name, message in (("DOCK", "'dock' or 'Dock'"), ("", "1 to 200"), (None, "must be text")):
            with pytest.raises(LoopClosureError, match=message):
                detector.find_place(name)


def test_a_map_without_poses_gives_the_keyframes_alone():
    with LoopDetector() as detector:
        detector.add(features(0))
        assert detector.find_place("dock") is None
        detector.name_place("dock", [0])
        dock = detector.find_place("dock")
    assert (dock.keyframes, dock.pose, dock.body_pose, dock.extent) == (((0, 0),), None, None, None)


def test_map_label_prints_the_goal_when_it_names_lists_and_looks_up(corner, capsys):
    goal = "goal at 8.000 0.000 0.000, quaternion 0.000 0.000 0.000 1.000 (x y z w), origin 0; extent 4.000 0.000"
    for arguments in (("hall", "--keyframes", 4, 15), (), ("Hall",)):
        assert run_cli("map", "label", corner, *arguments) == 0
        assert goal in capsys.readouterr().out
    assert run_cli("map", "label", corner, "attic") == 1 and "has no place 'attic'" in capsys.readouterr().err


def followed(path, frames):
    """Each frame is its matches, its position or None, and its own scene."""
    assert run_cli("map", "label", path, "dock", "--keyframes", 0, 5) == 0
    assert run_cli("map", "label", path, "lift", "--keyframes", 17, 20) == 0
    with MapStore(path, read_only=True) as store:
        places, tracker = stored_places(store, Config()), PlaceTracker()
        texts = []
        for matches, position, scene in frames:
            result = Result(0, Reason.WEAK, body_pose=position and at(*position), origin=position and 0)
            texts.append(tracker.follow(places, store, result, matches, record(scene)).text)
        return texts


def test_without_a_pose_a_name_holds_until_another_match_or_a_long_gap(corner):
    lost = [], None, "Store"
    frames = [([2], None, "Store"), *[lost] * 10, ([8, 5], None, "Store"), ([8], None, "Store"), ([19], None, "Store")]
    texts = followed(corner, [*frames, *[lost] * 30, ([], None, "Forest"), lost])
    assert texts[:15] == ["dock"] * 12 + ["LivingRoom", "lift", "lift"] and texts[-8:] == ["Store"] * 8


def test_with_a_pose_the_name_follows_the_robot_and_does_not_flicker_on_the_border(corner):
    positions = [(3, 0.5)] * 40 + [(5.45, 0), (5.55, 0)] * 3 + [(8, 0), (10, 9), (30, 9), (2, 0)]
    texts = followed(corner, [([2], (2, 0), "Store"), *(([], position, "Store") for position in positions)])
    assert texts == ["dock"] * 47 + ["LivingRoom", "lift", "Store", "dock"]


def test_localize_keeps_the_name_through_frames_without_a_match(lap_images, tmp_path):
    with LoopDetector(map=tmp_path / "map") as detector:
        for id in range(0, 40, 2):
            detector.add(lap_images[id], id)
        detector.name_place("dock", range(0, 20, 2))
    blurred = np.full_like(lap_images[0], 90)
    with LoopDetector(map=tmp_path / "map", read_only=True, config={"scenes": {"enabled": True}}) as detector:
        frames = [*lap_images[3:10], blurred, blurred, lap_images[11], blurred]
        assert [detector.localize(frame).place.text for frame in frames][-6:] == ["dock"] * 6
        assert detector.query(blurred).place.text == "unknown"
