"""Bags with the topics of VINS and OpenVINS."""

import csv
from copy import deepcopy
from functools import cache

import numpy as np
import pytest

from loopclosure import Config, synthetic
from loopclosure.camera import Fisheye, Omni, Pinhole, Rig
from loopclosure.config.recording import SourceConfig
from loopclosure.errors import SourceError
from loopclosure.frontend.parallax import ParallaxSelector
from loopclosure.ros.estimator import LiveEstimatorSource
from loopclosure.sources import open_source
from loopclosure.sources.estimators.lens import fitted_camera
from loopclosure.sources.frame import Packet
from loopclosure.sources.trajectory import read_trajectory
from tests.frontend.estimator_topics import IMAGE, IMU_T_CAMERA, NAMESPACES, rendered
from tests.mapping.helpers import pose
from tests.ros.listening import listen
from tests.sources.bagging import SECOND, messages_for, write_bag
from tests.support import run_cli

GRID = np.mgrid[20:640:40, 20:480:40].reshape(2, -1).T.astype(float)


@pytest.fixture(scope="module")
def short(laps):
    """Six frames, of which VINS names every other. Each call gives a copy."""
    make = cache(lambda frontend: rendered(laps[:6], "mcap", frontend, every=2))
    return lambda frontend="vins": [(topic, time, deepcopy(one)) for topic, time, one in make(frontend)]


@pytest.fixture
def read(tmp_path):
    def frames_of(messages, frontend="vins", **options):
        bag = write_bag(tmp_path / str(len(list(tmp_path.iterdir()))), "sqlite3", messages)
        with open_source(bag, SourceConfig(frontend=frontend, **options)) as source:
            return source, list(source)

    return frames_of


def without(messages, *endings):
    return [entry for entry in messages if not entry[0].endswith(endings)]


