"""Plays a bag to the node through real rclpy or rospy, in a network namespace that has only loopback."""

import json
import os
import signal
import subprocess
import sys
import sysconfig
from contextlib import suppress
from itertools import count
from pathlib import Path

import numpy as np
from scipy.spatial.transform import Rotation

ROOT = Path(__file__).parents[2]
ROS1 = Path("/usr/lib/python3/dist-packages")
ROS2 = Path(os.environ.get("LOOPCLOSURE_ROS2", "/opt/loopclosure-ros2"))
ISOLATED = ["unshare", "-n" if os.getuid() == 0 else "-rn", "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]
IMAGE = "/camera/image_raw"
# Fast DDS also talks through shared memory, which a network namespace does not separate.
DOMAINS = count(1 + 10 * int(os.environ.get("PYTEST_XDIST_WORKER", "gw0")[2:]))


def play_bag(version, bag, folder, arguments, topics, queue=200, code=0, **options):
    """What the node published, by the topic's last word, and its `log`. `bag` is a ROS 2 MCAP file."""
    (folder / "node.yaml").write_text(f"ros:\n  queue: {queue}\n")
    plan = {
        "version": version,
        "bag": str(bag),
        "out": str(folder / "heard.json"),
        "arguments": ["--ros", str(version), "--config", str(folder / "node.yaml"), *map(str, arguments)],
        "topics": topics,
        "camera": IMAGE,
        "period": 0.025,
        "best_effort": [],
        "initial_poses": {},
        **dict.fromkeys(("compressed", "name_keyframes", "still"), False),
        **options,
    }
    (folder / "plan.json").write_text(json.dumps(plan))
    paths = [ROOT, sysconfig.get_path("purelib"), *[ROS1] * (version == 1)]
    environment = os.environ | {
        "PYTHONPATH": os.pathsep.join(map(str, paths)),
        "ROS_HOME": str(folder),
        "ROS_IP": "127.0.0.1",
        "ROS_MASTER_URI": "http://127.0.0.1:11311",
        "FASTDDS_DEFAULT_PROFILES_FILE": str(Path(__file__).with_name("fastdds.xml")),
        "ROS_DOMAIN_ID": str(next(DOMAINS)),
    }
    python = sys.executable if version == 1 else ROS2 / "bin/python"
    command = [*ISOLATED, python, Path(__file__).with_name("robot.py"), folder / "plan.json"]
    with (folder / "output.txt").open("w") as log:
        robot = subprocess.Popen(command, env=environment, stdout=log, stderr=log, start_new_session=True)
    with suppress(subprocess.TimeoutExpired):
        robot.wait(240)
    with suppress(ProcessLookupError):
        os.killpg(robot.pid, signal.SIGKILL)
    text = (folder / "output.txt").read_text()
    assert robot.wait() == code and "Traceback" not in text, text
    heard = json.loads((folder / "heard.json").read_text())
    return {"log": text} | {topic.split("/")[-1]: messages for topic, messages in heard.items()}


def matrix(pose):
    position, turn = pose.values()
    result = np.eye(4)
    result[:3, :3], result[:3, 3] = Rotation.from_quat(list(turn.values())).as_matrix(), list(position.values())
    return result


def values(status):
    return {entry["key"]: entry["value"] for entry in status["values"]}
