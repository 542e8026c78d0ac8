"""The covariance of a step between keyframes, from the odometry's messages."""

from types import SimpleNamespace

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from loopclosure import Config, LoopDetector
from loopclosure.frontend.keyframes import draw_keyframes
from loopclosure.sources import open_source
from loopclosure.sources.covariance import CovarianceTrack
from tests.mapping.helpers import pose
from tests.sources.bagging import EPOCH, SECOND, messages_for, numbered, write_bag

STEP, MOUNT = pose((0.5, 0, 0.1), (2, -3, 20)), pose((0.3, 0.1, 0.5), (-70, 70, -70))
SIGMAS = np.array([4, 2, 1, 1, 2, 5]) * 1e-3
PATH = [pose((30, -20, 0)) @ np.linalg.matrix_power(STEP, count) for count in range(11)]


def as_vectors(poses):
    return np.hstack([poses[:, :3, 3], Rotation.from_matrix(poses[:, :3, :3]).as_rotvec()])


@pytest.fixture(scope="module")
def sampled():
    """Many noisy drives along the path: (11, n, 4, 4)."""
    rng, drives = np.random.default_rng(0), [np.tile(PATH[0], (20_000, 1, 1))]
    for _ in PATH[1:]:
        errors, noise = rng.normal(0, SIGMAS, (20_000, 6)), np.tile(np.eye(4), (20_000, 1, 1))
        noise[:, :3, 3], noise[:, :3, :3] = errors[:, :3], Rotation.from_rotvec(errors[:, 3:]).as_matrix()
        drives.append(drives[-1] @ STEP @ noise)
    return np.array(drives)


def step_covariance(of_poses, of_twists, first=4, last=10, path=PATH, mount=MOUNT):
    track = CovarianceTrack(2 * SECOND)
    for count, (at, *covariances) in enumerate(zip(path, of_poses, of_twists, strict=False)):
        stated, twist = (SimpleNamespace(covariance=np.ravel(one)) for one in covariances)
        track.push(count * SECOND // 2, at, SimpleNamespace(pose=stated, twist=twist))
    earlier, later = (track.take(round(count * SECOND / 2)) for count in (first, last))
    return later and later.since(earlier, path[round(last)] @ mount)


@pytest.mark.parametrize("part", ["pose", "twist"])
def test_it_is_that_of_the_cameras_errors_over_the_step(part, sampled):
    of_poses = of_twists = [np.eye(6)] * 11
    if part == "pose":
        turns = [as_vectors(drives @ np.linalg.inv(at))[:, 3:] for drives, at in zip(sampled, PATH, strict=True)]
        of_poses = [np.cov(np.hstack([drives[:, :3, 3], turn]).T) for drives, turn in zip(sampled, turns, strict=True)]
    else:
        of_twists = [np.diag((2 * SIGMAS) ** 2) * (1 + 1e-9 * count) for count in range(11)]
    steps = np.linalg.inv(sampled[4] @ MOUNT) @ sampled[10] @ MOUNT
    true = np.cov(as_vectors(np.linalg.inv(np.linalg.inv(PATH[4] @ MOUNT) @ PATH[10] @ MOUNT) @ steps).T)
    ratios = np.linalg.eigvals(np.linalg.solve(true, step_covariance(of_poses, of_twists))).real
    assert ratios.min() > 0.8 and ratios.max() < 1.25


@pytest.mark.parametrize(
    "of_poses", [[0] * 11, [1e-3] * 11, [-1] * 11, [np.nan] * 11, np.linspace(1, 0.5, 11)], ids=lambda one: str(one[-1])
)
def test_zero_constant_unknown_or_shrinking_covariances_give_none(of_poses):
    assert step_covariance([value * np.eye(6) for value in of_poses], [1e-3 * np.eye(6)] * 11) is None


def test_a_wheeled_robots_unstated_axes_stay_zero_and_time_is_interpolated():
    path, planar = [pose((7, 3, 0), (0, 0, 40))] * 11, np.diag([1, 1, 0, 0, 0, 1]) * 1e-4
    step = step_covariance([count * planar for count in range(11)], [0 * planar] * 11, 2.5, 6, path, np.eye(4))
    assert np.allclose(step, 3.5 * planar) and not step[2:5].any()


def test_each_keyframe_of_a_bag_gets_the_covariance_since_the_last_one(tmp_path):
    build, entries = messages_for(), []
    for count, number in enumerate([0, 1, 1, 1, 2]):  # The view stands still for two frames.
        stamp, odometry = EPOCH + count * SECOND, build.odometry(EPOCH + count * SECOND, np.eye(4), "")
        odometry.pose.covariance = (count + 1) * 1e-4 * np.eye(6).ravel()
        entries += [("/odom", stamp, odometry), ("/image", stamp, build.image(stamp, numbered(number, (64, 96))))]
    options = Config(source={"odometry": "/odom"}).source
    with open_source(write_bag(tmp_path, "mcap", entries), options) as source, LoopDetector() as detector:
        hints = {at: keyframe.hints for at, keyframe in draw_keyframes(source, detector) if keyframe}
    assert list(hints) == [0, 1, 4] and not hints[0] and np.allclose(hints[4]["odometry_covariance"], 3e-4 * np.eye(6))