def assert_cameras_and_landmarks_are_right(source, frames, laps):
    for frame in frames:
        assert np.allclose(frame.odometry @ source.camera.body_T_camera, laps[:6].odometry(2)[frame.position])
        columns, rows = frame.landmarks[:, :2].round().astype(int).T
        assert len(rows) > 80 and np.allclose(frame.landmarks[:, 4], laps.depth(frame.position)[rows, columns], 0.06)
    assert np.allclose(source.camera[0].bearings(GRID), laps.camera.bearings(GRID), atol=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize(("frontend", "container"), [("vins", "ros1"), ("openvins", "sqlite3")])
def test_one_flag_gives_metric_loops_and_a_corrected_trajectory(frontend, container, laps, tmp_path):
    walk = laps[:120]
    bag = write_bag(tmp_path, container, rendered(walk, container, frontend, namespace="/uav/estimator"))
    assert run_cli("run", bag, "--frontend", frontend, "--out", tmp_path / "out") == 0
    with (tmp_path / "out/loops.csv").open() as file:
        metric = [row for row in csv.DictReader(file) if row["pose_kind"] == "metric"]
    true = [(np.linalg.inv(walk.poses[int(row["match"])]) @ walk.poses[int(row["query"])])[:3, 3] for row in metric]
    errors = np.linalg.norm(
        np.array([[row[key] for key in ("tx", "ty", "tz")] for row in metric], float) - true, axis=1
    )
    assert len(errors) >= 25 and np.median(errors) < 0.02
    path = read_trajectory(tmp_path / "out/trajectory.txt")
    last = np.abs(walk.stamps_ns - path.stamps_ns[-1]).argmin()
    before, after = (
        np.linalg.norm((one - walk.poses[last])[:3, 3])
        for one in (walk.odometry(2)[last], path.poses[-1] @ IMU_T_CAMERA)
    )
    assert after < before / 2
    assert run_cli("explain", tmp_path / "out", metric[0]["query"], metric[0]["match"]) == 0


@pytest.mark.parametrize(("frontend", "positions"), [("VINS-Fusion", [0, 2, 4]), ("OpenVINS", [0, 1, 2, 3, 4, 5])])
def test_the_topics_alone_give_frames_poses_landmarks_and_the_camera(frontend, positions, short, read, laps):
    source, frames = read(short(frontend.lower().removesuffix("-fusion")), frontend)
    assert [frame.position for frame in frames] == positions and source.names_keyframes == (len(positions) == 3)
    assert np.allclose(source.camera.body_T_camera, IMU_T_CAMERA) and not source.notes and "depth" not in source.streams
    assert_cameras_and_landmarks_are_right(source, frames, laps)


def test_an_estimator_that_was_minutes_late_loses_no_keyframe_even_after_a_clock_reset(short, read):
    late = sorted(
        ((topic, time + 500 * SECOND * (topic != IMAGE), one) for topic, time, one in short()), key=lambda e: e[1]
    )
    source, frames = read(late + [(topic, time + 900 * SECOND, one) for topic, time, one in late])
    assert [frame.position for frame in frames] == [0, 2, 4, 6, 8, 10] and not source.notes
    assert all(frame.landmarks is not None for frame in frames)


@pytest.mark.parametrize(("pixels_a_frame", "keyframes"), [(0, 1), (0.9, 15), (4, 20), (20, 30)])
def test_openvins_gives_ten_keyframes_a_second_more_when_fast_and_none_when_parked(pixels_a_frame, keyframes, laps):
    rng, selector = np.random.default_rng(0), ParallaxSelector(Rig([laps.camera]), 640, Config().selection.shift)
    wall = np.column_stack([np.zeros((50, 2)), rng.uniform(-0.3, 0.3, (50, 2)), np.full(50, 4.0)])
    poses = [pose((at * pixels_a_frame / 100 + rng.normal(0, 0.001), 0, 0)) for at in range(60)]
    packets = [
        Packet(at, (30 + at) * SECOND // 30, "", bytes, odometry=one, landmarks=wall.copy)
        for at, one in enumerate(poses)
    ]
    assert sum(map(selector.offer, packets)) == keyframes


def test_start_and_end_count_from_the_first_image(short, read):
    source, frames = read(short(), start=0.1, end=0.5)
    assert [frame.position for frame in frames] == [2] and not source.notes


def test_a_mount_that_is_refined_on_the_way_still_places_the_camera(short, read, laps):
    messages, build, error = short("openvins"), messages_for(), synthetic.pose_at(0.1, 0, 0.2, height=0)
    error[:3, :3] = error[:3, :3] @ synthetic.pose_at(0, 0, 0)[:3, :3].T
    first = {topic.split("/")[-1]: one for topic, _, one in reversed(messages)}
    body = laps[:6].odometry(2)[0] @ np.linalg.inv(IMU_T_CAMERA)
    first["loop_pose"].pose = build.odometry(0, body @ np.linalg.inv(error)).pose
    first["loop_extrinsic"].pose = build.odometry(0, error @ IMU_T_CAMERA).pose
    assert_cameras_and_landmarks_are_right(*read(messages, "openvins"), laps)


def test_openvins_may_work_on_halved_images(short, read, laps):
    messages = short("openvins")
    for topic, _, message in messages:
        if topic.endswith("intrinsics"):
            message.k[:6] /= 2
        for channel in getattr(message, "channels", ()):
            channel.values[2:4] /= 2
    assert_cameras_and_landmarks_are_right(*read(messages, "openvins"), laps)


def test_of_several_estimators_it_takes_the_cameras_own_or_the_one_named(short, read):
    two = short() + [(topic.replace("vins_estimator", "b/vins"), *rest) for topic, *rest in without(short(), IMAGE)]
    with pytest.raises(SourceError, match="vins:/b/vins, vins:/vins_estimator"):
        read(two)
    assert read(two, "vins:b/vins/")[0].description["odometry"] == "/b/vins/keyframe_pose"
    moved = [("/b" * (topic == IMAGE) + topic, *rest) for topic, *rest in two]
    assert read(moved)[0].description["odometry"] == "/b/vins/keyframe_pose"


def test_without_the_flag_its_pictures_are_no_camera_and_the_flag_is_suggested(short, read):
    source, frames = read(short("openvins"), None)
    assert len(frames) == 6 and "depth" not in source.streams and "--frontend openvins" in source.notes[0]


@pytest.mark.parametrize("frontend", ["vins", "openvins"])
def test_live_topics_give_the_same(frontend, short, laps):
    messages = [(topic, one) for topic, _, one in short(frontend)]
    source, frames = listen(
        messages, kind=LiveEstimatorSource, topic=IMAGE, frontend=f"{frontend}:{NAMESPACES[frontend]}"
    )
    assert len(frames) == (3 if frontend == "vins" else 6) and not source.notes
    assert_cameras_and_landmarks_are_right(source, frames, laps)


def test_what_is_missing_is_named(short, read):
    with pytest.raises(SourceError, match=r"no \.\.\./loop_pose; its Odometry topics are /vins_estimator/extrinsic"):
        read(short(), "openvins")
    with pytest.raises(SourceError, match="no /vins_estimator/extrinsic"):
        read(without(short(), "extrinsic"))
    assert "no landmarks on /ov_msckf/loop_feats" in read(without(short("openvins"), "feats"), "openvins")[0].notes[0]
    messages = short()
    images = [one for topic, _, one in messages if topic == IMAGE]
    images[2].header.stamp.nanosec += SECOND // 10
    assert "1 of 3 poses" in read(messages)[0].notes[0]
    for image in images:
        image.header.stamp.sec += 100
    with pytest.raises(SourceError, match="is that the estimator's camera"):
        read(messages)


def test_a_diverged_estimate_costs_only_its_own_landmarks_or_pose(short, read):
    messages = short()
    poses = [one.pose.pose for topic, _, one in messages if topic.endswith("keyframe_pose")]
    poses[0].position.z, poses[1].position.x = 3.0, np.nan
    source, frames = read(messages)
    assert [(frame.odometry is None, frame.landmarks is None) for frame in frames] == [(0, 1), (1, 1), (0, 0)]
    assert "frame 0 goes without its landmarks" in source.notes[0]


@pytest.mark.parametrize(
    "camera",
    [
        Pinhole(461.6, 460.3, 323, 248.1, (-0.29, 0.08, 5e-5, -1.6e-4)),
        Fisheye(290, 291, 318, 242, (0.003, 0.02, -0.01, 0.002)),
        Omni(1115, 1114, 327, 238, 1.9, (0.07, 0.45, 1e-3, -4e-3)),
    ],
)
def test_the_corners_of_vins_give_its_camera(camera):
    rays = camera.bearings(pixels := np.random.default_rng(0).uniform(0, (640, 480), (100, 2)))
    corners = np.hstack([rays[:, :2] / rays[:, 2:], pixels]).astype(np.float32).astype(float)
    corners[:3] += [[0.05, 0, 0, 0], [np.nan, 0, 0, 0], [0, 0, 1e30, 0]]
    assert np.abs(fitted_camera(corners, (640, 480)).project(camera.bearings(GRID)) - GRID).max() < 0.2
    assert fitted_camera(corners[:20], (640, 480)) is None
    assert fitted_camera(np.hstack([corners[:, :2], corners[::-1, 2:]]), (640, 480)) is None
