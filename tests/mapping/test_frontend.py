"""Input as frontends have it, and what happens when it is wrong."""

import subprocess
import sys

import cv2
import numpy as np
import pytest

from loopclosure import Features, LoopClosureError, LoopDetector, Reason, Vocabulary
from loopclosure.camera.rig import rectified_pair
from tests.mapping.helpers import feed, outcome, pose, random_features

IMAGE = np.zeros((480, 640), np.uint8)
FEATURES = random_features(0)


def pairs(loops):
    return [(loop.query_id, loop.match_id) for loop in loops]


@pytest.fixture(scope="module")
def plain_loops(tour):
    return feed(LoopDetector(), tour.features)


def test_any_int64_ids_in_any_order(tour, plain_loops):
    ids = np.random.default_rng(0).integers(-(2**63), 2**63 - 1, len(tour.features))
    ids[5], ids[-3] = -(2**63), 2**63 - 1
    loops = feed(LoopDetector(), tour.features, ids, stamp_ns=ids[::-1])
    assert len(loops) >= 20
    assert pairs(loops) == [(ids[query], ids[match]) for query, match in pairs(plain_loops)]
    assert [loop.match_stamp_ns for loop in loops] == [ids[::-1][loop.match_id] for loop in plain_loops]


def test_default_ids_go_on_from_the_highest():
    detector = LoopDetector()
    assert [detector.add(FEATURES, id=id).id for id in (None, None, 10, 4, None)] == [0, 1, 10, 4, 11]


def test_images_features_and_prepared_frames_agree(tour):
    detectors = [LoopDetector() for _ in range(3)]
    for index in [*range(12), *range(tour.first_lap - 10, tour.first_lap + 18)]:
        image = tour.images[index]
        forms = cv2.cvtColor(image, cv2.COLOR_GRAY2BGR), tour.features[index], detectors[2].prepare(image)
        given = zip(detectors, forms, (None, image, None), strict=True)
        first, *others = (outcome(detector.add(form, image=picture)) for detector, form, picture in given)
        assert others == [first, first]
    assert first[1] is Reason.ACCEPTED


def test_buffers_may_be_reused(tour):
    careful, reusing = LoopDetector(camera=tour.camera), LoopDetector(camera=tour.camera)
    for features, points, odometry in zip(tour.features, tour.points, tour.odometry, strict=True):
        own = Features(features.points, features.descriptors, features.image_size, features.angles, features.scales)
        buffers = points.copy(), odometry.copy()
        result = reusing.add(own, points3d=buffers[0], odometry=buffers[1])
        assert outcome(result) == outcome(careful.add(features, points3d=points, odometry=odometry))
        returned = [
            result.pose,
            result.correction,
            *(loop.body_pose for loop in result.loops if loop.body_pose is not None),
        ]
        for array in (*buffers, own.points, own.descriptors, own.angles, *returned):
            array[...] = 7
    assert np.array_equal(reusing.trajectory().poses, careful.trajectory().poses)


def test_inliers_index_both_sets_of_features(tour, plain_loops):
    for loop in plain_loops:
        assert np.array_equal(tour.features[loop.query_id].points[loop.inliers[:, 0]], loop.query_points)
        assert np.array_equal(tour.features[loop.match_id].points[loop.inliers[:, 1]], loop.match_points)


def test_a_mask_on_own_features_keeps_their_indices(tour, tmp_path):
    mask = np.ones((480, 640), bool)
    mask[:, :200] = False
    with LoopDetector(map=tmp_path / "map.db") as detector:
        feed(detector, tour.features[:60:20], mask=[mask] * 3)
    with LoopDetector(map=tmp_path / "map.db") as detector:
        (loop,) = detector.query(tour.features[21], mask=mask).loops
        assert np.array_equal(detector.features(1, session=0).points, tour.features[20].points)
    assert np.array_equal(tour.features[20].points[loop.inliers[:, 1]], loop.match_points)
    assert np.array_equal(tour.features[21].points[loop.inliers[:, 0]], loop.query_points)
    assert loop.match_points[:, 0].min() > 199 and loop.query_points[:, 0].min() > 199
    assert np.median(np.linalg.norm(loop.query_points - loop.match_points, axis=1)) < 80


