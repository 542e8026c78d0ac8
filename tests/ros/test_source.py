"""Live topics, from a client that delivers each message at once."""

from concurrent.futures import ThreadPoolExecutor, wait
from copy import deepcopy
from dataclasses import replace
from threading import Event
from types import SimpleNamespace

import numpy as np
import pytest
from rosbags.highlevel import AnyReader

from loopclosure import synthetic
from loopclosure.config import Config
from loopclosure.errors import SourceError
from loopclosure.ros.client import Offer
from loopclosure.ros.source import LiveSource
from loopclosure.ros.subscriptions import Subscriptions
from loopclosure.sources.messages import stamp_of
from loopclosure.synthetic.bag import BODY_T_CAMERA, DRIFT, write_bag
from tests.ros.listening import listen
from tests.sources import bagging

IMAGE, INFO = "/camera/image_raw", "/camera/camera_info"


@pytest.fixture(scope="module")
def recorded(laps, tmp_path_factory):
    path = tmp_path_factory.mktemp("live") / "walk.mcap"
    write_bag(laps[:4], path)
    with AnyReader([path]) as reader:
        return [(one.topic, reader.deserialize(data, one.msgtype)) for one, _, data in reader.messages()]


def with_right(recorded, baseline):
    messages = list(recorded)
    for topic, message in deepcopy(recorded):
        if topic == INFO:
            message.p = message.p - 400 * baseline * (np.arange(12) == 3)
        if topic in (IMAGE, INFO):
            messages.append((topic.replace("/camera/", "/right/"), message))
    return messages


def test_a_late_right_image_is_paired_and_its_camera_info_gives_the_baseline(recorded):
    source, frames = listen(with_right(recorded, 0.12), right="/right/image_raw")
    assert np.allclose(source.camera.first_T_cameras[1][:3, 3], [0.12, 0, 0])
    assert len(frames) == 4 and all(np.array_equal(frame.right, frame.image) for frame in frames)


def test_stereo_without_a_baseline_is_refused(recorded):
    with pytest.raises(SourceError, match="calibration of both cameras"):
        listen(with_right(recorded, 0), right="/right/image_raw")


def test_as_in_a_bag_tf_gives_the_baseline_that_camera_info_lacks(recorded):
    messages, tf = deepcopy(with_right(recorded, 0)), deepcopy(recorded[0][1])
    edge = tf.transforms[0]
    edge.header.frame_id, edge.child_frame_id = dict(recorded)[IMAGE].header.frame_id, "right_optical"
    vars(edge.transform.translation).update(x=0.09, y=0.0, z=0.0)
    vars(edge.transform.rotation).update(x=0.0, y=0.0, z=0.0, w=1.0)
    for topic, message in messages:
        if topic == "/right/image_raw":
            message.header = replace(message.header, frame_id="right_optical")
    source, _ = listen([*messages, ("/tf_static", tf)], right="/right/image_raw")
    assert np.allclose(source.camera.first_T_cameras[1][:3, 3], [0.09, 0, 0])


def test_odometry_from_tf_is_carried_to_the_camera(recorded, laps):
    def as_tf(odometry):
        pose, tf = odometry.pose.pose, deepcopy(recorded[0][1])
        edge = tf.transforms[0]
        edge.header, edge.child_frame_id = odometry.header, odometry.child_frame_id
        edge.transform.translation, edge.transform.rotation = pose.position, pose.orientation
        return tf

    messages, moved = [("/tf", as_tf(one)) if topic == "/odom" else (topic, one) for topic, one in recorded], []
    _, frames = listen(messages, lambda edge, pose: moved.append((edge.header.frame_id, pose)), odometry="tf")
    assert moved[-1][0] == "odom" and np.allclose(moved[-1][1] @ BODY_T_CAMERA, frames[-1].odometry)
    assert np.allclose([frame.odometry for frame in frames], laps[:4].odometry(DRIFT))


@pytest.mark.parametrize("has_tf", [False, True])
def test_as_in_a_bag_tf_places_the_camera_or_else_the_calibrations_mount(has_tf, recorded, laps, tmp_path):
    mount = BODY_T_CAMERA @ synthetic.pose_at(1, 2, 0.3) if has_tf else BODY_T_CAMERA
    (tmp_path / "camchain.yaml").write_text(
        "cam0: {camera_model: pinhole, intrinsics: [400, 400, 319.5, 239.5], resolution: [640, 480],\n"
        "  distortion_model: radtan, distortion_coeffs: [0, 0, 0, 0],\n"
        f"  T_cam_imu: {np.linalg.inv(mount).tolist()}}}"
    )
    source, frames = listen(recorded[not has_tf :], odometry="/odom", camera=str(tmp_path / "camchain.yaml"))
    assert np.allclose(frames[2].odometry @ source.camera.body_T_camera, laps[:4].odometry(DRIFT)[2])


