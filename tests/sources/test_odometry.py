import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from loopclosure.config.recording import SourceConfig
from loopclosure.errors import SourceError
from loopclosure.sources import open_source
from loopclosure.sources.pairing import Pairer
from loopclosure.sources.track import PoseTrack
from loopclosure.sources.trajectory import read_trajectory
from tests.sources.bagging import EPOCH, SECOND, messages_for, numbered, write_bag

build = messages_for("ros1")


def pose(xyz, turn=(0, 0, 0)):
    matrix = np.eye(4)
    matrix[:3, :3], matrix[:3, 3] = Rotation.from_rotvec(turn).as_matrix(), xyz
    return matrix


def body(seconds):
    return pose((seconds, 2 * seconds, 0), (0, 0, 1.5 * seconds))


MOUNT = pose((0.3, 0, 0.5), (0, 0.2, 0))
OPTICAL = np.array([[0, 0, 1, 0], [-1, 0, 0, 0], [0, -1, 0, 0], [0, 0, 0, 1.0]])
MOUNTS = ("base_link", "camera_link", MOUNT), ("/camera_link", "/camera_optical", OPTICAL)
STATIC = ("/tf_static", EPOCH, build.tf(0, *MOUNTS))
IMAGE_SECONDS = np.arange(0.03, 2.9, 0.25)
STREAMS = {
    "/odom": lambda stamp, at: build.odometry(stamp, body(at)),
    "/pose": lambda stamp, at: build.pose(stamp, body(at)),
    "/tf": lambda stamp, at: build.tf(stamp, ("odom", "base_link", body(at)), ("map", "odom", pose((at, 9, 9)))),
}


