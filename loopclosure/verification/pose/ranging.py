"""The distance of features: from a depth image, 3D points, a second camera, or a neighbouring keyframe.

Each function gives float32 (n, 2), the last two columns of a ray, and the relative error that its values share.
"""

import math
from collections.abc import Callable
from functools import partial

import cv2
import numpy as np

from loopclosure.camera import Camera, Rig
from loopclosure.camera.pose_algebra import pose_of, turn_between
from loopclosure.camera.rigid import inverse
from loopclosure.errors import InputError
from loopclosure.features import Features
from loopclosure.jit import kernel
from loopclosure.verification.matching import match_views
from loopclosure.verification.pose import stereo_search
from loopclosure.verification.pose.fitting import Fit, Problem, middle
from loopclosure.verification.pose.rays import BEARING, CORNER_SIGMA, bearings, level_pixels, rays_of
from loopclosure.verification.pose.residuals import ERROR, FOUND_CERTAINTY, FOUND_NEARNESS
from loopclosure.verification.pose.subpixel import align_patches
from loopclosure.verification.view import IndexedFeatures

Measured = tuple[np.ndarray, float]

# Relative errors: of one distance, and of the scale that all of a frame's distances share.
_DEPTH_SIGMA, _DEPTH_SCALE_SIGMA = 0.01, 0.01
_POINT_SIGMA, _POINT_SCALE_SIGMA = 0.02, 0.01
_STEREO_SCALE_SIGMA, _ODOMETRY_SCALE_SIGMA = 0.015, 0.03

_STEREO_MATCHING = 70, 0.95  # The epipolar constraint sorts out what a stricter ratio test would.
_SWAPPED_SHARE, _SWAPPED_LEAD = 0.15, 3  # Of the features; and times as many as the right way round.
_PATCH_SIGMA = 0.3  # Of a refined disparity, in steps between a patch's samples.
_NEAREST, _FARTHEST = 1e-6, 1e9
_MAX_POINT_ANGLE = math.radians(5)
_EPIPOLAR_ERROR = 9.0
_LEAST_PAIRS = 20
_MAX_TURN_CORRECTION, _MAX_HEADING_CORRECTION = math.radians(5), math.radians(25)


def from_depth(camera: Camera, features: Features, depth: np.ndarray, unit: float, along_ray: bool) -> Measured:
    """`depth` may be smaller or larger than the image. `unit` is the metres in one of its steps."""
    stretch = np.full(len(features), unit)
    if not along_ray:
        stretch /= np.maximum(bearings(camera, features.points, features.image_size)[:, 2], 1e-30)
    zoom = depth.shape[1] / features.image_size[0], depth.shape[0] / features.image_size[1]
    depth = np.require(depth, np.float32, ["C", "A", "W", "E"])
    return _sample_depth(depth, *zoom, features.points, level_pixels(features), stretch), _DEPTH_SCALE_SIGMA


@kernel
def _sample_depth(
    depth: np.ndarray, zoom_x: float, zoom_y: float, points: np.ndarray, reaches: np.ndarray, stretch: np.ndarray
) -> np.ndarray:
    ranges = np.zeros((len(points), 2), np.float32)
    height, width = depth.shape
    for index in range(len(points)):
        x, y = math.floor((points[index, 0] + 0.5) * zoom_x), math.floor((points[index, 1] + 0.5) * zoom_y)
        if not (0 <= x < width and 0 <= y < height and _NEAREST < depth[y, x] * stretch[index] < _FARTHEST):
            continue
        # Corners like to sit on the outline of an object, where the depth jumps.
        reach, jump = math.ceil(reaches[index] * zoom_x), 0.0
        for dx, dy in ((reach, 0), (-reach, 0), (0, reach), (0, -reach)):
            beside = depth[min(max(y + dy, 0), height - 1), min(max(x + dx, 0), width - 1)]
            if 0 < beside < _FARTHEST:
                jump = max(jump, abs(beside / depth[y, x] - 1))
        distance = depth[y, x] * stretch[index]
        ranges[index, 0], ranges[index, 1] = 1 / distance, distance / (_DEPTH_SIGMA + jump / 2)
    return ranges


def from_points(camera: Camera, features: Features, points: np.ndarray) -> Measured:
    """`points` is (n, 3) in the camera's frame; rows of NaN or zeros are unknown."""
    with np.errstate(all="ignore"):
        distances = np.sqrt(np.einsum("ij,ij->i", points, points))
        known = (distances > _NEAREST) & (distances < _FARTHEST)
        ahead = np.einsum("ij,ij->i", points, bearings(camera, features.points, features.image_size))
        on_ray = known & (ahead > distances * math.cos(_MAX_POINT_ANGLE))
    if 2 * np.count_nonzero(on_ray) < np.count_nonzero(known):
        raise InputError(
            "points3d do not lie on their features' rays; they must be in the camera's optical frame "
            "(x right, y down, z forward), a row per feature"
        )
    ranges = np.zeros((len(points), 2), np.float32)
    ranges[on_ray, 0], ranges[on_ray, 1] = 1 / distances[on_ray], distances[on_ray] / _POINT_SIGMA
    return ranges, _POINT_SCALE_SIGMA


def _triangulated(points: np.ndarray, chosen: np.ndarray, count: int, baseline: float) -> np.ndarray:
    good = (points[:, ERROR] < _EPIPOLAR_ERROR) & (points[:, FOUND_NEARNESS] * points[:, FOUND_CERTAINTY] > 1)
    ranges = np.zeros((count, 2), np.float32)
    ranges[chosen[good]] = points[good, FOUND_NEARNESS:] * (1 / baseline, baseline)
    return ranges


