"""Bags as particular drivers and recorders write them."""

import base64
import json
import struct
import sys
from dataclasses import replace

import cv2
import numpy as np
import pytest
import zstandard
from foxglove_schemas_protobuf import CameraCalibration_pb2, FrameTransforms_pb2, Odometry_pb2, RawImage_pb2
from mcap.writer import Writer
from mcap_protobuf.writer import Writer as ProtobufWriter
from scipy.spatial.transform import Rotation

from loopclosure.camera import Fisheye, Pinhole
from loopclosure.camera.pose_algebra import pose_of
from loopclosure.errors import MissingExtraError, SourceError
from loopclosure.sources.messages import decode_pixels
from loopclosure.sources.registration import Registration
from loopclosure.sources.tf import TransformTree
from tests.sources import bagging
from tests.sources.bagging import EPOCH, SECOND, messages_for, number_of, numbered, picture, read_all, write_bag

BUILD, SIZE = messages_for(), (32, 24)
MILLIMETRES = np.full((24, 32), 2000, np.uint16)


def moved(x=0, y=0, z=0):
    return pose_of(np.eye(3), (x, y, z))


def bag_of(folder, messages, container="mcap"):
    return write_bag(folder, container, [(topic, EPOCH, message) for topic, message in messages.items()])


def grey(frame="optical"):
    return BUILD.image(EPOCH, numbered(1), frame=frame)


def depth(frame="optical", pixels=MILLIMETRES):
    return BUILD.image(EPOCH, pixels, "16UC1" if pixels.dtype == np.uint16 else "32FC1", frame)


def info(frame="optical", **more):
    return BUILD.info(EPOCH, SIZE, frame=frame, **more)


def zstd(image, **more):
    return BUILD.compressed(EPOCH, bagging.zstd_transport(image, **more), "zstd")


@pytest.mark.parametrize("with_raw", [False, True])
@pytest.mark.parametrize("codec", [{}, {"compress": zstandard.compress}])
def test_zstd_topics_are_the_same_camera(with_raw, codec, tmp_path):
    raw = {"/camera/color/image_raw": grey(), "/camera/aligned_depth_to_color/image_raw": depth()}
    topics = {f"{topic}/zstd": zstd(image, **codec) for topic, image in raw.items()} | (raw if with_raw else {})
    source, (frame,) = read_all(bag_of(tmp_path, topics | {"/camera/color/camera_info": info()}))
    assert np.array_equal(frame.image, numbered(1))
    assert np.allclose(frame.depth, 2)
    assert not source.notes


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda data: data[:10], "cut short"),
        (lambda data: data[:200], "too few"),
        (lambda data: data[:-8] + bytes(8), "damaged"),
        (lambda data: struct.pack("<II", 10**5, 10**5) + data[8:], "limit"),
        (lambda data: data[:9] + struct.pack("<I", 2**31) + data[13:], "limit"),
    ],
)
def test_bad_zstd_images(change, cause):
    with pytest.raises(SourceError, match=cause):
        decode_pixels(BUILD.compressed(0, change(bagging.zstd_transport(grey())), "zstd"))


def test_a_bayer_image_that_was_made_grey_is_not_demosaiced():
    message = BUILD.compressed(0, picture(numbered(1)), "bayer_rggb8; png compressed mono8")
    assert np.array_equal(decode_pixels(message), numbered(1))
    assert decode_pixels(replace(message, format="bayer_rggb8; png compressed ")).ndim == 3


FLOATS = np.full((24, 32), 2, np.float32)


@pytest.mark.parametrize(
    ("container", "second"),
    [
        ("ros1", lambda build: build.image(0, MILLIMETRES, "16UC1")),
        ("mcap", lambda build: build.compressed(0, picture(MILLIMETRES), "png")),
        ("sqlite3", lambda build: build.compressed(0, picture(FLOATS[..., None].view(np.uint8)), "png")),
        ("mcap", lambda build: build.compressed(0, b"DEPTHRVL" + bagging.rvl(MILLIMETRES), "rvl")),
    ],
)
def test_rtabmaps_rgbd_image(container, second, tmp_path):
    build = messages_for(container)
    message = bagging.rgbd_image(build, EPOCH, build.image(0, numbered(1)), second(build), [build.info(0, SIZE)] * 2)
    path = bag_of(tmp_path, {"/rgbd_image/compressed": message}, container)
    source, (frame,) = read_all(bagging.forget_definitions(path) if container == "sqlite3" else path)
    assert (number_of(frame.image), frame.stamp_ns, source.camera[0].fx, source.notes) == (1, EPOCH, 100, [])
    assert np.allclose(frame.depth, 2)


