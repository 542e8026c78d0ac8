"""Sparse landmarks, at pixels that are not the detector's features."""

import numpy as np
import pytest
from scipy.spatial import KDTree

from loopclosure import LoopDetector
from loopclosure.errors import InputError
from loopclosure.verification.pose.landmarks import checked_landmarks, from_landmarks
from tests.frontend.estimator_topics import landmarks_at, tracked_corners
from tests.mapping.helpers import metres_and_degrees, random_features

SIZE = (640, 480)


def on_rays(camera, pixels, distances):
    return np.hstack([pixels, camera.bearings(pixels) * distances[:, None]])


@pytest.mark.parametrize("count", [1, 3, 150, 3000])
def test_a_feature_blends_its_nearest_landmarks_and_a_far_one_has_no_distance(count, laps):
    rng, features = np.random.default_rng(count), random_features(count, 500)
    pixels, distances = rng.uniform(0, (400, 479), (count, 2)), rng.uniform(2, 2.2, count)
    values, _ = from_landmarks(laps.camera, features, on_rays(laps.camera, pixels, distances))
    gaps, nearest = KDTree(pixels).query(features.points, 4, distance_upper_bound=120)
    known, weights = values[:, 1] > 0, 1 / (gaps**2 + 1)
    expected = (weights * np.append(1 / distances, 0)[nearest])[known].sum(1) / weights[known].sum(1)
    assert np.allclose(values[known, 0], expected, rtol=1e-5)
    assert known[gaps[:, 0] < 50].all() and not known[gaps[:, 0] > 60].any()


def test_unusable_rows_are_left_out_and_a_missing_pixel_is_projected(laps):
    good = on_rays(laps.camera, np.array([[10.0, 20], [300, 200], [600, 400], [50, 60]]), np.full(4, 3.0))
    unusable = [
        [5, 5, np.nan, 0, 1],
        [5, 5, 0, 0, 0],
        [np.nan, np.nan, 0, 0, -1],
        [np.nan, np.nan, 9, 0, 1],
        [5, 5, 0, 0, 1],
    ]
    given = np.vstack([good, unusable])
    given[0, :2] = np.nan
    assert np.allclose(checked_landmarks(laps.camera, given, SIZE), good)


@pytest.mark.parametrize(
    ("landmarks", "cause"),
    [("text", "numbers"), (np.ones((9, 3)), "shape"), ([[320, 240, 3, 0, 0]] * 9, "optical frame")],
)
def test_wrong_landmarks_are_refused_and_change_nothing(landmarks, cause, laps):
    with LoopDetector(camera=laps.camera) as detector:
        with pytest.raises(InputError, match=cause):
            detector.add(random_features(0), landmarks=landmarks)
        detector.add(random_features(0), landmarks=[])
        assert len(detector) == 1


def test_one_camera_with_landmarks_gives_a_metric_pose(laps, lap_images):
    with LoopDetector(camera=laps.camera) as detector:
        for id in range(0, 40, 2):
            (corners,) = tracked_corners([lap_images[id]])
            landmarks = landmarks_at(corners, laps.depth(id), laps.camera, np.random.default_rng(id))
            detector.add(lap_images[id], id, landmarks=landmarks)
        loop = detector.query(lap_images[90]).loops[0]
    metres, degrees = metres_and_degrees(loop.pose, np.linalg.inv(laps.poses[loop.match_id]) @ laps.poses[90])
    assert loop.pose_kind == "metric" and metres < 0.03 and degrees < 0.5
