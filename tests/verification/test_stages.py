import cv2
import numpy as np
import pytest
from scipy.spatial import Delaunay, cKDTree

from loopclosure import Config, Features, LoopDetector, Reason
from loopclosure.features.extraction import extractor_for
from loopclosure.history.change import change_of_view
from loopclosure.history.travellers import travelling_cells
from loopclosure.verification.alignment import guided_pairs
from loopclosure.verification.comparison import measure
from loopclosure.verification.coverage import flatness, solidity
from loopclosure.verification.epipolar import epipolar_inliers
from loopclosure.verification.matching import common_roll, consistent_among, match_along_roll, match_views
from loopclosure.verification.neighbours import supported
from loopclosure.verification.view import IndexedFeatures

extract = extractor_for("orb", Config().features)
SIZE, CAMERA = (640, 480), np.array([[400.0, 0, 320], [0, 400, 240], [0, 0, 1]])


def view_of(image):
    return IndexedFeatures(extract(image))


def geometry_of(points):
    return IndexedFeatures(Features(points, np.zeros((len(points), 32), np.uint8), SIZE)).geometry


def two_views(seed, count=200, outliers=0, depths=(2, 9)):
    """Pixels of one scene from two poses. The first `outliers` of the second view are random."""
    rng = np.random.default_rng(seed)
    first = rng.uniform((0, 0), SIZE, (count, 2))
    scene = np.c_[first, np.ones(count)] @ np.linalg.inv(CAMERA).T * rng.uniform(*depths, (count, 1))
    second = cv2.projectPoints(scene, rng.normal(0, 0.05, 3), np.array([0.5, 0.1, 0.2]), CAMERA, None)[0][:, 0]
    second[:outliers] = rng.uniform((0, 0), SIZE, (outliers, 2))
    return (
        first,
        second + rng.normal(0, 0.5, second.shape),
        np.repeat(np.arange(count, dtype=np.int32), 2).reshape(-1, 2),
    )


def test_ratio_matches_are_opencvs(laps):
    first, second = view_of(laps.image(3)), view_of(laps.image(4))
    nearest = cv2.BFMatcher(cv2.NORM_HAMMING).knnMatch(first.features.descriptors, second.features.descriptors, 2)
    good = [best for best, other in nearest if best.distance <= 70 and best.distance < 0.85 * other.distance]
    expected = {
        each.trainIdx: each.queryIdx for each in sorted(good, key=lambda each: (-each.distance, -each.queryIdx))
    }
    assert {theirs: own for own, theirs in match_views(first, second).tolist()} == expected
    assert len(expected) > 200


@pytest.mark.parametrize("degrees", [0, 35, 90, 180, 290])
def test_any_roll_is_found_and_matched_one_to_one(laps, degrees):
    image, turn = laps.image(3), cv2.getRotationMatrix2D((320, 240), -degrees, 1)
    turn[:, 2] += 9
    first, second = view_of(image), view_of(cv2.warpAffine(image, turn, SIZE))
    roll = common_roll(first.codes, first.geometry, second.codes, second.geometry)
    pairs = match_along_roll(first.codes, first.geometry, second.codes, second.geometry, roll, 25.0, 80)
    assert len(consistent_among(match_views(first, second), first, second)) > 0.8 * len(match_views(first, second))
    assert abs((roll - degrees + 180) % 360 - 180) <= 10
    assert len(set(pairs[:, 0])) == len(set(pairs[:, 1])) == len(pairs)
    inliers = measure(first, second).pairs
    errors = cv2.transform(first.features.points[None, inliers[:, 0]], turn)[0] - second.features.points[inliers[:, 1]]
    assert (np.linalg.norm(errors, axis=1) < 5).sum() > max(250, 0.9 * len(inliers))


@pytest.mark.parametrize("seed", range(4))
def test_the_local_filter_is_its_plain_definition(seed):
    first, second, pairs = two_views(seed, 300, 120, depths=(4, 6))
    ours, theirs = first[:, None] - first, second[:, None] - second
    apart, error = (ours**2).sum(axis=2), ((theirs - ours) ** 2).sum(axis=2)
    witnesses = ((apart > 6**2) & (apart < 100**2) & (error < 3**2 + 0.2**2 * apart)).sum(axis=1)
    kept = supported(pairs, geometry_of(first), geometry_of(second), 0.0)
    assert sorted(kept[:, 0]) == np.flatnonzero(witnesses >= 4).tolist()
    assert (kept[:, 0] < 120).sum() < 4 < 100 < len(kept)