def from_stereo(
    rig: Rig, left: Features, images: tuple[np.ndarray, np.ndarray] | None, extract_right: Callable[[], Features]
) -> tuple[Measured, bool]:
    """With both grey `images`, disparities are refined to a fraction of a pixel.

    Also says whether the pair made sense only with its cameras swapped.
    """
    if images is not None and _is_searched(rig, images):
        (own_codes, factor), (other_codes, _) = map(stereo_search.patch_codes, images)
        size = left.image_size
        matched = partial(stereo_search.search, rig, size, left.points, own_codes, other_codes, factor)
    else:
        right = extract_right()
        pairs, size = match_views(IndexedFeatures(left), IndexedFeatures(right), *_STEREO_MATCHING), right.image_size
        matched = partial(_paired, pairs, right)
    ranges = _stereo_ranges(rig, False, left, *matched(False), size, images)
    if (known := np.count_nonzero(ranges[:, 1])) < _SWAPPED_SHARE * len(left):
        swapped = _stereo_ranges(rig, True, left, *matched(True), size, images)
        if np.count_nonzero(swapped[:, 1]) > max(_SWAPPED_SHARE * len(left), _SWAPPED_LEAD * int(known), _LEAST_PAIRS):
            return (swapped, _STEREO_SCALE_SIGMA), True
    return (ranges, _STEREO_SCALE_SIGMA), False


def _is_searched(rig: Rig, images: tuple[np.ndarray, np.ndarray]) -> bool:
    return images[0].shape == images[1].shape and stereo_search.has_like_views(rig)


def _paired(pairs: np.ndarray, right: Features, _swapped: bool) -> tuple[np.ndarray, np.ndarray]:
    return pairs[:, 0], right.points[pairs[:, 1]]


def _stereo_ranges(
    rig: Rig,
    swapped: bool,
    left: Features,
    chosen: np.ndarray,
    points: np.ndarray,
    size: tuple[int, int],
    images: tuple[np.ndarray, np.ndarray] | None,
) -> np.ndarray:
    """The features `chosen` are at `points` in the right image, which has that `size`."""
    if not len(chosen):
        return np.zeros((len(left), 2), np.float32)
    own, sharpening = rays_of(rig[0], left, chosen), np.ones(len(chosen))
    if images is not None:
        spans = level_pixels(left)[chosen]
        strides = np.maximum(np.rint(spans / 2), 1).astype(np.int64)
        first, second = (np.require(image, requirements=["W", "E"]) for image in images)
        moved = align_patches(first, second, left.points[chosen], points, strides)
        sharpening[~moved] = not _is_searched(rig, images)  # A patch that was found coarsely has to align too.
        sharpening[moved] = (spans * (CORNER_SIGMA * math.sqrt(2) / _PATCH_SIGMA) / strides)[moved]
    other = own.copy()
    other[:, BEARING] = bearings(rig[1], points, size)
    mount = inverse(rig.first_T_cameras[1]) if swapped else rig.first_T_cameras[1]
    baseline = math.hypot(*mount[:3, 3])
    found = Problem(other, own, unit_baseline=True).fit(pose_of(mount[:3, :3], mount[:3, 3] / baseline), 0).points
    found[:, FOUND_CERTAINTY] *= sharpening
    return _triangulated(found, chosen, len(left), baseline)


def from_motion(
    own: np.ndarray, other: np.ndarray, own_T_other: np.ndarray, chosen: np.ndarray, count: int
) -> Measured | None:
    """From the paired rays of the features `chosen` among `count`. None if the odometry does not fit them.

    Odometry is trusted only for the length of the baseline; the images know the rest better.
    """
    baseline = float(np.linalg.norm(own_T_other[:3, 3]))
    if len(own) < _LEAST_PAIRS or baseline < _NEAREST:
        return None
    start = pose_of(own_T_other[:3, :3], own_T_other[:3, 3] / baseline)
    problem = Problem(other, own, unit_baseline=True)
    fit = problem.fit(start, 6, 5e-4)
    if (
        np.count_nonzero(fit.inliers) < max(_LEAST_PAIRS, len(own) / 2)
        or not turn_between(start, fit.pose) < _MAX_TURN_CORRECTION
        or not start[:3, 3] @ fit.pose[:3, 3] > math.cos(_MAX_HEADING_CORRECTION)
    ):
        return None
    shared = _shared_error(problem, fit)
    return _triangulated(fit.points, chosen, count, baseline), math.hypot(_ODOMETRY_SCALE_SIGMA, shared)


def _shared_error(problem: Problem, fit: Fit) -> float:
    """The relative error that the pose's uncertainty gives all distances alike.

    Moving sideways, a slight turn passes for parallax everywhere. Moving forwards, it adds on one side what it takes
    on the other. So the points are triangulated again, one standard deviation along each axis of the uncertainty.
    """
    variances, axes = np.linalg.eigh(problem.covariance(fit)[:6, :6])
    nearness = fit.points[:, FOUND_NEARNESS]
    good = fit.inliers & (nearness * fit.points[:, FOUND_CERTAINTY] > 1)
    changes = []
    for offset in (axes * np.sqrt(np.abs(variances))).T[1:]:  # The first is the baseline's length, which is given.
        moved = problem.fit(fit.pose @ pose_of(cv2.Rodrigues(offset[3:])[0], offset[:3]), 0).points[:, FOUND_NEARNESS]
        changes.append(middle(moved[good] / nearness[good]) - 1)
    return math.hypot(*changes)
