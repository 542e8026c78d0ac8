"""Features as rays: float64 (n, 6), the one form in which every camera and every source of depth is solved."""

import math

import numpy as np

from loopclosure.camera import Camera
from loopclosure.features import Features
from loopclosure.features.image import WORKING_PIXELS

# Columns: the unit bearing, its noise in radians, the inverse distance, and one over that value's noise (0: unknown).
BEARING, NOISE, NEARNESS, CERTAINTY = slice(0, 3), 3, 4, 5
RANGE = slice(NEARNESS, CERTAINTY + 1)

CORNER_SIGMA = 0.5  # Pixels of the pyramid level that a corner was found on.
_TYPICAL_LEVEL_SCALE = 1.6


def rays_of(camera: Camera, features: Features, chosen: np.ndarray, ranges: np.ndarray | None = None) -> np.ndarray:
    """The rays of the features at the indices `chosen`. `ranges` has the last two columns for all features."""
    rays = np.zeros((len(chosen), 6))
    rays[:, BEARING] = camera.bearings(features.points[chosen])
    if features.scales is None:
        scales = _TYPICAL_LEVEL_SCALE * max(math.sqrt(math.prod(features.image_size) / WORKING_PIXELS), 1.0)
    else:
        scales = np.maximum(features.scales[chosen], 0.5)
    rays[:, NOISE] = scales * (CORNER_SIGMA / camera.focal)
    if ranges is not None:
        rays[:, RANGE] = ranges[chosen]
    return rays