def test_covisible_keyframes_are_no_loop(tour):
    count = len(tour.features)
    loops = feed(LoopDetector(), tour.features, covisible=[{*range(14), 10**9}] * count)
    assert loops and min(loop.match_id for loop in loops) >= 14


@pytest.mark.parametrize("kind", ["opencv orb", "48 bytes", "float"])
def test_own_descriptors(tour, kind, tmp_path):
    def own(image):
        finder = cv2.SIFT_create(500) if kind == "float" else cv2.ORB_create(1000)
        keypoints, descriptors = finder.detectAndCompute(image, None)
        return Features(
            keypoints, np.hstack([descriptors, ~descriptors[:, :16]]) if kind == "48 bytes" else descriptors, (640, 480)
        )

    stored, query = [own(tour.images[index]) for index in (0, 20, 40, 60)], own(tour.images[41])
    vocabulary = None if kind == "opencv orb" else Vocabulary.train([each.descriptors for each in stored], 8, 3)
    with LoopDetector(vocabulary, map=tmp_path / "map.db") as detector:
        feed(detector, stored)
        assert detector.add(Features([], None, (640, 480))).reason is Reason.FEW_FEATURES
    with LoopDetector(map=tmp_path / "map.db") as detector:
        assert [loop.match_id for loop in detector.query(query).loops] == [2]


@pytest.mark.parametrize("frame", [IMAGE, np.zeros((1, 1), np.uint8), np.eye(9, dtype=np.uint8) * 255])
def test_a_featureless_or_tiny_frame_is_stored(frame):
    detector = LoopDetector()
    assert [detector.add(frame).reason for _ in range(2)] == [Reason.FEW_FEATURES] * 2
    assert len(detector) == 2


def test_a_featureless_frame_with_every_sensor(tour):
    detector = LoopDetector(camera=rectified_pair(tour.camera, tour.camera, 0.1))
    assert detector.add(IMAGE, depth=np.ones((480, 640)), right=IMAGE, odometry=np.eye(4)).reason is Reason.FEW_FEATURES
    assert detector.add(detector.extract(IMAGE), points3d=[]).reason is Reason.FEW_FEATURES
    assert not detector.prepare(tour.images[0], right=IMAGE).views[0].ranges.values.any()


BAD_INPUT = [
    ({"frame": None}, "NumPy array"),
    ({"frame": "1.png"}, "NumPy array"),
    ({"frame": IMAGE.astype(float)}, "uint8"),
    ({"frame": IMAGE[0]}, "shape"),
    ({"frame": IMAGE[:100]}, "640x480.*640x100"),
    ({"frame": []}, "1 to 1 frames"),
    ({"frame": [IMAGE, IMAGE]}, "1 to 1 frames"),
    ({"frame": [IMAGE], "depth": IMAGE}, "list"),
    ({"frame": Features([[1, 1]], np.zeros((1, 64), np.uint8), (640, 480))}, "descriptors"),
    ({"id": 0}, "already used"),
    ({"id": 1.5}, "integer"),
    ({"id": True}, "integer"),
    ({"id": 2**63}, "64"),
    ({"stamp_ns": 1.5e9}, "stamp_ns"),
    ({"odometry": np.eye(3)}, "4x4"),
    ({"odometry": np.full((4, 4), np.nan)}, "finite"),
    ({"odometry": np.diag([2, 2, 2, 1])}, "rotation"),
    ({"odometry": pose((1e200, 0, 0))}, "origin"),
    ({"odometry_reset": "no"}, "True or False"),
    ({"covisible": 3}, "covisible"),
    ({"covisible": "12"}, "covisible"),
    ({"covisible": b"12"}, "covisible"),
    ({"points3d": [[10**400] * 3] * 200}, "numbers"),
    ({"depth": IMAGE}, "float array"),
    ({"depth": np.ones((640, 480))}, "shape"),
    ({"right": IMAGE}, "two cameras"),
    ({"points3d": np.ones((5, 3))}, "row per feature"),
    ({"points3d": -np.ones((200, 3))}, "optical frame"),
    ({"points3d": [["a"]]}, "numbers"),
    ({"frame": IMAGE, "points3d": np.ones((5, 3))}, "must be Features"),
    ({"mask": IMAGE[:10]}, "mask"),
]


