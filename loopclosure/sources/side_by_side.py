"""Images that hold both views of a stereo pair, the left one in their left half."""

import cv2
import numpy as np

from loopclosure.errors import SourceError

_LEAST_ASPECT = 1.7
_SIZE = (96, 64)
_MOST_SHIFT = (16, 4)
_LEAST_CORRELATION = 0.45


def halves(pixels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    width = pixels.shape[1]
    if width % 2:
        raise SourceError(f"an image {width} pixels wide cannot hold two views side by side")
    return pixels[:, : width // 2], pixels[:, width // 2 :]


def likeness_of_halves(image: np.ndarray) -> float:
    """The best correlation of the halves' upright edges. A horizon or a kerb would make any two halves alike."""
    edges = []
    for half in halves(image):
        small = cv2.resize(half, _SIZE, interpolation=cv2.INTER_AREA)
        edges.append(cv2.Sobel(small, cv2.CV_32F, 1, 0))
    across, down = _MOST_SHIFT
    middle = edges[0][down:-down, across:-across]
    return float(cv2.matchTemplate(edges[1], middle, cv2.TM_CCOEFF_NORMED).max()) if middle.std() > 1 else 0.0


def looks_side_by_side(image: np.ndarray) -> bool:
    """For a grey image. It is a reason to tell the user, as a row of like doors could pass for it."""
    height, width = image.shape
    is_wide = width >= max(_LEAST_ASPECT * height, 2 * _SIZE[0]) and width % 2 == 0
    return is_wide and likeness_of_halves(image) > _LEAST_CORRELATION
