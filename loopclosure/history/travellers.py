"""Finding what travels with the camera: the robot's body, a caption, dirt, a van ahead, the clouds.

It is what also matches, at about the same pixels, witnesses: views that the camera has left.
"""

from collections.abc import Iterable

import cv2
import numpy as np

from loopclosure.verification.matching import ANGLE_TOLERANCE, consistent_matches
from loopclosure.verification.view import GRID, MIN_FEATURES, IndexedFeatures, X, Y

_SWAY = 110.0  # Working pixels by which a body or a van ahead may move in the image.
_CRISP = 50  # Bits. The same thing in the same light matches at least this well.
_WHOLE_VIEW = 0.6  # A witness that matches in more of the cells shows this very place.
_LARGEST = 0.45  # Of the cells. If more hold features and all seem to travel, the witnesses show this place too.


def travelling_cells(view: IndexedFeatures, witnesses: Iterable[IndexedFeatures]) -> np.ndarray | None:
    """The cells of GRID in which two witnesses match; None if there are none, as the first witness mostly shows."""
    votes = np.zeros(GRID, np.uint8)
    for witness in witnesses:
        own, theirs = consistent_matches(view, witness, 0.0, _CRISP, ANGLE_TOLERANCE / 2).T
        moves = np.hypot(
            view.geometry[X, own] - witness.geometry[X, theirs], view.geometry[Y, own] - witness.geometry[Y, theirs]
        )
        if not (is_near := moves < _SWAY).any() and not votes.any():
            return None
        matched = view.around(own[is_near])
        if matched.mean() < _WHOLE_VIEW:
            votes += matched
    marked = cv2.dilate((votes >= 2).view(np.uint8), None).view(bool)
    is_everything = np.count_nonzero(view.outside(marked)) < MIN_FEATURES and view.around().mean() > _LARGEST
    return marked if marked.any() and not is_everything else None
