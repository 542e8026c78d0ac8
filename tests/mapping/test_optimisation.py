"""The optimiser on made-up graphs: against gtsam, against wrong loops, and at size."""

import numpy as np
import pytest

from loopclosure import PoseKind
from loopclosure.camera.pose_algebra import scaled, unscaled
from loopclosure.graph.odometry import motions
from loopclosure.graph.optimisation import linear, optimised
from loopclosure.graph.optimisation.least_squares import Edges
from loopclosure.graph.optimisation.similarities import exponentials
from loopclosure.store import Bridge, Link, Session
from tests.mapping.helpers import LAP, circles, keyframes_along, pose, rmse

UP = (0.0, 0.0, 1.0)
COVARIANCE = np.diag([1e-3] * 3 + [1e-5] * 3)


def loop(true, query, match, error=None, growth=1.0):
    relative = np.linalg.inv(true[match]) @ true[query] @ (np.eye(4) if error is None else error)
    relative[:3, 3] *= growth**match
    kind = PoseKind.METRIC if growth == 1 else PoseKind.SIMILARITY
    return Link(query, match, 1.0, 50, "features", kind, relative, COVARIANCE, growth ** (match - query))


def second_lap(true, stride=4, **options):
    return [loop(true, key + LAP, key, **options) for key in range(0, LAP, stride)]


