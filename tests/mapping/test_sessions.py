"""Reopening a map: sessions, relocalisation, playback, the cap and old files."""

import json
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest

from loopclosure import LoopClosureError, LoopDetector, Reason, Vocabulary, synthetic
from loopclosure.merging import merge_maps
from loopclosure.store import MapStore
from tests.mapping.helpers import between, feed, metres_and_degrees, outcome, pose, random_features, rmse

FIXTURES = Path(__file__).parent / "fixtures"


def test_a_new_session_closes_loops_with_the_old_one_and_joins_its_frame(tour, lap_map):
    start = tour.first_lap
    odometry = np.linalg.inv(tour.odometry[start]) @ tour.odometry[start:]
    with LoopDetector(camera=tour.camera, map=lap_map) as detector:
        assert (detector.session, len(detector)) == (1, start)
        loops = feed(detector, tour.with_depth[start:], odometry=odometry)
    assert len(loops) >= 20 and {loop.match_session for loop in loops} == {0}
    with LoopDetector(map=lap_map, read_only=True) as detector:
        assert (detector.session, len(detector)) == (2, len(tour.poses))
        assert rmse(detector.trajectory(1).poses, tour.poses[start:]) < 0.1


def test_a_session_that_adds_nothing_changes_nothing(lap_map):
    before = Path(lap_map).read_bytes()
    LoopDetector(map=lap_map).close()
    assert Path(lap_map).read_bytes() == before


@pytest.mark.parametrize("stamps", [(None, 5), (5, None), (None, None)])
def test_a_recording_is_known_with_or_without_its_stamps(tmp_path, stamps):
    for name, stamp_ns in zip("ab", stamps, strict=True):
        with LoopDetector(map=tmp_path / name) as detector:
            detector.add(random_features(0), stamp_ns=stamp_ns)
    with LoopDetector(map=tmp_path / "a", recording="b") as detector, pytest.raises(LoopClosureError, match="already"):
        detector.add(random_features(0), stamp_ns=stamps[1])
    with pytest.raises(LoopClosureError, match="same recording"):
        merge_maps([tmp_path / "a", tmp_path / "b"], tmp_path / "merged")


def test_a_keyframe_may_be_named_as_the_graph_names_it(tour, lap_map):
    with LoopDetector(map=lap_map) as detector:
        node = list(detector.graph())[7]
        assert np.array_equal(detector.features(node).points, tour.features[7].points)
        detector.remove(node)
        assert node not in detector.graph() and len(detector) == tour.first_lap - 1


def test_a_recording_that_the_map_holds_is_refused(tour, lap_map):
    stamps, before = tour.walk.stamps_ns, Path(lap_map).read_bytes()
    with LoopDetector(map=lap_map, recording="a copy") as detector, pytest.raises(LoopClosureError, match="first lap"):
        detector.add(tour.features[9], stamp_ns=stamps[9])
    assert Path(lap_map).read_bytes() == before
    with LoopDetector(map=lap_map, recording="the rest") as detector:
        detector.add(tour.features[-1], stamp_ns=stamps[9])
        detector.add(tour.features[9], stamp_ns=stamps[-1])


def test_another_vocabulary_is_an_error_naming_both(lap_map):
    other = Vocabulary.load(FIXTURES / "format1.lcvoc")
    with pytest.raises(LoopClosureError, match=rf"lap.db.*{Vocabulary.default().fingerprint[:8]}.*format1.lcvoc"):
        LoopDetector(other, map=lap_map)
    LoopDetector(map=lap_map).close()


