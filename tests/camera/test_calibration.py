import json
from dataclasses import replace
from types import SimpleNamespace

import cv2
import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from loopclosure.camera import DoubleSphere, Equirectangular, ExtendedUnified, Fisheye, Omni, Pinhole, load_calibration
from loopclosure.camera.formats import read_calibration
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
BARE = [
    "400 0 320\n0 401 240\n0 0 1\n",
    "# K: the colour camera\n400,0;0;320\n0;401,0;240\n0;0;1\n",
    "[[400.   0. 320.]\n [  0. 401. 240.]\n [  0.   0.   1.]]\n",
    "[[400, 0, 320], [0, 401, 240], [0, 0, 1]]",
    "400 0 320 0\n0 401 240 0\n0 0 1 0\n0 0 0 1\n",
    K,
    "fx,fy,cx,cy\n400,401,320,240\n",
]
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
    (kalibr(model="ds", lens="none").replace("[400", "[-0.2, 0.6, 400"), DoubleSphere(*INTRINSICS, -0.2, 0.6, SIZE)),
    (kalibr(model="eucm", lens="none").replace("[400", "[0.6, 1.1, 400"), ExtendedUnified(*INTRINSICS, 0.6, 1.1, SIZE)),
    (ros("Inverse Brown Conrady"), PINHOLE),
    (ros("Kannala Brandt4", D + ", 0"), FISHEYE),
    ("# Camera list: one a line\n1 OPENCV 640 480 400 401 320.5 240.5 -0.2 0.05 1e-05 0.002\n", PINHOLE),
    ("7,OPENCV_FISHEYE,640,480,400,401,320.5,240.5,-0.2,0.05,1e-05,0.002\n", FISHEYE),
    ("1\tSIMPLE_RADIAL 640 480 400 320.5 240.5 -0.2\n" * 2, Pinhole(400, 400, 320, 240, (-0.2, 0, 0, 0), SIZE)),
    ("1 EUCM 640 480 400 401 320.5 240.5 0.6 1.1\n", ExtendedUnified(*INTRINSICS, 0.6, 1.1, SIZE)),
    *((text, Pinhole(*INTRINSICS)) for text in BARE),
    ("400 401 320 240 -0.2 0.05 1e-05 0.002 0\n", PINHOLE5.replace(size=None)),
    ('{"camera":{"w":640,"h":480,"fx":400,"fy":401,"cx":320,"cy":240}}', Pinhole(*INTRINSICS, (), SIZE)),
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


MATRIX = np.array([[400.0, 0, 320], [0, 401, 240], [0, 0, 1]])


def write_with_opencv(path, **values):
    file = cv2.FileStorage(str(path), cv2.FILE_STORAGE_WRITE)
    for key, value in values.items():
        file.write(key, value)
    file.release()
    return path


@pytest.mark.parametrize("suffix", ["yml", "xml", "json"])
@pytest.mark.parametrize("names", [("camera_matrix", "distortion_coefficients"), ("cameraMatrix", "distCoeffs")])
def test_a_file_written_by_opencv(suffix, names, tmp_path):
    values = dict(zip(names, (MATRIX, np.array([LENS])), strict=True))
    path = write_with_opencv(tmp_path / f"camera.{suffix}", image_width=640, image_height=480, **values)
    assert load_calibration(path)[0] == PINHOLE


def test_opencvs_stereo_files(tmp_path, caplog):
    lens, turn = np.array([LENS]), Rotation.from_rotvec((0.02, -0.05, 0.01)).as_matrix()
    step = np.array([[-0.1], [0.004], [0.01]])
    path = write_with_opencv(tmp_path / "intrinsics.yml", M1=MATRIX, D1=lens, M2=MATRIX, D2=lens)
    assert load_calibration(path).cameras == (PINHOLE.replace(size=None),)
    assert "extrinsics.yml" in caplog.text
    rectifying = cv2.stereoRectify(MATRIX, lens, MATRIX, lens, SIZE, turn, step)
    rectified = dict(zip(("R1", "R2", "P1", "P2"), rectifying, strict=False))
    write_with_opencv(tmp_path / "extrinsics.yml", R=turn, T=step, **rectified)
    assert np.allclose(np.linalg.inv(load_calibration(path).first_T_cameras[1])[:3], np.hstack((turn, step)))
    baseline = -rectified["P2"][0, 3] / rectified["P2"][0, 0]
    assert np.allclose(load_calibration(path, rectified=True).first_T_cameras[1][:3, 3], (baseline, 0, 0))
    write_with_opencv(tmp_path / "extrinsics.yml", R=turn, T=1000 * step)
    assert len(load_calibration(path)) == 1
    assert "not in metres" in caplog.text


