"""One lap of the rendered rooms and a part of the second, extracted once."""

import shutil
from types import SimpleNamespace

import numpy as np
import pytest

from loopclosure import LoopDetector
from tests.mapping.helpers import feed


@pytest.fixture(scope="session")
def tour(laps):
    lap = len(laps) // 2
    walk = laps[: lap + 25]
    detector = LoopDetector(camera=walk.camera)
    views = [walk.frame(index) for index in range(len(walk))]
    features = [detector.extract(view.image) for view in views]
    return SimpleNamespace(
        walk=walk,
        camera=walk.camera,
        poses=walk.poses,
        odometry=walk.odometry(drift=3),
        first_lap=lap - 8,  # Up to here, nothing is seen again.
        images=[view.image for view in views],
        features=features,
        with_depth=[detector.prepare(each, depth=view.depth) for each, view in zip(features, views, strict=True)],
        points=[_points(walk.camera, each, view.depth) for each, view in zip(features, views, strict=True)],
    )


def _points(camera, features, depth):
    x, y = np.rint(features.points).astype(int).T
    rays = camera.bearings(features.points)
    return rays / rays[:, 2:] * depth[y, x][:, None]


@pytest.fixture(scope="session")
def _lap_map(tour, tmp_path_factory):
    path, count = tmp_path_factory.mktemp("map") / "lap.db", tour.first_lap
    with LoopDetector(camera=tour.camera, map=path, recording="first lap") as detector:
        feed(detector, tour.with_depth[:count], odometry=tour.poses, stamp_ns=tour.walk.stamps_ns)
    return path


@pytest.fixture
def lap_map(_lap_map, tmp_path):
    """A test's own copy of a map of the first lap, with depth and exact poses."""
    return shutil.copy(_lap_map, tmp_path / "lap.db")