def test_rtabmaps_stereo_image_and_the_topics_that_it_repeats(tmp_path):
    message = bagging.rgbd_image(BUILD, EPOCH, grey(), BUILD.image(0, numbered(2)), [info(), info(baseline=0.1)])
    source, (frame,) = read_all(bag_of(tmp_path / "alone", {"/rgbd_image": message}))
    assert (number_of(frame.right), source.camera.first_T_cameras[1][0, 3]) == (2, 0.1)
    source, _ = read_all(bag_of(tmp_path / "beside", {"/rgbd_image": message, "/camera/image_raw": grey()}))
    assert source.description["topic"] == "/camera/image_raw"


def test_foxgloves_protobuf(tmp_path, monkeypatch):
    about = {"timestamp": {"seconds": 7, "nanos": 5}, "frame_id": "optical", "width": 32, "height": 24}
    edge = {"timestamp": about["timestamp"], "parent_frame_id": "odom", "child_frame_id": "optical"}
    messages = {
        "/cam/image": RawImage_pb2.RawImage(**about, encoding="mono8", step=32, data=numbered(1).tobytes()),
        "/cam/depth": RawImage_pb2.RawImage(**about, encoding="16UC1", step=64, data=MILLIMETRES.tobytes()),
        "/cam/calibration": CameraCalibration_pb2.CameraCalibration(**about, K=info().k),
        "/tf": FrameTransforms_pb2.FrameTransforms(
            transforms=[{**edge, "translation": {"x": 3}, "rotation": {"w": 1}}]
        ),
    }
    with ProtobufWriter(str(tmp_path / "run.mcap")) as writer:
        for topic, message in messages.items():
            writer.write_message(topic, message, EPOCH, EPOCH)
    with monkeypatch.context() as patch, pytest.raises(MissingExtraError, match=r"loopclosure\[protobuf\]"):
        patch.setitem(sys.modules, "mcap_protobuf.decoder", None)
        read_all(tmp_path / "run.mcap")
    source, (frame,) = read_all(tmp_path / "run.mcap")
    assert (number_of(frame.image), frame.stamp_ns, source.camera[0].fx) == (1, 7 * SECOND + 5, 100)
    assert (frame.depth[0, 0], frame.odometry[0, 3]) == (2, 3)


@pytest.mark.parametrize("container", ["ros1", "sqlite3"])
def test_foxgloves_ros_messages(container, tmp_path):
    build, start = messages_for(container), "builtin_interfaces/Time timestamp;string frame_id;"
    matrices = "float64[] d;float64[9] k;float64[9] r;float64[12] p"
    matrices = matrices.upper().replace("FLOAT", "float") if build.ros1 else matrices
    calibration = build.define(
        "foxglove_msgs/CameraCalibration", f"{start}uint32 width;uint32 height;string distortion_model;{matrices}"
    )
    image, time, ros = (
        build.define("foxglove_msgs/CompressedImage", start + "uint8[] data;string format"),
        build.header(EPOCH, "").stamp,
        info(),
    )
    messages = {
        "/cam/image": image(time, "optical", np.frombuffer(picture(numbered(1)), np.uint8), "png"),
        "/cam/calibration": calibration(time, "optical", *SIZE, "kannala_brandt", np.zeros(4), ros.k, ros.r, ros.p),
    }
    path = bag_of(tmp_path, messages, container)
    source, (frame,) = read_all(path if build.ros1 else bagging.forget_definitions(path))
    assert (number_of(frame.image), frame.stamp_ns, source.camera[0].model) == (1, EPOCH, "fisheye")


