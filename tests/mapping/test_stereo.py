"""Distances from a stereo pair, against the renderer's exact ones."""

import numpy as np
import pytest

from loopclosure import LoopDetector, Rig, synthetic
from loopclosure.camera import Fisheye
from tests.mapping.helpers import pose


def measured(walk, mount, stated=None, as_features=False):
    """The detector, the share of features with a distance, and their errors in pixels of disparity."""
    detector = LoopDetector(camera=Rig([walk.camera] * 2, [np.eye(4), mount if stated is None else stated]))
    left, right = walk.frame(5), walk.render(walk.poses[5] @ mount).image
    observation = detector.prepare(left.image, right=detector.extract(right) if as_features else right)
    detector.add(observation)
    view = observation.views[0]
    x, y = np.rint(view.features.points).astype(int).T
    known = view.ranges.values[:, 1] > 0
    errors = (view.ranges.values[:, 0] - 1 / left.distance[y, x])[known] * 0.12 * walk.camera.focal
    return detector, known.mean(), np.abs(errors)


@pytest.mark.parametrize(
    "mount",
    [pose((0.12, 0, 0)), pose((0, 0.12, 0)), pose((0.12, 0.01, 0), (2, -3, 1)), pose((0.12, 0, 0), (0, -15, 0))],
)
def test_any_arrangement(laps, mount):
    detector, share, errors = measured(laps, mount)
    assert share > 0.3 and np.median(errors) < 0.3 and np.mean(errors > 3) < 0.08
    assert not detector.diagnoses


def test_fisheyes():
    walk = synthetic.two_laps(camera=Fisheye(220, 220, 319.5, 239.5, size=(640, 480)))
    _, share, errors = measured(walk, pose((0.12, 0, 0)))
    assert share > 0.5 and np.median(errors) < 0.2


@pytest.mark.parametrize("as_features", [False, True])
def test_a_baseline_of_the_wrong_sign_is_repaired_and_told(laps, as_features):
    detector, share, errors = measured(laps, pose((0.12, 0, 0)), pose((-0.12, 0, 0)), as_features)
    assert share > 0.3 and np.median(errors) < 1
    assert [each.code for each in detector.diagnoses] == ["baseline"]
