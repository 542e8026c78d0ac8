from concurrent.futures import ThreadPoolExecutor

import cv2
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from loopclosure import Config, LoopClosureError
from loopclosure.features.extraction import extractor_for
from loopclosure.features.orb_corners import BORDER, fast_scores, local_maxima
from loopclosure.features.orb_descriptors import blur, orient

extract = extractor_for("orb", Config().features)


@pytest.fixture(scope="module")
def image(laps):
    return laps.image(10)


def corners_of(image, threshold):
    scratch, found = np.empty(2 * image.size, np.uint8), np.empty(image.size // 2, np.int32)
    fast_scores(image.ravel(), image.shape[1], scratch)
    found = found[: local_maxima(scratch, image.shape[1], image.shape[0], threshold, found)]
    return {
        (place & 0xFFFF, place >> 16): scratch[(place >> 16) * image.shape[1] + (place & 0xFFFF)] for place in found
    }


def test_fast_finds_opencvs_corners_with_its_scores(image):
    ours, (height, width) = corners_of(image, 10), image.shape
    theirs = {
        (int(point.pt[0]), int(point.pt[1])): point.response
        for point in cv2.FastFeatureDetector_create(10).detect(image)
        if BORDER <= point.pt[0] < width - BORDER and BORDER <= point.pt[1] < height - BORDER
    }
    assert len(theirs) > 1000
    assert {place: ours[place] - 1 for place in theirs} == theirs
    # OpenCV drops both of two equal neighbours; we keep one.
    unsuppressed = {tuple(map(int, point.pt)) for point in cv2.FastFeatureDetector_create(10, False).detect(image)}
    assert set(ours) <= unsuppressed
    assert len(ours) < 1.25 * len(theirs)


def test_blur_is_opencvs_gaussian(image):
    scratch = np.empty(2 * image.size, np.uint8)
    blur(image.ravel(), image.shape[1], scratch)
    difference = scratch[: image.size].reshape(image.shape).astype(int) - cv2.GaussianBlur(image, (7, 7), 2)
    assert np.abs(difference[4:-4, 4:-4]).max() <= 2


def test_angles_are_opencvs(image):
    theirs = cv2.ORB_create(300, nlevels=1).detect(image)
    corners = np.array([int(point.pt[1]) << 16 | int(point.pt[0]) for point in theirs], np.int32)
    angles = np.empty(len(corners), np.float32)
    orient(image.ravel(), image.shape[1], corners, angles)
    assert len(theirs) > 200
    assert np.abs((angles - [point.angle for point in theirs] + 180) % 360 - 180).max() < 0.3


def test_descriptors_are_opencvs_at_equal_points_and_angles(image):
    found = extract(image)
    found = found.subset((found.scales == 1) & (np.abs(found.points - (320, 240)) < (285, 205)).all(axis=1))
    points = [cv2.KeyPoint(x, y, 31, angle) for (x, y), angle in zip(found.points, found.angles, strict=True)]
    theirs = cv2.ORB_create().compute(image, points)[1]
    assert len(theirs) == len(found) > 200
    assert np.unpackbits(theirs ^ found.descriptors, axis=1).sum(axis=1).mean() < 3


@pytest.mark.parametrize("size", [(160, 120), (1241, 376), (3840, 2160)])
def test_points_are_in_the_callers_pixels(size):
    image, (width, height) = np.zeros(size[::-1], np.uint8), size
    cv2.rectangle(image, (width // 4, height // 4), (3 * width // 4, 3 * height // 4), 255, -1)
    found = extract(cv2.GaussianBlur(image, (0, 0), width / 640))
    corners = np.array([(x * width // 4, y * height // 4) for x in (1, 3) for y in (1, 3)])
    apart = np.linalg.norm(found.points[:, None] - corners, axis=2)
    assert found.image_size == size
    assert (apart.min(axis=1) < 5 * found.scales).all()
    assert set(apart.argmin(axis=1)) == {0, 1, 2, 3}


def test_a_mask_is_honoured_and_the_rest_gets_the_features(image):
    mask = np.ones(image.shape, bool)
    mask[:, :320] = False
    found = extract(image, mask)
    assert found.points[:, 0].min() > 316
    assert len(found) > 900


def test_colour_layout_and_threads_change_nothing(image):
    padded = np.zeros((480, 700), np.uint8)
    padded[:, :640] = image
    read_only = np.frombuffer(image.tobytes(), np.uint8).reshape(image.shape)
    same = [image[..., None], np.dstack([image] * 3), np.dstack([image] * 4), padded[:, :640], read_only]
    with ThreadPoolExecutor(3) as pool:
        for found in pool.map(extract, [*same, np.asfortranarray(image)] * 3):
            assert np.array_equal(found.descriptors, extract(image).descriptors)


@settings(max_examples=60, derandomize=True, deadline=None)
@given(st.integers(1, 150), st.integers(1, 400), st.integers(0, 9))
def test_any_size_gives_features_inside_the_image(height, width, seed):
    image = np.random.default_rng(seed).integers(0, 256, (height, width), np.uint8)
    found = extract(image)
    assert ((found.points >= 0) & (found.points < (width, height))).all()
    assert found.descriptors.shape == (len(found), 32)
    assert (len(found) > 0) == (min(height, width) > BORDER) or min(height, width) < 24


@pytest.mark.parametrize(
    ("image", "mask", "cause"),
    [
        (None, None, "cv2.imread gives None"),
        ("a.png", None, "NumPy array, not str"),
        (np.zeros((9, 9)), None, "uint8, not float64"),
        (np.zeros((9, 9, 2), np.uint8), None, "shape"),
        (np.zeros((0, 9), np.uint8), None, "shape"),
        (np.zeros((9, 9), np.uint8), np.zeros((8, 9), bool), "the mask has shape"),
        (np.zeros((9, 9), np.uint8), np.zeros((9, 9)), "uint8 or bool"),
    ],
)
def test_bad_images_name_the_cause(image, mask, cause):
    with pytest.raises(LoopClosureError, match=cause):
        extract(image, mask)
