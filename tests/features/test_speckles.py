import cv2
import numpy as np
import pytest
from skimage import data

from loopclosure import LoopDetector
from loopclosure.features.speckles import despeckled


def projected(image, seed=0):
    dots = np.zeros(image.shape, np.float32)
    dots.flat[np.random.default_rng(seed).integers(image.size, size=3000)] = 500
    return cv2.add(image, cv2.GaussianBlur(dots, (0, 0), 1.2), dtype=cv2.CV_8U)


@pytest.mark.parametrize("name", ["camera", "gravel", "grass", "brick", "coins", "text"])
def test_photographs_are_left_as_they_are(name):
    image = getattr(data, name)().copy()
    assert despeckled(image) is image


@pytest.mark.parametrize("shape", [(1, 1), (6, 7), (7, 400)])
def test_tiny_images_are_left_too(shape):
    image = np.zeros(shape, np.uint8)
    assert despeckled(image) is image


def test_a_projectors_dots_neither_join_two_places_nor_hide_one(laps):
    here, near, far = (projected(cv2.GaussianBlur(laps.image(index) // 2, (0, 0), 1.5)) for index in (3, 5, 40))
    with LoopDetector() as detector:
        assert len(detector.compare(here, far)[0].pairs) < 15
        match, first, second = detector.compare(here, near)
    moves = np.linalg.norm(first.points[match.pairs[:, 0]] - second.points[match.pairs[:, 1]], axis=1)
    assert np.count_nonzero(moves > 3) > 80
