"""Noticing frames that repeat an earlier one, which would only bias the words and their weights."""

import cv2
import numpy as np

THUMBNAIL_SIZE = (32, 24)
THUMBNAIL_PIXELS = THUMBNAIL_SIZE[0] * THUMBNAIL_SIZE[1]
SAME_CORRELATION = 0.99
REMEMBERED_FRAMES = 1000


def thumbnail_of(grey: np.ndarray) -> np.ndarray:
    return cv2.resize(grey, THUMBNAIL_SIZE, interpolation=cv2.INTER_AREA).ravel()


class DuplicateFilter:
    """Compares each thumbnail with the latest distinct ones, whatever their exposure."""

    def __init__(self) -> None:
        self._kept = np.zeros((REMEMBERED_FRAMES, THUMBNAIL_PIXELS))
        self._count = 0

    def is_new(self, thumbnail: np.ndarray) -> bool:
        """A blank thumbnail says nothing, so it is always new."""
        pattern = thumbnail - thumbnail.mean()
        if not pattern.any():
            return True
        pattern /= np.linalg.norm(pattern)
        if (self._kept[: self._count] @ pattern >= SAME_CORRELATION).any():
            return False
        self._kept[self._count % REMEMBERED_FRAMES] = pattern
        self._count += 1
        return True
