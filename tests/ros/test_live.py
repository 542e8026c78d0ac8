"""The node against real rclpy and rospy, each time in a network namespace that has only loopback."""

import re
import subprocess
from functools import partial

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from loopclosure import LoopDetector
from loopclosure.synthetic.bag import BODY_T_CAMERA, DRIFT
from loopclosure.truth import Label
from tests.frontend import estimator_topics
from tests.frontend.estimator_topics import IMU_T_CAMERA, rendered
from tests.ros.harness import IMAGE, ISOLATED, ROS1, ROS2, matrix, play_bag, values
from tests.sources.bagging import write_bag
from tests.support import require, run_cli

pytestmark = pytest.mark.slow

INFO, DEPTH = "/camera/camera_info", "/camera/depth/image_raw"
RGBD = [IMAGE, INFO, DEPTH, "/odom", "/tf_static"]
RGBD_FLAGS = ["--depth", DEPTH, "--odometry", "/odom"]


@pytest.fixture(params=[1, 2], ids=["ros1", "ros2"])
def version(request):
    present = ROS1 / "rosmaster" if request.param == 1 else ROS2 / "bin/python"
    require(present.exists(), f"{present} is missing; .ci/system-packages installs it")
    probe = subprocess.run(["sh", "-c", '"$@" true', "sh", *ISOLATED], capture_output=True, text=True)
    require(probe.returncode == 0, f"cannot make a network namespace: {probe.stderr}")
    return request.param


@pytest.fixture
def play(version, demo_output, tmp_path):
    return partial(play_bag, version, demo_output / "demo.mcap", tmp_path)


def frames_of(loop, laps):
    """Fails unless both stamps are exactly those of frames."""
    query, match = (int(name.split("/")[2]) for name in (loop["child_frame_id"], loop["header"]["frame_id"]))
    assert query == loop["header"]["stamp"]
    return laps.stamps_ns.tolist().index(query), laps.stamps_ns.tolist().index(match)


def path_error(path, walk, instead=None, mount=None):
    """The mean distance from the truth of a path's cameras, or of other poses at its stamps."""
    frames = [np.abs(walk.stamps_ns - one["header"]["stamp"]).argmin() for one in path["poses"]]
    poses = np.array([matrix(one["pose"]) for one in path["poses"]]) if instead is None else instead[frames]
    return np.linalg.norm(((poses if mount is None else poses @ mount) - walk.poses[frames])[:, :3, 3], axis=1).mean()


def test_the_node_closes_the_demo_loops_and_its_map(play, laps, lap_truth, tmp_path):
    heard = play([*RGBD_FLAGS, "--scenes", "--map", tmp_path / "live.map"], RGBD, still=True, best_effort=[INFO])
    pairs = [frames_of(loop, laps) for loop in heard["loops"]]
    labels = [lap_truth.label[pair] for pair in pairs]
    assert labels.count(Label.RIGHT) >= 45 and Label.FALSE not in labels

    errors, squares = [], []
    for (query, match), loop, details in zip(pairs, heard["loops"], heard["loop_details"], strict=True):
        assert values(details)["query_stamp_ns"] == str(laps.stamps_ns[query])
        if values(details)["pose_kind"] == "metric":
            true, pose = np.linalg.inv(laps.poses[match]) @ laps.poses[query], matrix(loop["pose"]["pose"])
            error = np.r_[true[:3, 3] - pose[:3, 3], Rotation.from_matrix(true[:3, :3] @ pose[:3, :3].T).as_rotvec()]
            errors.append(np.abs(error).max())
            squares.append(error @ np.linalg.solve(np.reshape(loop["pose"]["covariance"], (6, 6)), error) / 6)
    assert len(errors) >= 45 and np.percentile(errors, 95) < 0.03 and 1 / 9 < np.median(squares) < 9

    (edge,), odometry = heard["tf"][-1]["transforms"], laps.odometry(DRIFT)[-1]
    assert (edge["header"]["frame_id"], edge["child_frame_id"]) == ("map", "odom")
    assert edge["header"]["stamp"] > laps.stamps_ns[-1] and edge["transform"] == heard["correction"][-1]["transform"]
    before, after = (
        np.linalg.norm((pose - laps.poses[-1])[:3, 3]) for pose in (odometry, matrix(edge["transform"]) @ odometry)
    )
    assert after < before / 2

    corrected = {one["header"]["stamp"]: one for one in heard["odometry"]}
    assert set(corrected) == set(laps.stamps_ns.tolist())
    last = corrected[laps.stamps_ns[-1]]
    assert (last["header"]["frame_id"], last["child_frame_id"]) == ("map", "base_link")
    assert np.linalg.norm((matrix(last["pose"]["pose"]) @ BODY_T_CAMERA - laps.poses[-1])[:3, 3]) < before / 2
    assert path_error(heard["path"][-1], laps) < path_error(heard["path"][-1], laps, laps.odometry(DRIFT)) / 2

    drawn = {marker["ns"]: len(marker["points"]) for marker in heard["markers"][-1]["markers"]}
    totals = values(heard["diagnostics"][-1]["status"][0])
    assert drawn["loops"] >= 90 and drawn["trajectory"] > 100 and heard["place"][0]["data"]
    assert (totals["dropped"], totals["loops"]) == ("0", str(len(pairs)))
    assert [path.name for path in tmp_path.glob("live.map*")] == ["live.map"]
    with LoopDetector(map=tmp_path / "live.map", read_only=True) as detector:
        assert len(detector) == int(totals["keyframes"])