def test_relocalised_poses_are_within_five_centimetres_and_the_file_is_untouched(tour, lap_map):
    before, errors = Path(lap_map).read_bytes(), []
    mount = pose((0.2, 0, 0.5), (-90, 0, 0))
    with LoopDetector(camera=tour.camera.replace(body_T_camera=mount), map=lap_map, read_only=True) as detector:
        for features, true in zip(tour.features[-20:], tour.poses[-20:], strict=True):
            if (result := detector.query(features, odometry=pose((1, 2, 3)))).pose is not None:
                errors.append(metres_and_degrees(result.pose, true)[0])
                assert np.allclose(result.body_pose @ mount, result.pose)
                assert np.allclose(result.correction @ pose((1, 2, 3)), result.body_pose)
        changes = (lambda: detector.add(features)), (lambda: detector.remove(0, 0)), detector.optimise
        for change in changes:
            with pytest.raises(LoopClosureError, match="read-only"):
                change()
    assert len(errors) >= 18 and max(errors) < 0.05
    assert Path(lap_map).read_bytes() == before


def test_an_image_relocalises_in_a_monocular_map(tour):
    units = np.ones((4, 4))
    units[:3, 3] = 0.1
    detector = LoopDetector(camera=tour.camera, config={"pose": {"monocular": True}})
    feed(detector, tour.features[:30], points3d=[0.1 * each for each in tour.points], odometry=tour.poses * units)
    result = detector.query(tour.features[-5])
    assert result.loops[0].pose_kind in ("direction", "rotation", None)
    assert metres_and_degrees(result.pose, tour.poses[-5] * units)[0] < 0.005


