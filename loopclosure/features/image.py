"""Checking a caller's image and bringing it to the size at which features are found."""

from typing import Any

import cv2
import numpy as np

from loopclosure.errors import InputError

WORKING_PIXELS = 640 * 480
MAX_ENLARGEMENT = 2.0
# Resampling blurs, so an image near the working size is used as it is.
_NEAR_ENOUGH = (0.9, 1.25)


def to_grey(image: Any) -> np.ndarray:
    """A C-contiguous grey image from a grey, BGR or BGRA one. It may share the caller's memory."""
    if not isinstance(image, np.ndarray):
        hint = " (cv2.imread gives None for a file that it cannot read)" if image is None else ""
        raise InputError(f"an image must be a NumPy array, not {type(image).__name__}{hint}")
    if image.dtype != np.uint8:
        raise InputError(f"an image must have dtype uint8, not {image.dtype}")
    if not (image.ndim == 2 or (image.ndim == 3 and image.shape[2] in (1, 3, 4))) or image.size == 0:
        raise InputError(f"an image must have shape (height, width) or (height, width, 1, 3 or 4), not {image.shape}")
    image = np.ascontiguousarray(image)
    if image.ndim == 2 or image.shape[2] == 1:
        return image.reshape(image.shape[:2])
    return cv2.cvtColor(image, cv2.COLOR_BGR2GRAY if image.shape[2] == 3 else cv2.COLOR_BGRA2GRAY)


def checked_mask(mask: Any, image_size: tuple[int, int]) -> np.ndarray:
    """A uint8 mask that is zero where features are unwanted, as in OpenCV."""
    if not isinstance(mask, np.ndarray) or mask.dtype not in (np.uint8, np.bool_):
        raise InputError(f"a mask must be a uint8 or bool array, not {getattr(mask, 'dtype', type(mask).__name__)}")
    if mask.shape != image_size[::-1]:
        raise InputError(f"the mask has shape {mask.shape}, but the image has shape {image_size[::-1]}")
    return mask.view(np.uint8)


def unmasked(points: np.ndarray, mask: np.ndarray) -> np.ndarray:
    """Which points lie where a checked mask is not zero."""
    x, y = np.clip(np.rint(points), 0, np.subtract(mask.shape[::-1], 1)).astype(np.intp).T
    return mask[y, x] != 0


def working_size(image_size: tuple[int, int]) -> tuple[int, int]:
    """The (width, height) at which an image is searched, so that time and thresholds suit every camera."""
    width, height = image_size
    scale = min((WORKING_PIXELS / (width * height)) ** 0.5, MAX_ENLARGEMENT)
    if _NEAR_ENOUGH[0] <= scale <= _NEAR_ENOUGH[1]:
        return image_size
    return max(round(width * scale), 1), max(round(height * scale), 1)


def resized(grey: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    """Resample without aliasing. Halving is far quicker than OpenCV's area filter at an odd ratio."""
    while grey.shape[1] >= 2 * size[0] and grey.shape[0] >= 2 * size[1]:
        grey = cv2.resize(grey, (grey.shape[1] // 2, grey.shape[0] // 2), interpolation=cv2.INTER_LINEAR)
    return grey if grey.shape[::-1] == size else cv2.resize(grey, size, interpolation=cv2.INTER_LINEAR)


def thumbnail(grey: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    """`resized`, less a few rows and columns, so that OpenCV can halve exactly, which is five times as quick."""
    height, width = (side - side % 4 or side for side in grey.shape)
    return resized(grey[:height, :width], size)
