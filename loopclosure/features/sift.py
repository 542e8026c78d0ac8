"""SIFT and RootSIFT at keypoints."""

import cv2
import numpy as np

from loopclosure.features.container import Features

SIFT_LENGTH = 128
# OpenCV's 0.04 leaves bare corridors with a few dozen features; `count` keeps the strongest anyway.
_CONTRAST = 0.01


def root_sift(descriptors: np.ndarray) -> np.ndarray:
    """The square root of each L1-normalised row, so that Euclidean distance compares as Hellinger's does."""
    return np.sqrt(descriptors / np.maximum(descriptors.sum(axis=1, keepdims=True), np.float32(1e-12)))


def extract_sift(grey: np.ndarray, count: int, root: bool, mask: np.ndarray | None = None) -> Features:
    """The `count` strongest keypoints where `mask` is not zero."""
    size = grey.shape[1], grey.shape[0]
    # OpenCV cuts to its count before it applies the mask, so a masked search must be unlimited.
    sift = cv2.SIFT_create(count if mask is None else 0, contrastThreshold=_CONTRAST, enable_precise_upscale=True)
    keypoints, descriptors = sift.detectAndCompute(grey, None if mask is None else (mask != 0).view(np.uint8))
    if not keypoints:
        descriptors = np.empty((0, SIFT_LENGTH), np.float32)
    table = np.array([(*k.pt, k.angle, k.size, k.response) for k in keypoints], np.float32).reshape(-1, 5)
    x, y, angles, diameters, responses = table.T
    kept = np.lexsort((angles, x, y, -responses))[:count]
    descriptors = root_sift(descriptors[kept]) if root else descriptors[kept]
    # The first full-resolution octave finds keypoints of diameter 2 * 1.6.
    scales = np.maximum(diameters[kept] / np.float32(3.2), np.float32(1))
    return Features.trusted(np.column_stack((x[kept], y[kept])), descriptors, size, angles[kept], scales)
