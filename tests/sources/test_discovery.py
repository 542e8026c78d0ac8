import numpy as np
import pytest

from loopclosure.camera import Fisheye, Pinhole
from loopclosure.config.recording import SourceConfig
from loopclosure.errors import CalibrationError, SourceError
from loopclosure.sources import open_source
from tests.sources.bagging import EPOCH, SECOND, camera_entries, messages_for, number_of, numbered, picture, write_bag

build = messages_for()
SIZE = (32, 24)
MILLISECOND = 10**6


def opened(folder, entries, **options):
    return open_source(write_bag(folder, "mcap", entries), SourceConfig(**options))


def image(topic, number=0, frame="optical", stamp=EPOCH):
    if topic.endswith("compressed"):
        return topic, stamp, build.compressed(stamp, picture(numbered(number)), "png", frame)
    return topic, stamp, build.image(stamp, numbered(number), frame=frame)


def depth(topic, metres=1, frame="optical", stamp=EPOCH, shape=(24, 32)):
    return topic, stamp, build.image(stamp, np.full(shape, 1000 * metres, np.uint16), "16UC1", frame)


def info(topic, size=SIZE, **options):
    return topic, EPOCH, build.info(EPOCH, size, **options)


@pytest.mark.parametrize(
    "topics",
    [
        ["/cam/image_raw", "/cam/image_raw/compressed"],
        ["/cam/image_rect_color", "/cam/image_raw", "/cam/image_mono"],
        ["/stereo/left/image_raw", "/stereo/right/image_raw"],
        ["/cam0/image_raw", "/cam1/image_raw"],
        ["/camera/color/image_raw", "/camera/infra1/image_rect_raw", "/camera/infra2/image_rect_raw"],
        ["/depth_camera/image_raw", "/detector/debug_image"],
    ],
)
def test_the_only_sensible_camera_is_chosen(topics, tmp_path):
    source = opened(tmp_path, [*map(image, reversed(topics)), depth("/camera/depth/image_rect_raw")])
    assert source.description["topic"] == topics[0]


def test_several_cameras_are_listed_with_the_flag(tmp_path):
    path = write_bag(tmp_path, "mcap", [image("/front/image", 1), image("/rear/image/compressed", 2)])
    with pytest.raises(SourceError, match="--topic: /front/image, /rear/image/compressed"):
        open_source(path)
    with pytest.raises(SourceError, match="no images on /side; its image topics are /front/image, /rear"):
        open_source(path, SourceConfig(topic="/side"))
    for name, number in (("front/image", 1), ("/rear/image", 2)):
        assert [number_of(frame.image) for frame in open_source(path, SourceConfig(topic=name))] == [number]


def test_a_bag_without_a_camera_lists_what_it_has(tmp_path):
    with pytest.raises(SourceError, match=r"no camera images.*/depth/image \(Image, 1\), /odom \(Odometry, 1\)"):
        opened(tmp_path, [depth("/depth/image"), ("/odom", EPOCH, build.odometry(EPOCH, np.eye(4)))])


def test_each_camera_gets_its_own_info(tmp_path):
    entries = [image("/a/image", frame="a"), image("/b/image/compressed", frame="b"), image("/c/image", frame="c")]
    entries += [
        info("/a/camera_info", focal=10.0),
        info("/b/camera_info", focal=20.0, model="equidistant", distortion=[0.1] * 4),
    ]
    path = write_bag(tmp_path, "mcap", entries)
    a, b, c = (open_source(path, SourceConfig(topic=f"/{name}/image")).camera for name in "abc")
    assert a[0] == Pinhole(10, 10, 16, 12, [0] * 5, SIZE) and b[0] == Fisheye(20, 20, 16, 12, [0.1] * 4, SIZE)
    assert c is None


def test_an_all_zero_info_means_uncalibrated(tmp_path):
    source = opened(tmp_path, [image("/image"), info("/camera_info", (0, 0), focal=0.0, model=""), depth("/depth")])
    assert source.camera is None and "uncalibrated" in source.notes[0] and next(iter(source)).depth is None


def test_rectified_images_use_the_projection_matrix(tmp_path):
    source = opened(
        tmp_path, [image("/c/image_rect"), info("/c/camera_info", distortion=[0.2] * 5, rectified_focal=80.0)]
    )
    assert source.camera[0] == Pinhole(80, 80, 16, 12, (), SIZE)