def test_an_unreadable_first_frame_is_skipped_and_zero_stamps_become_arrival_times(recorded):
    messages = deepcopy([(topic, message) for topic, message in recorded if topic == IMAGE])
    messages[0][1].step = 1
    messages[1][1].header.stamp.sec = messages[1][1].header.stamp.nanosec = 0
    source, frames = listen(messages, camera="none")
    assert [frame.position for frame in frames] == [1, 2, 3] and frames[0].stamp_ns == 5
    assert source.skipped == 1


BUILD = bagging.messages_for()


def test_video_packets_are_decoded():
    pictures = [bagging.scenery(number) for number in range(8)]
    coded = bagging.video_packets(pictures)[3:]
    source, frames = listen([(IMAGE, BUILD.compressed(n + 1, data, "h264")) for n, data in coded], camera="none")
    assert (source.skipped, [frame.position for frame in frames]) == (2, [2, 3, 4])
    assert np.abs(frames[-1].image.astype(int) - pictures[7]).mean() < 3


def test_zstd_depth_from_another_lens_is_registered():
    wide = np.tile(np.arange(1000, 1064, dtype=np.uint16), (48, 1))
    depth = BUILD.compressed(1, bagging.zstd_transport(BUILD.image(1, wide, "16UC1")), "zstd", "depth_optical")
    messages = [
        ("/tf_static", BUILD.tf(0, ("optical", "depth_optical", np.eye(4)))),
        ("/depth/camera_info", BUILD.info(1, (64, 48), frame="depth_optical")),
        ("/depth/image_raw/zstd", depth),
        (INFO, BUILD.info(1, (32, 24))),
        (IMAGE, BUILD.image(1, bagging.numbered(0))),
    ]
    _, (frame,) = listen(messages, depth="/depth/image_raw/zstd")
    assert np.allclose(frame.depth, wide[12:36, 16:48] / 1000, atol=0.0011)


def test_a_robots_own_tf_in_the_old_message_type(recorded):
    old = BUILD.define("tf/tfMessage", "geometry_msgs/TransformStamped[] transforms")
    messages = [(topic, one) for topic, one in recorded if topic in (IMAGE, INFO)]
    edges = [BUILD.tf(stamp_of(one), ("odom", one.header.frame_id, np.eye(4))) for _, one in messages]
    _, frames = listen([("/robot1/tf", old(edge.transforms)) for edge in edges] + messages, odometry="/robot1/tf")
    assert [np.allclose(frame.odometry, np.eye(4)) for frame in frames] == [True] * 4


def test_an_rgbd_image_brings_its_depth_and_calibration():
    pictures = BUILD.image(0, bagging.numbered(3)), BUILD.image(0, np.full((24, 32), 2000, np.uint16), "16UC1")
    message = bagging.rgbd_image(BUILD, 1, *pictures, [BUILD.info(0, (32, 24))] * 2)
    callbacks, stop = {}, Event()
    client = SimpleNamespace(
        resolve=str,
        now_ns=lambda: 5,
        offers=lambda: {
            "/rgbd_image": Offer("rtabmap_msgs/RGBDImage"),
            "/a/theora": Offer("theora_image_transport/Packet"),
        },
        subscribe=lambda topic, _, callback: callbacks.update({topic: callback}) or callbacks.clear,
    )
    subscriptions = Subscriptions(client)
    source = LiveSource(client, subscriptions, Config(source={"topic": "/rgbd_image"}), stop, lambda *_: None)
    with ThreadPoolExecutor(1) as pool:
        opening = pool.submit(source.open)
        while not wait([opening], 0.01).done:
            subscriptions.refresh()
            callbacks.get("/rgbd_image", bool)(message)
        opening.result()
    frame = next(iter(source))
    assert (bagging.number_of(frame.image), frame.depth[0, 0], source.camera[0].fx) == (3, 2, 100)
    assert "theora_image_transport/Packet" in subscriptions.unread_cameras()[0]
