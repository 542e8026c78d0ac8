"""`map export`, read back by other programs' rules."""

import numpy as np
import pytest
from evo.tools.file_interface import read_tum_trajectory_file
from rosbags.highlevel import AnyReader
from scipy.linalg import expm, logm

from loopclosure import LoopDetector
from loopclosure.camera.pose_algebra import scaled, skew
from loopclosure.camera.rigid import pose_from
from tests.mapping.helpers import feed, pose, random_features, rmse
from tests.support import run_cli


def exported(map_file, out, *options):
    assert run_cli("map", "export", map_file, "--out", out, *options) == 0
    return out


def read_bag(path):
    """The messages of each topic, and all their times."""
    topics, times = {}, []
    with AnyReader([path]) as reader:
        for connection, time, data in reader.messages():
            topics.setdefault(connection.topic, []).append(reader.deserialize(data, connection.msgtype))
            times.append(time)
    return topics, times


def xyz(point):
    return point.x, point.y, point.z


def matrix(position, orientation):
    return pose_from(xyz(position), (*xyz(orientation), orientation.w))


def poses_of(path):
    return np.array([matrix(each.pose.position, each.pose.orientation) for each in path.poses])


def share_on_surfaces(cloud, tour, within):
    """Of the points that a rendered view looks straight at, those that its depth confirms."""
    points, confirmed = cloud.data.view("<f4").reshape(cloud.width, 3), []
    for index in (5, 30, 55):
        local = (points - tour.poses[index, :3, 3]) @ tour.poses[index, :3, :3]
        local = local[(local[:, 2] > 0.3) & (np.abs(local[:, :2]) < 0.5 * local[:, 2:]).all(axis=1)]
        x, y = np.rint(400 * local[:, :2] / local[:, 2:] + (319.5, 239.5)).astype(int).T
        behind = local[:, 2] / tour.walk.depth(index)[y, x] - 1
        confirmed += list(np.abs(behind[behind < 0.2]) < within)
    assert len(confirmed) > 1000
    return np.mean(confirmed)


def test_a_bag_has_the_path_loops_places_points_and_tf(tour, tmp_path):
    mount, name = pose((0.2, 0, 0.1), (0, 30, 90)), "<b>Küche</b>"
    with LoopDetector(camera=tour.camera, map=tmp_path / "map.db") as detector:
        rig = detector.rig.mounted(mount)
    bodies = tour.poses @ np.linalg.inv(mount)
    with LoopDetector(camera=rig, map=tmp_path / "map.db") as detector:
        loops = feed(detector, tour.with_depth, odometry=bodies, stamp_ns=tour.walk.stamps_ns)
        detector.name_place(name, range(10, 21))
        trajectory, place = detector.optimise(), detector.find_place(name)
    topics, _ = read_bag(exported(tmp_path / "map.db", tmp_path / "map.mcap"))
    (path,), (lines,), (places,), (cloud,) = (
        topics.pop(f"/map/{each}") for each in ("path/session_0", "loops", "places", "points")
    )
    assert list(topics) == ["/tf"]
    assert {each.header.frame_id for each in (path, *path.poses, *lines.markers, *places.markers, cloud)} == {"map"}
    assert np.allclose(poses_of(path), trajectory.poses)
    ends = np.reshape([xyz(point) for marker in lines.markers for point in marker.points], (-1, 6))
    expected = [trajectory.poses[[loop.match_id, loop.query_id], :3, 3].ravel() for loop in loops]
    assert len(loops) > 15 and np.allclose(sorted(ends.tolist()), sorted(np.array(expected).tolist()))
    (label,) = (marker for marker in places.markers if marker.type == marker.TEXT_VIEW_FACING)
    assert label.text == name and np.allclose(xyz(label.pose.position), place.body_pose[:3, 3])
    assert share_on_surfaces(cloud, tour, 0.02) > 0.9
    for message, stamp_ns, camera in zip(topics["/tf"], tour.walk.stamps_ns, tour.poses, strict=True):
        body, lens = message.transforms
        assert (body.header.frame_id, body.child_frame_id, lens.child_frame_id) == ("map", "body", "camera_0")
        assert body.header.stamp.sec * 10**9 + body.header.stamp.nanosec == stamp_ns
        first, second = (matrix(each.transform.translation, each.transform.rotation) for each in (body, lens))
        assert np.allclose(first @ second, camera, atol=0.03)


def test_unjoined_sessions_without_stamps_or_cameras(tmp_path):
    path = tmp_path / "map.db"
    for session, stamps in enumerate([[None] * 3, [10**18, 10**18 + 5, 7], [-5, 2**62, None]]):
        with LoopDetector(map=path) as detector:
            odometry = [pose((index, session, 0)) for index in range(3)]
            frames = [random_features(3 * session + index) for index in range(3)]
            feed(detector, frames, odometry=odometry, stamp_ns=stamps)
    topics, times = read_bag(exported(path, tmp_path / "all.mcap"))
    frames = [message.transforms[0].header.frame_id for message in topics["/tf"]]
    assert frames == ["map"] * 3 + ["map_3"] * 3 + ["map_6"] * 3
    assert len(set(times)) == 9 and {10**18, 10**18 + 5} < set(times)
    assert topics["/map_3/points"][0].width == 0 and not topics["/map_3/loops"][0].markers
    topics, _ = read_bag(exported(path, tmp_path / "one.MCAP", "--session", 2).rename(tmp_path / "last.mcap"))
    assert poses_of(topics["/map/path/session_2"][0])[:, :2, 3].tolist() == [[0, 2], [1, 2], [2, 2]]


