"""The keyframe graph, its export and its optimisation."""

import runpy
import sys
from itertools import pairwise
from pathlib import Path

import networkx as nx
import numpy as np
import pytest
from evo.tools.file_interface import read_tum_trajectory_file

from loopclosure import LoopClosureError, LoopDetector
from loopclosure.graph.export import write_g2o, write_tum
from tests.mapping.helpers import feed, metres_and_degrees, pose, random_features, rmse


@pytest.fixture
def closed(tour):
    detector = LoopDetector(camera=tour.camera)
    covisible = [[index - 1, index - 3] for index in range(len(tour.poses))]
    loops = feed(detector, tour.with_depth, odometry=tour.odometry, stamp_ns=tour.walk.stamps_ns, covisible=covisible)
    return detector, loops


def edges(graph, kind):
    return {(older[1], newer[1]): data for older, newer, key, data in graph.edges(keys=True, data=True) if key == kind}


def test_the_three_kinds_of_edge(tour, closed):
    detector, loops = closed
    detector.remove(40)
    graph, ids = detector.graph(), [id for id in range(len(tour.poses)) if id != 40]
    assert list(graph) == [(0, id) for id in ids]
    assert list(edges(graph, "sequence")) == list(pairwise(ids))
    assert np.allclose(edges(graph, "sequence")[39, 41]["pose"], np.linalg.inv(tour.odometry[39]) @ tour.odometry[41])
    assert set(edges(graph, "covisible")) == {(a, b) for a in ids for b in ids if b - a in (1, 3)}
    assert set(edges(graph, "loop")) == {(loop.match_id, loop.query_id) for loop in loops}
    assert np.allclose(
        edges(graph, "loop")[loops[-1].match_id, loops[-1].query_id]["information"], loops[-1].information
    )


def test_gtsam_reads_the_g2o_file(closed, tmp_path):
    gtsam = pytest.importorskip("gtsam")  # It has no build for Python 3.10.
    detector, loops = closed
    vertex = write_g2o(detector.graph(), tmp_path / "graph.g2o")
    factors, values = gtsam.readG2o(str(tmp_path / "graph.g2o"), True)
    assert factors.size() == len(detector) - 1 + sum(loop.pose_kind == "metric" for loop in loops)
    assert np.allclose(values.atPose3(vertex[0, 50]).matrix(), detector.trajectory().poses[50], atol=1e-6)
    loop = loops[-1]
    (factor,) = (
        each for each in map(factors.at, range(factors.size())) if each.keys() == [loop.match_id, loop.query_id]
    )
    assert np.allclose(factor.measured().matrix(), loop.pose, atol=1e-6)
    # gtsam puts rotation first, and takes g2o's half angles as they stand.
    information = np.roll(factor.noiseModel().information(), (3, 3), (0, 1))
    assert np.allclose(information, loop.information * np.outer(*[[1, 1, 1, 2, 2, 2]] * 2), rtol=1e-5, atol=1e-2)


def test_optimising_corrects_the_trajectory_and_evo_reads_it(tour, closed, tmp_path):
    detector, _ = closed
    trajectory = detector.optimise()
    assert rmse(trajectory.poses, tour.poses) < rmse(trajectory.odometry, tour.poses) / 3
    assert np.allclose(detector.correction @ tour.odometry[-1], trajectory.poses[-1])
    write_tum(trajectory.stamps_ns, trajectory.poses, tmp_path / "trajectory.txt")
    assert np.allclose(read_tum_trajectory_file(tmp_path / "trajectory.txt").poses_se3, trajectory.poses, atol=1e-6)
    assert (tmp_path / "trajectory.txt").read_text().splitlines()[1].startswith("1700000000.123456789 ")


def test_a_callers_own_poses_are_kept_and_later_keyframes_follow(tour, tmp_path):
    moved = pose((100, 0, 0), (0, 0, 90)) @ tour.poses
    with LoopDetector(camera=tour.camera, map=tmp_path / "map.db") as detector:
        feed(detector, tour.with_depth, odometry=tour.odometry)
        with pytest.raises(LoopClosureError, match="no keyframe with id 999"):
            detector.set_poses({0: np.eye(4), 999: np.eye(4)})
        detector.set_poses(dict(enumerate(moved[:-2])))
        assert metres_and_degrees(detector.add(random_features(0), odometry=tour.odometry[-1]).pose, moved[-1])[0] < 0.1
    with LoopDetector(map=tmp_path / "map.db", read_only=True) as detector:
        assert np.allclose(detector.trajectory(session=0).poses[:-3], moved[:-2])


def test_the_example_corrects_its_odometry(monkeypatch, capsys, tmp_path):
    monkeypatch.setattr(sys, "argv", ["rgbd_slam.py", "--out", str(tmp_path / "trajectory.txt")])
    runpy.run_path(str(Path(__file__).parents[2] / "examples" / "rgbd_slam.py"), run_name="__main__")
    odometry, corrected = (float(line.split()[1]) for line in capsys.readouterr().out.splitlines()[-2:])
    assert corrected < 0.7 * odometry
    assert read_tum_trajectory_file(tmp_path / "trajectory.txt").num_poses > 100


@pytest.mark.parametrize("fault", ["jump", "stall"])
def test_the_images_carry_the_graph_across_a_break_in_the_odometry(tour, tmp_path, fault):
    true, odometry = tour.poses[:50], tour.poses[:50].copy()
    if fault == "jump":
        odometry[30:] = pose((4, 0, 0), (0, 0, 60)) @ true[30:]
    else:
        odometry[30:34], odometry[34:] = true[29], true[29] @ np.linalg.inv(true[33]) @ true[34:]
    with LoopDetector(camera=tour.camera, map=tmp_path / "map.db") as detector:
        assert not feed(detector, tour.with_depth[:50], odometry=odometry)
        assert rmse(detector.optimise().poses, true) < 0.1 < rmse(odometry, true)
        measured = [ends for ends, edge in edges(detector.graph(), "sequence").items() if edge["pose"] is not None]
    assert nx.is_connected(nx.Graph(measured))
