"""Folders, videos and pose files as cameras and estimators write them."""

import json
from fractions import Fraction

import av
import cv2
import numpy as np
import pytest
from PIL import Image
from scipy.spatial.transform import Rotation

from loopclosure.errors import SourceError
from loopclosure.sources.trajectory import read_trajectory
from tests.sources.bagging import EPOCH, SECOND, camchain, number_of, numbered, read_all, scenery


@pytest.mark.parametrize(
    ("colour", "depth"),
    [
        ("frame-{:06}.color.png", "frame-{:06}.depth.png"),
        ("frame{:06}.png", "depth{:06}.png"),
        ("{}.png", "{}_depth.png"),
    ],
)
def test_depth_among_the_images_is_their_depth(colour, depth, tmp_path):
    (folder := tmp_path / "seq").mkdir()
    for i in range(4):
        cv2.imwrite(str(folder / colour.format(i)), numbered(i))
        if i != 1:
            cv2.imwrite(
                str(folder / depth.format(i)), np.where(np.eye(24, 32), 65535, 1000 * (i + 1)).astype(np.uint16)
            )
    for options in ({}, {"depth": folder}):
        _, found = read_all(folder, camera=camchain(tmp_path / "camera.yaml", (32, 24)), **options)
        assert [number_of(frame.image) for frame in found] == [0, 1, 2, 3]
        assert [None if one.depth is None else one.depth[0, :2].round(3).tolist() for one in found] == [
            [0, 1],
            None,
            [0, 3],
            [0, 4],
        ]
    source, found = read_all(folder)
    assert len(found) == 4
    assert "need a calibration" in source.notes[0]


def test_replicas_own_calibration_and_depth_scale(tmp_path):
    (folder := tmp_path / "room0" / "results").mkdir(parents=True)
    camera = {"w": 32, "h": 24, "fx": 16, "fy": 16, "cx": 15.5, "cy": 11.5, "scale": 6553.5}
    (tmp_path / "cam_params.json").write_text(json.dumps({"camera": camera}))
    cv2.imwrite(str(folder / "frame000000.jpg"), numbered(0))
    cv2.imwrite(str(folder / "depth000000.png"), np.full((24, 32), 13107, np.uint16))
    assert np.allclose(read_all(folder)[1][0].depth, 2)


def test_the_depth_scale_applies_to_floats_when_it_is_given(tmp_path):
    for name, pixels in (("images/0.png", numbered(0)), ("depth/0.tiff", np.full((24, 32), 1500, np.float32))):
        (tmp_path / name).parent.mkdir()
        cv2.imwrite(str(tmp_path / name), pixels)
    camchain(tmp_path / "camchain.yaml", (32, 24))
    assert np.allclose(read_all(tmp_path)[1][0].depth, 1500)
    assert np.allclose(read_all(tmp_path, depth_scale=1000)[1][0].depth, 1.5)


def test_a_calibration_is_of_the_sensor_however_it_was_held(tmp_path):
    sensor = scenery(0, (48, 64))
    for i, orientation in enumerate((6, 3, 1, 8)):
        exif = Image.Exif()
        exif[274] = orientation
        Image.fromarray(sensor).save(tmp_path / f"{i}.jpg", exif=exif, quality=98)
    _, calibrated = read_all(tmp_path, camera=camchain(tmp_path / "camera.yaml", (64, 48)))
    assert [cv2.absdiff(frame.image, sensor).max() < 8 for frame in calibrated] == [True] * 4
    upright = np.rot90(sensor, -1)
    assert cv2.absdiff(read_all(tmp_path)[1][0].image, upright).max() < 8
    _, portrait = read_all(tmp_path, camera=camchain(tmp_path / "camera.yaml", (48, 64)))
    assert cv2.absdiff(portrait[0].image, upright).max() < 8


def write_video(path, pictures, milliseconds, rotation=0):
    with av.open(str(path), "w") as file:
        stream = file.add_stream("libx264", rate=30, options={"preset": "ultrafast", "crf": "10"})
        stream.height, stream.width = pictures[0].shape
        stream.codec_context.time_base = Fraction(1, 1000)
        if rotation:
            stream.set_display_rotation(rotation)
        for picture, time in zip(pictures, milliseconds, strict=True):
            frame = av.VideoFrame.from_ndarray(picture, "gray")
            frame.pts, frame.time_base = int(time), stream.codec_context.time_base
            file.mux(stream.encode(frame))
        file.mux(stream.encode())
    return path


def test_a_phones_video_is_turned_only_without_a_calibration(tmp_path):
    path = write_video(tmp_path / "walk.mp4", [scenery(0, (48, 64))] * 2, (0, 33), rotation=90)
    assert read_all(path)[1][0].image.shape == (64, 48)
    assert read_all(path, camera=camchain(tmp_path / "camera.yaml", (64, 48)))[1][0].image.shape == (48, 64)


def test_a_variable_frame_rate_is_not_a_cut(tmp_path):
    times = np.cumsum([33, 33, 100] * 20)
    path = write_video(tmp_path / "walk.mkv", [scenery(i, (48, 64)) for i in range(60)], times)
    np.savetxt(tmp_path / "times.txt", times)
    source, found = read_all(path, times=tmp_path / "times.txt")
    assert (source.count, len(found), source.partial) == (60, 60, None)
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    assert "ends after" in read_all(path)[0].partial


def test_heic_is_named(tmp_path):
    (tmp_path / "IMG_1.HEIC").write_bytes(b"\0\0\0\x18ftypheic")
    for path in (tmp_path, tmp_path / "IMG_1.HEIC"):
        with pytest.raises(SourceError, match="HEIC picture"):
            read_all(path)
    cv2.imwrite(str(tmp_path / "IMG_2.png"), numbered(2))
    assert "1 HEIC" in read_all(tmp_path)[0].notes[0]
    (tmp_path / "IMG_1.HEIC").rename(tmp_path / "IMG_1.jpg")
    assert "HEIC" in read_all(tmp_path)[0].skipped_frames[0][1]


