"""Bringing 16-bit images to 8 bits. They hold 8, 10, 12, 14 or 16 significant bits, and do not say which."""

from __future__ import annotations

from typing import NamedTuple

import cv2
import numpy as np

_SAMPLED_SIDE = 128
_OUTLIERS = 0.002
# Stuck pixels, or a counter that the driver writes into the first ones, may not cost the others this many bits.
_SPARED_BITS = 4
_NARROW_GREY_LEVELS = 24


class Levels(NamedTuple):
    """What one image tells of its camera. A thermal one `is_narrow`: it uses a thin band, far above zero."""

    bits: int = 8
    is_narrow: bool = False

    @classmethod
    def of(cls, pixels: np.ndarray) -> Levels:
        if pixels.dtype != np.uint16:
            return cls()
        low, high = _band(pixels)
        bits = _significant_bits(pixels, high)
        if high - low >= min(low, _NARROW_GREY_LEVELS << (bits - 8)):
            return cls(bits)
        # A covered lens is narrow too, but its noise averages away.
        coarse = cv2.resize(pixels.clip(low, high), (8, 8), interpolation=cv2.INTER_AREA)
        return cls(bits, bool(np.ptp(coarse) > (high - low) / 4))

    def reduce(self, pixels: np.ndarray) -> np.ndarray:
        """Another image of that camera in 8 bits. A dark one stays dark."""
        low, high = _band(pixels)
        if self.is_narrow:
            return cv2.convertScaleAbs(np.maximum(pixels, low) - low, alpha=255 / max(high - low, 255))
        shift = max(_significant_bits(pixels, high), self.bits) - 8
        return np.minimum(pixels >> shift, 255).astype(np.uint8)


def _band(pixels: np.ndarray) -> tuple[int, int]:
    """The values between which nearly all pixels lie."""
    step = max(pixels.shape[:2]) // _SAMPLED_SIDE + 1
    sample = np.sort(pixels[::step, ::step], axis=None, kind="stable")  # A radix sort.
    outliers = int(_OUTLIERS * len(sample))
    return int(sample[outliers]), int(sample[-1 - outliers])


def _significant_bits(pixels: np.ndarray, high: int) -> int:
    of_all, of_most = (max(value.bit_length() + value.bit_length() % 2, 8) for value in (int(pixels.max()), high))
    return of_most if of_all - of_most >= _SPARED_BITS else of_all
