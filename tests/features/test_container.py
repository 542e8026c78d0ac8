import cv2
import numpy as np
import pytest

from loopclosure import Features, LoopClosureError

POINTS, CODES, SIZE = np.ones((3, 2)), np.zeros((3, 32), np.uint8), (64, 48)


def test_opencvs_output_is_taken_as_it_is_and_copied(laps):
    keypoints, descriptors = cv2.ORB_create(50).detectAndCompute(laps.image(0), None)
    features, first = Features(keypoints, descriptors, (640, 480)), descriptors[0].tolist()
    descriptors[:] = 0
    assert features.descriptors[0].tolist() == first
    assert np.array_equal(features.points, cv2.KeyPoint_convert(keypoints))
    assert features.scales == pytest.approx([1.2**point.octave for point in keypoints])
    assert features.angles == pytest.approx([point.angle for point in keypoints])
    assert len(Features(*cv2.ORB_create().detectAndCompute(np.zeros((99, 99), np.uint8), None), (99, 99))) == 0


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ((np.ones((3, 3)), CODES, SIZE), "points must have shape"),
        ((POINTS * np.nan, CODES, SIZE), "finite"),
        ((POINTS * 1e6, CODES, SIZE), "far outside"),
        ((POINTS, CODES[:2], SIZE), "a row per point"),
        ((POINTS, CODES.astype(int), SIZE), "uint8 or floating-point"),
        ((POINTS, None, SIZE), "NoneType"),
        ((POINTS, CODES, (0, 5)), "image_size"),
        ((POINTS, CODES, (48, 64, 3)), "image_size"),
        ((POINTS, CODES, SIZE, [1, 2]), "angles must have shape"),
        ((np.ones((20_001, 2)), CODES, SIZE), "limit"),
    ],
)
def test_bad_features_name_the_cause(arguments, cause):
    with pytest.raises(LoopClosureError, match=cause):
        Features(*arguments)
