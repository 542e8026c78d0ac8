import cv2
import numpy as np
import pytest

from loopclosure import KeyframeSelector
from loopclosure.errors import InputError

RANDOM = np.random.default_rng(0)
NOISE = RANDOM.standard_normal((400, 480), np.float32)


def texture(width, height=240):
    layers = (RANDOM.standard_normal((height // size, width // size), np.float32) for size in (4, 12, 40))
    return 128 + 25 * sum(cv2.resize(layer, (width, height), interpolation=cv2.INTER_CUBIC) for layer in layers)


WALL, COAT = texture(1000), texture(320)


def shot(scene, noise=3):
    top, left = RANDOM.integers(0, 160, 2)
    return np.clip(scene + noise * NOISE[top : top + 240, left : left + 320], 0, 255).astype(np.uint8)


def keyframes(images, **settings):
    selector = KeyframeSelector({"selection": settings})
    return sum(selector.offer(image) for image in images)


def pan(step):
    return (WALL[:, left : left + 320].copy() for left in range(0, 640, step))


@pytest.mark.parametrize("step", [1, 3, 8])
def test_keyframes_follow_the_motion_and_not_the_frame_rate(step):
    assert keyframes(map(shot, pan(step))) == pytest.approx(640 / (0.05 * 320), rel=0.2)


def test_the_settings():
    assert keyframes(map(shot, pan(4)), shift=0.1) == pytest.approx(20, rel=0.2)
    assert keyframes(map(shot, pan(4)), every_frame=True) == 160


def test_a_dim_scene_behind_the_robots_own_body_still_gives_keyframes():
    assert 25 < keyframes(shot(np.vstack((0.15 * scene[:140], COAT[140:])), 1) for scene in pan(4)) < 50


def test_a_camera_that_is_half_blocked_from_the_side_still_gives_keyframes():
    assert 5 <= keyframes(shot(np.hstack((scene[:, :160], COAT[:, 160:]))) for scene in pan(4)) < 50


def test_a_parked_robot_with_passers_by_changing_light_and_vibration():
    def scenes():
        for frame in range(300):
            scene = WALL[:, :320] * (1 + 0.2 * np.sin(frame / 20))
            for left in (frame * 5 % 400 - 50, 320 - frame * 3 % 500):
                scene[40:, max(left, 0) : max(left + 50, 0)] = COAT[40:, max(left, 0) : max(left + 50, 0)][::-1]
            yield scene

    assert keyframes(map(shot, scenes())) <= 3
    assert keyframes(shot(WALL[:, frame % 5 : frame % 5 + 320]) for frame in range(50)) == 1


@pytest.mark.parametrize(("level", "vignette", "noise"), [(0, 0, 0), (255, 0, 0), (15, 0, 8), (220, 100, 4)])
def test_a_covered_lens_or_a_white_wall_is_one_keyframe(level, vignette, noise):
    blank = level - vignette * ((np.mgrid[:240, :320] / 320 - 0.45) ** 2).sum(0)
    wall = shot(WALL[:, :320])
    assert keyframes(shot(blank, noise) for _ in range(60)) == 1
    assert keyframes([wall, *(shot(blank, noise) for _ in range(60)), shot(WALL[:, 400:720])]) == 3


def test_any_image_that_the_detector_takes():
    assert keyframes([np.zeros((1, 1), np.uint8), np.zeros((2, 900, 3), np.uint8), shot(WALL[:, :320])]) == 2
    with pytest.raises(InputError, match="uint8"):
        keyframes([np.zeros((9, 9))])
