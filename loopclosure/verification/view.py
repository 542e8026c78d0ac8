"""One camera's features in the units that verification works in."""

import numpy as np

from loopclosure.features import Features
from loopclosure.features.hamming import binary_codes
from loopclosure.features.image import WORKING_PIXELS
from loopclosure.jit import kernel

X, Y, ANGLE, SCALE = range(4)
MIN_FEATURES = 20
Extent = tuple[float, float]


class View:
    """`codes` is uint32[n, 8]. `geometry` is float32[4, n], with the rows X, Y, ANGLE and SCALE.

    Lengths are in pixels of an image with 640 x 480 pixels' worth, which `extent` is the size of, so
    that one tolerance suits every camera. Unknown angles and scales are 0.
    """

    __slots__ = ("codes", "extent", "features", "geometry")

    def __init__(self, features: Features) -> None:
        width, height = features.image_size
        unit = (WORKING_PIXELS / (width * height)) ** 0.5
        unknown = np.zeros(len(features), np.float32)
        self.features = features
        self.extent = width * unit, height * unit
        self.codes = np.require(binary_codes(features.descriptors), requirements="CW").view(np.uint32)
        self.geometry = _geometry(
            features.points,
            unknown if features.angles is None else features.angles,
            unknown if features.scales is None else features.scales,
            unit,
        )

    def __len__(self) -> int:
        return len(self.codes)

    def is_blank(self, among: np.ndarray | None = None) -> bool:
        """Too bare to show a place. The noise of a covered lens has corners too, but only on the finest levels."""
        scales = self.geometry[SCALE] if among is None else self.geometry[SCALE, among]
        if len(scales) < MIN_FEATURES:
            return True
        return self.geometry[SCALE].max() > 0 and np.count_nonzero(scales > 1.9 * scales.min()) < MIN_FEATURES


@kernel
def _geometry(points: np.ndarray, angles: np.ndarray, scales: np.ndarray, unit: float) -> np.ndarray:
    geometry = np.empty((4, len(points)), np.float32)
    for i in range(len(points)):
        geometry[X, i], geometry[Y, i] = points[i, 0] * unit, points[i, 1] * unit
        angle = angles[i] - np.float32(360) * np.floor(angles[i] / np.float32(360))
        geometry[ANGLE, i] = min(max(angle, 0), 359.99)
        geometry[SCALE, i] = max(scales[i] * unit, 0)
    return geometry
