"""What the node does that needs no ROS."""

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from loopclosure import synthetic
from loopclosure.results import PoseKind
from loopclosure.ros.client import Offer
from loopclosure.ros.outputs import UNKNOWN_VARIANCE, covariance_of
from loopclosure.ros.subscriptions import Subscriptions
from loopclosure.sources.frame import Packet
from loopclosure.sources.named import NamedFrames, NamedStamp
from tests.support import run_cli

MS = 10**6


def test_the_covariance_is_that_of_errors_along_the_parent_frames_axes():
    rng = np.random.default_rng(0)
    pose, root = synthetic.pose_at(3, 1, 0.7, pitch=0.3), rng.normal(0, 1e-3, (6, 6))
    steps = rng.normal(size=(20_000, 6)) @ root.T
    turns = (
        Rotation.from_matrix(pose[:3, :3]) * Rotation.from_rotvec(steps[:, 3:]) * Rotation.from_matrix(pose[:3, :3].T)
    )
    sampled = np.cov(np.hstack([steps[:, :3] @ pose[:3, :3].T, turns.as_rotvec()]).T)
    information = np.linalg.inv(root @ root.T)
    assert np.allclose(covariance_of(PoseKind.METRIC, pose, information), sampled, atol=0.03 * sampled.max())
    for kind in (PoseKind.DIRECTION, PoseKind.ROTATION, PoseKind.SIMILARITY):
        weak = covariance_of(kind, pose, information)
        assert np.array_equal(weak[:3], UNKNOWN_VARIANCE * np.eye(6)[:3])
        assert np.allclose(weak[3:, 3:], sampled[3:, 3:], atol=0.03 * sampled.max())


@pytest.mark.parametrize("delay", [-7, 0, 4])
def test_a_name_finds_its_frame_whether_it_comes_early_or_late(delay):
    named, found = NamedFrames(tolerance_ns=20 * MS, history=6), []
    for tick in range(-10, 40):
        if 0 <= tick < 30:
            found += named.push(Packet(tick, 15 * MS * tick, "", bytes))
        if tick - delay in range(0, 28, 3):
            found += named.push(NamedStamp(15 * MS * (tick - delay) + MS))
    assert [(packet.position, packet.stamp_ns) for packet in found] == [
        (at, 15 * MS * at + MS) for at in range(0, 28, 3)
    ]
    assert named.unmatched == 0


def test_a_name_that_is_repeated_or_too_old_is_counted_and_takes_no_neighbour():
    named = NamedFrames(tolerance_ns=20 * MS, history=6)
    for position in range(10):
        named.push(Packet(position, 15 * MS * position, "", bytes))
    assert [[packet.position for packet in named.push(NamedStamp(stamp * MS))] for stamp in (0, 90, 90, 120, 135)] == [
        [],
        [6],
        [],
        [8],
        [9],
    ]
    assert named.unmatched == 2


def test_a_subscription_follows_its_publishers_reliability():
    class Client:
        def offers(self):
            return dict(offers)

        def subscribe(self, topic, offer, callback):
            active.append(offer)
            return lambda: active.remove(offer)

    offers, active, subscriptions = {}, [], Subscriptions(Client())
    subscriptions.want("the camera", "/image", ["Image"], print)
    for reliable in (True, False):
        offers["/image"] = Offer("sensor_msgs/Image", reliable)
        subscriptions.refresh()
        assert active == [offers["/image"]]


def test_without_ros_or_with_a_misspelt_flag_it_says_so(monkeypatch, capsys):
    monkeypatch.setattr("loopclosure.ros.node.find_spec", lambda name: None)
    assert run_cli("node", "--ros", 2, "--ros-args", "-r", "a:=b") == 1
    assert "needs rclpy" in capsys.readouterr().err
    assert run_cli("node", "--dept", "/depth") == 2
    assert "--dept" in capsys.readouterr().err
