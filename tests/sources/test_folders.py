import cv2
import numpy as np
import pytest

from loopclosure.config.recording import SourceConfig
from loopclosure.errors import CalibrationError, SourceError
from loopclosure.sources import open_source
from loopclosure.sources.images import list_images
from tests.sources.bagging import EPOCH, SECOND, number_of, numbered, picture

CAMERA = (
    "image_width: 32\nimage_height: 24\ncamera_matrix: [50, 0, 16, 0, 50, 12, 0, 0, 1]\ndistortion_coefficients: []\n"
)
SENSOR = """T_BS:\n  data: [1, 0, 0, {}, 0, 1, 0, 0, 0, 0, 1, 0, 0, 0, 0, 1]
resolution: [32, 24]\ncamera_model: pinhole
intrinsics: [50, 50, 16, 12]\ndistortion_model: radial-tangential\ndistortion_coefficients: [0, 0, 0, 0]\n"""


def fill(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content.encode() if isinstance(content, str) else picture(content))
    return folder


def three(folder):
    return fill(folder / "images", {f"{i}.png": numbered(i) for i in range(3)})


def depth(value, shape=(24, 32)):
    return np.full(shape, value, np.uint16)


def test_natural_order_and_stray_files(tmp_path):
    files = {f"{i}.{'JPG' if i % 2 else 'png'}": numbered(i) for i in range(1, 11)}
    folder = fill(
        tmp_path / "mes vidéos [1]", {**files, "Thumbs.db": "x", "._1.png": "x", "old.png/1.png": numbered(0)}
    )
    assert [(number_of(frame.image), frame.stamp_ns) for frame in open_source(folder)] == [
        (i, None) for i in range(1, 11)
    ]
    assert [frame.position for frame in open_source(folder, SourceConfig(start=2, end=3))] == [2, 3]


def test_names_that_are_times(tmp_path):
    fill(tmp_path, {"10.5.png": numbered(1), "10.25.png": numbered(0), "9.75.png": numbered(2)})
    assert [file.name for file in list_images(tmp_path)] == ["9.75.png", "10.25.png", "10.5.png"]
    assert [frame.stamp_ns for frame in open_source(tmp_path)] == [9_750_000_000, 10_250_000_000, 10_500_000_000]


def test_an_unreadable_frame_keeps_its_position(tmp_path):
    source = open_source(fill(three(tmp_path), {"0.png": "", "1a.png": "not a picture"}))
    assert (
        [frame.position for frame in source] == [1, 3]
        and source.skipped == 2
        and "1a.png" in source.skipped_frames[1][1]
    )


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("absent", "does not exist"),
        ("notes", "holds no images"),
        ("notes/a.txt", "not a bag"),
        ("broken", "no readable image"),
        ("a.mp4", "not a video"),
        ("a.bag", "empty"),
    ],
)
def test_what_is_no_recording(name, cause, tmp_path):
    fill(tmp_path, {"notes/a.txt": "text", "broken/a.png": "text", "a.mp4": "text", "a.bag": ""})
    with pytest.raises(SourceError, match=cause):
        open_source(tmp_path / name)


@pytest.mark.parametrize(
    "text",
    [
        "0.5\n1.5\n2.25",
        "\ufefftime\r\n0.5\r\n1.5\r\n2.25\r\n\r\n",
        "# id time exposure\n0 0.5 3\n1 1.5 3\n2 2.25 3\n",
        "0 0.5\n1 1.5\n2 2.25\n",
        "2.25 rgb/2.png\n0.5 rgb/0.png\n1.5 rgb/1.png\n9 rgb/gone.png\n",
        "file;time [ms]\n0.png;500\n1.png;1500\n2.png;2250\n",
        "1970-01-01 00:00:00.500000000\n1970-01-01 00:00:01.5\n1970-01-01T01:00:02.25+01:00\n",
    ],
)
def test_times_files(text, tmp_path):
    source = open_source(three(tmp_path), SourceConfig(times=str(fill(tmp_path, {"t.txt": text}) / "t.txt")))
    assert [frame.stamp_ns for frame in source] == [500_000_000, 1_500_000_000, 2_250_000_000]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("1\n2\n", "2 times.*3 frames"),
        ("0,5\n1,5\n2,5\n", "decimal points"),
        ("1\nx\n3\n", "line 2"),
        ("1 0.png\n2 1.png\n3 5.png", r"2\.png"),
    ],
)
def test_bad_times_files(text, cause, tmp_path):
    with pytest.raises(SourceError, match=cause):
        open_source(three(tmp_path), SourceConfig(times=str(fill(tmp_path, {"t.txt": text}) / "t.txt")))


