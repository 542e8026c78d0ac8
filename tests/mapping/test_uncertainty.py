"""The odometry's uncertainty along routes, against simulation and brute force."""

import networkx as nx
import numpy as np
import pytest
from scipy.linalg import expm

from loopclosure.config.mapping import OdometryConfig
from loopclosure.graph.drift import BIASES, DriftModel, StepErrors, twist_of
from loopclosure.graph.odometry import Odometer, path_between, step_between
from loopclosure.graph.routes import RouteMap, Shortcut, Waypoint
from loopclosure.graph.uncertainty import UncertainPose, chi_squared, isotropic, twist_between
from tests.mapping.helpers import pose

NOISE = isotropic(0.004, 0.002)


def exponential(twist):
    x, y, z = twist[3:]
    return expm(np.array([[0, -z, y, twist[0]], [z, 0, -x, twist[1]], [-y, x, 0, twist[2]], [0, 0, 0, 0]]))


def wandering(rng, count):
    return [pose((0.3, 0, 0), (0, 0, turn)) for turn in np.repeat(rng.uniform(-9, 9, count // 5), 5)]


def followed(steps, errors_of=lambda *_: (NOISE, np.zeros((6, BIASES))), start=None):
    odometers = [Odometer.starting(0, np.eye(4) if start is None else start, None)]
    for step in steps:
        moved = odometers[-1].odometry.pose @ step
        odometers.append(odometers[-1].advanced(moved, None, *errors_of(step, moved[:3, :3])))
    return [each.odometry for each in odometers]


def test_a_twist_is_the_matrix_logarithm():
    rng = np.random.default_rng(0)
    for size in (1e-6, 0.1, 1.5):
        first, twist = exponential(rng.normal(size=6)), rng.uniform(-size, size, 6)
        assert twist_between(first, first @ exponential(twist)) == pytest.approx(twist, abs=2e-6)


def test_covariance_between_any_two_keyframes_matches_the_scatter():
    rng = np.random.default_rng(1)
    steps = wandering(rng, 40)
    odometry = followed(steps)
    expected, squared = path_between(odometry[10], odometry[40]), []
    for _ in range(150):
        noises = rng.multivariate_normal(np.zeros(6), NOISE, 30)
        noisy = [step @ pose(noise[:3], np.degrees(noise[3:])) for step, noise in zip(steps[10:], noises, strict=True)]
        squared.append(chi_squared(twist_between(expected.pose, np.linalg.multi_dot(noisy)), expected.covariance))
    assert np.mean(squared) == pytest.approx(6, abs=0.8)


def test_a_step_keeps_its_covariance_far_from_the_origin_and_the_start():
    odometry = followed([pose((5, 0, 0))] * 3000, start=pose((5e5, 5e6, 0)))
    assert np.allclose(step_between(*odometry[-2:]).covariance, NOISE, atol=1e-6)


@pytest.mark.parametrize("gravity", [False, True])
def test_a_fitted_model_covers_the_drift_and_little_more(gravity):
    rng, bounds = np.random.default_rng(2), OdometryConfig(gravity_aligned=gravity)
    true = wandering(rng, 200)
    steps = [step @ pose(rng.normal(0, 0.003, 3) * (1, 1, 0.1), (0, 0, 0.06 + rng.normal(0, 0.02))) for step in true]
    seen = isotropic(0.001, 0.0003)
    errors = np.array([twist_between(*pair) for pair in zip(steps, true, strict=True)])
    orientations = np.array([each.pose[:3, :3] for each in followed(steps)[1:]])
    errors += rng.multivariate_normal(np.zeros(6), seen, len(steps))
    measured = StepErrors(np.array([*map(twist_of, steps)]), orientations, errors, np.array([seen] * 200), 4.0, True)
    odometry = followed(steps, DriftModel.within(bounds).fitted(measured, bounds).step)
    path = path_between(odometry[0], odometry[-1])
    error = twist_between(path.pose, np.linalg.multi_dot(true))
    assert np.linalg.norm(error[:3]) > 3
    assert chi_squared(error, path.covariance) < 16.8
    storey, aisle = np.eye(6)[2] * (1.5 if gravity else 5), np.eye(6)[1] * 5
    assert min(chi_squared(error + offset, path.covariance) for offset in (storey, aisle)) > 28


def test_routes_are_the_shortest_and_compose_the_right_pose():
    rng = np.random.default_rng(3)
    odometry = followed(wandering(rng, 120))
    nodes = [Waypoint(key, each._replace(segment=key // 40 * 40)) for key, each in enumerate(odometry[:120])]
    graph, routes = nx.Graph(), RouteMap()
    graph.add_weighted_edges_from((key - 1, key, 0.3) for key in range(120) if key % 40)
    for earlier, later in np.sort(rng.choice(80, (8, 2), replace=False)).tolist():
        relative = UncertainPose(np.linalg.inv(odometry[earlier].pose) @ odometry[later].pose, NOISE)
        routes = routes.with_shortcut(Shortcut(nodes[earlier], nodes[later], relative))
        graph.add_edge(earlier, later, weight=routes.shortcuts[-1].length)
    for match, query in rng.integers(0, 120, (80, 2)).tolist():
        route = routes.route(nodes[match], nodes[query])
        assert (route is not None) == nx.has_path(graph, match, query)
        if route is not None:
            assert route.length == pytest.approx(nx.dijkstra_path_length(graph, match, query), abs=1e-6)
            assert np.allclose(odometry[match].pose @ route.relative.pose, odometry[query].pose)
