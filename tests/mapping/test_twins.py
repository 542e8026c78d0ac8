"""Twin places against jumps, stalls and kidnappings. A twin is the same frames again, where odometry has moved on."""

from itertools import accumulate

import numpy as np
import pytest

from loopclosure import LoopDetector, Reason
from loopclosure.poses import following
from loopclosure.poses.steps import measure_step
from tests.mapping.helpers import error_vector, metres_and_degrees, pose
from tools import twins

DARK = np.zeros((480, 640), np.uint8)
NO_POSES = {"pose": {"max_rotation_sigma": 1e-6}}


class Drive:
    """Frames of the tour by index, with None for a covered lens."""

    def __init__(self, tour, depth=True, config=None, **options):
        self.tour, self.frames = tour, tour.with_depth if depth else tour.features
        self.detector = LoopDetector(camera=tour.camera, config=config, **options)
        self.odometry, self.results = tour.odometry[0], []

    def add(self, index, step, **arguments):
        self.odometry = self.odometry @ step
        frame = DARK if index is None else self.frames[index]
        self.results.append(self.detector.add(frame, odometry=self.odometry, **arguments))

    def step_to(self, index):
        return np.linalg.inv(self.tour.odometry[max(index - 1, 0)]) @ self.tour.odometry[index]

    def along(self, indices):
        """The ids that close a loop meanwhile, counted from the first of these frames."""
        start = len(self.results)
        for index in indices:
            self.add(index, self.step_to(index))
        return {loop.query_id - start for result in self.results[start:] for loop in result.loops}

    def shift(self, offset):
        """The step for an offset in the world."""
        return pose(np.array(offset) @ self.odometry[:3, :3])

    @property
    def codes(self):
        return [each.code for each in self.detector.diagnoses]


@pytest.mark.parametrize(("depth", "config"), [(True, None), (False, None), (False, NO_POSES)])
def test_a_lift_leads_to_a_twin_storey(tour, depth, config):
    drive, lap = Drive(tour, depth, config), tour.first_lap
    assert not drive.along(range(lap))
    drive.add(lap, drive.step_to(lap) @ drive.shift((0, 0, 3.5)))
    assert not drive.along(range(lap + 1, len(tour.poses)))
    refused = drive.results[-1]
    assert refused.reason is Reason.DRIFT and any(each.value < 0 for each in refused.candidates[0].checks)
    assert drive.codes == ["twins"]


@pytest.mark.parametrize("depth", [True, False])
@pytest.mark.parametrize(
    "error", [pose((3.5, 0, 0)), pose((0.4, 0, 0)), pose(degrees=(0, 6, 0)), pose(degrees=(0, 60, 0))]
)
def test_a_jump_or_a_slip_costs_no_loop(tour, depth, error):
    drive = Drive(tour, depth)
    drive.along(range(40))
    drive.add(40, drive.step_to(40) @ error)
    assert len(drive.along(range(41, len(tour.poses)))) >= 20
    assert metres_and_degrees(drive.results[-1].pose, tour.poses[-1])[0] < 0.2


def test_the_images_bridge_a_jump_so_that_a_twin_is_still_refused(tour):
    drive = Drive(tour)
    drive.along(range(30))
    drive.add(30, drive.step_to(30) @ pose((20, 0, 0), (0, 90, 0)))
    drive.along(range(31, 50))
    for _ in range(8):
        drive.add(None, pose((0, 0, 0.3)))
    assert not drive.along(range(5, 25))
    assert drive.codes == ["jump", "twins"]


@pytest.mark.parametrize("catches_up", [False, True])
def test_a_stall_costs_no_loop_and_the_images_carry_the_pose(tour, catches_up):
    drive = Drive(tour)
    drive.along(range(30))
    for index in range(30, 50):
        drive.add(index, np.eye(4))
    carried = tour.poses[29] @ np.linalg.inv(drive.results[29].pose) @ drive.results[49].pose
    assert metres_and_degrees(carried, tour.poses[49])[0] < 0.4  # It lags by a step that hardly changed the view.
    drive.odometry = tour.odometry[49] if catches_up else drive.odometry
    assert len(drive.along(range(50, len(tour.poses)))) >= 20
    assert drive.codes[0] == "stall"


def test_odometry_that_stalls_at_the_start_and_catches_up_costs_no_loop(tour):
    drive = Drive(tour)
    drive.along(range(2))
    for index in range(2, 4):
        drive.add(index, np.eye(4))
    drive.odometry = tour.odometry[3]
    assert len(drive.along(range(4, len(tour.poses)))) >= 20
    assert drive.codes == ["stall"] and drive.results[4].origin == 4


@pytest.mark.parametrize("fault", ["stall", "reset"])
def test_broken_odometry_gives_the_images_no_start(tour, monkeypatch, fault):
    drive, starts = Drive(tour, depth=False), []
    drive.along(range(30))
    monkeypatch.setattr(following, "measure_step", lambda *given: starts.append(given[-1]) or measure_step(*given))
    for index in range(30, 36):
        drive.add(index, np.eye(4) if fault == "stall" else pose((1, 0, 0)), odometry_reset=fault == "reset")
    assert starts and all(start is None for start in starts)
    drive.along(range(36, 46))
    assert starts[-1] is not None


