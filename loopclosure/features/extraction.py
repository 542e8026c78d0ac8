"""The extractor that goes with a vocabulary's descriptor."""

from collections.abc import Callable
from functools import partial
from typing import Any

import cv2
import numpy as np

from loopclosure.config.recognition import FeatureConfig
from loopclosure.errors import VocabularyError
from loopclosure.features.container import Features
from loopclosure.features.image import checked_mask, resized, to_grey, working_size
from loopclosure.features.orb import extract_orb

EXTRACTABLE = ("orb", "sift", "rootsift")


def extractor_for(descriptor: str, config: FeatureConfig) -> Callable[..., Features]:
    """A thread-safe function of a grey or BGR image and an optional mask."""
    return partial(_extract, descriptor, config)


def _extract(descriptor: str, config: FeatureConfig, image: Any, mask: Any = None) -> Features:
    if descriptor not in EXTRACTABLE:
        raise VocabularyError(
            f"the vocabulary is for {descriptor} descriptors, but only {', '.join(EXTRACTABLE)} can be taken from an "
            "image; use another vocabulary, or in Python pass Features"
        )
    grey = to_grey(image)
    if mask is not None:
        mask = checked_mask(mask, (grey.shape[1], grey.shape[0]))
    if descriptor == "orb":
        return extract_orb(grey, config, mask)
    return _sift_at_working_size(grey, config.count, descriptor == "rootsift", mask)


def _sift_at_working_size(grey: np.ndarray, count: int, root: bool, mask: np.ndarray | None) -> Features:
    from loopclosure.features.sift import extract_sift

    image_size = grey.shape[1], grey.shape[0]
    size = working_size(image_size)
    if mask is not None:
        mask = cv2.resize(np.ascontiguousarray(mask), size, interpolation=cv2.INTER_NEAREST_EXACT)
    found = extract_sift(resized(grey, size), count, root, mask)
    step = np.divide(image_size, size, dtype=np.float32)
    scales = None if found.scales is None else found.scales * step[0]
    return Features.trusted((found.points + 0.5) * step - 0.5, found.descriptors, image_size, found.angles, scales)
