"""The local features that a scene is encoded from. Stored models rely on every constant here."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import cv2
import numpy as np

from loopclosure.config.recognition import FeatureConfig
from loopclosure.encoding.aggregates import as_vectors
from loopclosure.features.dense import extract_dense
from loopclosure.features.image import resized, to_grey
from loopclosure.features.orb import extract_orb
from loopclosure.features.sift import extract_sift

_PIXELS = 256 * 256
_NEAR_ENOUGH = (0.8, 1.25)
_KEYPOINTS = 1000
_ORB = FeatureConfig(count=_KEYPOINTS, levels=4, scale_factor=1.41, fast_threshold=5)
# Cell size and stride of each dense grid, in a fine group and a coarse one.
_GRIDS = (((4, 2), (6, 1)), ((8, 1), (12, 1), (16, 1)))
_SMALLEST_SIDE = 32
_LEAST_CONTRAST = 2.0


class Patches(NamedTuple):
    """Features of one scale. `contrasts` is None for keypoints, which all have enough."""

    group: int
    points: np.ndarray
    descriptors: np.ndarray
    contrasts: np.ndarray | None


def scene_image(image: Any, aspect: float = 0) -> np.ndarray:
    """The image in grey, at about the size at which every scene is judged.

    Of one that is much wider than `aspect` times its height, only the middle: the whole would shrink to a strip,
    in which everything is smaller than the classifier has learnt it.
    """
    grey = to_grey(image)
    width = round(aspect * len(grey))
    if 0 < width < grey.shape[1] / _NEAR_ENOUGH[1]:
        grey = np.ascontiguousarray(grey[:, (grey.shape[1] - width) // 2 :][:, :width])
    scale = (_PIXELS / grey.size) ** 0.5
    if _NEAR_ENOUGH[0] <= scale <= _NEAR_ENOUGH[1]:
        return grey
    if scale > 1 and is_blank(grey):  # Enlarged noise would pass for texture.
        return grey
    return resized(grey, (max(round(grey.shape[1] * scale), 1), max(round(grey.shape[0] * scale), 1)))


def is_blank(grey: np.ndarray) -> bool:
    """Whether there is no scene to see: a tiny image, a covered lens, a bare wall or pure sensor noise."""
    if min(grey.shape) < _SMALLEST_SIDE:
        return True
    height, width = grey.shape[0] // 8, grey.shape[1] // 8
    blocks = cv2.resize(grey[: 8 * height, : 8 * width], (width, height), interpolation=cv2.INTER_AREA)
    coarse, fine = (cv2.meanStdDev(picture)[1].item() for picture in (blocks, grey))
    # Averaging 8 x 8 pixels leaves an eighth of independent noise, but most of a scene.
    return bool(coarse < max(_LEAST_CONTRAST, fine / 4))


def group_count(features: str) -> int:
    return len(_GRIDS) if features == "dense" else 1


def patches_of(grey: np.ndarray, features: str) -> Iterator[Patches]:
    if features == "dense":
        for group, grids in enumerate(_GRIDS):
            for cell_size, stride in grids:
                yield Patches(group, *extract_dense(grey, cell_size, stride))
    else:
        found = extract_orb(grey, _ORB, None) if features == "orb" else extract_sift(grey, _KEYPOINTS, root=False)
        yield Patches(0, found.points, as_vectors(found.descriptors) / (1 if features == "orb" else 512), None)


def with_context(grey: np.ndarray, features: str) -> Iterator[tuple[Patches, np.ndarray]]:
    """Patches, and what their descriptors leave out: position, brightness and contrast, scaled to vary alike."""
    size = np.array(grey.shape[::-1], np.float32)
    mean, deviation = (value.item() for value in cv2.meanStdDev(grey))
    smooth = cv2.blur(grey, (15, 15))
    for patches in patches_of(grey, features):
        x, y = patches.points.astype(np.intp).T
        context = np.zeros((len(x), 4), np.float32)
        context[:, :2] = patches.points / size - np.float32(0.5)
        context[:, 2] = (smooth[y, x] - mean) / (4 * deviation + 1)
        if patches.contrasts is not None:
            context[:, 3] = np.log(patches.contrasts + np.float32(0.1)) / 4
        yield patches, context