def test_foxgloves_odometry(tmp_path):
    about = {"timestamp": {"seconds": 7}, "frame_id": "odom", "body_frame_id": "optical"}
    pose = {"position": {"x": 3}, "orientation": {"w": 1}}
    image = RawImage_pb2.RawImage(
        timestamp={"seconds": 7}, frame_id="optical", width=1, height=1, step=1, encoding="mono8", data=b"1"
    )
    with ProtobufWriter(str(tmp_path / "run.mcap")) as writer:
        writer.write_message("/image", image, EPOCH, EPOCH)
        writer.write_message("/odom", Odometry_pb2.Odometry(**about, pose=pose), EPOCH, EPOCH)
    assert read_all(tmp_path / "run.mcap")[1][0].odometry[0, 3] == 3


def plain_mcap(path, type, serialisation, *messages):
    with path.open("wb") as file:
        writer = Writer(file)
        writer.start()
        channel = writer.register_channel("/cam", serialisation, writer.register_schema(type, "", b"\xff"))
        for data in messages:
            writer.add_message(channel, EPOCH, data, EPOCH)
        writer.finish()
    return path


def test_foxgloves_json(tmp_path):
    data = base64.b64encode(picture(numbered(1))).decode()
    good = json.dumps({"timestamp": {"sec": 7, "nsec": 5}, "frame_id": "", "format": "png", "data": data}).encode()
    source, (frame,) = read_all(plain_mcap(tmp_path / "a.mcap", "foxglove.CompressedImage", "json", b"{", b"[]", good))
    assert (frame.position, number_of(frame.image), frame.stamp_ns, source.skipped) == (2, 1, 7 * SECOND + 5, 2)


@pytest.mark.parametrize(
    ("type", "serialisation", "advice"),
    [
        ("theora_image_transport/msg/Packet", "cdr", "republish"),
        ("acme_msgs/msg/Blob", "cdr", "republish"),
        ("foxglove.RawImage", "flatbuffer", "flatbuffer.*republish"),
        ("foxglove.RawImage", "protobuf", "damaged"),
    ],
)
@pytest.mark.parametrize("topic", [None, "/cam"])
def test_a_type_that_is_not_understood_is_named(type, serialisation, advice, topic, tmp_path):
    with pytest.raises(SourceError, match=f"{type}.*{advice}") as caught:
        read_all(plain_mcap(tmp_path / "a.mcap", type, serialisation, b"\0\1\0\0"), topic=topic)
    assert "no camera images" not in str(caught.value)


OAK = {"rgb/image_raw": "rgb", "left/image_raw": "left", "right/image_raw": "right", "rgb/preview/image_raw": "rgb"}
ZED4 = {
    **{f"{side}/image_rect_color": "left" for side in ("rgb", "left")},
    **{f"{side}_raw/image_raw_color": "left" for side in ("rgb", "left")},
    **{"rgb_gray/image_rect_gray": "left", "right/image_rect_color": "right", "stereo/image_rect_color": "centre"},
}
ZED5 = {"rgb/color/rect/image": "left", "rgb/gray/rect/image": "left", "left/color/rect/image": "left"}


@pytest.mark.parametrize(
    ("cameras", "chosen", "depths"),
    [
        (OAK, "rgb/image_raw", {"stereo/image_raw": MILLIMETRES}),
        (ZED4, "rgb/image_rect_color", {"depth/depth_registered": FLOATS, "confidence/confidence_map": 9 * FLOATS}),
        (ZED5, "rgb/color/rect/image", {"depth/depth_registered": FLOATS, "disparity/map": 9 * FLOATS}),
    ],
)
def test_a_devices_default_topics_give_its_colour_camera_and_depth(cameras, chosen, depths, tmp_path):
    messages = {name: grey(frame) for name, frame in cameras.items()}
    messages |= {f"{name.rpartition('/')[0]}/camera_info": info(frame) for name, frame in cameras.items()}
    messages |= {name: depth(cameras[chosen], pixels) for name, pixels in depths.items()}
    source, (frame,) = read_all(bag_of(tmp_path, {f"/device/{name}": one for name, one in messages.items()}))
    assert (source.description["topic"], source.notes) == (f"/device/{chosen}", [])
    assert np.allclose(frame.depth, 2)


