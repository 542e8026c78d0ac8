"""Loops against odometry: drift, resets, gravity and each other."""

import numpy as np
import pytest

from loopclosure import LoopDetector, Reason
from loopclosure.config.mapping import OdometryConfig
from loopclosure.graph.checks import ConsistencyCheck, LoopConstraint
from loopclosure.graph.odometry import Odometer
from loopclosure.store import Odometry
from tests.mapping.helpers import feed, metres_and_degrees, pose


def run(tour, odometry, config=None, camera=True, **per_frame):
    """The loops, and the reasons of all frames."""
    detector = LoopDetector(camera=tour.camera if camera else None, config={"odometry": config})
    results = [
        detector.add(frame, odometry=odometry[index], **{name: each[index] for name, each in per_frame.items()})
        for index, frame in enumerate(tour.with_depth)
    ]
    return [loop for result in results for loop in result.loops], results


def straight(count, step):
    return np.array([pose((0, 0, step * index)) for index in range(count)])


def test_ordinary_drift_costs_no_loop(tour):
    checked, unchecked = (run(tour, tour.walk.odometry(drift=4), {"check": check})[0] for check in (True, False))
    assert len(checked) == len(unchecked) >= 20


def test_a_loop_on_a_straight_line_is_drift(tour):
    loops, results = run(tour, straight(len(tour.poses), 1.0), camera=False)
    assert not loops
    assert results[-1].reason is results[-1].candidates[0].reason is Reason.DRIFT
    failed = results[-1].candidates[0].checks[-1]
    assert failed.value < failed.threshold
    held = {result.id for result in results if result.reason is Reason.HELD}
    assert held <= {id for result in results for id in result.expired}


@pytest.mark.parametrize("announced", [True, False])
def test_loops_close_across_a_reset(tour, announced):
    odometry, at = np.linalg.inv(tour.odometry[0]) @ tour.odometry, tour.first_lap // 2
    odometry[at:] = np.linalg.inv(odometry[at]) @ odometry[at:]
    flags = [announced and index == at for index in range(len(odometry))]
    loops, results = run(tour, odometry, odometry_reset=flags)
    assert len(loops) >= 20
    assert [results[index].origin for index in (0, at, -1)] == [0, at, 0]
    assert metres_and_degrees(results[-1].pose, np.linalg.inv(tour.poses[0]) @ tour.poses[-1])[0] < 0.2


@pytest.mark.parametrize("aligned", [True, False])
def test_a_loop_that_tilts_gravity(tour, aligned):
    odometry, at = tour.poses.copy(), tour.first_lap // 2
    odometry[at:] = pose(degrees=(12, 0, 0)) @ odometry[at:]
    flags = [index == at for index in range(len(odometry))]
    loops, results = run(tour, odometry, {"gravity_aligned": aligned}, odometry_reset=flags)
    assert (bool(loops), results[-1].reason) == ((False, Reason.TILT) if aligned else (True, Reason.ACCEPTED))


def test_heading_drift_does_not_tilt_gravity(tour):
    y_down = pose(degrees=(90, 0, 0)) @ tour.odometry
    assert len(run(tour, y_down, {"gravity_aligned": True, "up_axis": "-y"})[0]) >= 20


def segments(positions, seconds=None):
    odometer, found = Odometer(), []
    for key, x in enumerate(positions):
        stamp_ns = None if seconds is None else int(seconds[key] * 1e9)
        if x is None:
            odometer = odometer.without_pose(False)
        elif key == 0 or odometer.is_jump(pose((x, 0, 0)), stamp_ns):
            odometer = Odometer.starting(key, pose((x, 0, 0)), stamp_ns)
        else:
            odometer = odometer.advanced(pose((x, 0, 0)), stamp_ns, np.eye(6), 0)
        found.append(odometer.odometry.segment)
    return found[-1]


def test_what_counts_as_a_jump():
    walk = [5 + 0.1 * step for step in range(10)]
    assert segments([*walk, 40]) == 10
    assert segments([0.1 * step for step in range(10)] + [0.02]) == 10  # Short, but onto the origin.
    assert segments([*walk, 7]) == 0
    assert segments([*walk, 40], [*range(10), 400]) == 0  # A long pause between keyframes.
    assert segments([*walk, *[None] * 50, 11]) == 0
    assert segments([0] * 10 + [1.5, 4, 8, 15, 25], range(15)) == 0  # A parked car drives off.


def verdicts(offsets, path=1000.0):
    """Loops a metre apart between two passes of one street, each claiming its own sideways offset."""
    check, reasons = ConsistencyCheck(OdometryConfig()), []
    for step, offset in enumerate(offsets):
        match, query = (Odometry(pose((step, 0, 0)), 0, travelled + step, 0.0) for travelled in (0.0, path))
        verdict, check = check.judge(
            LoopConstraint((100 + step, step), 2, pose((0, offset, 0)), 1.0, 0.2, 0.05, False), query, match, None
        )
        reasons.append(str(verdict.reason))
    return reasons


def test_the_allowance_grows_with_the_path():
    assert verdicts([10], path=20) == ["drift"]
    assert verdicts([10], path=200) == ["accepted"]


def test_a_loop_must_agree_with_its_neighbours():
    assert verdicts([0, 0.1, 0, 20, 0.2, 20, 0]) == ["accepted"] * 3 + ["inconsistent", "accepted"] * 2


def test_a_wrong_first_loop_is_outvoted():
    assert verdicts([20, 0, 0, 0, 20]) == ["accepted", "inconsistent", "accepted", "accepted", "inconsistent"]


def test_the_correction_carries_odometry_to_the_map(tour):
    detector = LoopDetector(camera=tour.camera)
    assert detector.correction is None
    feed(detector, tour.with_depth, odometry=tour.odometry)
    before, after = (
        metres_and_degrees(each @ tour.odometry[-1], tour.poses[-1])[0] for each in (np.eye(4), detector.correction)
    )
    assert after < before / 2
    assert np.allclose(detector.trajectory().poses[-1], detector.correction @ tour.odometry[-1])
