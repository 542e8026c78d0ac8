"""Loop poses from each kind of sensor, on rendered frames."""

import cv2
import numpy as np
import pytest

from loopclosure import LoopDetector, Rig, synthetic
from loopclosure.camera import Equirectangular, Fisheye
from loopclosure.camera.rig import rectified_pair
from tests.mapping.helpers import between, error_vector, feed, metres_and_degrees, pose

MOUNT = pose((0.4, -0.1, 0.3), (-70, 20, -65))


def assert_accurate(loops, poses, metres, body=False):
    metric = [loop for loop in loops if loop.pose_kind == "metric"]
    assert len(metric) >= 20
    estimates = [(loop.body_pose, loop.body_information) if body else (loop.pose, loop.information) for loop in metric]
    errors = [
        error_vector(estimate, between(poses, loop)) for loop, (estimate, _) in zip(metric, estimates, strict=True)
    ]
    assert np.median([np.linalg.norm(error[:3]) for error in errors]) < metres
    assert max(np.degrees(np.linalg.norm(error[3:])) for error in errors) < 5
    squared = [error @ information @ error / 6 for error, (_, information) in zip(errors, estimates, strict=True)]
    assert 1 / 3 < np.sqrt(np.mean(squared)) < 3


def test_depth(tour):
    assert_accurate(feed(LoopDetector(camera=tour.camera), tour.with_depth), tour.poses, 0.01)


def test_points_with_gaps(tour):
    points = [np.where(np.arange(len(each))[:, None] % 3, each, np.nan) for each in tour.points]
    assert_accurate(feed(LoopDetector(camera=tour.camera), tour.features, points3d=points), tour.poses, 0.01)


def test_stereo(tour):
    rights = [tour.walk.right(index) for index in range(len(tour.walk))]
    detector = LoopDetector(camera=rectified_pair(tour.camera, tour.camera, 0.12))
    assert_accurate(feed(detector, tour.images, right=rights), tour.poses, 0.02)


