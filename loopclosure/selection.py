"""Choosing keyframes by change of view, so that neither the frame rate nor standing still fills the map."""

from __future__ import annotations

from collections import deque
from typing import Any

import cv2
import numpy as np

from loopclosure.config import Config, ConfigSource
from loopclosure.features.image import to_grey
from loopclosure.jit import float_kernel

_CELL = 8
_COLUMNS, _ROWS = 12, 8
_WIDTH, _HEIGHT = _COLUMNS * _CELL, _ROWS * _CELL
_BLANK, _STILL, _NEAR, _LOST = range(4)
# The least correlation of a cell that has not moved, and of one found nearby.
_STILL_CORRELATION, _NEAR_CORRELATION = 0.97, 0.9
# Standard deviation, in grey levels, of the noisiest sensor.
_WORST_NOISE = 12
_FINEST_DETAIL = np.outer([1, -2, 1], [1, -2, 1]).astype(np.float32) / 6
# A passer-by disturbs a few columns from top to bottom. A moving camera disturbs some cells in most columns,
# even if the robot's own body or a caption fills the others.
_CELLS_OF_COLUMN, _COLUMNS_OF_VIEW = 0.35, 0.7
_LOST_OF_DISTURBED = 0.45
# A passer-by who got into a keyframe must not cause the next one by leaving.
_REMEMBERED_KEYFRAMES = 3
# A camera that is blocked at the sides never disturbs enough columns, but it disturbs the same ones for good.
_LASTING_FRAMES, _LASTING_COLUMNS = 20, 0.35

Glance = tuple[np.ndarray, float]


class KeyframeSelector:
    """Compares a thumbnail of each frame with the last keyframe's, cell by cell, whatever the exposure.

    A frame is a keyframe if the camera has moved, and many of the cells that moved are no longer found nearby.
    """

    def __init__(self, config: ConfigSource = None) -> None:
        settings = Config.load(config).selection
        self._every_frame = settings.every_frame
        self._reach = max(round(settings.shift * _WIDTH) - 1, 0)
        self._keyframes: deque[np.ndarray] = deque(maxlen=_REMEMBERED_KEYFRAMES)
        self._disturbed_for = np.zeros(_COLUMNS, int)

    def offer(self, image: Any) -> bool:
        """Whether a grey or BGR image should be the next keyframe. If so, later images are compared with it."""
        return self.decide(self.glance(image))

    def glance(self, image: Any) -> Glance | None:
        """The half of `offer` that has no state, for any thread to do."""
        return None if self._every_frame else _thumbnail(to_grey(image))

    def decide(self, glance: Glance | None) -> bool:
        """The other half, for the frames in order."""
        if glance is None:
            return True
        thumbnail, noise = glance
        if self._keyframes and not self._has_changed(thumbnail, noise):
            return False
        self._keyframes.appendleft(np.pad(thumbnail, self._reach, mode="edge"))
        self._disturbed_for[:] = 0
        return True

    def _has_changed(self, thumbnail: np.ndarray, noise: float) -> bool:
        last, *earlier = self._keyframes
        cells = _compare_cells(thumbnail, last, self._reach, noise)
        disturbed, votes = cells > _STILL, (cells != _BLANK).sum(0)
        if np.count_nonzero(cells == _LOST) < _LOST_OF_DISTURBED * np.count_nonzero(disturbed):
            self._disturbed_for[:] = 0
            return False
        for keyframe in earlier:
            disturbed &= _compare_cells(thumbnail, keyframe, 0, noise) != _STILL
        self._disturbed_for = np.where(disturbed.sum(0) > _CELLS_OF_COLUMN * votes, self._disturbed_for + 1, 0)
        return any(
            (self._disturbed_for >= frames).sum() >= max(share * (votes > 0).sum(), 3)
            for frames, share in ((1, _COLUMNS_OF_VIEW), (_LASTING_FRAMES, _LASTING_COLUMNS))
        )


def _thumbnail(grey: np.ndarray) -> Glance:
    """The thumbnail, and the variance of its noise."""
    # Sampling on a fixed grid costs the same for every camera, and whole-number reductions are the quick ones.
    sampled = cv2.resize(grey, (4 * _WIDTH, 4 * _HEIGHT), interpolation=cv2.INTER_LINEAR)
    for _ in range(2):
        sampled = cv2.resize(sampled, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)
    thumbnail = sampled.astype(np.float32)
    # The finest detail of the calmest cells is noise, unless the whole scene is finely textured.
    detail = cv2.filter2D(thumbnail, -1, _FINEST_DETAIL) ** 2
    by_cell = cv2.resize(detail, (_COLUMNS, _ROWS), interpolation=cv2.INTER_AREA)
    averaged = min(max(grey.size / thumbnail.size, 1), 16)
    return thumbnail, min(float(np.sort(by_cell, None)[by_cell.size // 4]), _WORST_NOISE**2 / averaged) + 0.1


@float_kernel
def _compare_cells(thumbnail: np.ndarray, padded: np.ndarray, reach: int, noise: float) -> np.ndarray:
    """Whether each cell is blank in both pictures, still, found within `reach` in the keyframe, or lost."""
    margin, side, area = (padded.shape[0] - _HEIGHT) // 2, 2 * reach + 1, _CELL * _CELL
    verdicts = np.full((_ROWS, _COLUMNS), _LOST, np.uint8)
    cell = np.empty((_CELL, _CELL), np.float32)
    for row in range(_ROWS):
        for column in range(_COLUMNS):
            top, left = row * _CELL, column * _CELL
            mean, variance = 0.0, 0.0
            for y in range(_CELL):
                for x in range(_CELL):
                    mean += thumbnail[top + y, left + x] / area
            for y in range(_CELL):
                for x in range(_CELL):
                    cell[y, x] = thumbnail[top + y, left + x] - mean
                    variance += cell[y, x] ** 2 / area
            for step in range(side * side):
                # The unshifted cell comes first.
                down, across = (step // side + reach) % side - reach, (step + reach) % side - reach
                total = squares = products = np.float32(0)
                for y in range(_CELL):
                    other = padded[top + margin + down + y, left + margin + across :]
                    for x in range(_CELL):
                        total += other[x]
                        squares += other[x] * other[x]
                        products += other[x] * cell[y, x]
                other_variance = abs(squares / area - (total / area) ** 2)
                if step == 0 and variance < 6 * noise and other_variance < 6 * noise:
                    verdicts[row, column] = _BLANK
                    break
                both = np.sqrt(variance * other_variance)
                correlation = (products / area + 1.5 * noise) / both if both > 3 * noise else 0.0
                if correlation > _NEAR_CORRELATION:
                    verdicts[row, column] = _STILL if step == 0 and correlation > _STILL_CORRELATION else _NEAR
                    break
    return verdicts
