"""The solver on made-up rays, against OpenCV, SciPy and the known truth."""

import cv2
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.optimize import least_squares

from loopclosure.config.mapping import PoseConfig
from loopclosure.verification.pose import estimate_pose
from loopclosure.verification.pose.fitting import Problem
from tests.mapping.helpers import error_vector, metres_and_degrees, pose

NOISE = 1e-3
MOVED = pose((0.6, -0.1, 0.4), (3, -12, 8))


def cloud(rng, count=150, width=3.0, depth=(3, 7)):
    return rng.uniform((-width, -0.7 * width, depth[0]), (width, 0.7 * width, depth[1]), (count, 3))


def rays(rng, points, ranged, noise=0.35 * NOISE):
    distances = np.linalg.norm(points, axis=1)
    bearings = points / distances[:, None] + rng.normal(0, noise, points.shape)
    nearness = (1 + rng.normal(0, 10 * noise, len(points))) / distances
    bearings /= np.linalg.norm(bearings, axis=1)[:, None]
    return np.column_stack([bearings, np.full(len(points), NOISE), ranged * nearness, ranged * distances / 0.01])


def pair(rng, points, true, ranged=(True, True), scale=1.0):
    seen = (points - true[:3, 3]) @ true[:3, :3] / scale
    return rays(rng, seen, ranged[0]), rays(rng, points, ranged[1])


def solve(query, match, **config):
    return estimate_pose(query, match, (1e-3, 1e-3), PoseConfig(**config))


@pytest.mark.parametrize("ranged", [(True, True), (True, False), (False, True)])
def test_distances_on_either_side_give_a_metric_pose(ranged):
    rng = np.random.default_rng(0)
    estimate = solve(*pair(rng, cloud(rng), MOVED, ranged))
    assert estimate.kind == "metric"
    assert np.less(metres_and_degrees(estimate.pose, MOVED), (0.005, 0.1)).all()


def test_agrees_with_opencv_pnp():
    rng = np.random.default_rng(1)
    points = cloud(rng)
    query, match = pair(rng, points, MOVED, (False, True))
    match[:, :3], match[:, 4] = points / np.linalg.norm(points, axis=1)[:, None], 1 / np.linalg.norm(points, axis=1)
    match[:, 3], match[:, 5] = 1e-7, 1e7
    _, turn, shift = cv2.solvePnP(points, query[:, :2] / query[:, 2:3], np.eye(3), None)
    metres, degrees = metres_and_degrees(
        solve(query, match).pose, np.linalg.inv(pose(shift.ravel(), np.degrees(turn.ravel())))
    )
    assert metres < 1e-3 and degrees < 0.01


def test_reaches_the_minimum_of_a_full_bundle_adjustment():
    rng = np.random.default_rng(2)
    points = cloud(rng, 20)
    query, match = pair(rng, points, MOVED)

    def errors(values):
        moved, structure = MOVED @ pose(values[:3], np.degrees(values[3:6])), values[6:].reshape(-1, 3)
        parts = []
        for measured, local in ((match, structure), (query, (structure - moved[:3, 3]) @ moved[:3, :3])):
            nearness = 1 / np.linalg.norm(local, axis=1)
            parts += [(local * nearness[:, None] - measured[:, :3]).ravel() / NOISE]
            parts += [(nearness - measured[:, 4]) * measured[:, 5]]
        return np.concatenate(parts)

    best = least_squares(errors, np.concatenate([np.zeros(6), points.ravel()]), method="lm").x
    reference = MOVED @ pose(best[:3], np.degrees(best[3:6]))
    fit = Problem(query, match).fit(np.eye(4), 30)
    assert np.linalg.norm(error_vector(fit.pose, reference)) < 0.25 * np.linalg.norm(best[:6])


@pytest.mark.parametrize("ranged", [(True, True), (False, True), (False, False)])
def test_information_matches_the_scatter(ranged):
    rng, squared = np.random.default_rng(3), []
    for _ in range(40):
        estimate = solve(*pair(rng, cloud(rng), MOVED, ranged))
        true = MOVED.copy()
        true[:3, 3] /= 1 if any(ranged) else np.linalg.norm(true[:3, 3])
        error = error_vector(estimate.pose, true)
        squared.append(error @ estimate.information @ error / np.linalg.matrix_rank(estimate.information))
    assert 1 / 3 < np.mean(squared) < 3


@pytest.mark.parametrize(("scale", "monocular"), [(1.0, True), (0.02, True), (1.4, False), (30.0, True)])
def test_another_scale_gives_a_similarity(scale, monocular):
    rng = np.random.default_rng(4)
    estimate = solve(*pair(rng, cloud(rng), MOVED, scale=scale), monocular=monocular)
    assert estimate.kind == "similarity"
    assert estimate.scale == pytest.approx(scale, rel=0.005)
    assert metres_and_degrees(estimate.pose, MOVED)[0] < 0.01


def test_bearings_alone_give_a_unit_direction_and_no_information_on_its_length():
    rng = np.random.default_rng(5)
    estimate = solve(*pair(rng, cloud(rng), MOVED, (False, False)))
    direction = estimate.pose[:3, 3]
    assert estimate.kind == "direction"
    assert direction @ MOVED[:3, 3] / np.linalg.norm(MOVED[:3, 3]) == pytest.approx(1, abs=1e-4)
    assert np.linalg.matrix_rank(estimate.information) == 5
    assert np.allclose(estimate.information @ [*direction @ estimate.pose[:3, :3], 0, 0, 0], 0, atol=1e-3)