@pytest.mark.parametrize(
    ("name", "values", "camera"),
    [
        ("pinhole", {}, Pinhole(*INTRINSICS, (), SIZE)),
        ("kb4", dict(zip(("k1", "k2", "k3", "k4"), LENS, strict=True)), FISHEYE),
        ("ds", {"xi": -0.2, "alpha": 0.6}, DoubleSphere(*INTRINSICS, -0.2, 0.6, SIZE)),
        ("eucm", {"alpha": 0.6, "beta": 1.1}, ExtendedUnified(*INTRINSICS, 0.6, 1.1, SIZE)),
        ("ucm", {"alpha": 0.6}, ExtendedUnified(*INTRINSICS, 0.6, 1, SIZE)),
    ],
)
def test_basalts_json(name, values, camera, tmp_path):
    lens = {"camera_type": name, "intrinsics": {"fx": 400, "fy": 401, "cx": 320, "cy": 240, **values}}
    mounts = [{"px": 0, "py": y, "pz": 0, "qx": 0, "qy": 0, "qz": 0.5**0.5, "qw": 0.5**0.5} for y in (1, 1.1)]
    content = {"T_imu_cam": mounts, "intrinsics": [lens] * 2, "resolution": [SIZE] * 2, "cam_time_offset_ns": 5000000}
    (tmp_path / "calibration.json").write_text(json.dumps({"value0": content}, indent="\t"))
    calibration = read_calibration(tmp_path / "calibration.json")
    assert calibration.rig.mounted(None).cameras == (camera, camera)
    assert np.allclose(calibration.rig.first_T_cameras[1][:3, 3], (0.1, 0, 0))
    assert (calibration.rig.body_T_camera[1, 3], calibration.time_offsets) == (1, [0.005, 0.005])


@pytest.mark.parametrize(
    ("topics", "stream", "expected"),
    [
        (("/cam0/image_raw", "/cam1/image_raw"), "/cam1/image_raw", 1),
        (("/cam1/image_raw", "/cam2/image_raw"), "/cam1/image_raw/compressed", 0),
        (("/t265/fisheye1/image_raw", "/t265/fisheye2/image_raw"), "/drone/t265/fisheye2/image_raw", 1),
        (("/front/image", "/rear/image"), "/side/image", None),
        (("", ""), "cam1/data", 1),
        (("", ""), "/stereo/right/image_raw", 1),
    ],
)
def test_a_stream_names_its_camera(topics, stream, expected, tmp_path):
    text = kalibr(more=f"rostopic: {topics[0]}") + kalibr(1, more=f"rostopic: {topics[1]}\n  T_cn_cnm1: {shifted(-1)}")
    (tmp_path / "camchain.yaml").write_text(text)
    assert read_calibration(tmp_path / "camchain.yaml").camera_of(stream) == expected


def test_orb_slams_mount_beside_its_rectification(tmp_path):
    text = ORB_SLAM + "Camera.fx: 380\n" + opencv_matrices("LEFT.", 0) + opencv_matrices("RIGHT.", -38)
    text = text.replace(EYE, "0, -1, 0, 1, 0, 0, 0, 0, 1") + f"Tbc: {shifted(2)}"
    raw, rectified = (load(tmp_path, text, rectified=one).body_T_camera for one in (False, True))
    assert np.allclose(raw, json.loads(shifted(2)))
    assert np.allclose(rectified @ (0, 1, 0, 1), raw @ (1, 0, 0, 1))


def test_vins_fusion_states_no_mount_when_it_must_estimate_one(tmp_path):
    (tmp_path / "Cam.yaml").write_text(VINS_PINHOLE)
    text = "estimate_extrinsic: 2\ncam0_calib: Cam.yaml\ncam1_calib: Cam.yaml\n"
    assert load(tmp_path, text).cameras == (PINHOLE,)
    pair = load(tmp_path, text + f"num_of_cam: 2\nbody_T_cam0: {shifted(1)}\nbody_T_cam1: {shifted(1.1)}")
    assert pair.cameras == (PINHOLE, PINHOLE)
    assert pair.first_T_cameras[1][0, 3] == pytest.approx(0.1)


def test_a_vertical_baseline():
    upper = messages_for().info(0, SIZE)
    lower = replace(upper, p=upper.p + np.eye(12)[7] * -100 * 0.2)
    assert np.allclose(rig_from_infos(upper, lower).first_T_cameras[1][:3, 3], (0, 0.2, 0))


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (ros("ftheta"), "ftheta"),
        (kalibr(model="ds", lens="radtan"), "'ds-radtan'"),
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
        ("1 PINHOLE 640 480 400 401 320 240\n2 PINHOLE 640 480 500 401 320 240", "2 different cameras"),
        ("#\n1 PINHOLE 640 480 400,5 401 320 240", "line 2: PINHOLE takes 4"),
        ("1 FOV 640 480 400 401 320 240 0.9", "'FOV'"),
        ("400 0 0\n0 401 0\n320 240 1", "transposed"),
        ("400 0 320\n0 401 240", "2x3 numbers"),
        ("cx cy fx fy\n320 240 400 401", "order"),
        ("<opencv_storage><camera_matrix>", "XML"),
        ('<!DOCTYPE a [<!ENTITY b "c">]><a>&b;</a>', "entities"),
        ("<a>" * 5000 + "</a>" * 5000, "nested"),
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
