"""`loopclosure map`."""

from pathlib import Path

import numpy as np
import pytest

from loopclosure import LoopClosureError, LoopDetector, Vocabulary
from loopclosure.merging import merge_maps
from loopclosure.store import MapStore
from tests.mapping.helpers import feed, metres_and_degrees, random_features, rmse
from tests.support import run_cli

SMALL_VOCABULARY = Path(__file__).parent / "fixtures" / "format1.lcvoc"


@pytest.fixture
def second_map(tour, tmp_path):
    """The rest of the tour, in a frame of its own."""
    start = tour.first_lap
    with LoopDetector(camera=tour.camera, map=tmp_path / "second.db") as detector:
        feed(detector, tour.with_depth[start:], odometry=np.linalg.inv(tour.odometry[start]) @ tour.odometry[start:])
        detector.name_place("kitchen", [0, 1])
    return tmp_path / "second.db"


def links(path):
    with MapStore(path, read_only=True) as store:
        return [(link.query, link.match, link.score) for link in store.links()]


def test_info(lap_map, tour, capsys):
    assert run_cli("map", "info", lap_map) == 0
    printed = capsys.readouterr().out
    assert f"session 0:  {tour.first_lap} keyframes, pinhole, first lap" in printed
    assert Vocabulary.default().fingerprint in printed


def test_merge_finds_the_loops_between_maps_and_joins_their_frames(lap_map, second_map, tour, tmp_path, capsys):
    before = Path(lap_map).read_bytes(), second_map.read_bytes()
    assert run_cli("map", "merge", lap_map, second_map, "--out", tmp_path / "both.db", "--workers", 1) == 0
    assert int(capsys.readouterr().out.split()[0]) >= 20
    assert (Path(lap_map).read_bytes(), second_map.read_bytes()) == before
    assert sorted(path.name for path in tmp_path.iterdir()) == ["both.db", "lap.db", "second.db"]
    with LoopDetector(camera=tour.camera, map=tmp_path / "both.db") as detector:
        assert (len(detector), detector.session) == (len(tour.poses), 2)
        assert rmse(detector.trajectory(1).poses, tour.poses[tour.first_lap :]) < 0.1
        assert metres_and_degrees(detector.query(tour.features[-3]).pose, tour.poses[-3])[0] < 0.05
        (kitchen,) = (members for place, members in detector.places().items() if place.name == "kitchen")
        assert {(1, 0), (1, 1)} <= set(kitchen)
    merge_maps([lap_map, second_map], tmp_path / "again.db", workers=3)
    assert links(tmp_path / "again.db") == links(tmp_path / "both.db")


@pytest.mark.slow
def test_merge_on_a_cluster_gives_the_same_loops(lap_map, second_map, tmp_path):
    from distributed import LocalCluster

    merge_maps([lap_map, second_map], tmp_path / "local.db")
    with LocalCluster(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None) as cluster:
        arguments = "--out", tmp_path / "cluster.db", "--scheduler", cluster.scheduler_address
        assert run_cli("map", "merge", lap_map, second_map, *arguments) == 0
    assert links(tmp_path / "cluster.db") == links(tmp_path / "local.db") != []


def test_maps_without_a_common_place_keep_their_own_frames(lap_map, tmp_path, capsys):
    with LoopDetector(map=tmp_path / "far.db") as detector:
        feed(detector, [random_features(seed) for seed in range(3)], odometry=[np.eye(4)] * 3)
    LoopDetector(map=tmp_path / "empty.db").close()
    assert merge_maps([tmp_path / "empty.db", lap_map, tmp_path / "far.db"], tmp_path / "all.db").loops == 0
    assert run_cli("map", "info", tmp_path / "all.db") == 0
    assert "2 frames that no loop joins" in capsys.readouterr().out


def test_reindex_moves_a_map_to_a_new_vocabulary(lap_map, tour, tmp_path):
    assert run_cli("map", "reindex", lap_map, "--vocabulary", SMALL_VOCABULARY, "--out", tmp_path / "new.db") == 0
    with LoopDetector(SMALL_VOCABULARY, camera=tour.camera, map=tmp_path / "new.db") as detector:
        assert len(detector) == tour.first_lap
        assert metres_and_degrees(detector.query(tour.features[-5]).pose, tour.poses[-5])[0] < 0.05


def test_a_named_place_is_returned_on_relocalising(lap_map, tour, capsys):
    def name_at(index):
        with LoopDetector(map=lap_map, read_only=True) as detector:
            place = detector.query(tour.features[index]).place
            return place and place.name

    assert run_cli("map", "label", lap_map, "[b]aisle 7", "--keyframes", 10, 25) == 0
    assert (name_at(-3), name_at(40)) == ("[b]aisle 7", None)
    assert run_cli("map", "label", lap_map) == 0
    assert "place 10: [b]aisle 7; 16 keyframes" in capsys.readouterr().out
    assert run_cli("map", "label", lap_map, "dock", "--place", 10) == 0
    assert name_at(-3) == "dock"
    assert run_cli("map", "label", lap_map, "--clear", "--place", 10) == 0
    assert name_at(-3) is None


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("info missing.db", "does not exist"),
        ("info float.lcvoc", "not a map"),
        ("merge lap.db --out new.db", "two maps"),
        ("merge lap.db lap.db --out new.db", "same recording"),
        ("merge lap.db small.db --out new.db", "another vocabulary"),
        ("reindex lap.db --out small.db", "already exists"),
        ("reindex lap.db --out new.db --vocabulary float.lcvoc", "descriptors"),
        ("label missing.db dock --place 0", "does not exist"),
        ("label lap.db dock", "--place"),
        ("label lap.db dock --place 9999", "no place 9999"),
        ("label lap.db dock --keyframes 500 600", "no keyframe"),
        ("export small.db --out poses.txt", "no poses"),
        ("export lap.db --out small.db", "already exists"),
    ],
)
def test_mistakes_get_one_line_and_change_nothing(lap_map, tmp_path, monkeypatch, capsys, command, cause):
    monkeypatch.chdir(tmp_path)
    LoopDetector(SMALL_VOCABULARY, map="small.db").close()
    Vocabulary.train(np.random.default_rng(0).random((50, 8), np.float32), 2, 1).save("float.lcvoc")
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    assert run_cli("map", *command.split()) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert cause in line
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_merging_needs_paths(lap_map, second_map, tmp_path):
    for paths, out in (([lap_map, None], tmp_path / "new.db"), ([lap_map, second_map], None)):
        with pytest.raises(LoopClosureError, match="path of a file"):
            merge_maps(paths, out)
