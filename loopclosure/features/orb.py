"""ORB features over an image pyramid."""

import threading

import cv2
import numpy as np

from loopclosure.config.recognition import FeatureConfig
from loopclosure.features.container import Features
from loopclosure.features.image import resized, working_size
from loopclosure.features.orb_corners import BORDER, fast_scores, local_maxima, locate, spread
from loopclosure.features.orb_descriptors import blur, describe, orient

_MAX_SIDE = 32_767  # A corner's x and y share one int32.


class _Buffers(threading.local):
    """Each thread's working memory: fresh pages for every frame would cost as much as FAST itself."""

    scratch = np.empty(0, np.uint8)
    found = np.empty(0, np.int32)

    def reserve(self, pixels: int) -> tuple[np.ndarray, np.ndarray]:
        if len(self.scratch) < 2 * pixels:
            self.scratch, self.found = np.empty(2 * pixels, np.uint8), np.empty(pixels // 2, np.int32)
        return self.scratch, self.found


_buffers = _Buffers()


def extract_orb(grey: np.ndarray, config: FeatureConfig, mask: np.ndarray | None = None) -> Features:
    """Features in the pixels of `grey`, coarsest level first and within a level strongest first."""
    image_size = grey.shape[1], grey.shape[0]
    pyramid = _pyramid(grey, config)
    points = np.empty((config.count, 2), np.float32)
    descriptors = np.empty((config.count, 4), np.uint64)
    angles, scales = np.zeros(config.count, np.float32), np.empty(config.count, np.float32)
    total = 0
    while pyramid:
        # What a coarse level cannot fill is left to the finer ones.
        share = pyramid[-1].shape[1] / sum(level.shape[1] for level in pyramid)
        level = pyramid.pop()
        (height, width), pixels = level.shape, level.ravel()
        scratch, found = _buffers.reserve(level.size)
        step_x, step_y = image_size[0] / width, image_size[1] / height
        fast_scores(pixels, width, scratch)
        found = found[: local_maxima(scratch, width, height, config.fast_threshold, found)]
        if mask is not None:
            found = found[mask[_scaled(found >> 16, step_y), _scaled(found & 0xFFFF, step_x)] != 0]
        corners = spread(found, scratch, width, height, round(share * (config.count - total)))
        locate(corners, scratch, width, step_x, step_y, points[total:])
        if not config.upright:
            orient(pixels, width, corners, angles[total:])
        blur(pixels, width, scratch)
        describe(scratch, width, corners, angles[total:], descriptors[total:])
        scales[total:] = step_x
        total += len(corners)
    return Features.trusted(
        points[:total], descriptors[:total].view(np.uint8), image_size, angles[:total], scales[:total]
    )


def _scaled(coordinates: np.ndarray, step: float) -> np.ndarray:
    return ((coordinates + 0.5) * step).astype(np.intp)


def _pyramid(grey: np.ndarray, config: FeatureConfig) -> list[np.ndarray]:
    """The levels that are large enough to hold a feature, finest first."""
    width, height = working_size((grey.shape[1], grey.shape[0]))
    levels: list[np.ndarray] = []
    for level in range(config.levels):
        size = round(width / config.scale_factor**level), round(height / config.scale_factor**level)
        if min(size) <= 2 * BORDER or max(size) > _MAX_SIDE:
            break
        if levels:
            levels.append(cv2.resize(levels[-1], size, interpolation=cv2.INTER_LINEAR))
        else:
            levels.append(np.require(resized(grey, size), requirements="CW"))
    return levels