def test_loose_depth_is_in_millimetres_unless_the_user_says_otherwise(tmp_path):
    fill(tmp_path, {"c.yaml": CAMERA, "d/0.png": depth(1000), "d/2.png": depth(3000)})
    options = {"camera": str(tmp_path / "c.yaml"), "depth": str(tmp_path / "d")}
    for scale, expected in ((None, [1, None, 3]), (500, [2, None, 6])):
        frames = open_source(three(tmp_path), SourceConfig(**options, depth_scale=scale))
        assert [None if frame.depth is None else frame.depth[0, 0] for frame in frames] == pytest.approx(expected)


@pytest.mark.parametrize(
    ("files", "options", "cause"),
    [
        ({"d/0.png": depth(1)}, ["depth"], "needs a calibration"),
        ({"d/0.png": numbered(0)}, ["depth", "camera"], "8-bit"),
        ({"d/0.png": depth(1, (24, 24))}, ["depth", "camera"], "24x24.*32x24"),
        ({"d/a.png": depth(1)}, ["depth", "camera"], "1 images for 3 frames"),
        ({"d/0.png": numbered(0)}, ["right", "camera"], "both cameras"),
        ({"c": CAMERA.replace("32", "64")}, ["camera"], "64x24.*32x24"),
        ({"o": "0 0 0 0 0 0 0 1"}, ["odometry"], "1 poses for 3 frames"),
        ({"o": "50 0 0 0 0 0 0 1", "t": "1\n2\n3"}, ["odometry", "times"], r"50\.000.*1\.000 to 3\.000"),
    ],
)
def test_companions_that_do_not_fit(files, options, cause, tmp_path):
    fill(tmp_path, {"c": CAMERA, **files})
    paths = {name: str(tmp_path / name[0].replace("r", "d")) for name in options}
    with pytest.raises((SourceError, CalibrationError), match=cause):
        open_source(three(tmp_path), SourceConfig(**paths))


@pytest.mark.parametrize(
    "text",
    [
        "0 0 0 0 0 0 0 1\n2 20 0 0 0 0 0 1\n4 40 0 0 0 0 0 1",
        "".join(f"1 0 0 {x} 0 1 0 0 0 0 1 0\n" for x in (10, 20, 30)),
    ],
)
def test_odometry_files_in_a_sequence_folder(text, tmp_path):
    three(fill(tmp_path, {"odometry.txt": text, "times.txt": "1\n2\n3\n"}))
    assert [frame.odometry[0, 3] for frame in open_source(tmp_path)] == [10, 20, 30]


def test_tum_rgbd(tmp_path):
    files = {"rgb/1.00.png": numbered(0, (480, 640)), "rgb/2.00.png": numbered(1, (480, 640))}
    files |= {"depth/1.01.png": depth(10_000, (480, 640)), "depth/2.10.png": depth(1, (480, 640))}
    files["rgb.txt"] = "# color images\n# file: 'rgbd_dataset_freiburg3_x.bag'\n1.00 rgb/1.00.png\n2.00 rgb/2.00.png\n"
    files["depth.txt"] = "# depth maps\n1.01 depth/1.01.png\n2.10 depth/2.10.png\n"
    source = open_source(fill(tmp_path, files))
    first, second = source
    assert source.camera[0].fx == 535.4 and first.stamp_ns == SECOND and first.depth[0, 0] == 2 and second.depth is None