def drive(topic, frame="camera_optical", later=0):
    """Odometry at 10 Hz that arrives 0.3 s late, and images in between."""
    entries = [
        ("/image", EPOCH + round(at * SECOND), build.image(EPOCH + round(at * SECOND), numbered(0), frame=frame))
        for at in IMAGE_SECONDS
    ]
    entries += [
        (topic, EPOCH + (i + 3) * SECOND // 10, STREAMS[topic](EPOCH + i * SECOND // 10, i / 10 + later))
        for i in range(30)
    ]
    return sorted(entries, key=lambda entry: entry[1])


def odometry(folder, entries, **options):
    source = open_source(write_bag(folder, "ros1", entries), SourceConfig(**options))
    return [frame.odometry for frame in source], source


@pytest.mark.parametrize("topic", STREAMS)
@pytest.mark.parametrize("frame", ["camera_optical", "camera_link"])
def test_odometry_is_found_interpolated_and_carried_to_the_optical_frame(topic, frame, tmp_path):
    poses, source = odometry(tmp_path, [STATIC, *drive(topic, frame)])
    assert np.allclose(poses, [body(at) @ MOUNT @ OPTICAL for at in IMAGE_SECONDS], atol=1e-6)
    assert np.array_equal(poses, [frame.odometry for frame in source])


def test_a_link_without_an_optical_frame_is_turned(tmp_path):
    poses, _ = odometry(tmp_path, [("/tf_static", EPOCH, build.tf(0, MOUNTS[0])), *drive("/odom", "camera_link")])
    assert np.allclose(poses, [body(at) @ MOUNT @ OPTICAL for at in IMAGE_SECONDS], atol=1e-6)


def test_mounts_that_are_repeated_on_tf(tmp_path):
    repeats = [("/tf", EPOCH + at * SECOND, build.tf(EPOCH + at * SECOND, *MOUNTS)) for at in (1, 2)]
    poses, _ = odometry(tmp_path, sorted([*repeats, *drive("/tf")], key=lambda entry: entry[1]))
    assert np.allclose(poses, [body(at) @ MOUNT @ OPTICAL for at in IMAGE_SECONDS], atol=1e-6)


@pytest.mark.parametrize("topic", STREAMS)
def test_after_a_clock_reset_the_new_poses_are_used(topic, tmp_path):
    poses, _ = odometry(tmp_path, [STATIC, *drive(topic), *drive(topic, later=10)])
    assert np.allclose(poses, [body(at) @ MOUNT @ OPTICAL for at in (*IMAGE_SECONDS, *IMAGE_SECONDS + 10)], atol=1e-6)


def test_a_named_fixed_frame(tmp_path):
    entries = [STATIC, *drive("/tf")]
    poses, _ = odometry(tmp_path / "a", entries, odometry="tf:map")
    assert np.allclose(poses, [pose((at, 9, 9)) @ body(at) @ MOUNT @ OPTICAL for at in IMAGE_SECONDS], atol=1e-6)
    with pytest.raises(SourceError, match="camera_optical < camera_link < base_link"):
        odometry(tmp_path / "b", entries, odometry="tf:earth")


def test_without_tf_the_body_is_not_taken_for_the_camera(tmp_path):
    poses, source = odometry(tmp_path / "a", drive("/odom"))
    assert poses[0] is None and "--body-frame camera" in source.notes[0]
    with pytest.raises(SourceError, match="tf does not lead from 'base_link'"):
        odometry(tmp_path / "b", drive("/odom"), odometry="odom")
    for name, options in (("/odom", {"body_frame": "camera"}), ("/pose", {"odometry": "/pose"})):
        assert np.allclose(
            odometry(tmp_path / name[1:], drive(name), **options)[0], list(map(body, IMAGE_SECONDS)), atol=1e-6
        )


def test_several_odometries_are_listed(tmp_path):
    poses, source = odometry(tmp_path, [STATIC, *drive("/odom"), ("/vio/odom", EPOCH, build.odometry(EPOCH, MOUNT))])
    assert poses[0] is None and "--odometry: /odom, /vio/odom" in source.notes[0]


def test_a_track_neither_extrapolates_nor_bridges_long_gaps():
    track = PoseTrack(tolerance_ns=2, gap_ns=100)
    for stamp in (0, 20, 10, 500):
        track.add(stamp, pose((stamp, 0, 0)))
    found = [track.take(stamp) for stamp in (-3, -2, 15, 200, 499, 503)]
    assert [None if one is None else one[0, 3] for one in found] == [None, 0, 15, None, 500, None]


POSES = np.array([body(at) @ OPTICAL for at in range(3)])
QUATERNIONS = Rotation.from_matrix(POSES[:, :3, :3]).as_quat()
TUM = np.column_stack((range(3), POSES[:, :3, 3], QUATERNIONS))
SCALAR_FIRST = TUM[:, [0, 1, 2, 3, 7, 4, 5, 6]]


@pytest.mark.parametrize(
    ("header", "rows", "delimiter"),
    [
        ("# timestamp tx ty tz qx qy qz qw", TUM, " "),
        ("# ground truth trajectory of the run on the yard", TUM, "\t"),
        ("time,x,y,z,qw,qx,qy,qz", SCALAR_FIRST, ","),
        (
            "#timestamp, p_RS_R_x [m], p_RS_R_y [m], p_RS_R_z [m], "
            "q_RS_w [], q_RS_x [], q_RS_y [], q_RS_z [], v_RS_R_x [m s^-1]",
            np.column_stack((SCALAR_FIRST, range(3))),
            ",",
        ),
        ("", POSES[:, :3].reshape(3, 12), " "),
    ],
)
def test_pose_files(header, rows, delimiter, tmp_path):
    np.savetxt(tmp_path / "poses.txt", rows, delimiter=delimiter, header=header, comments="")
    trajectory = read_trajectory(tmp_path / "poses.txt")
    assert np.allclose(trajectory.poses, POSES)
    assert (
        trajectory.stamps_ns is None
        if rows.shape[1] == 12
        else trajectory.stamps_ns.tolist() == [0, SECOND, 2 * SECOND]
    )


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("0 1 2 3 4 5 6", "7 columns"),
        ("0 0 0 0 0 0 0 1\n1 0 0 0 0 0 0 0", "line 2.*quaternion"),
        ("1 " * 12, "rotation"),
    ],
)
def test_bad_pose_files_name_the_line(text, cause, tmp_path):
    (tmp_path / "poses.txt").write_text(text)
    with pytest.raises(SourceError, match=cause):
        read_trajectory(tmp_path / "poses.txt")


@pytest.mark.parametrize("poses_each", [1, 3])
def test_frames_of_one_stamp_take_its_poses_in_turn(poses_each):
    track = PoseTrack(0, SECOND)
    pairer, taken = Pairer({"pose": track}), []
    for step in range(9):
        stamp = EPOCH + step // 3 * SECOND
        pairer.push(stamp, step)
        taken += pairer.ready()
        if step % 3 < poses_each:
            track.add(stamp, np.full((4, 4), step))
        taken += pairer.ready()
    taken += pairer.ready(flush=True)
    expected = list(range(9)) if poses_each == 3 else [0, 0, 0, 3, 3, 3, 6, 6, 6]
    assert [paired.companions["pose"][0, 0] for paired in taken] == expected
