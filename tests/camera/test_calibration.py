from dataclasses import replace
from types import SimpleNamespace

import cv2
import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from loopclosure.camera import Equirectangular, Fisheye, Omni, Pinhole, load_calibration
from loopclosure.camera.ros import camera_from_info, rig_from_infos
from loopclosure.errors import CalibrationError
from tests.sources.bagging import messages_for

SIZE = (640, 480)
INTRINSICS, LENS = (400, 401, 320, 240), (-0.2, 0.05, 1e-05, 0.002)
PINHOLE, PINHOLE5 = Pinhole(*INTRINSICS, LENS, SIZE), Pinhole(*INTRINSICS, (*LENS, 0), SIZE)
FISHEYE, OMNI = Fisheye(*INTRINSICS, LENS, SIZE), Omni(*INTRINSICS, 1.5, LENS, SIZE)
RECTIFIED = Pinhole(380, 380, 322, 241, (), SIZE)
K, D, P = "400, 0, 320, 0, 401, 240, 0, 0, 1", "-0.2, 0.05, 1e-05, 0.002", "380, 0, 322, {}, 0, 380, 241, 0, 0, 0, 1, 0"
EYE = "1, 0, 0, 0, 1, 0, 0, 0, 1"


def keys(prefix, names, values=(*INTRINSICS, *LENS)):
    return "".join(f"{prefix}{name}: {value}\n" for name, value in zip(names.split(), values, strict=False))


def shifted(x):
    return f"[[1, 0, 0, {x}], [0, 1, 0, 0], [0, 0, 1, 0], [0, 0, 0, 1]]"


def ros(model, distortion=D):
    return (
        f"image_width: 640\nimage_height: 480\ncamera_name: 0814e1\ncamera_matrix:\n  rows: 3\n  data: [{K}]\n"
        f"distortion_model: {model}\ndistortion_coefficients:\n  data: [{distortion}]\n"
        f"projection_matrix:\n  data: [{P.format(0)}]\n"
    )


def kalibr(number=0, model="pinhole", lens="radtan", more=""):
    return (
        f"cam{number}:\n  camera_model: {model}\n"
        f"  intrinsics: [{'1.5, ' * (model == 'omni')}400, 401, 320, 240] #fu, fv\n"
        f"  distortion_model: {lens}\n  distortion_coeffs: [{D}]\n  resolution: [640, 480]\n  {more}\n"
    )


def ini(shift=0):
    text = "# oST\n[image]\nwidth\n640\n; note\nheight\n480\n[narrow_stereo]\n"
    text += f"camera matrix\n{K}\ndistortion\n{D} 0\nrectification\n{EYE}\n"
    return (text + f"projection\n{P.format(shift)}\n").replace(",", "")


def opencv_matrices(side, shift):
    values = {"K": K, "D": D, "R": EYE, "P": P.format(shift)}
    return keys(side, "width height", SIZE) + "".join(
        f"{side}{key}: !!opencv-matrix\n   dt: d\n   data:[{data}]\n" for key, data in values.items()
    )