@pytest.mark.parametrize("name", ["poses.txt", "poses.TUM", "poses"])
def test_tum_trajectories(lap_map, tour, tmp_path, name):
    poses = read_tum_trajectory_file(exported(lap_map, tmp_path / name)).poses_se3
    assert np.allclose(poses, tour.poses[: tour.first_lap], atol=1e-6)


def test_a_metric_graph_is_written_in_se3(lap_map, tour, tmp_path):
    assert exported(lap_map, tmp_path / "graph.g2o").read_text().count("EDGE_SE3:QUAT") == tour.first_lap - 1


def test_an_unknown_suffix_is_refused_with_the_known_ones(lap_map, tmp_path, capsys):
    assert run_cli("map", "export", lap_map, "--out", tmp_path / "map.ply") == 1
    message = capsys.readouterr().err
    assert all(suffix in message for suffix in (".ply", ".txt", ".tum", ".g2o", ".mcap"))
    assert not (tmp_path / "map.ply").exists()


@pytest.fixture(scope="module")
def monocular(tour, tmp_path_factory):
    """A map from images and odometry whose unit shrinks to a third, and the true scale of each keyframe."""
    scales, odometry = np.geomspace(1, 1 / 3, len(tour.poses)), tour.poses.copy()
    odometry[1:, :3, 3] = odometry[0, :3, 3] + np.cumsum(np.diff(tour.poses[:, :3, 3], axis=0) / scales[:-1, None], 0)
    path = tmp_path_factory.mktemp("monocular") / "map.db"
    with LoopDetector(camera=tour.camera, config={"pose": {"monocular": True}}, map=path) as detector:
        loops = feed(detector, tour.features, odometry=odometry)
        return path, scales, loops, detector.optimise(), detector.graph()


def test_monocular_odometry_alone_gives_similarities_and_each_keyframes_scale(monocular, tour):
    _, scales, loops, trajectory, _ = monocular
    similarities = [loop for loop in loops if loop.pose_kind == "similarity"]
    assert len(similarities) > 0.8 * len(loops) > 15
    for loop in similarities:
        assert loop.scale == pytest.approx(scales[loop.query_id] / scales[loop.match_id], rel=0.06)
    ratios = trajectory.scales / scales
    assert ratios[0] == pytest.approx(1) and np.allclose(ratios, np.median(ratios), rtol=0.08)
    assert rmse(trajectory.poses, tour.poses) < rmse(trajectory.odometry, tour.poses) / 10


def test_points_are_triangulated_and_scaled_where_there_is_no_depth(monocular, tour, tmp_path):
    topics, _ = read_bag(exported(monocular[0], tmp_path / "map.mcap"))
    assert share_on_surfaces(topics["/map/points"][0], tour, 0.15) > 0.7


def exponential(twist):
    """g2o's Sim3 of a rotation vector, a translation part and a log of scale."""
    generator = np.zeros((4, 4))
    generator[:3, :3], generator[:3, 3] = skew(twist[:3]) + twist[6] * np.eye(3), twist[3:6]
    return expm(generator)


def test_a_monocular_graph_is_written_in_sim3(monocular, tmp_path):
    path, _, loops, trajectory, graph = monocular
    rows = [line.split() for line in exported(path, tmp_path / "graph.g2o").read_text().splitlines()]
    vertices, edges = (
        np.array([row[1:] for row in rows if row[0] == f"{tag}_SIM3:EXPMAP"], float) for tag in ("VERTEX", "EDGE")
    )
    similarities = [loop for loop in loops if loop.pose_kind == "similarity"]
    assert vertices.shape == (len(trajectory), 12) and len(rows) == len(vertices) + len(edges)
    assert edges.shape == (len(trajectory) - 1 + len(similarities), 2 + 7 + 28)
    poses = [exponential(vertex[1:8]) for vertex in vertices]
    assert np.allclose(poses, list(map(scaled, trajectory.poses, trajectory.scales)))
    loop = similarities[-1]
    (edge,) = edges[(edges[:, :2] == (loop.match_id, loop.query_id)).all(axis=1)]
    assert np.allclose(exponential(edge[2:9]), scaled(loop.pose, loop.scale))
    information = np.zeros((7, 7))
    information[np.triu_indices(7)] = edge[9:]
    information += np.triu(information, 1).T
    # A pose that is off by d, in the match's units, costs in g2o what its own information says.
    d, off = np.array([2, -1, 3, 0.5, -0.2, 0.4]) * 1e-4, 1e-3
    wrong = scaled(loop.pose @ pose(d[:3], np.degrees(d[3:])), loop.scale * np.exp(off))
    log = logm(np.linalg.inv(exponential(edge[2:9])) @ wrong).real
    error = np.array([log[2, 1], log[0, 2], log[1, 0], *log[:3, 3], log[0, 0]])
    sigma = graph.edges[(0, loop.match_id), (0, loop.query_id), "loop"]["scale_sigma"]
    assert error @ information @ error == pytest.approx(d @ loop.information @ d + (off / sigma) ** 2, rel=0.01)
