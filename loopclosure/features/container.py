"""The features of one image."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from loopclosure.errors import InputError

MAX_FEATURES = 20_000
MAX_DESCRIPTOR_LENGTH = 4096
_MAX_SIDE = 1 << 20
_ORB_PATCH = 31  # OpenCV's keypoint size at the finest level.


@dataclass(frozen=True, eq=False, init=False)
class Features:
    """Keypoints and their descriptors. The arrays are copied, so the caller may reuse its buffers.

    points: (n, 2) pixel positions x, y; or a sequence of `cv2.KeyPoint`, which also gives angles and scales.
    descriptors: (n, length), uint8 for binary descriptors and floating-point for others; None for n = 0.
    image_size: (width, height).
    angles: orientations in degrees, as OpenCV gives them.
    scales: how many image pixels one pixel of each keypoint's pyramid level spans, and so its noise.
    """

    points: np.ndarray
    descriptors: np.ndarray
    image_size: tuple[int, int]
    angles: np.ndarray | None
    scales: np.ndarray | None

    def __init__(self, points: Any, descriptors: Any, image_size: Any, angles: Any = None, scales: Any = None) -> None:
        if isinstance(points, list | tuple) and points and all(hasattr(point, "pt") for point in points):
            angles = [point.angle for point in points] if angles is None else angles
            scales = [point.size / _ORB_PATCH for point in points] if scales is None else scales
            points = [point.pt for point in points]
        points = _finite("points", points)
        if points.size == 0 or points.shape[1:] == (1, 2):
            points = points.reshape(-1, 2)
        if points.ndim != 2 or points.shape[1] != 2:
            raise InputError(f"points must have shape (n, 2), not {points.shape}")
        if len(points) > MAX_FEATURES:
            raise InputError(f"{len(points)} features are more than the limit of {MAX_FEATURES} per image")
        size = _finite("image_size", image_size)
        if size.shape != (2,) or (size < 1).any() or (size > _MAX_SIDE).any() or (size % 1).any():
            raise InputError(
                f"image_size must be (width, height) in whole pixels up to {_MAX_SIDE}, not {image_size!r}"
            )
        # Undistorted points may lie somewhat outside the image, but not several images away.
        if (np.abs(points - size / 2) > 4 * size).any():
            raise InputError(f"points lie far outside the image_size {image_size!r}")
        self._fill(
            points,
            _descriptors(descriptors, len(points)),
            (int(size[0]), int(size[1])),
            _per_point("angles", angles, len(points)),
            _per_point("scales", scales, len(points)),
        )

    @classmethod
    def trusted(
        cls,
        points: np.ndarray,
        descriptors: np.ndarray,
        image_size: tuple[int, int],
        angles: np.ndarray | None = None,
        scales: np.ndarray | None = None,
    ) -> Features:
        """Wrap writable C-contiguous float32 (descriptors: or uint8) arrays without a check or a copy."""
        features = object.__new__(cls)
        features._fill(points, descriptors, image_size, angles, scales)
        return features

    def _fill(self, *values: Any) -> None:
        self.__dict__.update(zip(self.__dataclass_fields__, values, strict=True))

    def __len__(self) -> int:
        return len(self.points)

    def subset(self, kept: np.ndarray) -> Features:
        """The features at some indices, or under a boolean mask."""
        angles, scales = (None if values is None else values[kept] for values in (self.angles, self.scales))
        return Features.trusted(self.points[kept], self.descriptors[kept], self.image_size, angles, scales)


def _finite(name: str, values: Any) -> np.ndarray:
    try:
        with np.errstate(over="ignore"):
            array = np.array(values, np.float32, order="C")
    except (TypeError, ValueError, OverflowError) as error:
        raise InputError(f"{name} must be an array of numbers") from error
    if not np.isfinite(array).all():
        raise InputError(f"{name} must be finite numbers")
    return array


def _per_point(name: str, values: Any, count: int) -> np.ndarray | None:
    if values is None:
        return None
    array = _finite(name, values)
    if array.shape != (count,):
        raise InputError(f"{name} must have shape ({count},), one per point, not {array.shape}")
    return array


def _descriptors(values: Any, count: int) -> np.ndarray:
    if count == 0 and (values is None or np.shape(values) == (0,)):
        return np.empty((0, 32), np.uint8)
    if not isinstance(values, np.ndarray) or not (values.dtype == np.uint8 or values.dtype.kind == "f"):
        kind = values.dtype if isinstance(values, np.ndarray) else type(values).__name__
        raise InputError(f"descriptors must be a uint8 or floating-point array, not {kind}")
    if values.ndim != 2 or len(values) != count or not 0 < values.shape[1] <= MAX_DESCRIPTOR_LENGTH:
        raise InputError(
            f"descriptors must have shape ({count}, 1 to {MAX_DESCRIPTOR_LENGTH}), a row per point, not {values.shape}"
        )
    return np.array(values, order="C") if values.dtype == np.uint8 else _finite("descriptors", values)
