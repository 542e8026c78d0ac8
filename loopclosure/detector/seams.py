"""A caller's own stages, wrapped so that whatever goes wrong in one is an error that names it."""

import reprlib
from collections.abc import Callable
from typing import Any

import numpy as np

from loopclosure.errors import InputError
from loopclosure.features import Features
from loopclosure.features.image import checked_mask, to_grey, unmasked

Extractor = Callable[[np.ndarray], Features]
Matcher = Callable[[Features, Features], Any]

MAX_DESCRIPTOR_VALUES = 1 << 16


def checked_extractor(extractor: Any) -> Callable[..., Features]:
    """A function of a grey or BGR image and an optional mask, as the built-in extractors are."""
    call = _guarded("extractor", extractor)

    def extract(image: Any, mask: Any = None) -> Features:
        grey = to_grey(image)
        size = grey.shape[1], grey.shape[0]
        mask = None if mask is None else checked_mask(mask, size)
        found = call(grey.copy())
        if not isinstance(found, Features):
            raise InputError(f"the extractor must return Features, not {type(found).__name__}")
        if found.image_size != size:
            raise InputError(f"the extractor's image_size is {found.image_size}, but the image's is {size}")
        return found.subset(np.arange(len(found)) if mask is None else unmasked(found.points, mask))

    return extract


def checked_matcher(matcher: Any) -> Callable[[Features, Features], np.ndarray]:
    """A function that returns int32 (n, 2) pairs, in which no feature comes twice."""
    call = _guarded("matcher", matcher)

    def match(query: Features, stored: Features) -> np.ndarray:
        # Copies, since a matcher that normalises in place must not change what the map holds.
        found = call(query.subset(np.arange(len(query))), stored.subset(np.arange(len(stored))))
        try:
            pairs = np.asarray(found)
        except (TypeError, ValueError, RuntimeError):
            pairs = np.asarray(None)
        if pairs.shape in ((0,), (0, 2)):
            return np.empty((0, 2), np.int32)
        if pairs.ndim != 2 or pairs.shape[1] != 2 or pairs.dtype.kind not in "iu":
            what = f"{pairs.dtype} of shape {pairs.shape}" if pairs.ndim else reprlib.repr(found)
            raise InputError(f"the matcher must return integer pairs of shape (n, 2), not {what}")
        if pairs.min() < 0 or (pairs.max(axis=0) >= (len(query), len(stored))).any():
            raise InputError(f"the matcher returned an index out of range, for {len(query)} and {len(stored)} features")
        for side in (0, 1):
            pairs = pairs[np.sort(np.unique(pairs[:, side], return_index=True)[1])]
        return np.ascontiguousarray(pairs, np.int32)

    return match


def checked_descriptor(descriptor: Any) -> np.ndarray:
    """A caller's global descriptor, as little-endian float32."""
    try:
        given = np.asarray(descriptor)
    except (TypeError, ValueError, RuntimeError):
        given = np.asarray(None)
    if given.dtype.kind not in "fiu":
        raise InputError(f"descriptor must be a vector of numbers, not {reprlib.repr(descriptor)}")
    if given.shape not in ((given.size,), (1, given.size)) or not 0 < given.size <= MAX_DESCRIPTOR_VALUES:
        raise InputError(f"descriptor must be a vector of 1 to {MAX_DESCRIPTOR_VALUES} values, not {given.shape}")
    with np.errstate(over="ignore"):
        vector = given.astype("<f4").ravel()
    if not np.isfinite(vector).all():
        raise InputError("descriptor must be finite, but has NaN or infinity")
    return vector


def _guarded(stage: str, function: Any) -> Callable[..., Any]:
    if not callable(function):
        raise InputError(f"{stage} must be callable, not {type(function).__name__}")

    def call(*arguments: Any) -> Any:
        try:
            return function(*arguments)
        except Exception as error:
            raise InputError(f"the {stage} failed: {type(error).__name__}: {error}") from error

    return call