def test_something_that_passes_a_parked_robot_costs_no_loop(tour):
    drive = Drive(tour)
    drive.along(range(30))
    for index in (*range(30, 36), None, 29, 29):  # It fills the view and moves as one.
        drive.add(index, np.eye(4))
    assert len(drive.along(range(30, len(tour.poses)))) >= 20


@pytest.mark.parametrize("depth", [True, False])
def test_a_kidnapped_robot_starts_a_new_segment(tour, depth, tmp_path):
    drive = Drive(tour, depth, map=tmp_path / "map.db")
    drive.along(range(60))
    assert len(drive.along(range(10, 40))) >= 20
    assert drive.codes == ["kidnapping"]
    assert metres_and_degrees(drive.results[-1].pose, drive.results[39].pose)[0] < 0.05
    poses = drive.detector.optimise().poses
    assert np.abs(poses[60:] - poses[10:40]).max() < 0.05
    drive.detector.close()


def test_after_a_covered_lens_the_odometry_is_believed(tour):
    drive = Drive(tour)
    drive.along(range(60))
    for index in range(60, 70):
        drive.add(None, drive.step_to(index))
    assert not drive.along(range(10, 40))
    assert drive.codes == ["twins"]


def test_a_covered_lens_costs_no_true_loop(tour):
    drive = Drive(tour)
    drive.along(range(40))
    for index in range(40, 60):
        drive.add(None, drive.step_to(index))
    assert len(drive.along(range(60, len(tour.poses)))) >= 20
    assert not drive.codes


def test_kidnapped_among_known_twins_precision_wins(tour):
    drive = Drive(tour)
    drive.along(range(60))
    for _ in range(10):
        drive.add(None, pose((0, 0, 0.3)))
    assert not drive.along(range(10, 40))
    assert not drive.along(range(12, 30))
    assert "kidnapping" not in drive.codes


def test_a_given_covariance_widens_the_gate_and_weighs_the_edge(tour):
    drive, lap, covariance = Drive(tour), tour.first_lap, np.diag([4.0, 4.0, 4.0, 1e-4, 2e-4, 3e-4])
    drive.along(range(lap))
    drive.add(lap, drive.step_to(lap) @ drive.shift((0, 0, 2.5)), odometry_covariance=covariance)
    assert len(drive.along(range(lap + 1, len(tour.poses)))) >= 15
    edge = drive.detector.graph().edges[(0, lap - 1), (0, lap), "sequence"]
    assert np.allclose(np.linalg.inv(edge["information"]), covariance, atol=1e-8)


def localised(tour, lap_map, frames, odometry):
    with LoopDetector(camera=tour.camera, map=lap_map, read_only=True) as detector:
        return [detector.localize(frame, odometry=pose) for frame, pose in zip(frames, odometry, strict=True)]


def test_odometry_carries_a_localised_pose_with_its_covariance(tour, lap_map):
    frames = [DARK, DARK, *tour.with_depth[82:94], *[DARK] * 8, *tour.with_depth[102:]]
    results = localised(tour, lap_map, frames, pose((5, 6, 0), (0, 0, 70)) @ tour.odometry[80:])
    found = next(index for index, result in enumerate(results) if result.pose is not None)
    assert 2 <= found <= 8
    for result, true in zip(results[found:], tour.poses[80 + found :], strict=True):
        error = error_vector(result.body_pose, true)
        assert np.linalg.norm(error[:3]) < 0.15 and error @ np.linalg.solve(result.covariance, error) < 30
    spreads = [result.covariance[:3, :3].trace() for result in results[13:]]
    assert (np.diff(spreads[:9]) > 0).all() and spreads[-1] < spreads[8]


@pytest.mark.parametrize("covered", [0, 8])
def test_while_localising_a_kidnapping_is_followed_and_a_twin_is_not(tour, lap_map, covered):
    indices = [*range(5, 25), *[None] * covered, *range(45, 65)]
    steps = [np.linalg.inv(tour.odometry[(index or 20) - 1]) @ tour.odometry[index or 20] for index in indices]
    frames = [DARK if index is None else tour.with_depth[index] for index in indices]
    results = localised(tour, lap_map, frames, accumulate(steps, np.matmul))
    assert any(result.loops for result in results[-10:]) == (not covered)
    assert (metres_and_degrees(results[-1].pose, tour.poses[64])[0] < 0.05) == (not covered)


@pytest.mark.slow
def test_a_loose_loop_does_not_pass_where_its_revisit_was_refused():
    """At the end of this walk's twin aisle, one match has too poor a pose to contradict the odometry by itself."""
    _, walk, axis, last = next(twins.worlds(2))
    figures = twins.run(walk, walk.images(), walk.poses, axis, last)
    assert figures.false == 0 and figures.closed > 0.9