def test_loops_land_on_the_keyframes_that_a_frontend_names(play, version, laps, lap_truth):
    remapping = ["--ros-args", "-r"] * (version == 2) + ["keyframes:=/frontend/keyframes"]
    topic = IMAGE + "/compressed"
    flags = ["--topic", topic, "--keyframes", "keyframes", *remapping]
    heard = play(flags, [IMAGE], compressed=True, name_keyframes=True, best_effort=[topic])
    pairs = [frames_of(loop, laps) for loop in heard["loops"]]
    assert len(pairs) >= 20 and not (np.array(pairs) % 2).any()
    assert all(lap_truth.label[pair] != Label.FALSE for pair in pairs)
    # Without a calibration there is no pose, and the covariance says so.
    assert all(min(loop["pose"]["covariance"][::7]) >= 1e12 for loop in heard["loops"])


@pytest.mark.parametrize("frontend", ["vins", "openvins"])
def test_an_estimators_topics_give_metric_loops_and_corrected_poses(frontend, version, laps, tmp_path):
    walk, camera = laps[:125], estimator_topics.IMAGE
    messages = estimator_topics.without_views(rendered(walk, "mcap", frontend, namespace="/uav/estimator"))
    bag, topics = write_bag(tmp_path, "mcap-lz4", messages), sorted({topic for topic, _, _ in messages})
    heard = play_bag(version, bag, tmp_path, ["--frontend", frontend, "--topic", camera], topics, camera=camera)
    assert sum(status["message"] == "metric" for status in heard["loop_details"]) >= 25
    path, odometry = heard["path"][-1], walk.odometry(DRIFT)
    assert path_error(path, walk, mount=IMU_T_CAMERA) < path_error(path, walk, odometry) / 2
    assert len(heard["odometry"]) >= len(walk) and heard["tf"][-1]["transforms"][0]["child_frame_id"] == "world"
    assert values(heard["diagnostics"][-1]["status"][0])["unmatched_keyframes"] == "0"


def test_a_node_that_falls_behind_drops_frames_and_counts_them(play):
    heard = play(["--topic", IMAGE[1:], "--every-frame"], [IMAGE, INFO], queue=1, period=0)
    frames, keyframes, _, dropped = map(
        int, re.search(r"(\d+) frames, (\d+) \w+, (\d+) \w+, (\d+) dropped", heard["log"]).groups()
    )
    assert dropped > 20 and keyframes + dropped == frames
    assert any(
        one["status"][0]["level"] == 1 and "dropped" in one["status"][0]["message"] for one in heard["diagnostics"]
    )


def test_the_node_localises_in_a_map_without_changing_it(play, demo_output, laps, tmp_path):
    path = tmp_path / "known.map"
    assert run_cli("run", demo_output / "demo.mcap", "--out", tmp_path / "run", "--map", path, "--end", 8) == 0
    before = path.read_bytes()
    # First the user points far away, and later near the truth.
    priors = {0: [500, 0, 0], 90: laps.poses[90, :3, 3].tolist()}
    heard = play(["--topic", IMAGE, *RGBD_FLAGS, "--map", path, "--localize"], RGBD, initial_poses=priors)
    assert min(one["header"]["stamp"] for one in heard["pose"] + heard["odometry"]) >= laps.stamps_ns[80]
    true = dict(zip(laps.stamps_ns.tolist(), laps.poses, strict=True))
    errors = [np.linalg.norm((matrix(one["pose"]) - true[one["header"]["stamp"]])[:3, 3]) for one in heard["pose"]]
    assert len(errors) > 20 and max(errors) < 0.5
    assert path.read_bytes() == before
    assert values(heard["diagnostics"][-1]["status"][0])["without_odometry"] == "0" and heard["tf"]


def test_a_topic_of_the_wrong_type_gets_one_line(play):
    heard = play(["--topic", INFO], [INFO], code=1)
    assert f"error: {INFO} is sensor_msgs/CameraInfo, but the camera must be Image or CompressedImage" in heard["log"]