RADIAL, ANGULAR = "fx fy cx cy k1 k2 p1 p2", "fx fy cx cy k1 k2 k3 k4"
ORB_SLAM = "%YAML:1.0\n" + keys("Camera.", "width height", SIZE)
STELLA = "Camera:\n  cols: 640\n  rows: 480\n  model: {}\n"
VINS = "%YAML:1.0\n---\nmodel_type: {}\nimage_width: 640\nimage_height: 480\ndistortion_parameters:\n" + keys(
    "   ", "k1 k2 p1 p2", LENS
)
VINS_PINHOLE = VINS.format("PINHOLE") + "projection_parameters:\n" + keys("   ", "fx fy cx cy")
KITTI_RAW = "".join(
    f"S_0{i}: 1392 512\nK_0{i}: {K}\nD_0{i}: {D} 0\n"
    f"R_0{i}: {EYE}\nT_0{i}: {-0.1 * i} 0 0\nS_rect_0{i}: 640 480\nP_rect_0{i}: {P.format(-38 * i)}\n"
    for i in range(2)
).replace(",", "")
MONO = [
    (ros("plumb_bob"), PINHOLE),
    (
        ros("rational_polynomial", D + ", 0.1, 0.2, 0.3, 0.4" + ", 0" * 6),
        Pinhole(*INTRINSICS, (*LENS, 0.1, 0.2, 0.3, 0.4), SIZE),
    ),
    (ros("equidistant"), FISHEYE),
    (ros("fisheye", D + ", 0"), FISHEYE),
    (f'height: 480\nwidth: 640\ndistortion_model: "plumb_bob"\nD: [{D}]\nK: [{K}]\n---\nheight: 480\n', PINHOLE),
    (ini(), PINHOLE5),
    (kalibr(), PINHOLE),
    (kalibr(lens="equidistant"), FISHEYE),
    (kalibr(model="omni"), OMNI),
    (ORB_SLAM + keys("Camera.", RADIAL) + "Camera.bf: 40\nDepthMapFactor: 5000\n", PINHOLE5),
    (ORB_SLAM + 'Camera.type: "KannalaBrandt8"\n' + keys("Camera1.", ANGULAR), FISHEYE),
    (STELLA.format("perspective") + keys("  ", RADIAL), PINHOLE5),
    (STELLA.format("fisheye") + keys("  ", ANGULAR), FISHEYE),
    (STELLA.format("equirectangular"), Equirectangular(SIZE)),
    (VINS_PINHOLE, PINHOLE),
    (
        VINS.format("MEI")
        + "mirror_parameters:\n   xi: 1.5\nprojection_parameters:\n"
        + keys("   ", "gamma1 gamma2 u0 v0"),
        OMNI,
    ),
    (VINS.format("KANNALA_BRANDT") + "projection_parameters:\n" + keys("   ", "mu mv u0 v0 k2 k3 k4 k5"), FISHEYE),
]


def load(folder, text, **options):
    (folder / "calibration").write_bytes(text.encode())
    return load_calibration(folder / "calibration", **options)


@pytest.mark.parametrize(("text", "camera"), MONO)
def test_each_format_gives_its_model(text, camera, tmp_path):
    assert load(tmp_path, text).cameras == (camera,)
    assert load(tmp_path, "\ufeff" + text.replace("\n", " \r\n").replace("\n  ", "\n\t")).cameras == (camera,)


@pytest.mark.parametrize(
    ("text", "options", "camera"),
    [
        (kalibr() + kalibr(1, more=f"T_cn_cnm1: {shifted(-0.1)}"), {}, PINHOLE),
        (kalibr(more=f"T_cam_imu: {shifted(-1)}") + kalibr(1, more=f"T_imu_cam: {shifted(1.1)}"), {}, PINHOLE),
        (ini() + ini(-38), {}, PINHOLE5),
        (f"P0: {P.format(0)}\nP1: {P.format(-38)}\nTr: 1 2 3".replace(",", ""), {}, RECTIFIED.replace(size=None)),
        (KITTI_RAW, {}, RECTIFIED),
        (KITTI_RAW, {"size": (1392, 512)}, PINHOLE5.replace(size=(1392, 512))),
        (ORB_SLAM + keys("Camera.", RADIAL) + "Camera.bf: 40\n", {}, PINHOLE5),
        (ORB_SLAM + "Camera.fx: 380\n" + opencv_matrices("LEFT.", 0) + opencv_matrices("RIGHT.", -38), {}, PINHOLE),
        (
            ORB_SLAM + "Camera.fx: 380\n" + opencv_matrices("LEFT.", 0) + opencv_matrices("RIGHT.", -38),
            {"rectified": True},
            RECTIFIED,
        ),
        (
            ORB_SLAM + keys("Camera1.", RADIAL) + keys("Camera2.", RADIAL) + f"Stereo.T_c1_c2: {shifted(0.1)}",
            {},
            PINHOLE5,
        ),
        (
            STELLA.format("perspective")
            + "  setup: stereo\n  focal_x_baseline: 38\n"
            + keys("  ", "fx fy cx cy", (380, 380, 322, 241))
            + "StereoRectifier:\n"
            + "".join(f"  K_{side}: [{K}]\n  D_{side}: [{D}]\n  R_{side}: [{EYE}]\n" for side in ("left", "right")),
            {},
            PINHOLE,
        ),
        (
            "num_of_cam: 2\ncam0_calib: Cam.yaml\ncam1_calib: Cam.yaml\n"
            f"body_T_cam0: {shifted(1)}\nbody_T_cam1: {shifted(1.1)}",
            {},
            PINHOLE,
        ),
    ],
)
def test_stereo_files_put_the_second_camera_to_the_right(text, options, camera, tmp_path):
    (tmp_path / "Cam.yaml").write_text(VINS_PINHOLE)
    rig = load(tmp_path, text, **options)
    assert [one.replace(body_T_camera=None) for one in rig] == [camera, camera]
    assert np.allclose(rig.first_T_cameras[1][:3, 3], (0.1, 0, 0))
    assert rig.body_T_camera is None or rig.body_T_camera[0, 3] == 1