@pytest.mark.parametrize(("options", "cause"), [({"size": (64, 48)}, "64x48.*32x24"), ({"model": "ftheta"}, "ftheta")])
def test_a_calibration_that_does_not_fit_is_an_error(options, cause, tmp_path):
    path = write_bag(tmp_path, "mcap", [image("/image"), info("/camera_info", **options)])
    with pytest.raises(CalibrationError, match=cause):
        open_source(path)
    assert open_source(path, SourceConfig(camera="none")).camera is None


@pytest.mark.parametrize("baseline_in", ["projection", "tf"])
def test_a_stereo_pair(baseline_in, tmp_path):
    pose = np.eye(4)
    pose[0, 3] = 0.12
    entries = [info("/left/camera_info"), info("/right/camera_info", baseline=0.12 * (baseline_in == "projection"))]
    entries += [("/tf_static", EPOCH, build.tf(0, ("left", "right", pose)))] * (baseline_in == "tf")
    for i in range(4):
        entries += [
            image(f"/{side}/image", i + more, side, EPOCH + i * SECOND) for side, more in (("right", 100), ("left", 0))
        ]
    source = opened(tmp_path, entries)
    assert np.allclose(source.camera.first_T_cameras[1], pose)
    assert [number_of(frame.right) for frame in source] == [100, 101, 102, 103]


def test_only_registered_depth_is_chosen(tmp_path):
    entries = [
        image("/camera/color/image_raw"),
        info("/camera/color/camera_info"),
        depth("/camera/depth/image_rect_raw", 1, "infrared"),
    ]
    source = opened(tmp_path / "a", entries)
    assert next(iter(source)).depth is None and "--depth: /camera/depth/image_rect_raw" in source.notes[0]
    source = opened(tmp_path / "b", [*entries, depth("/camera/aligned_depth_to_color/image_raw", 2, shape=(12, 16))])
    assert np.array_equal(next(iter(source)).depth, np.full((24, 32), 2))


def test_jpeg_depth_is_refused_with_the_cause(tmp_path):
    lossy = (
        "/depth/image/compressed",
        EPOCH,
        build.compressed(EPOCH, picture(numbered(0), "jpg"), "16UC1; jpeg compressed "),
    )
    path = write_bag(tmp_path, "mcap", [image("/image"), info("/camera_info"), lossy])
    assert "JPEG" in open_source(path).notes[0]
    with pytest.raises(SourceError, match="JPEG"):
        open_source(path, SourceConfig(depth="/depth/image"))


@pytest.mark.parametrize("order", ["depth early", "depth late", "topic by topic", "clock reset", "zero stamps"])
def test_depth_is_paired_by_stamp(order, tmp_path):
    images, depths = [], []
    for i in range(100):
        stamp = EPOCH + (i % 50 if order == "clock reset" else i) * 33 * MILLISECOND
        delay = {"depth early": -100, "depth late": 100}.get(order, 0) * MILLISECOND
        offset = (-4, 4)[i % 2] * MILLISECOND
        is_stamped = order != "zero stamps"
        images.append(("/image", stamp, image("/image", i, stamp=stamp * is_stamped)[2]))
        depths.append(("/depth", stamp + delay, depth("/depth", 1 + i / 2, stamp=(stamp + offset) * is_stamped)[2]))
    entries = [entry for i, pair in enumerate(zip(images, depths, strict=True)) for entry in pair[: 1 if i == 7 else 2]]
    if order != "clock reset":
        entries.sort(key=lambda entry: entry[0 if order == "topic by topic" else 1])
    source = opened(tmp_path, [info("/camera_info"), *entries])
    paired = [None if frame.depth is None else round(2 * frame.depth[0, 0] - 2) for frame in source]
    assert paired == [None if i == 7 else i for i in range(100)]


def test_zero_stamps_give_way_to_record_time(tmp_path):
    source = opened(tmp_path, [("/image", EPOCH + i, build.image(0, numbered(i))) for i in range(4)])
    assert [frame.stamp_ns for frame in source] == [EPOCH + i for i in range(4)] and "record time" in source.notes[0]


def test_a_clock_that_starts_at_zero_is_kept(tmp_path):
    source = opened(tmp_path, [("/image", EPOCH + i, build.image(i, numbered(i))) for i in range(4)])
    assert [frame.stamp_ns for frame in source] == [0, 1, 2, 3]


def test_start_and_end_keep_positions(tmp_path):
    assert [frame.position for frame in opened(tmp_path, camera_entries("mcap", range(9)), start=2.5, end=5)] == [
        3,
        4,
        5,
    ]
