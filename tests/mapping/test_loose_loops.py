"""Loops without a pose, as an uncalibrated camera or a change of light gives them."""

import numpy as np
import pytest

from loopclosure import Features, LoopDetector
from loopclosure.camera.pose_algebra import unscaled
from loopclosure.graph.optimisation import optimised
from loopclosure.graph.optimisation.reach import reach_of
from loopclosure.store import Link, Session
from tests.mapping.helpers import LAP, circles, feed, keyframes_along, pose, random_features, rmse

PER_STEP, STEPS_IN_VIEW = 50, 4


def view_at(key):
    """The circle is lined with features, and each step brings a quarter of a new view."""
    parts = [random_features((key + ahead) % LAP, PER_STEP) for ahead in range(STEPS_IN_VIEW)]
    points, descriptors = (
        np.concatenate([getattr(part, name) for part in parts]) for name in ("points", "descriptors")
    )
    return Features(points, descriptors, (640, 480))


def by_night(key):
    return view_at(key) if key < LAP else random_features(1000 + key)


def revisit(keys=range(LAP), offset=LAP):
    return [Link(key + offset, key, 1.0, 0, "structure") for key in keys]


def solved(keyframes, links, features_of=view_at, **session):
    placed = optimised(keyframes, links, {0: Session(None, None, **session)}, features_of)
    return np.array([unscaled(each.pose)[0] for each in placed.values()]), {each.origin for each in placed.values()}


def in_another_lane(poses, metres):
    shifts = np.clip((np.arange(len(poses)) - LAP + 10) / 10, 0, 1) * metres
    return poses @ np.array([pose((0, shift, 0)) for shift in shifts])


def test_the_reach_grows_with_the_distance_and_with_a_change_of_light():
    true = circles()[0]
    keyframes = keyframes_along(true)
    reaches = [reach_of(Link(LAP + 20 + away, 20, 1.0, 0, "features"), keyframes, 20, view_at) for away in (0, 1, 3)]
    assert reaches == sorted(set(reaches))
    assert all(2.1 * away < reach < 2.1 * 3 * max(away, 1) for away, reach in zip((0, 1, 3), reaches, strict=True))
    assert reach_of(Link(LAP + 20, 20, 1.0, 0, "structure"), keyframes, 20, by_night) == reaches[-1]


@pytest.mark.parametrize("features_of", [lambda key: None, lambda key: view_at(0)], ids=["removed", "never left"])
def test_a_loop_whose_reach_is_unknown_does_nothing(features_of):
    odometry = circles(heading=0.5)[1]
    assert rmse(solved(keyframes_along(odometry), revisit(), features_of)[0], odometry) < 1e-9


@pytest.mark.parametrize(
    ("features_of", "drift"),
    [(view_at, {"heading": 0.3}), (view_at, {"heading": 0.8}), (by_night, {"growth": 1.02})],
)
def test_they_pull_a_drifting_trajectory_together(features_of, drift):
    true, odometry = circles(**drift)
    poses = solved(keyframes_along(odometry), revisit(), features_of, monocular="growth" in drift)[0]
    assert rmse(poses, true) < rmse(odometry, true) / 2


@pytest.mark.parametrize("features_of", [view_at, by_night])
@pytest.mark.parametrize("lane", [0, 1.5, 3, 4.5])
def test_they_leave_a_good_trajectory_alone(features_of, lane):
    true = in_another_lane(circles()[0], lane)
    assert rmse(solved(keyframes_along(true), revisit(), features_of)[0], true) < 1e-9


@pytest.mark.parametrize("seed", range(8))
def test_they_never_make_a_drifting_trajectory_worse(seed):
    rng = np.random.default_rng(seed)
    lane, heading = rng.uniform(-3, 3), rng.choice([-1, 1]) * 10 ** rng.uniform(-1.3, 0)
    true, odometry = (in_another_lane(each, lane) for each in circles(heading=heading, noise=0.5, seed=seed))
    assert rmse(solved(keyframes_along(odometry), revisit())[0], true) <= rmse(odometry, true) + 1e-9


def test_a_false_revisit_is_left_out():
    odometry = circles(heading=0.3)[1]
    keyframes, links = keyframes_along(odometry), revisit(range(40, LAP))
    clean = solved(keyframes, links)[0]
    poses = solved(keyframes, links + revisit(range(10), 20), lambda key: view_at(key - 20 * (20 <= key < 30)))[0]
    assert rmse(clean, odometry) > 1 and rmse(poses, clean) < 0.01


@pytest.mark.parametrize("scale", [1.0, 3.0])
def test_a_long_revisit_joins_two_frames_and_a_short_one_does_not(scale):
    true = circles()[0]
    odometry = true.copy()
    odometry[LAP:] = pose((5, 6, 7), (40, 50, 60)) @ true[LAP:]
    odometry[LAP:, :3, 3] *= scale
    keyframes = keyframes_along(odometry, resets=[LAP])
    poses, origins = solved(keyframes, revisit(), monocular=scale != 1)
    assert origins == {0} and np.allclose(poses, true, atol=1e-3)
    poses, origins = solved(keyframes, revisit(range(6)), monocular=scale != 1)
    assert origins == {0, LAP} and np.allclose(poses, odometry)


@pytest.mark.parametrize("drift", [0, 10])
def test_an_uncalibrated_map_is_corrected_when_it_closes(tour, tmp_path, drift):
    odometry = tour.walk.odometry(drift)
    with LoopDetector(map=tmp_path / "map.db") as detector:
        loops = feed(detector, tour.features, odometry=odometry)
    assert len(loops) > 15 and all(loop.pose is None for loop in loops)
    with LoopDetector(map=tmp_path / "map.db") as detector:
        closed = detector.trajectory(session=0).poses
        detector.optimise()
        assert np.allclose(detector.trajectory(session=0).poses, closed)
    assert rmse(closed, tour.poses) < 0.7 * rmse(odometry, tour.poses) + 1e-6