def test_identical_aisles_are_ambiguous_until_a_prior_tells_them_apart():
    walk = synthetic.warehouse(identical=True, step=0.6)
    detector = LoopDetector(camera=walk.camera)
    for index in range(len(walk) * 3 // 4):
        view = walk.frame(index)
        detector.add(view.image, depth=view.depth, odometry=walk.poses[index])
    for aisle, along in ((0, 1.3), (2, 2.2), (2, 3.4), (0, 4.0)):
        true = synthetic.aisle_pose(aisle, along)
        cold = detector.query(image := walk.render(true).image)
        assert (cold.reason, cold.loops, cold.pose) == (Reason.AMBIGUOUS, (), None)
        assert metres_and_degrees(detector.query(image, near=true[:3, 3] + 0.5, radius=2.5).pose, true)[0] < 0.05
    assert detector.query(image, near=(500, 0, 0)).reason is Reason.NO_CANDIDATE


@pytest.mark.parametrize(
    "prior", [{"near": (1, 2)}, {"near": "here"}, {"near": (0, 0, 0), "radius": 0}, {"near": (0, 0, 0)}]
)
def test_a_prior_that_cannot_be_used(prior):
    detector = LoopDetector()
    detector.add(random_features(0))
    with pytest.raises(LoopClosureError, match=r"near|radius"):
        detector.query(random_features(0), **prior)


def test_playing_a_map_back_gives_the_same_results(tour, tmp_path):
    with LoopDetector(camera=tour.camera, map=tmp_path / "map.db") as detector:
        first = [
            outcome(detector.add(frame, 3 * n, n, odometry=odometry, odometry_reset=n == 30, covisible=[3 * n - 240]))
            for n, (frame, odometry) in enumerate(zip(tour.with_depth, tour.odometry, strict=True))
        ]
    with MapStore(tmp_path / "map.db", read_only=True) as store:
        again = LoopDetector(store.vocabulary(), camera=store.rig())
        for expected, (_, id, stamp_ns, frame, odometry, reset, covisible, _) in zip(
            first, store.playback(), strict=True
        ):
            result = again.add(frame, id, stamp_ns, odometry=odometry, odometry_reset=reset, covisible=covisible)
            assert outcome(result) == expected


def test_the_cap_drops_redundant_keyframes_and_keeps_places_and_constraints(tour):
    detector = LoopDetector(camera=tour.camera, config={"map": {"max_keyframes": 60}})
    for n, (frame, odometry) in enumerate(zip(tour.with_depth, tour.odometry, strict=True)):
        for _ in range(40 if n == 35 else 1):  # The robot waits.
            detector.add(frame, id=None, stamp_ns=n, odometry=odometry)
            assert len(detector) <= 60
    graph = detector.graph()
    kept = dict(graph.nodes(data="stamp_ns"))
    assert len(kept) == len(detector) == 60
    assert list(kept.values()).count(35) <= 4
    assert np.mean([bool(detector.query(features).loops) for features in tour.features[::3]]) >= 0.9
    constraints = [(a, b, relative) for a, b, key, relative in graph.edges(keys=True, data="pose") if key == "loop"]
    errors = [
        metres_and_degrees(relative, np.linalg.inv(tour.poses[kept[a]]) @ tour.poses[kept[b]])[0]
        for a, b, relative in constraints
        if relative is not None
    ]
    assert len(errors) >= 10 and np.median(errors) < 0.03


def test_the_cap_spares_the_keyframes_of_the_loops_being_reported():
    detector = LoopDetector(config={"map": {"max_keyframes": 8}})
    feed(detector, [random_features(seed) for seed in range(8)])
    with detector._store.writing():
        detector._store.set_redundancy(0, 1.0)
    (loop,) = detector.add(random_features(0)).loops
    assert (loop.match_id, len(detector), len(detector.features(loop.match_id))) == (0, 8, 200)


def test_a_dropped_keyframes_loop_moves_to_its_neighbour(tour):
    from loopclosure.graph.thinning import thin

    for end in ("query_id", "match_id"):
        detector = LoopDetector(camera=tour.camera)
        loops = feed(detector, tour.with_depth, odometry=tour.poses)
        loop, store = loops[-10], detector._store
        with store.writing():
            store._db.run("DELETE FROM loops WHERE query != ?", (loop.query_id,))
            store.set_redundancy(getattr(loop, end), 2.0)
            thin(store, 1, 4, store.keyframe(0, len(tour.poses) - 1))
        (link,) = store.links()
        assert abs(link.query - loop.query_id) + abs(link.match - loop.match_id) == 1
        assert metres_and_degrees(link.pose, np.linalg.inv(tour.poses[link.match]) @ tour.poses[link.query])[0] == (
            pytest.approx(metres_and_degrees(loop.pose, between(tour.poses, loop))[0], abs=0.005)
        )
        assert np.trace(link.covariance) > np.trace(np.linalg.inv(loop.information))


@pytest.mark.parametrize("read_only", [True, False])
def test_records_of_another_release_are_rebuilt(tour, lap_map, read_only):
    with closing(sqlite3.connect(lap_map)) as connection, connection:
        connection.execute("UPDATE meta SET value = -1 WHERE name = 'record_version'")
        connection.execute("UPDATE records SET (checksum, data) = (SELECT checksum, data FROM shots WHERE key = 0)")
    before = Path(lap_map).read_bytes()
    for _ in range(2):
        with LoopDetector(map=lap_map, read_only=read_only) as detector:
            assert detector.query(tour.features[33]).loops[0].match_id == 33
    assert (Path(lap_map).read_bytes() == before) == read_only


@pytest.mark.parametrize("read_only", [True, False])
def test_the_first_format_still_opens(tmp_path, read_only):
    """These files were written by the first release. They must never be written again."""
    expected = json.loads((FIXTURES / "format1.json").read_text())
    path, vocabulary = shutil.copy(FIXTURES / "format1.db", tmp_path), Vocabulary.load(FIXTURES / "format1.lcvoc")
    with MapStore(path, read_only=True) as store:
        rig = store.rig()
    with LoopDetector(vocabulary, camera=rig, map=path, read_only=read_only) as detector:
        graph, features = detector.graph(), detector.features(expected["id"], session=0)
        assert [list(node) for node in graph] == expected["keyframes"]
        assert sum(key == "loop" for *_, key in graph.edges) == expected["loops"]
        assert vocabulary.words(features.descriptors)[:20].tolist() == expected["words"]
        result = detector.query(features)
        assert result.place.name == expected["name"]
        assert metres_and_degrees(result.pose, np.array(expected["pose"]))[0] < 0.01
        if not read_only:
            detector.remove(expected["id"], session=0)
            detector.add(features)
