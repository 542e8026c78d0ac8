import json

import cv2
import numpy as np
import pytest
from scipy.spatial.transform import Rotation, Slerp

from loopclosure.camera import (
    DoubleSphere,
    Equirectangular,
    ExtendedUnified,
    Fisheye,
    Omni,
    Pinhole,
    Rig,
    camera_from_dict,
)
from loopclosure.camera.rigid import interpolate, inverse, pose_from, quaternion_of
from loopclosure.errors import CalibrationError, InputError

SIZE = (640, 480)
MATRIX = np.array([[400.0, 0, 318], [0, 405, 243], [0, 0, 1]])
INTRINSICS = (400, 405, 318, 243)
PIXELS = np.random.default_rng(0).random((2000, 2)) * SIZE
NO_MOTION = np.zeros(3), np.zeros(3)
CAMERAS = [
    Pinhole(*INTRINSICS),
    Pinhole(*INTRINSICS, (-0.28, 0.07, 0.002, -0.001), SIZE),
    Pinhole(*INTRINSICS, (0.26, -0.95, -0.005, 0.003, 1.16), SIZE),
    Pinhole(*INTRINSICS, (0.5, -2.6, 0.0007, -0.0002, 1.5, 0.4, -2.4, 1.45), SIZE),
    Fisheye(*INTRINSICS, (-0.03, 0.05, -0.05, 0.01), SIZE),
    Fisheye(150, 150, 320, 240, (0.003, 0.0007, 0, 0), SIZE),
    Omni(900, 905, 318, 243, 1.7, (-0.1, 0.3, 0.001, 0.002), SIZE),
    Omni(200, 200, 320, 240, 0.9),
    Equirectangular(SIZE),
    DoubleSphere(350, 349, 318, 243, -0.24, 0.57, SIZE),
    DoubleSphere(200, 200, 318, 243, 0.3, 0.4, SIZE),
    ExtendedUnified(220, 221, 318, 243, 0.63, 1.04, SIZE),
]


@pytest.mark.parametrize("seed", range(20))
def test_wide_models_invert_their_projection_all_round(seed):
    random = np.random.default_rng(seed)
    rays = Rotation.random(2000, random_state=seed).apply((0, 0, 1))
    alpha, xi, beta = random.uniform((0.3, -0.5, 0.7), (0.8, 0.5, 1.4))
    for camera in (DoubleSphere(*INTRINSICS, xi, alpha), ExtendedUnified(*INTRINSICS, alpha, beta)):
        pixels = camera.project(3 * rays)
        seen = np.abs(pixels).max(1) < 5000
        assert (rays[seen, 2] < 0).any()
        assert np.abs(camera.bearings(pixels[seen]) - rays[seen]).max() < 1e-6
        assert np.abs(camera.project(camera.bearings(pixels[seen])) - pixels[seen]).max() < 1e-6
        assert np.isfinite(camera.bearings([[1e5, 1e5]])).all()


def test_wide_models_contain_the_simpler_ones():
    rays, alpha = CAMERAS[0].bearings(PIXELS), 0.6
    unified = Omni(400 / (1 - alpha), 405 / (1 - alpha), 318, 243, alpha / (1 - alpha))
    assert np.allclose(DoubleSphere(*INTRINSICS, 0, alpha).project(rays), unified.project(rays))
    assert np.allclose(DoubleSphere(*INTRINSICS, 0.7, 0).project(rays), Omni(*INTRINSICS, 0.7).project(rays))
    stretched = unified.project(rays * (2, 2, 1)) - (318, 243)
    assert np.allclose(ExtendedUnified(*INTRINSICS, alpha, 4).project(rays), stretched / 2 + (318, 243))


@pytest.mark.parametrize("camera", CAMERAS[:5])
def test_projection_agrees_with_opencv(camera):
    points = camera.bearings(PIXELS) * np.linspace(0.1, 50, len(PIXELS))[:, None]
    project = cv2.fisheye.projectPoints if isinstance(camera, Fisheye) else cv2.projectPoints
    expected = project(points[:, None], *NO_MOTION, MATRIX, np.array(camera.distortion or [0.0] * 4))[0][:, 0]
    assert np.abs(camera.project(points) - expected).max() < 1e-6
    assert np.abs(PIXELS - expected).max() < 1e-3


