"""The kinds of descriptor that a vocabulary can be made for."""

from typing import Any

import numpy as np

from loopclosure.errors import InputError, VocabularyError
from loopclosure.features.container import MAX_DESCRIPTOR_LENGTH

# For each name: whether it is binary, and its length where that is fixed.
KINDS = {
    "orb": (True, 32),
    "sift": (False, 128),
    "rootsift": (False, 128),
    "binary": (True, None),
    "float": (False, None),
}
# Squared distances must fit in float32.
MAX_VALUE = 1e15


def as_descriptors(values: Any) -> np.ndarray:
    """A checked (n, length) array in the form that the kernels take: uint8 or float32, contiguous and writable."""
    if not isinstance(values, np.ndarray) or not (values.dtype == np.uint8 or values.dtype.kind == "f"):
        kind = values.dtype if isinstance(values, np.ndarray) else type(values).__name__
        raise InputError(f"descriptors must be a uint8 or floating-point array, not {kind}")
    if values.ndim != 2 or not 0 < values.shape[1] <= MAX_DESCRIPTOR_LENGTH:
        raise InputError(f"descriptors must have shape (n, 1 to {MAX_DESCRIPTOR_LENGTH}), not {values.shape}")
    if values.dtype == np.uint8:
        return np.require(values, np.uint8, ["C", "W", "E"])
    if not (float(values.min(initial=0)) >= -MAX_VALUE and float(values.max(initial=0)) <= MAX_VALUE):
        raise InputError(f"descriptors must be finite numbers of at most {MAX_VALUE:g}")
    return np.require(values, np.float32, ["C", "W", "A", "E"])


def describe(descriptors: np.ndarray) -> str:
    length = descriptors.shape[1]
    return f"{length}-byte binary" if descriptors.dtype == np.uint8 else f"{length}-float"


def check_name(name: str) -> None:
    if name not in KINDS:
        raise VocabularyError(f"unknown descriptor '{name}'; choose from {', '.join(KINDS)}")


def name_for(descriptors: np.ndarray, stated: str | None = None) -> str:
    """The stated name if the descriptors fit it; without one, the name that their looks suggest."""
    binary, length = descriptors.dtype == np.uint8, descriptors.shape[1]
    if stated is None:
        if binary:
            return "orb" if length == 32 else "binary"
        # OpenCV's SIFT has norm 512. Many descriptors have norm 1, so those stay unnamed.
        like_sift = length == 128 and descriptors.min() >= 0 and 100 < np.linalg.norm(descriptors[0]) < 600
        return "sift" if like_sift else "float"
    check_name(stated)
    if KINDS[stated] not in ((binary, length), (binary, None)):
        raise VocabularyError(f"{describe(descriptors)} descriptors cannot be '{stated}'")
    return stated


def as_lanes(descriptors: np.ndarray) -> np.ndarray:
    """Binary descriptors as rows of uint64, padded with zeros. Floats stay as they are."""
    if descriptors.dtype != np.uint8:
        return descriptors
    if padding := -descriptors.shape[1] % 8:
        descriptors = np.pad(descriptors, ((0, 0), (0, padding)))
    return np.require(descriptors.view(np.uint64), requirements=["C", "W", "A"])
