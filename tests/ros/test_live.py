"""The node against real rclpy and rospy, each time in a network namespace that has only loopback."""

import json
import os
import re
import signal
import subprocess
import sys
import sysconfig
from contextlib import suppress
from itertools import count
from pathlib import Path

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from loopclosure import LoopDetector
from loopclosure.synthetic.bag import DRIFT
from loopclosure.truth import Label
from tests.support import require, run_cli

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[2]
ROS1 = Path("/usr/lib/python3/dist-packages")
ROS2 = Path(os.environ.get("LOOPCLOSURE_ROS2", "/opt/loopclosure-ros2"))
ISOLATED = ["unshare", "-n" if os.getuid() == 0 else "-rn", "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]
IMAGE, INFO, DEPTH = "/camera/image_raw", "/camera/camera_info", "/camera/depth/image_raw"
RGBD = [IMAGE, INFO, DEPTH, "/odom", "/tf_static"]
RGBD_FLAGS = ["--depth", DEPTH, "--odometry", "/odom"]
# Fast DDS also talks through shared memory, which a network namespace does not separate.
DOMAINS = count(1 + 10 * int(os.environ.get("PYTEST_XDIST_WORKER", "gw0")[2:]))


@pytest.fixture(params=[1, 2], ids=["ros1", "ros2"])
def version(request):
    present = ROS1 / "rosmaster" if request.param == 1 else ROS2 / "bin/python"
    require(present.exists(), f"{present} is missing; .ci/system-packages installs it")
    probe = subprocess.run(["sh", "-c", '"$@" true', "sh", *ISOLATED], capture_output=True, text=True)
    require(probe.returncode == 0, f"cannot make a network namespace: {probe.stderr}")
    return request.param


@pytest.fixture
def play(version, demo_output, tmp_path):
    def run(arguments, topics, queue=200, code=0, **options):
        (tmp_path / "node.yaml").write_text(f"ros:\n  queue: {queue}\n")
        plan = {
            "version": version,
            "bag": str(demo_output / "demo.mcap"),
            "out": str(tmp_path / "heard.json"),
            "arguments": ["--ros", str(version), "--config", str(tmp_path / "node.yaml"), *map(str, arguments)],
            "topics": topics,
            "period": 0.025,
            "best_effort": [],
            **dict.fromkeys(("compressed", "name_keyframes", "still"), False),
            **options,
        }
        (tmp_path / "plan.json").write_text(json.dumps(plan))
        paths = [ROOT, sysconfig.get_path("purelib"), *[ROS1] * (version == 1)]
        environment = os.environ | {
            "PYTHONPATH": os.pathsep.join(map(str, paths)),
            "ROS_HOME": str(tmp_path),
            "ROS_IP": "127.0.0.1",
            "ROS_MASTER_URI": "http://127.0.0.1:11311",
            "FASTDDS_DEFAULT_PROFILES_FILE": str(Path(__file__).with_name("fastdds.xml")),
            "ROS_DOMAIN_ID": str(next(DOMAINS)),
        }
        python = sys.executable if version == 1 else ROS2 / "bin/python"
        command = [*ISOLATED, python, Path(__file__).with_name("robot.py"), tmp_path / "plan.json"]
        with (tmp_path / "output.txt").open("w") as log:
            robot = subprocess.Popen(command, env=environment, stdout=log, stderr=log, start_new_session=True)
        with suppress(subprocess.TimeoutExpired):
            robot.wait(240)
        with suppress(ProcessLookupError):
            os.killpg(robot.pid, signal.SIGKILL)
        text = (tmp_path / "output.txt").read_text()
        assert robot.wait() == code and "Traceback" not in text, text
        heard = json.loads((tmp_path / "heard.json").read_text())
        return {"log": text} | {topic.split("/")[-1]: messages for topic, messages in heard.items()}

    return run


def matrix(pose):
    position, turn = pose.values()
    result = np.eye(4)
    result[:3, :3], result[:3, 3] = Rotation.from_quat(list(turn.values())).as_matrix(), list(position.values())
    return result


def values(status):
    return {entry["key"]: entry["value"] for entry in status["values"]}


def frames_of(loop, laps):
    """Fails unless both stamps are exactly those of frames."""
    query, match = (int(name.split("/")[2]) for name in (loop["child_frame_id"], loop["header"]["frame_id"]))
    assert query == loop["header"]["stamp"]
    return laps.stamps_ns.tolist().index(query), laps.stamps_ns.tolist().index(match)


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
    heard = play(["--topic", IMAGE, *RGBD_FLAGS, "--map", path, "--localize"], RGBD)
    true = dict(zip(laps.stamps_ns.tolist(), laps.poses, strict=True))
    errors = [np.linalg.norm((matrix(one["pose"]) - true[one["header"]["stamp"]])[:3, 3]) for one in heard["pose"]]
    assert len(errors) > 40 and max(errors) < 0.5
    assert path.read_bytes() == before
    assert values(heard["diagnostics"][-1]["status"][0])["without_odometry"] == "0" and heard["tf"]


def test_a_topic_of_the_wrong_type_gets_one_line(play):
    heard = play(["--topic", INFO], [INFO], code=1)
    assert f"error: {INFO} is sensor_msgs/CameraInfo, but the camera must be Image or CompressedImage" in heard["log"]