@pytest.mark.parametrize("named", ["", "mav0"])
def test_euroc(named, tmp_path):
    for camera in (0, 1):
        stamps = [EPOCH + 1 + i * SECOND for i in range(camera, 3)]
        files = {f"data/{stamp}.png": numbered((stamp - EPOCH) // SECOND + 100 * camera) for stamp in stamps}
        index = "#timestamp [ns],filename\r\n" + "".join(f"{stamp},{stamp}.png\r\n" for stamp in stamps)
        fill(tmp_path / f"mav0/cam{camera}", {**files, "data.csv": index, "sensor.yaml": SENSOR.format(1 + camera / 4)})
    source = open_source(tmp_path / named)
    assert source.camera.first_T_cameras[1][0, 3] == 0.25 and source.camera.body_T_camera[0, 3] == 1
    assert [(frame.stamp_ns - EPOCH, None if frame.right is None else number_of(frame.right)) for frame in source] == [
        (1, None),
        (SECOND + 1, 101),
        (2 * SECOND + 1, 102),
    ]


@pytest.mark.parametrize("first", [0, 2])
@pytest.mark.parametrize("raw", [False, True])
def test_kitti(first, raw, tmp_path):
    folders = [f"image_0{i}/data" if raw else f"image_{i}" for i in (first, first + 1)]
    files = {f"{folder}/{i:06}.png": numbered(i + 100 * side) for side, folder in enumerate(folders) for i in range(2)}
    calibration = "".join(
        f"P{'_rect_0' * raw}{i}: 50 0 16 {shift} 0 50 12 0 0 0 1 0\n" for i, shift in enumerate((0, -25, 5, -15))
    )
    if raw:
        files[f"image_0{first}/timestamps.txt"] = "1970-01-01 00:00:00.000000000\n1970-01-01 00:00:00.100000000\n"
        fill(tmp_path, {"calib_cam_to_cam.txt": "calib_time: 09-Jan-2012 13:57:47\n" + calibration})
    else:
        files |= {"times.txt": "0.000000e+00\n1.000000e-01\n", "calib.txt": calibration}
    source = open_source(fill(tmp_path / "drive", files))
    assert source.camera.first_T_cameras[1][0, 3] == pytest.approx(0.4 if first else 0.5)
    assert [(frame.stamp_ns, number_of(frame.right)) for frame in source] == [(0, 100), (SECOND // 10, 101)]


@pytest.mark.parametrize(("name", "codec"), [("12:30.avi", "MJPG"), ("é.MP4", "mp4v")])
def test_video(name, codec, tmp_path):
    writer = cv2.VideoWriter(str(tmp_path / name), cv2.VideoWriter_fourcc(*codec), 20, (64, 48))
    for i in range(20):
        writer.write(np.dstack([numbered(i, (48, 64)) // 8 + 10 * i] * 3))
    writer.release()
    frames = list(open_source(tmp_path / name))
    assert [frame.stamp_ns for frame in frames] == [i * SECOND // 20 for i in range(20)]
    assert np.allclose([frame.image.mean() for frame in frames], 15.5 + 10 * np.arange(20), atol=4)
    if codec == "MJPG":
        data = (tmp_path / name).read_bytes()
        (tmp_path / name).write_bytes(data[: len(data) * 2 // 3])
        source = open_source(tmp_path / name)
        assert 5 < len(list(source)) < 20 and "ends after" in source.partial


@pytest.mark.parametrize(
    "stems",
    [
        ["frame_0.0", "frame_0.05", "frame_0.25", "frame_0.5", "frame_2.0", "frame_10.125"],
        ["cam0_1700000000.033333_left", "cam0_1700000000.066667_left", "cam0_1700000000.1_left"],
        ["take1.1", "take1.2", "take1.10", "take1.11", "take2.1"],
    ],
)
def test_a_decimal_in_a_name_is_a_time_unless_it_counts(stems, tmp_path):
    for stem in stems:
        (tmp_path / f"{stem}.png").touch()
    assert [file.stem for file in list_images(tmp_path)] == stems