def test_a_file_written_by_opencv(tmp_path):
    file = cv2.FileStorage(str(tmp_path / "camera.yml"), cv2.FILE_STORAGE_WRITE)
    file.write("camera_matrix", np.array([[400.0, 0, 320], [0, 401, 240], [0, 0, 1]]))
    file.write("distortion_coefficients", np.array([LENS]))
    file.release()
    assert load_calibration(tmp_path / "camera.yml")[0] == PINHOLE.replace(size=None)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (ros("ftheta"), "ftheta"),
        (kalibr(model="ds", lens="none"), "'ds'"),
        (kalibr(lens="fov"), "'fov'"),
        (STELLA.format("radial_division"), "radial_division"),
        (VINS.format("SCARAMUZZA"), "scaramuzza"),
        (ORB_SLAM + "Camera.type: Cube\nCamera.fx: 1", "cube"),
        (ORB_SLAM + "Camera.fx: 400", r"Camera\.fy is missing"),
        (ORB_SLAM + keys("Camera.", RADIAL) + "Camera.fx: 500", "given twice"),
        (ORB_SLAM + keys("Camera.", RADIAL).replace("400", "400,5"), "Camera.fx must be numbers"),
        (ros("plumb_bob").replace(K, "400, 0, 0, 0, 401, 0, 320, 240, 1"), "transposed"),
        (ros("plumb_bob").replace(K, "0, " * 9), "not been calibrated"),
        (kalibr() + kalibr(1), "relative to each other"),
        ("a: [", "YAML"),
        ("a: " + "[" * 600, "nested"),
        ("", "key: value"),
        ("speed: 3", "not a ROS"),
        ("#" * 300_000, "limit"),
    ],
    ids=lambda value: value[:12],
)
def test_bad_files_name_the_cause(text, cause, tmp_path):
    with pytest.raises(CalibrationError, match=cause):
        load(tmp_path, text)


def test_camera_info_of_rospy_with_binning_and_a_region():
    message = messages_for("ros1").info(0, SIZE)
    roi = SimpleNamespace(x_offset=20, y_offset=40, width=400, height=300)
    camera = camera_from_info(replace(message, binning_x=2, binning_y=2, roi=roi, K=tuple(message.K)))
    assert camera == Pinhole(50, 50, 150, 100, [0] * 5, (200, 150))


def test_a_raw_stereo_pair_is_recovered_from_its_rectification():
    turn, step = Rotation.from_rotvec((0.02, -0.05, 0.01)).as_matrix(), np.array([[-0.1], [0.004], [0.01]])
    message = messages_for().info(0, SIZE)
    matrix = message.k.reshape(3, 3)
    first, second, left, right = cv2.stereoRectify(matrix, message.d, matrix, message.d, SIZE, turn, step)[:4]
    rig = rig_from_infos(
        replace(message, r=first.ravel(), p=left.ravel()), replace(message, r=second.ravel(), p=right.ravel())
    )
    assert np.allclose(np.linalg.inv(rig.first_T_cameras[1])[:3], np.hstack((turn, step)))