def noisy_loops(true, seed, **options):
    """Each keyframe finds a neighbour in any earlier lap."""
    rng = np.random.default_rng(seed)
    matches = {key: key % LAP + LAP * rng.integers(key // LAP) + rng.integers(2) for key in range(LAP, len(true))}
    errors = (pose(rng.normal(0, 0.03, 3), rng.normal(0, 0.18, 3)) for _ in matches)
    return [loop(true, *ends, error, **options) for ends, error in zip(matches.items(), errors, strict=True)]


def placements(keyframes, links, **session):
    return optimised(keyframes, links, {0: Session(None, None, **session)}, lambda key: None)


def solved(keyframes, links, **session):
    placed = placements(keyframes, links, **session)
    return np.array([unscaled(placed[keyframe.key].pose)[0] for keyframe in keyframes])


def by_gtsam(keyframes, links, start, scale_sigmas=None, level=False):
    """The least-squares poses. gtsam puts rotation first, and its similarity moves a point to `s * (R @ point + t)`."""
    gtsam = pytest.importorskip("gtsam")  # It has no build for Python 3.10.
    name, size = ("Pose3", 6) if scale_sigmas is None else ("Similarity3", 7)

    def value(matrix):
        rigid, scale = unscaled(matrix)
        return gtsam.Pose3(rigid) if size == 6 else gtsam.Similarity3(rigid[:3, :3], rigid[:3, 3] / scale, scale)

    def add(first, second, matrix, covariance, scale_sigma):
        full = np.diag([0.0] * 6 + [scale_sigma**2])
        full[:6, :6] = np.roll(covariance, 3, (0, 1))
        noise = gtsam.noiseModel.Gaussian.Covariance(full[:size, :size].copy())
        graph.add(getattr(gtsam, f"BetweenFactor{name}")(first, second, value(matrix), noise))

    graph, values, (step_sigma, loop_sigma) = gtsam.NonlinearFactorGraph(), gtsam.Values(), scale_sigmas or (0, 0)
    graph.add(getattr(gtsam, f"PriorFactor{name}")(0, value(np.eye(4)), gtsam.noiseModel.Isotropic.Sigma(size, 1e-6)))
    for step in motions(keyframes):
        add(step.earlier, step.later, step.pose, step.covariance, step_sigma)
    for link in links:
        units = np.repeat([1 / link.scale, 1], 3)
        add(link.match, link.query, scaled(link.pose, link.scale), link.covariance * np.outer(units, units), loop_sigma)
    for keyframe, matrix in zip(keyframes, start, strict=True):
        values.insert(keyframe.key, value(matrix))
        if level:
            up, noise = gtsam.Unit3(UP @ keyframe.odometry.pose[:3, :3]), gtsam.noiseModel.Isotropic.Sigma(2, 1e-6)
            graph.add(gtsam.AttitudeFactorPose3(keyframe.key, gtsam.Unit3(np.array(UP)), noise, up))
    values = gtsam.LevenbergMarquardtOptimizer(graph, values).optimize()
    found = [getattr(values, f"at{name}")(keyframe.key) for keyframe in keyframes]
    return np.array([each.translation() * (1 if size == 6 else each.scale()) for each in found])


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("work", [500, 0], ids=["factorised", "clustered"])
def test_rigid_poses_are_gtsams(seed, work, monkeypatch):
    monkeypatch.setattr(linear, "_WORK_PER_NODE", work)
    true, odometry = circles(5, noise=1, seed=seed)
    keyframes, links = keyframes_along(odometry), noisy_loops(true, seed)
    assert np.abs(solved(keyframes, links)[:, :3, 3] - by_gtsam(keyframes, links, true)).max() < 0.005


def test_similarities_are_gtsams():
    true, odometry = circles(growth=1.005, noise=1)
    keyframes, links = keyframes_along(odometry), noisy_loops(true, 0, growth=1.005)
    reference = by_gtsam(keyframes, links, true, scale_sigmas=(0.01, 0.01))
    assert np.abs(solved(keyframes, links, monocular=True)[:, :3, 3] - reference).max() < 0.02


def test_four_degrees_of_freedom_are_gtsams_with_the_tilt_fixed():
    true, odometry = circles(noise=0.1, heading=0.2)
    keyframes, links = keyframes_along(odometry), second_lap(true, error=pose((0, 0, 0.3)))
    poses = solved(keyframes, links, up=UP)
    assert np.allclose(poses[:, 2, :3], odometry[:, 2, :3], atol=1e-6)
    assert not np.allclose(solved(keyframes, links)[:, 2, :3], odometry[:, 2, :3], atol=1e-3)
    assert np.abs(poses[:, :3, 3] - by_gtsam(keyframes, links, true, level=True)).max() < 0.005


def test_a_tilt_error_in_level_odometry_costs_no_loop():
    true, odometry = circles(heading=0.2)
    odometry[LAP:] = odometry[LAP:] @ pose(degrees=(3, 0, 0))
    assert rmse(solved(keyframes_along(odometry), second_lap(true), up=UP), true) < 0.3


def test_the_derivatives_are_the_numerical_ones():
    rng = np.random.default_rng(0)
    poses, measured = exponentials(rng.normal(0, 0.6, (40, 7))), exponentials(rng.normal(0, 0.6, (20, 7)))
    edges = Edges(np.arange(40).reshape(20, 2), measured, rng.normal(size=(20, 7, 7)))
    residuals, derivatives = edges.linearised(poses)
    for end, axis in np.ndindex(2, 7):
        twists = np.zeros((40, 7))
        twists[end::2, axis] = 1e-7
        slopes = (edges.linearised(poses @ exponentials(twists))[0] - residuals) / 1e-7
        assert np.allclose(slopes, derivatives[:, end, :, axis], atol=1e-3)


@pytest.mark.parametrize("seed", range(5))
def test_false_loops_are_left_out(seed):
    rng, (true, odometry) = np.random.default_rng(seed), circles(3, noise=0.5, seed=seed)
    keyframes, links = keyframes_along(odometry), noisy_loops(true, seed)
    pairs = ((query, (query + rng.integers(5, LAP - 5)) % LAP) for query in rng.integers(LAP, len(true), 20))
    wrong = [links[0]._replace(query=query, match=match) for query, match in pairs]
    clean = solved(keyframes, links)
    assert rmse(clean, true) < rmse(odometry, true) / 3
    assert rmse(solved(keyframes, links + wrong), clean) < 0.02


@pytest.mark.parametrize("count", [1, 12])
@pytest.mark.parametrize("true_loops", [False, True])
def test_the_loops_of_a_twin_place_do_not_move_the_trajectory(count, true_loops):
    true, odometry = circles(heading=0.03 * true_loops)
    keyframes, links = keyframes_along(odometry), second_lap(true)[10:] if true_loops else []
    twins = [loop(true, key, key)._replace(query=key + 25) for key in range(count)]
    assert rmse(solved(keyframes, links + twins), solved(keyframes, links)) < 0.01


def test_odometry_far_worse_than_its_model_is_still_corrected():
    true, odometry = circles(heading=0.6)
    assert rmse(solved(keyframes_along(odometry), second_lap(true)), true) < rmse(odometry, true) / 10


def test_one_loop_corrects_a_long_steady_drift():
    true, odometry = circles(heading=0.5)
    poses = solved(keyframes_along(odometry[: LAP + 1]), [loop(true, LAP, 0)])
    assert rmse(poses, true[: LAP + 1]) < rmse(odometry[: LAP + 1], true[: LAP + 1]) / 10


def test_a_slip_of_the_odometry_costs_no_later_loop():
    true, odometry = circles(heading=0)
    odometry[90:] = odometry[90] @ pose((1.5, 0, 0), (0, 0, 10)) @ np.linalg.inv(odometry[90]) @ odometry[90:]
    assert rmse(solved(keyframes_along(odometry), second_lap(true, stride=1))[100:], true[100:]) < 0.3


def test_many_laps_whose_heading_drifts_by_whole_turns():
    true, odometry = circles(20, heading=0.4, noise=0.3)
    assert rmse(solved(keyframes_along(odometry), noisy_loops(true, 0)), true) < 0.2


def test_drifting_scale_is_corrected():
    true, odometry = circles(growth=1.015)
    keyframes, links = keyframes_along(odometry), second_lap(true, growth=1.015)
    assert rmse(solved(keyframes, links, monocular=True), true) < rmse(odometry, true) / 10
    assert unscaled(placements(keyframes, links, monocular=True)[100].pose)[1] == pytest.approx(1.015**-100, rel=0.1)


def test_loops_join_the_parts_of_a_reset_odometry():
    true, odometry = circles()
    odometry[50:] = np.linalg.inv(odometry[50]) @ odometry[50:]
    keyframes = keyframes_along(odometry, resets=[50])
    assert {placement.origin for placement in placements(keyframes, second_lap(true)).values()} == {0}
    assert rmse(solved(keyframes, second_lap(true)), true) < 1
    assert {placement.origin for placement in placements(keyframes, []).values()} == {0, 50}


def test_a_segment_without_loops_stays_beside_the_keyframe_before_it():
    true, odometry = circles(heading=0.3)
    poses = solved(keyframes_along(odometry, resets=[110, 111], origins=0), second_lap(true)[:12])
    assert np.allclose(np.linalg.inv(poses[109]) @ poses[110:], np.linalg.inv(odometry[109]) @ odometry[110:])


def test_the_result_depends_on_neither_the_frame_nor_earlier_results():
    true, odometry = circles(noise=1)
    far, links = pose((5e5, 5e6, 100), (10, 20, 170)), noisy_loops(true, 0)
    poses = solved(keyframes_along(odometry), links)
    assert rmse(solved(keyframes_along(far @ odometry), links), far @ poses) < 1e-3
    corrected = [each._replace(pose=poses[each.key]) for each in keyframes_along(odometry)]
    assert rmse(solved(corrected, []), odometry) < 1e-9


def test_graphs_with_next_to_nothing_in_them():
    true, odometry = circles()
    assert placements([], []) == {}
    assert np.allclose(solved(keyframes_along(odometry[:1]), []), odometry[:1])
    assert np.allclose(solved(keyframes_along(odometry[:2], resets=[1]), [loop(true, 1, 0)]), true[:2])
    parked = np.tile(np.eye(4), (40, 1, 1))
    assert np.allclose(solved(keyframes_along(parked), [loop(parked, 39, 0)] * 3, up=UP, monocular=True), parked)


def test_a_loop_that_claims_to_be_exact_is_only_very_firm():
    true, odometry = circles()
    links = [link._replace(covariance=np.diag([1e-3, 0, -1e-20, 0, 0, 0])) for link in second_lap(true)]
    assert rmse(solved(keyframes_along(odometry), links), true) < 0.1


@pytest.mark.parametrize("unit", [1e-3, 1e3])
def test_monocular_odometry_of_any_unit_gives_the_same_shape(unit):
    true, odometry = circles(growth=1.01)
    true[:, :3, 3] *= unit
    odometry[:, :3, 3] *= unit
    units = np.repeat([unit, 1], 3)
    links = [link._replace(covariance=COVARIANCE * np.outer(units, units)) for link in second_lap(true, growth=1.01)]
    assert rmse(solved(keyframes_along(odometry), links, monocular=True), true) < rmse(odometry, true) / 5


def test_a_bridge_keeps_a_ring_whole_across_a_jump():
    true, odometry = circles(heading=0.3)
    odometry[30:] = pose((3, 0, 0), (0, 57, 0)) @ odometry[30:]
    keyframes, links = keyframes_along(odometry, resets=[30]), second_lap(true)[:3]
    assert rmse(solved(keyframes, links), true) > 2
    bridge = Bridge(2, np.linalg.inv(true[28]) @ true[30], COVARIANCE)
    keyframes[30] = keyframes[30]._replace(odometry=keyframes[30].odometry._replace(bridge=bridge))
    assert rmse(solved(keyframes, links)[:70], true[:70]) < 0.7
    assert {placement.origin for placement in placements(keyframes, []).values()} == {0}