@pytest.mark.parametrize("topic", ["/thermal/image_raw", "/second/image_raw"])
def test_a_sixteen_bit_camera_is_not_taken_for_depth(topic, tmp_path):
    with pytest.raises(SourceError, match="several cameras"):
        read_all(bag_of(tmp_path, {"/camera/image_raw": grey(), topic: depth("other")}))


def depth_of_wall(camera, wall_T_camera):
    """The wall is the plane z = 2 + x / 2."""
    rays = camera.bearings(np.argwhere(np.ones(camera.size[::-1]))[:, ::-1])
    rays, normal = rays / rays[:, 2:], np.array([-0.5, 0, 1])
    reach = (2 - normal @ wall_T_camera[:3, 3]) / (rays @ wall_T_camera[:3, :3].T @ normal)
    return reach.reshape(camera.size[::-1]).astype(np.float32)


COLOUR_T_DEPTH = pose_of(Rotation.from_rotvec((0.02, 0.08, -0.03)).as_matrix(), (0.1, 0.02, -0.03))
LENS = Pinhole(60, 60, 64, 48, (), (128, 96))


@pytest.mark.parametrize(
    "camera", [Pinhole(90, 90, 50, 40, (-0.2, 0.1), (100, 80)), Fisheye(90, 90, 50, 40, (), (100, 80))]
)
@pytest.mark.parametrize("decimation", [1, 2])
def test_registered_depth_is_what_the_camera_would_measure(camera, decimation):
    measured = cv2.resize(depth_of_wall(LENS, COLOUR_T_DEPTH), None, None, 1 / decimation, 1 / decimation)
    registered = Registration(LENS, camera, camera.size, COLOUR_T_DEPTH)(measured)
    assert (registered > 0).mean() > 0.99
    assert np.abs(registered / depth_of_wall(camera, np.eye(4)) - 1)[registered > 0].max() < 0.02 * decimation


def test_the_nearer_surface_hides_the_farther():
    measured = np.full((96, 128), 4, np.float32)
    measured[:, 50:60] = 1
    row = Registration(LENS, LENS, LENS.size, moved(0.2))(measured)[48]
    assert (row[63:71] == 1).all()
    assert (row[55:60] == 0).all()


def test_depth_from_another_lens_is_registered_or_not_used(tmp_path):
    colour = Pinhole(100, 100, 16, 12, (), SIZE)
    messages = {
        "/camera/color/image_raw": grey(),
        "/camera/color/camera_info": info(),
        "/camera/depth/image_raw": depth("depth_optical", depth_of_wall(LENS, COLOUR_T_DEPTH)),
        "/camera/depth/camera_info": BUILD.info(EPOCH, LENS.size, 60, "depth_optical"),
    }
    placed = messages | {"/tf_static": BUILD.tf(0, ("optical", "depth_optical", COLOUR_T_DEPTH))}
    for number, options in enumerate(({}, {"depth": "/camera/depth/image_raw"})):
        _, (frame,) = read_all(bag_of(tmp_path / str(number), placed), **options)
        assert np.allclose(frame.depth, depth_of_wall(colour, np.eye(4)), rtol=0.01)
    source, (frame,) = read_all(unplaced := bag_of(tmp_path / "unplaced", messages))
    assert frame.depth is None
    assert "tf does not lead" in source.notes[0]
    with pytest.raises(SourceError, match="another lens"):
        read_all(unplaced, depth="/camera/depth/image_raw")