def test_two_views_in_one_image(tmp_path):
    wide = scenery(0, (96, 136))
    left, right = wide[:, :128], wide[:, 8:]
    cv2.imwrite(str(tmp_path / "0.png"), np.hstack((left, right)))
    source, (frame,) = read_all(tmp_path, camera=camchain(tmp_path / "pair.yaml", (128, 96), 2))
    assert (len(source.camera), source.notes) == (2, [])
    assert np.array_equal(frame.image, left)
    assert np.array_equal(frame.right, right)
    assert np.array_equal(read_all(tmp_path, side_by_side=True)[1][0].image, left)
    (tmp_path / "K.txt").write_text("100 100 64 48")
    assert np.array_equal(read_all(tmp_path, camera=tmp_path / "K.txt")[1][0].image, left)
    source, (frame,) = read_all(tmp_path)
    assert frame.image.shape == (96, 256)
    assert "--side-by-side" in source.notes[0]
    assert not read_all(tmp_path, side_by_side=False)[0].notes
    cv2.imwrite(str(tmp_path / "0.png"), scenery(1, (96, 256)))
    assert not read_all(tmp_path)[0].notes


def test_a_folder_is_read_with_the_camera_that_it_is_named_for(tmp_path):
    (folder := tmp_path / "cam1" / "data").mkdir(parents=True)
    cv2.imwrite(str(folder / f"{EPOCH}.png"), numbered(0))
    (tmp_path / "poses.txt").write_text(f"{EPOCH // SECOND - 1} -1 0 0 0 0 0 1\n{EPOCH // SECOND + 1} 1 0 0 0 0 0 1")
    calibration = camchain(tmp_path / "pair.yaml", (32, 24), 2, shift=0.25)
    source, (frame,) = read_all(folder, camera=calibration, odometry=tmp_path / "poses.txt")
    assert (source.camera[0].fx, frame.stamp_ns, frame.odometry[0, 3]) == (101, EPOCH, 0.25)


POSES = np.tile(np.eye(4), (3, 1, 1))
POSES[:, :3, :3], POSES[:, :3, 3] = Rotation.random(3, random_state=0).as_matrix(), np.arange(9).reshape(3, 3)
XYZW = np.hstack((POSES[:, :3, 3], Rotation.from_matrix(POSES[:, :3, :3]).as_quat()))
WXYZ = XYZW[:, [0, 1, 2, 6, 3, 4, 5]]
STAMPS = [EPOCH + 1, EPOCH + SECOND, EPOCH + 2 * SECOND]
SIMULATED = [12 * SECOND, 13 * SECOND, 14 * SECOND]


def pose_file(folder, rows, stamps=None, delimiter=" ", end="", digits=5, header=""):
    lines = [[f"{value:.{digits}f}" for value in row] for row in rows]
    lines = [[str(stamp), *line] for stamp, line in zip(stamps, lines, strict=True)] if stamps else lines
    (folder / "poses").write_text(header + "".join(delimiter.join(line) + end + "\n" for line in lines))
    return folder / "poses"


@pytest.mark.parametrize(
    ("rows", "stamps", "form"),
    [
        (WXYZ, STAMPS, {"delimiter": ",", "end": ","}),
        (WXYZ, STAMPS, {"delimiter": ";", "end": ";"}),
        (WXYZ, SIMULATED, {"delimiter": ",", "end": ",\r"}),
        (np.hstack((WXYZ, np.ones((3, 3)))), STAMPS, {"delimiter": ",", "end": ","}),
        (np.hstack((WXYZ, np.ones((3, 9)))), STAMPS, {"delimiter": ","}),
        (XYZW, STAMPS, {"digits": 9}),
        (XYZW, None, {}),
        (WXYZ, None, {"header": "x y z qw qx qy qz\n"}),
        (POSES.reshape(3, 16), None, {}),
        (POSES.reshape(3, 16), STAMPS, {"delimiter": ","}),
        (POSES.transpose(0, 2, 1).reshape(3, 16), None, {}),
    ],
)
def test_pose_files_that_show_their_form(rows, stamps, form, tmp_path):
    found = read_trajectory(pose_file(tmp_path, rows, stamps, **form))
    assert np.allclose(found.poses, POSES, atol=1e-4)
    assert (None if found.stamps_ns is None else found.stamps_ns.tolist()) == stamps


@pytest.mark.parametrize("delimiter", [",", ";", "\t", " "])
def test_a_quaternion_that_could_be_either_needs_the_flag(delimiter, tmp_path):
    with pytest.raises(SourceError, match="--quaternion-order"):
        read_trajectory(pose_file(tmp_path, WXYZ, STAMPS, delimiter))
    for order, rows in (("wxyz", WXYZ), ("xyzw", XYZW)):
        path = pose_file(tmp_path, rows, STAMPS, delimiter)
        assert np.allclose(read_trajectory(path, order=order).poses, POSES, atol=1e-4)


def test_vins_stamps_that_a_program_saved_again_as_floats(tmp_path):
    path = pose_file(tmp_path, WXYZ, [f"{stamp}.0" for stamp in STAMPS], ",", ",")
    assert np.allclose(read_trajectory(path).poses, POSES, atol=1e-4)
    with pytest.raises(SourceError, match="--quaternion-order"):
        read_trajectory(pose_file(tmp_path, WXYZ, [f"{stamp:.5E}" for stamp in STAMPS], ",", digits=4))
