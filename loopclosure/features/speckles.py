"""Taking a depth projector's dots out of an image. They travel with the camera, and would take most of the features.

Scenes have about as many dark specks as bright ones, so bright specks all over an image are a projector's.
"""

import cv2
import numpy as np

from loopclosure.jit import brief_kernel, int64

_RING = 3  # Pixels from a dot's centre to the ground round it.
_STRIDE = 8
_BRIGHTER = 8  # Grey levels by which a speck stands out from all of that ring.
_NATURAL, _PROJECTED = 0.004, 0.01  # Shares of the pixels by which bright specks outnumber dark ones.
_DOT = np.ones((2 * _RING - 1,) * 2, np.uint8)


def despeckled(grey: np.ndarray) -> np.ndarray:
    """The image, unchanged unless it is speckled. The change comes by degrees."""
    share = min((_speckling(grey) - _NATURAL) / (_PROJECTED - _NATURAL), 1.0)
    return (
        grey if share <= 0 else cv2.addWeighted(cv2.morphologyEx(grey, cv2.MORPH_OPEN, _DOT), share, grey, 1 - share, 0)
    )


@brief_kernel
def _speckling(grey: np.ndarray) -> float:
    """Bright specks less twice the dark ones, as a share of the pixels, in the worse half of the image."""
    height, width = grey.shape
    upper = lower = count = 0
    for y in range(_RING, height - _RING, _STRIDE):
        excess, above, level, below = 0, grey[y - _RING], grey[y], grey[y + _RING]
        for x in range(_RING, width - _RING, _STRIDE):
            ring = (
                above[x],
                below[x],
                level[x - _RING],
                level[x + _RING],
                grey[y - 2, x - 2],
                grey[y - 2, x + 2],
                grey[y + 2, x - 2],
                grey[y + 2, x + 2],
            )
            centre = int64(level[x])
            excess += int64(centre - _BRIGHTER > max(ring)) - 2 * int64(centre + _BRIGHTER < min(ring))
            count += 1
        upper, lower = (upper + excess, lower) if 2 * y < height else (upper, lower + excess)
    return 2 * min(upper, lower) / max(count, 1)