def test_omni_is_a_pinhole_behind_the_unit_sphere():
    camera = CAMERAS[6]
    shifted = camera.bearings(PIXELS) + np.array([0, 0, camera.xi])
    matrix = np.array([[900.0, 0, 318], [0, 905, 243], [0, 0, 1]])
    assert (
        np.abs(cv2.projectPoints(shifted, *NO_MOTION, matrix, np.array(camera.distortion))[0][:, 0] - PIXELS).max()
        < 1e-3
    )


def test_equirectangular_directions():
    pixels = [(320, 240), (480, 240), (0, 240), (320, 0)]
    assert np.allclose(Equirectangular(SIZE).bearings(pixels), [(0, 0, 1), (1, 0, 0), (0, 0, -1), (0, -1, 0)])


@pytest.mark.parametrize("camera", CAMERAS)
def test_every_model_keeps_the_interface(camera):
    bearings = camera.bearings(PIXELS)
    assert np.allclose(np.linalg.norm(bearings, axis=1), 1) and np.abs(camera.project(bearings) - PIXELS).max() < 1e-3
    centre, beside = camera.project([(0, 0, 1), (1e-4, 0, 1)])
    assert (beside - centre)[0] / 1e-4 == pytest.approx(camera.focal, rel=0.01)
    assert np.allclose(camera.bearings([centre]), (0, 0, 1))
    assert camera.bearings(np.empty((0, 2))).shape == (0, 3) and np.isfinite(camera.bearings([(1e5, -1e5)])).all()
    assert camera_from_dict(json.loads(json.dumps(camera.to_dict()))) == camera


def test_a_pinhole_does_not_see_behind_itself():
    assert np.isnan(CAMERAS[0].project([(1, 1, -1), (1, 1, 0)])).all()


@pytest.mark.parametrize(
    "make",
    [
        lambda: Pinhole(0, 1, 0, 0),
        lambda: Pinhole(1, 1, np.nan, 0),
        lambda: Pinhole(1, 1, 0, 0, (1, 2, 3)),
        lambda: Fisheye(1, 1, 0, 0, (1,) * 5),
        lambda: Pinhole(1, 1, 0, 0, size=(640.5, 480)),
        lambda: Pinhole(1, 1, 0, 0, body_T_camera=2 * np.eye(4)),
        lambda: Omni(1, 1, 0, 0, -1),
        lambda: Rig([]),
        lambda: Rig(CAMERAS[:2]),
        lambda: camera_from_dict({"model": "prism"}),
        lambda: CAMERAS[1].check_size((480, 640)),
    ],
)
def test_impossible_cameras(make):
    with pytest.raises(CalibrationError):
        make()


def test_points_of_the_wrong_shape():
    with pytest.raises(InputError, match="shape"):
        CAMERAS[0].bearings(np.zeros((4, 3)))


def test_quaternions_and_interpolation_agree_with_scipy():
    turns = Rotation.concatenate([Rotation.random(50, random_state=0), Rotation.from_rotvec(np.pi * np.eye(3))])
    poses = [pose_from((i, 2, 3), 2 * quaternion) for i, quaternion in enumerate(turns.as_quat())]
    assert np.allclose([pose[:3, :3] for pose in poses], turns.as_matrix())
    assert np.allclose(Rotation.from_quat([quaternion_of(pose) for pose in poses]).as_matrix(), turns.as_matrix())
    for i in range(49):
        between = interpolate(poses[i], poses[i + 1], 0.3)
        assert np.allclose(between[:3, :3], Slerp([0, 1], turns[i : i + 2])(0.3).as_matrix())
        assert np.allclose(between[:3, 3], (i + 0.3, 2, 3)) and np.allclose(inverse(between), np.linalg.inv(between))