@pytest.mark.parametrize("version", [3, 4])
def test_a_realsense_viewer_bag(version, tmp_path, monkeypatch):
    build, colour, far = messages_for("ros1"), "/device_0/sensor_1/Color_0", "/device_0/sensor_0/Depth_0"
    as_written = pose_of(COLOUR_T_DEPTH[:3, :3].T, COLOUR_T_DEPTH[:3, 3]) if version == 4 else COLOUR_T_DEPTH
    units = (depth_of_wall(LENS, COLOUR_T_DEPTH) * 4000).astype(np.uint16)
    messages = {
        "/file_version": build.new("std_msgs/UInt32", version),
        f"{colour}/image/data": build.image(EPOCH, numbered(1), frame="0"),
        f"{colour}/info/camera_info": build.info(0, SIZE, frame="", model="Inverse Brown Conrady"),
        f"{colour}/tf/0": build.tf(0, ("", "", as_written)).transforms[0].transform,
        f"{far}/image/data": build.image(EPOCH, units, "mono16", "0"),
        f"{far}/info/camera_info": build.info(0, LENS.size, 60, "", "Brown Conrady"),
        f"{far}/tf/0": build.tf(0, ("", "", np.eye(4))).transforms[0].transform,
        "/device_0/sensor_0/Infrared_1/image/data": build.image(EPOCH, numbered(2), "8UC1", "0"),
        "/device_0/sensor_0/option/Depth Units/value": build.new("std_msgs/Float32", 0.00025),
    }
    serialise = build.serialise  # Newer SDKs append the depth units to each image.
    monkeypatch.setattr(build, "serialise", lambda one: bytes(serialise(one)) + bytes(4 * hasattr(one, "step")))
    source, (frame,) = read_all(bag_of(tmp_path, messages, "ros1"))
    assert (number_of(frame.image), source.notes) == (1, [])
    assert np.allclose(frame.depth, depth_of_wall(source.camera[0], np.eye(4)), rtol=0.01)


@pytest.mark.parametrize(("stated", "used"), [(110, 0.11), (-0.11, 0.11), (0.112, 0.112)])
def test_tf_settles_a_baseline_of_the_wrong_unit_or_sign(stated, used, tmp_path):
    messages = {"/tf_static": BUILD.tf(0, ("left", "right", moved(0.11)))}
    for side, baseline in (("left", 0), ("right", stated)):
        messages |= {f"/{side}/image_rect": grey(side), f"/{side}/camera_info": info(side, baseline=baseline)}
    source, _ = read_all(bag_of(tmp_path, messages))
    assert source.camera.first_T_cameras[1][0, 3] == pytest.approx(used)
    assert ["baseline" in note for note in source.notes] == [True] * (stated != used)


def test_a_kalibr_file_gives_the_topics_camera_and_its_time_shift(tmp_path):
    entries = [(f"/cam{n}/image_raw", EPOCH, grey(f"cam{n}")) for n in (0, 1)]
    entries += [("/odom", EPOCH + i * SECOND, BUILD.odometry(EPOCH + i * SECOND, moved(i), "cam1")) for i in (-1, 1)]
    options = {"camera": bagging.camchain(tmp_path / "pair.yaml", SIZE, 2, shift=0.25), "topic": "/cam1/image_raw"}
    path = write_bag(tmp_path, "mcap", entries)
    source, (frame,) = read_all(path, **options)
    assert (source.camera[0].fx, frame.odometry[0, 3]) == (101, 0.25)
    assert read_all(path, right="/cam0/image_raw", **options)[0].camera.first_T_cameras[1][0, 3] == -0.1


def test_both_views_in_one_image_with_a_camera_info_for_each(tmp_path):
    messages = {
        "/zed/stereo/image_rect_color": BUILD.image(EPOCH, np.hstack((numbered(1), numbered(2))), frame="centre"),
        "/zed/left/camera_info": info("left"),
        "/zed/right/camera_info": info("right", baseline=0.1),
        "/tf": BUILD.tf(EPOCH, ("odom", "centre", np.eye(4)), ("centre", "left", moved(-0.05))),
    }
    source, (frame,) = read_all(bag_of(tmp_path, messages))
    assert (number_of(frame.image), number_of(frame.right), source.notes) == (1, 2, [])
    assert (source.camera.first_T_cameras[1][0, 3], frame.odometry[0, 3]) == (0.1, -0.05)


