import cv2
import numpy as np
import pytest

from loopclosure import synthetic
from loopclosure.camera import Equirectangular, Fisheye, Pinhole, load_calibration
from loopclosure.synthetic import textures
from loopclosure.synthetic.world import wall
from loopclosure.truth import Label

SMALL = Pinhole(100, 100, 79.5, 59.5, size=(160, 120))


def brute_force_distance(world, pose, bearings):
    origins = np.einsum("fij,fj->fi", world.axes, pose[:3, 3] - world.corners)
    directions = np.einsum("fij,nj->nfi", world.axes, bearings @ pose[:3, :3].T)
    distance = -origins[:, 2] / directions[..., 2]
    inside = np.abs(origins[:, :2] + distance[..., None] * directions[..., :2] - 0.5) <= 0.5
    return np.where(inside.all(axis=2) & (distance > 0) & (origins[:, 2] < 0), distance, np.inf).min(axis=1)


@pytest.mark.parametrize(
    "camera",
    [
        Pinhole(100, 95, 80, 61, (-0.2, 0.05, 0.001, 0.002), size=(163, 121)),
        Fisheye(55, 55, 79.5, 59.5, (0.01, 0, 0, 0), size=(160, 120)),
        Equirectangular(size=(200, 100)),
    ],
)
def test_distances_equal_those_of_casting_every_ray_at_every_face(camera):
    walk = synthetic.two_laps(camera=camera)
    pixels = np.random.default_rng(0).integers(0, camera.size, (500, 2))
    for pose in walk.poses[::20]:
        expected = brute_force_distance(walk.world, pose, camera.bearings(pixels.astype(float)))
        rendered = walk.render(pose).distance[pixels[:, 1], pixels[:, 0]]
        assert np.isclose(rendered, expected, rtol=1e-4).mean() >= 0.998


def test_a_wall_appears_where_a_homography_puts_its_texture():
    texture = textures.mural(np.random.default_rng(0), 2, 1.5)
    pose = synthetic.pose_at(0, 0.3, -0.15, roll=0.1)
    walk = synthetic.Walk.through([wall((3, 1), (3, -1), 0.5, 2, lambda *_: texture)], pose[None], None)
    corners = (np.array([[3, 1, 2], [3, -1, 2], [3, -1, 0.5], [3, 1, 0.5]]) - pose[:3, 3]) @ pose[:3, :3]
    outline = np.array([[0, 0], [1, 0], [1, 1], [0, 1]]) * texture.shape[::-1] - 0.5
    homography = cv2.getPerspectiveTransform(outline.astype("f4"), walk.camera.project(corners).astype("f4"))
    expected = cv2.GaussianBlur(cv2.warpPerspective(texture, homography, (640, 480)), (3, 3), 0.6)
    view = walk.render(pose)
    inside = cv2.erode((view.surface == 0).astype(np.uint8), np.ones((5, 5))) > 0
    assert inside.sum() > 40_000
    assert cv2.absdiff(view.image, expected)[inside].mean() < 0.7
    assert not view.depth[view.surface < 0].any()


def test_fine_texture_far_away_is_filtered_not_aliased():
    checks = (np.indices((512, 512)).sum(axis=0) % 2 * 255).astype(np.uint8)
    pose = synthetic.pose_at(0, 0, 0.05)
    view = synthetic.Walk.through([wall((9, 2), (9, -2), 0, 4, lambda *_: checks)], pose[None], None).render(pose)
    assert np.ptp(view.image[200:260, 300:380]) <= 2


def test_the_right_image_is_the_left_one_shifted_by_its_disparity(laps):
    left, right, depth = laps.image(20), laps.right(20, 0.2), laps.depth(20)
    y, x = np.indices(left.shape, np.float32)
    warped = cv2.remap(right, x - 400 * 0.2 / depth, y, cv2.INTER_LINEAR)
    assert cv2.absdiff(left, warped)[:, 80:].mean() < 0.25 * cv2.absdiff(left, right).mean()


def test_the_seed_alone_decides_a_frame(laps):
    assert np.array_equal(synthetic.two_laps()[100::5].image(2), laps.image(110))
    assert not np.array_equal(synthetic.two_laps(seed=1).image(110), laps.image(110))


def test_the_second_lap_revisits_the_first_on_another_line_and_darker(laps, lap_truth, lap_images):
    half = len(laps) // 2
    assert not lap_truth.loop[: half - 5].any() and lap_truth.loop[half + 5 :].all()
    gaps = np.linalg.norm(laps.poses[:, None, :3, 3] - laps.poses[:, :3, 3], axis=2)
    assert 0.25 < np.median(gaps[half + 5 :, : half - 5].min(axis=1)) < 0.6
    assert gaps[lap_truth.label == Label.RIGHT].max() < 5
    assert (np.diag(lap_truth.label, -1) == Label.RECENT).all()
    assert np.mean(lap_images[-30:]) < 0.8 * np.mean(lap_images[50:80])


@pytest.mark.parametrize("scene", [synthetic.one_way, synthetic.poster_rooms])
def test_routes_that_never_return_have_no_right_pair(scene):
    assert not (scene(camera=SMALL).truth().label == Label.RIGHT).any()


@pytest.mark.parametrize("identical", [False, True])
def test_aisles_look_the_same_only_when_their_goods_do(identical):
    walk = synthetic.warehouse(camera=SMALL, identical=identical)
    first, third = (walk.render(synthetic.aisle_pose(aisle, 3)).image for aisle in (0, 2))
    assert (cv2.absdiff(first, third).mean() < 0.1) == identical


def test_odometry_drifts_but_stays_level(laps):
    odometry = laps.odometry()
    assert 0.1 < np.linalg.norm(odometry[-1, :3, 3] - laps.poses[-1, :3, 3]) < 1
    assert np.allclose(odometry[:, 2, :3], laps.poses[:, 2, :3])
    assert np.allclose(laps.odometry(drift=0), laps.poses)


@pytest.mark.parametrize("camera", [SMALL, Fisheye(55, 55, 79.5, 59.5, (0.01, 0, 0, 0), size=(160, 120))])
def test_a_saved_walk_reads_back(camera, tmp_path):
    walk = synthetic.two_laps(camera=camera)[:3]
    walk.save(tmp_path, depth=True)
    assert np.array_equal(cv2.imread(str(tmp_path / "images/000002.png"), -1), walk.image(2))
    assert np.allclose(cv2.imread(str(tmp_path / "depth/000002.png"), -1) / 1000, walk.depth(2), atol=6e-4)
    assert np.allclose(np.loadtxt(tmp_path / "groundtruth.txt")[:, 1:4], walk.poses[:, :3, 3])
    assert np.allclose(load_calibration(tmp_path / "camera.yaml")[0].bearings([[5, 9]]), camera.bearings([[5, 9]]))


def test_storeys_look_the_same_and_the_first_is_walked_twice():
    walk = synthetic.storeys(camera=SMALL, lift=4)
    first, third = (walk.render(synthetic.pose_at(1, 0, 0, 1.4 + height)).image for height in (0, 7))
    assert first.std() > 10 and cv2.absdiff(first, third).mean() < 0.1
    levels = np.rint((walk.poses[walk.gains > 0, 2, 3] - 1.4) / 3.5)
    assert levels[np.flatnonzero(np.diff(levels, prepend=-1))].tolist() == [0, 1, 2, 0]
    assert np.count_nonzero(walk.gains == 0) == 12