@pytest.mark.parametrize("seed", range(8))
def test_ransac_keeps_the_true_matches_as_well_as_opencv(seed):
    first, second, pairs = two_views(seed, outliers=40)
    kept = epipolar_inliers(pairs, geometry_of(first), geometry_of(second))[0][:, 0]
    theirs = np.flatnonzero(cv2.findFundamentalMat(first, second, cv2.USAC_DEFAULT, 3.0)[1])
    assert (kept >= 40).sum() >= 0.97 * (theirs >= 40).sum()
    assert (kept < 40).sum() <= 6


def test_ransac_takes_few_equal_and_unmoved_points():
    first, _, pairs = two_views(0)
    for count in (0, 7):
        assert len(epipolar_inliers(pairs[:count], geometry_of(first), geometry_of(first))[0]) == 0
    assert len(epipolar_inliers(pairs, geometry_of(first), geometry_of(first))[0]) == len(pairs)
    assert len(epipolar_inliers(pairs, geometry_of(first * 0), geometry_of(first * 0))[0]) <= len(pairs)


@pytest.mark.parametrize("seed", range(4))
def test_flatness_is_the_share_on_one_plane(seed):
    first, second, pairs = two_views(seed, 60, outliers=6, depths=(5, 5))
    assert flatness(pairs, geometry_of(first), geometry_of(second)) == pytest.approx(0.9, abs=0.02)
    first, second, pairs = two_views(seed, 60)
    assert flatness(pairs, geometry_of(first), geometry_of(second)) < 0.5


@pytest.mark.parametrize("seed", range(4))
def test_solidity_agrees_with_an_exact_hull(seed):
    points = two_views(seed, 1000)[0]
    radius = np.linalg.norm(points - (320, 240), axis=1)
    inliers = np.flatnonzero((radius > 120) & (radius < 220))[::2].astype(np.int32)
    enclosed = points[Delaunay(points[inliers]).find_simplex(points) >= 0]
    expected = (cKDTree(points[inliers]).query(enclosed)[0] < 20).mean()
    assert solidity(inliers, geometry_of(points), np.ones(1000, bool)) == pytest.approx(expected, abs=0.02)


def test_a_shared_picture_is_a_copy_and_a_nearby_view_is_not(laps):
    first, second, poster = laps.image(3), laps.image(40), laps.image(20)[140:360, 200:480]
    assert LoopDetector().compare(laps.image(10), laps.image(11))[0].reason is Reason.ACCEPTED
    first[130:350, 150:430], second[150:370, 190:470] = poster, poster
    match = LoopDetector().compare(first, second)[0]
    assert len(match.pairs) > 100
    assert match.reason is not Reason.ACCEPTED


def test_what_travels_with_the_camera_is_found_and_counts_for_nothing(laps):
    images, body = [laps.image(index) for index in (3, 22, 40, 60)], laps.image(20)[200:330]
    assert travelling_cells(view_of(images[0]), map(view_of, images[1:])) is None
    for sway, image in enumerate(images):
        image[-130:] = np.roll(body, 15 * sway, axis=1)
    first, *witnesses = map(view_of, images)
    cells = travelling_cells(first, witnesses)
    assert cells[12:].mean() > 0.7 and not cells[:9].any()
    assert measure(first, witnesses[0]).score > 30 > 4 > measure(first, witnesses[0], cells).score


def test_a_witness_of_the_same_place_hides_nothing(laps):
    view = view_of(laps.image(30))
    assert travelling_cells(view, [view, view, view_of(laps.image(3))]) is None


def test_change_of_view_grows_with_motion_and_not_with_noise(laps):
    image = laps.image(3)
    noisy = cv2.add(image, np.random.default_rng(0).integers(0, 6, image.shape, np.uint8))
    others = noisy, np.roll(image, 30, axis=1), np.roll(image, 90, axis=1), laps.image(40)
    changes = [change_of_view(view, view.outside(None), view_of(image)) for view in map(view_of, others)]
    assert changes[0] == 0 < changes[1] < changes[2] < 1 <= changes[3]


def test_an_alignment_guides_the_search_and_invents_no_inliers(laps):
    image = laps.image(3)
    first, second = view_of(image), view_of(np.roll(image, 100, axis=1))
    pairs = guided_pairs(first, second, (0.15, 0.0))
    moves = second.features.points[pairs[:, 1]] - first.features.points[pairs[:, 0]]
    assert (np.linalg.norm(moves - (100, 0), axis=1) < 4).sum() > max(300, 0.95 * len(pairs))
    assert max(len(guided_pairs(first, view_of(laps.image(other)), (0.0, 0.0))) for other in (22, 40, 60)) < 20


def test_a_faint_image_under_a_moving_lamp_keeps_its_matches(laps):
    scene, x = laps.image(3).astype(float), np.linspace(-1, 1, 640)
    first, second = (
        view_of((60 + 0.12 * scene + 120 * np.exp(-4 * (x - at) ** 2)).astype(np.uint8)) for at in (-0.5, 0.5)
    )
    assert len(measure(first, second).pairs) > 300