def test_errors_name_their_cause_and_leave_the_detector_as_it_was(tour):
    calm, troubled = LoopDetector(camera=tour.camera), LoopDetector(camera=tour.camera)
    for index, (frame, odometry) in enumerate(zip(tour.with_depth, tour.odometry, strict=True)):
        assert outcome(troubled.add(frame, odometry=odometry)) == outcome(calm.add(frame, odometry=odometry))
        arguments, cause = BAD_INPUT[index % len(BAD_INPUT)]
        with pytest.raises(LoopClosureError, match=cause):
            troubled.add(**{"frame": FEATURES, "odometry": pose((50, 0, 0))} | arguments)
        troubled.query(tour.with_depth[index // 2], odometry=odometry)
    assert len(troubled) == len(calm)
    assert np.array_equal(troubled.trajectory().poses, calm.trajectory().poses)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"vocabulary": "missing.lcvoc"}, "missing.lcvoc"),
        ({"vocabulary": 3}, "vocabulary"),
        ({"camera": np.eye(3)}, "camera"),
        ({"camera": "missing.yaml"}, "missing.yaml"),
        ({"map": 3}, "path"),
        ({"map": "a\0b"}, "path"),
        ({"read_only": True}, "map file"),
        ({"map": "missing.db", "read_only": True}, "does not exist"),
        ({"map": "."}, "not a file"),
        ({"recording": 3}, "recording"),
    ],
)
def test_bad_constructor_arguments(arguments, cause, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(LoopClosureError, match=cause):
        LoopDetector(**{"map": None if "read_only" in arguments else "new.db"} | arguments)
    assert not list(tmp_path.iterdir())


def test_distances_need_a_camera():
    with pytest.raises(LoopClosureError, match="calibration"):
        LoopDetector().add(IMAGE, depth=np.ones((480, 640)))


def test_a_closed_detector_says_so():
    with LoopDetector() as detector:
        detector.add(FEATURES)
    detector.close()
    for call in (lambda: detector.add(IMAGE), lambda: detector.query(IMAGE), detector.flush, detector.graph):
        with pytest.raises(LoopClosureError, match="closed"):
            call()


READY = """
import sys, numpy as np
from loopclosure import LoopDetector
from loopclosure.camera import Pinhole
from loopclosure.camera.rig import rectified_pair

def signatures():
    return {(name, each): len(kernel.signatures) for name, module in list(sys.modules.items())
            if name.startswith("loopclosure") for each, kernel in vars(module).items() if hasattr(kernel, "py_func")}

images, odometry = np.load(sys.argv[1]).values()
camera = Pinhole(400, 400, 319.5, 239.5)
detector = LoopDetector(camera=rectified_pair(camera, camera, 0.1), config={"map": {"max_keyframes": len(images) - 2}})
before = signatures()
kinds = [loop.pose_kind for image, pose in zip(images, odometry) for loop in detector.add(image, odometry=pose).loops]
detector.query(images[0], right=images[1])
detector.flush()
assert "metric" in kinds
print([name for name, count in signatures().items() if count != before.get(name, 0)])
print([name for name in ("scipy.spatial", "networkx", "gtsam") if name in sys.modules])
"""


def test_kernels_are_ready_after_the_constructor_and_little_is_imported(tour, tmp_path):
    np.savez(tmp_path / "walk.npz", np.array(tour.images), tour.odometry)
    done = subprocess.run([sys.executable, "-c", READY, tmp_path / "walk.npz"], capture_output=True, text=True)
    assert done.stdout.split("\n")[:2] == ["[]", "[]"], done.stderr