@pytest.mark.parametrize("degrees", [(0, 0, 0), (4, 15, 0), (0, 0, 170)])
def test_without_parallax_there_is_only_a_rotation(degrees):
    rng, turned = np.random.default_rng(6), pose(degrees=degrees)
    estimate = solve(*pair(rng, cloud(rng), turned, (False, False)))
    assert estimate.kind == "rotation"
    assert metres_and_degrees(estimate.pose, turned)[0] == 0
    assert metres_and_degrees(estimate.pose, turned)[1] < 0.3
    assert not estimate.information[:3].any()


@pytest.mark.parametrize("ranged", [True, False])
def test_rays_all_round_the_camera(ranged):
    rng, true = np.random.default_rng(7), pose((0.5, 0.1, -0.6), (5, 160, 0))
    points = rng.normal(size=(150, 3))
    points *= (rng.uniform(3, 6, 150) / np.linalg.norm(points, axis=1))[:, None]
    estimate = solve(*pair(rng, points, true, (ranged, ranged)))
    assert estimate.kind == ("metric" if ranged else "direction")
    assert metres_and_degrees(estimate.pose, true)[1] < 0.1


def test_wrong_matches_are_left_out():
    rng = np.random.default_rng(8)
    query, match = pair(rng, cloud(rng), MOVED)
    query[:45] = np.roll(query[:45], 1, axis=0)
    estimate = solve(query, match)
    assert metres_and_degrees(estimate.pose, MOVED)[0] < 0.01
    assert estimate.inliers.tolist() == [False] * 45 + [True] * 105


def test_unrelated_rays_give_no_pose():
    rng = np.random.default_rng(9)
    for ranged in (True, False):
        assert solve(rays(rng, cloud(rng), ranged), rays(rng, cloud(rng), ranged)) is None


def test_a_small_far_target_is_not_passed_off_as_metric():
    rng = np.random.default_rng(10)
    assert solve(*pair(rng, cloud(rng, 30, 0.4, (20, 20.1)), MOVED)) is None


def test_an_unsure_scale_keeps_only_the_direction():
    rng, true = np.random.default_rng(11), pose((2, 0, 0), (0, -20, 0))
    estimate = estimate_pose(*pair(rng, cloud(rng), true, (False, True)), (0.0, 0.2), PoseConfig())
    assert estimate.kind == "direction"
    assert estimate.pose[:3, 3] == pytest.approx([1, 0, 0], abs=0.01)


@settings(max_examples=150, derandomize=True, deadline=None)
@given(
    seed=st.integers(0, 2**32),
    count=st.integers(0, 120),
    width=st.sampled_from([0.3, 1.0, 3.0]),
    thickness=st.sampled_from([0, 0.1, 4]),
    baseline=st.sampled_from([0, 0.05, 0.5, 1.5]),
    ranged=st.tuples(st.booleans(), st.booleans()),
)
def test_no_reported_pose_is_far_off(seed, count, width, thickness, baseline, ranged):
    """Flat and narrow scenes have a second explanation, which must not be reported."""
    rng = np.random.default_rng(seed)
    true = pose(rng.uniform(-baseline, baseline, 3), rng.uniform(-15, 15, 3))
    points = cloud(rng, count, width, (4, 4 + thickness))
    points[:, 2] += rng.uniform(-0.4, 0.4) * points[:, 0]
    if estimate := solve(*pair(rng, points, true, ranged)):
        metres, degrees = metres_and_degrees(estimate.pose, true)
        assert degrees < 3
        assert estimate.kind != "metric" or metres < 0.25
        assert np.linalg.eigvalsh(estimate.information).min() > -1e-3


def test_information_covers_a_wrong_calibration():
    rng, squared = np.random.default_rng(12), []
    for _ in range(40):
        query, match = pair(rng, cloud(rng), MOVED)
        for each in (query, match):  # A lens that is a pixel or two off, smoothly.
            each[:, :2] += 1e-3 * np.sin(each[:, :2] @ rng.normal(0, 4, (2, 2)) + rng.uniform(0, 6, 2))
            each[:, :3] /= np.linalg.norm(each[:, :3], axis=1)[:, None]
        estimate = solve(query, match)
        error = error_vector(estimate.pose, MOVED)
        squared.append(error @ estimate.information @ error)
    assert np.mean(np.less(squared, 16.8)) >= 0.9


@settings(max_examples=60, derandomize=True, deadline=None)
@given(
    seed=st.integers(0, 2**32),
    count=st.integers(0, 80),
    width=st.sampled_from([0.1, 1.0, 3.0]),
    baseline=st.sampled_from([0, 0.5]),
    ranged=st.tuples(st.booleans(), st.booleans()),
)
def test_every_pose_that_is_not_metric_has_a_failed_check(seed, count, width, baseline, ranged):
    rng, failed = np.random.default_rng(seed), []
    true = pose(rng.uniform(-baseline, baseline, 3), rng.uniform(-15, 15, 3))
    estimate = estimate_pose(*pair(rng, cloud(rng, count, width), true, ranged), (1e-3, 1e-3), PoseConfig(), failed)
    assert bool(failed) == (estimate is None or estimate.kind != "metric")
    assert all(check.value < check.threshold for check in failed)
