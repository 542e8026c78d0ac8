"""Mistakes in the set-up: the loops stay, the trajectory gets no worse, and the user is told the cause."""

import logging

import numpy as np
import pytest

from loopclosure import LoopClosureError, LoopDetector
from loopclosure.camera.rig import rectified_pair
from tests.mapping.helpers import between, feed, metres_and_degrees, pose, rmse

BODY_AXES = np.array([[0, 0, 1, 0], [-1, 0, 0, 0], [0, -1, 0, 0], [0, 0, 0, 1.0]])


def run(tour, odometry, frames=None, camera=None, **per_frame):
    detector = LoopDetector(camera=camera or tour.camera)
    loops = feed(detector, frames or tour.with_depth, odometry=odometry, **per_frame)
    assert len(loops) >= 20
    return detector, loops


def only_diagnosis(detector, code):
    (diagnosis,) = detector.diagnoses
    assert diagnosis.code == code
    return diagnosis


@pytest.mark.parametrize("depth", [True, False])
def test_a_right_set_up_gets_no_warning(tour, depth, caplog):
    detector, _ = run(tour, tour.odometry, tour.with_depth if depth else tour.features)
    assert not detector.diagnoses and not [each for each in caplog.records if each.levelno >= logging.WARNING]


@pytest.mark.parametrize(
    ("mount", "depth", "words"),
    [
        (BODY_AXES @ pose((0.1, 0, 0.5)), True, "x forward"),
        (np.diag([1.0, -1, -1, 1]), False, "OpenGL"),
        (pose(degrees=(15, 0, 0)), True, "body_T_camera"),
    ],
)
def test_a_missing_mount_is_estimated_and_used(tour, mount, depth, words, caplog):
    bodies, odometry = tour.poses @ np.linalg.inv(mount), tour.odometry @ np.linalg.inv(mount)
    detector, loops = run(tour, odometry, tour.with_depth if depth else tour.features)
    assert words in only_diagnosis(detector, "mount").message and caplog.text.count(words) == 1
    metric = [loop for loop in loops if loop.pose_kind == "metric"]
    assert np.median([metres_and_degrees(loop.body_pose, between(bodies, loop))[0] for loop in metric]) < 0.03
    assert rmse(detector.optimise().poses, bodies) < rmse(odometry, bodies) / 2


@pytest.mark.parametrize("factor", [5, 0.001])
def test_depth_in_another_unit_is_repaired_for_later_sessions_too(tour, factor, tmp_path):
    with LoopDetector(camera=tour.camera, map=tmp_path / "map.db") as detector:
        loops = feed(detector, tour.features, odometry=tour.odometry, points3d=[each * factor for each in tour.points])
    diagnosis = only_diagnosis(detector, "range_scale")
    assert diagnosis.value == pytest.approx(1 / factor) and "--depth-scale" in diagnosis.message
    assert np.median([metres_and_degrees(loop.pose, between(tour.poses, loop))[0] for loop in loops[-20:]]) < 0.01
    with LoopDetector(camera=tour.camera, map=tmp_path / "map.db", read_only=True) as detector:
        loop = detector.query(tour.walk.render(tour.poses[50] @ pose((0.1, 0, 0.1))).image).loops[0]
    assert np.allclose((tour.poses[loop.match_id] @ loop.pose), tour.poses[50] @ pose((0.1, 0, 0.1)), atol=0.03)


def shrunk(poses):
    return poses * np.array([[1, 1, 1, 0.37]] * 3 + [[1, 1, 1, 1]])


def straight(poses):
    return np.array([pose((0, 0, 0.3 * index)) for index in range(len(poses))])


@pytest.mark.parametrize(
    ("spoil", "words"), [(shrunk, "0.3"), (np.linalg.inv, "inverted"), (straight, "agrees with the images in only")]
)
def test_odometry_that_disagrees_vetoes_nothing_and_gets_no_pose_edge(tour, spoil, words):
    odometry = spoil(tour.odometry)
    detector, loops = run(tour, odometry)
    assert words in next(each.message for each in detector.diagnoses if each.code == "odometry")
    assert np.median([metres_and_degrees(loop.pose, between(tour.poses, loop))[0] for loop in loops[-20:]]) < 0.01
    assert all(data["pose"] is None for *_, key, data in detector.graph().edges(keys=True, data=True) if key == "loop")


@pytest.mark.parametrize("factor", [0.9, 1.1])
def test_a_wrong_focal_length_gives_no_pose(tour, factor):
    camera = tour.camera.replace(fx=400 * factor, fy=400 * factor)
    detector = LoopDetector(camera=camera)
    loops = feed(detector, tour.features, depth=[tour.walk.depth(index) for index in range(len(tour.poses))])
    assert only_diagnosis(detector, "intrinsics").value == pytest.approx(1 / factor, abs=0.03)
    assert len(loops) >= 20 and all(loop.pose is None and "calibration" in loop.checks[0].stage for loop in loops)


@pytest.mark.parametrize(
    ("wrong", "words"), [({"fx": 200, "fy": 200, "cx": 160, "cy": 120}, "320x240"), ({"cx": 700}, "outside")]
)
def test_intrinsics_of_other_images_give_no_pose(tour, wrong, words):
    detector, loops = run(tour, tour.odometry, tour.features, tour.camera.replace(**wrong))
    assert words in only_diagnosis(detector, "intrinsics").message
    assert all(loop.pose is None for loop in loops)


def test_a_baseline_in_millimetres(tour):
    detector = LoopDetector(camera=rectified_pair(tour.camera, tour.camera, 120))
    for index in (10, 30, 50):
        detector.add(tour.images[index], right=tour.walk.right(index))
    assert "baseline" in only_diagnosis(detector, "range_scale").message
    assert (
        metres_and_degrees(
            detector.query(tour.images[11]).loops[0].pose, np.linalg.inv(tour.poses[10]) @ tour.poses[11]
        )[0]
        < 0.02
    )


@pytest.mark.parametrize(
    ("covariance", "words"),
    [
        (np.eye(3), "6x6"),
        ("wide", "6x6"),
        (np.full((6, 6), np.nan), "finite"),
        (-np.eye(6), "semidefinite"),
        (np.triu(np.ones((6, 6))), "symmetric"),
    ],
)
def test_a_bad_covariance_is_refused(tour, covariance, words):
    detector = LoopDetector()
    with pytest.raises(LoopClosureError, match=words):
        detector.add(tour.features[0], odometry=np.eye(4), odometry_covariance=covariance)
    with pytest.raises(LoopClosureError, match="needs odometry"):
        detector.add(tour.features[0], odometry_covariance=np.eye(6))
    assert not len(detector)


def test_placeholders_in_a_covariance_are_filled_in(tour):
    detector = LoopDetector(camera=tour.camera)
    feed(
        detector,
        tour.with_depth[:3],
        odometry=tour.odometry,
        odometry_covariance=[np.diag([1e-3, 1e6, 0, 1e12, 1e-3, 0])] * 3,
    )
    variances = np.linalg.inv(detector.graph().edges[(0, 1), (0, 2), "sequence"]["information"]).diagonal()
    assert variances[[0, 4]] == pytest.approx(1e-3) and (variances > 1e-8).all() and (variances < 0.01).all()