def robots(folder, camera):
    entries = []
    for number in (1, 2):
        entries += [
            (f"/robot{number}/tf_static", EPOCH, BUILD.tf(0, ("base_link", "optical", moved(y=number)))),
            (f"/robot{number}/tf", EPOCH, BUILD.tf(EPOCH, ("odom", "base_link", moved(number)))),
            (f"/robot{number}/odom", EPOCH, BUILD.odometry(EPOCH, moved(number))),
            (f"/robot{number}/camera/depth/image_raw", EPOCH, depth(pixels=MILLIMETRES * number)),
            (f"/robot{number}/camera/camera_info", EPOCH, info()),
            (camera.format(number), EPOCH, grey()),
        ]
    return write_bag(folder, "mcap", entries)


@pytest.mark.parametrize("odometry", [None, "tf", "/robot{}/tf", "robot{}/odom"])
def test_only_the_chosen_robots_topics_are_used(odometry, tmp_path):
    path = robots(tmp_path, "/robot{}/camera/image_raw")
    for number in (1, 2):
        _, (frame,) = read_all(
            path, topic=f"/robot{number}/camera/image_raw", odometry=odometry and odometry.format(number)
        )
        assert (*frame.odometry[:2, 3], frame.depth[0, 0]) == (number, number, 2 * number)


def test_a_camera_of_no_robot_needs_the_robot_named(tmp_path):
    path = robots(tmp_path, "/image")
    with pytest.raises(SourceError, match="/robot1/tf, /robot2/tf"):
        read_all(path, odometry="tf")
    assert read_all(path, odometry="/robot2/tf")[1][0].odometry[0, 3] == 2


def tf_bag(folder, edges):
    """Ten images a second. Each edge has its period and its delay in ms, and its pose for a time in seconds."""
    entries = [("/image", EPOCH + i * 10**8, BUILD.image(EPOCH + i * 10**8, numbered(i))) for i in range(60)]
    for parent, child, period, delay, pose in edges:
        for at in range(0, 6001, period):
            stamp = EPOCH + at * 10**6
            entries.append(("/tf", stamp + delay * 10**6, BUILD.tf(stamp, (parent, child, pose(at / 1000)))))
    return write_bag(folder, "mcap", sorted(entries, key=lambda entry: entry[1]))


def test_every_transform_of_the_chain_is_taken_at_the_images_time(tmp_path):
    edges = [
        ("odom", "start", 2001, 0, lambda _: moved(z=5)),
        ("start", "base_link", 50, 0, lambda t: moved(t)),
        ("base_link", "head", 100, 30, lambda t: moved(y=t)),
        ("head", "optical", 2000, 900, lambda _: moved(z=1)),
    ]
    _, frames = read_all(tf_bag(tmp_path, edges))
    assert np.allclose([frame.odometry[:3, 3] for frame in frames], [(i / 10, i / 10, 6) for i in range(60)])


def test_a_joint_that_falls_silent_holds_only_if_it_was_at_rest():
    tree = TransformTree()
    for second, x in enumerate((0, 1, 2)):
        tree.push(BUILD.tf(second * SECOND, ("base_link", "head", moved(x))))
    assert tree.lookup("base_link", "head", 9 * SECOND) is None
    tree.push(BUILD.tf(3 * SECOND, ("base_link", "head", moved(2))))
    assert tree.lookup("base_link", "head", 9 * SECOND)[0, 3] == 2


@pytest.mark.parametrize("metadata", ["missing", "stale"])
def test_rosbag2_parts_that_are_named_number_first(metadata, tmp_path):
    (folder := tmp_path / "run").mkdir()
    for number in range(11):
        part = write_bag(tmp_path / str(number), "mcap-lz4", bagging.camera_entries("mcap", [number]))
        part.rename(folder / f"{number}_run_2026_06_01-10_{number:02}_00.mcap")
    if metadata == "stale":
        (folder / "metadata.yaml").write_text("relative_file_paths:\n  - 0_run_2026_06_01-10_00_00.mcap\n")
    source, frames = read_all(folder)
    assert ([number_of(frame.image) for frame in frames], source.partial) == (list(range(11)), None)
    (folder / "4_run_2026_06_01-10_04_00.mcap").rename(tmp_path / "aside")
    assert "lacks part 4" in read_all(folder)[0].partial
    (tmp_path / "aside").rename(folder / "0_run_2026_06_02-09_00_00.mcap")
    with pytest.raises(SourceError, match="several bags"):
        read_all(folder)
