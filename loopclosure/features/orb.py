"""ORB features over an image pyramid."""

import threading

import cv2
import numpy as np

from loopclosure.config.recognition import FeatureConfig
from loopclosure.features.container import Features
from loopclosure.features.contrast import evened
from loopclosure.features.image import resized, working_size
from loopclosure.features.orb_corners import BORDER, fast_scores, local_maxima, locate, noise_level, spread
from loopclosure.features.orb_descriptors import blur, describe, orient
from loopclosure.features.speckles import despeckled
from loopclosure.jit import kernel

_MAX_SIDE = 32_767  # A corner's x and y share one int32.
# Sensor noise is kept off the coarse levels, so that a covered lens has no coarse feature and is known as blank.
_FINE_LEVELS, _NOISE_PEAK, _NEVER_NOISE = 2, 3.4, 20
_NO_MASK = np.empty((0, 0), np.uint8)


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
    grey, image_size = np.require(grey, requirements=("C", "W")), (grey.shape[1], grey.shape[0])
    mask = _NO_MASK if mask is None else np.require(mask, requirements=("C", "W"))
    working, gain = evened(despeckled(resized(grey, working_size(image_size))))
    pyramid, noise = _pyramid(working, config), noise_level(grey)
    points, codes = np.empty((config.count, 2), np.float32), np.empty((config.count, 4), np.uint64)
    angles, scales = np.empty((2, config.count), np.float32)
    total = 0
    while pyramid:
        # What a coarse level cannot fill is left to the finer ones.
        share = pyramid[-1].shape[1] / sum(level.shape[1] for level in pyramid)
        level, threshold = pyramid.pop(), config.fast_threshold
        steps = image_size[0] / level.shape[1], image_size[1] / level.shape[0]
        if len(pyramid) >= _FINE_LEVELS:
            threshold = max(threshold, round(gain * min(_NOISE_PEAK * noise / steps[0] ** 0.8, _NEVER_NOISE)))
        rows = slice(total, total + round(share * (config.count - total)))
        scales[rows], outputs = steps[0], (points[rows], angles[rows], codes[rows])
        total += _extract_level(level, steps, mask, threshold, *_buffers.reserve(level.size), *outputs)
        if len(pyramid) == _FINE_LEVELS and not total:
            break  # Nothing but noise.
    return Features.trusted(points[:total], codes[:total].view(np.uint8), image_size, angles[:total], scales[:total])


@kernel
def _extract_level(
    level: np.ndarray,
    steps: tuple[float, float],
    mask: np.ndarray,
    threshold: int,
    scratch: np.ndarray,
    found: np.ndarray,
    points: np.ndarray,
    angles: np.ndarray,
    codes: np.ndarray,
) -> int:
    """Fill as many rows of the last three arrays as the level can. One of its pixels spans `steps` of the mask's."""
    (height, width), pixels = level.shape, level.ravel()
    fast_scores(pixels, width, scratch)
    count = local_maxima(scratch, width, height, threshold, found)
    if mask.size:
        candidates, count = found[:count], 0
        for place in candidates:
            found[count] = place
            count += mask[int(((place >> 16) + 0.5) * steps[1]), int(((place & 0xFFFF) + 0.5) * steps[0])] != 0
    corners = spread(found[:count], scratch, width, height, len(points))
    locate(corners, scratch, width, steps[0], steps[1], points)
    orient(pixels, width, corners, angles)
    blur(pixels, width, scratch)
    describe(scratch, width, corners, angles, codes)
    return len(corners)


def _pyramid(grey: np.ndarray, config: FeatureConfig) -> list[np.ndarray]:
    """The levels that are large enough to hold a feature, finest first."""
    height, width = grey.shape
    levels: list[np.ndarray] = []
    for level in range(config.levels):
        size = round(width / config.scale_factor**level), round(height / config.scale_factor**level)
        if min(size) <= 2 * BORDER or max(size) > _MAX_SIDE:
            break
        levels.append(cv2.resize(levels[-1], size, interpolation=cv2.INTER_LINEAR) if levels else grey)
    return levels