def test_stereo_distances_are_finer_than_a_pixel_despite_another_exposure(tour):
    detector = LoopDetector(camera=rectified_pair(tour.camera, tour.camera, 0.12))
    features, ranges, _ = detector.prepare(tour.images[5], right=tour.walk.right(5) // 2 + 30).views[0]
    x, y = np.rint(features.points).astype(int).T
    known = ranges.values[:, 1] > 0
    disparity_errors = (ranges.values[:, 0] - 1 / tour.walk.frame(5).distance[y, x])[known] * 0.12 * tour.camera.focal
    assert known.mean() > 0.3
    assert np.median(np.abs(disparity_errors)) < 0.1


def test_one_camera_with_the_bodys_odometry(tour):
    bodies, odometry = tour.poses @ np.linalg.inv(MOUNT), tour.odometry @ np.linalg.inv(MOUNT)
    detector = LoopDetector(camera=tour.camera.replace(body_T_camera=MOUNT))
    loops = feed(detector, tour.features, odometry=odometry)
    assert_accurate(loops, tour.poses, 0.03)
    assert_accurate(loops, bodies, 0.03, body=True)
    assert np.allclose(detector.trajectory().odometry, odometry)


def test_a_camera_alone_claims_no_length(tour):
    loops = feed(LoopDetector(camera=tour.camera), tour.features)
    assert {loop.pose_kind for loop in loops} <= {"direction", "rotation", None}
    directed = [loop for loop in loops if loop.pose_kind == "direction"]
    assert len(directed) >= 10
    for loop in directed:
        true = between(tour.poses, loop)
        assert loop.pose[:3, 3] @ true[:3, 3] / np.linalg.norm(true[:3, 3]) > np.cos(np.radians(10))
        assert metres_and_degrees(loop.pose, true)[1] < 3
        assert loop.body_pose is None and loop.scale is None


def test_without_a_camera_there_is_no_pose(tour):
    loops = feed(LoopDetector(), tour.features, odometry=tour.odometry)
    assert len(loops) >= 20
    assert all(loop.pose_kind is None and loop.pose is None and loop.information is None for loop in loops)


def test_drifting_scale_gives_similarities(tour):
    scales = np.linspace(1, 1.6, len(tour.points))
    points = [each * scale for each, scale in zip(tour.points, scales, strict=True)]
    detector = LoopDetector(camera=tour.camera, config={"pose": {"monocular": True}})
    loops = [loop for loop in feed(detector, tour.features, points3d=points) if loop.pose_kind == "similarity"]
    assert len(loops) >= 20
    for loop in loops:
        assert loop.scale == pytest.approx(scales[loop.match_id] / scales[loop.query_id], rel=0.03)
    true = [between(tour.poses, loop)[:3, 3] * scales[loop.match_id] for loop in loops]
    assert np.median(np.linalg.norm(np.subtract([loop.pose[:3, 3] for loop in loops], true), axis=1)) < 0.01


@pytest.mark.parametrize("camera", [Fisheye(190, 190, 319.5, 239.5, size=(640, 480)), Equirectangular((800, 400))])
def test_wide_cameras(camera):
    walk = synthetic.two_laps(camera=camera)
    detector = LoopDetector(camera=camera, config={"pose": {"depth_along_ray": True}})
    for index in (10, 30, 50):
        view = walk.frame(index)
        detector.add(view.image, depth=view.distance)
    step = pose((0.15, 0, 0.2), (0, 6, 3))
    (loop,) = detector.query(walk.render(walk.poses[30] @ step).image).loops
    assert (loop.match_id, loop.pose_kind) == (1, "metric")
    assert metres_and_degrees(loop.pose, step)[0] < 0.03


def test_depth_in_millimetres_at_half_size_with_holes(tour):
    depth = tour.walk.depth(20)
    small = np.rint(cv2.resize(depth, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA) * 1000).astype(np.uint16)
    small[:60], depth[:120], depth[:40], depth[:20] = 0, np.nan, np.inf, -1
    detector, features = LoopDetector(camera=tour.camera), tour.features[20]
    coarse, fine = (detector.prepare(features, depth=each).views[0].ranges.values for each in (small, depth))
    assert not coarse[features.points[:, 1] < 118].any() and not fine[features.points[:, 1] < 118].any()
    below = features.points[:, 1] > 122
    assert np.median(np.abs(coarse[below, 0] * np.linalg.norm(tour.points[20][below], axis=1) - 1)) < 0.003
    assert np.allclose(fine[below, 0], 1 / np.linalg.norm(tour.points[20][below], axis=1), rtol=0.01)


def test_a_rear_camera_closes_a_loop_with_the_front_one(tour):
    rear = pose((0, 0, -0.3), (0, 180, 0))
    detector = LoopDetector(camera=Rig([tour.camera, tour.camera], [np.eye(4), rear]))

    def views(body):
        front, back = tour.walk.render(body), tour.walk.render(body @ rear)
        return {"frame": [front.image, back.image], "depth": [front.depth, back.depth]}

    for index in (5, 25, 45):
        detector.add(id=index, **views(tour.poses[index]))
    turned_round = pose((0.1, 0, -0.2), (0, 175, 0))
    loops = detector.query(**views(tour.poses[25] @ turned_round)).loops
    assert len(detector) == 3
    assert {(loop.match_id, loop.query_camera, loop.match_camera) for loop in loops} == {(25, 0, 1), (25, 1, 0)}
    assert all(metres_and_degrees(loop.body_pose, turned_round)[0] < 0.03 for loop in loops)


@pytest.mark.parametrize("degrees", [0, 25])
def test_cameras_that_overlap_close_loops_but_not_with_each_others_latest_views(tour, degrees):
    mounts = [np.eye(4), pose((0.1, 0, 0), (0, degrees, 0))]
    detector = LoopDetector(camera=Rig([tour.camera] * 2, mounts))
    frames = [
        [features, tour.walk.render(body @ mounts[1]).image]
        for features, body in zip(tour.features, tour.poses, strict=True)
    ]
    loops = feed(detector, frames)
    assert {loop.query_camera for loop in loops} == {0, 1}
    assert min(loop.query_id - loop.match_id for loop in loops) > 50


def test_dense_keyframes_are_triangulated_over_a_longer_baseline():
    walk = synthetic.two_laps(step=0.03)
    detector, true = LoopDetector(camera=walk.camera), walk.poses[len(walk) // 2 + 120]
    feed(detector, walk[100:130].images(), odometry=walk.poses[100:])
    image = walk.render(true).image
    for index in range(105, 130, 4):  # The prior forces each keyframe in turn to be the match.
        result = detector.query(image, near=walk.poses[index][:3, 3], radius=0.01)
        assert metres_and_degrees(result.pose, true)[0] < 0.05


def test_two_cameras_that_see_the_same_are_not_look_alikes_after_reopening(tour, tmp_path):
    rig = rectified_pair(tour.camera, tour.camera, 0.12)
    with LoopDetector(camera=rig, map=tmp_path / "map.db") as detector:
        feed(detector, [[tour.features[index], tour.walk.right(index)] for index in range(0, 40, 2)])
        assert detector.query(tour.features[-5]).loops
    with LoopDetector(camera=rig, map=tmp_path / "map.db") as detector:
        assert detector.query(tour.features[-5]).loops


def test_one_calibration_gives_no_pose_between_images_of_two_sizes(tour):
    detector = LoopDetector(camera=tour.camera.replace(size=None))
    detector.add(tour.with_depth[10])
    assert detector.query(tour.images[10]).loops[0].pose_kind == "metric"
    (loop,) = detector.query(cv2.resize(tour.images[10], None, fx=0.95, fy=0.95)).loops
    assert loop.pose_kind is None
