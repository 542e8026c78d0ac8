"""A world is a set of textured rectangles. The world's z axis points up."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import ArrayLike

MIP_LEVELS = 7

Point = tuple[float, float]
Paint = Callable[[float, float], np.ndarray]
"""Gives the texture for a width and a height in metres."""


class Face(NamedTuple):
    """A rectangle, visible only from the side on which its texture is not mirrored."""

    corner: ArrayLike  # Top left.
    across: ArrayLike
    down: ArrayLike
    texture: np.ndarray


def wall(left: Point, right: Point, bottom: float, top: float, paint: Paint) -> Face:
    """An upright face. `left` and `right` are its ends as the viewer sees them."""
    across = (right[0] - left[0], right[1] - left[1], 0)
    return Face((*left, top), across, (0, 0, bottom - top), paint(float(np.hypot(*across[:2])), top - bottom))


def slab(low: Point, high: Point, height: float, paint: Paint, *, facing_up: bool) -> Face:
    width, length = high[0] - low[0], high[1] - low[1]
    corner = (low[0], high[1] if facing_up else low[1], height)
    return Face(corner, (width, 0, 0), (0, -length if facing_up else length, 0), paint(width, length))


def box(low: Point, high: Point, bottom: float, top: float, paint: Paint) -> list[Face]:
    corners = [low, (high[0], low[1]), high, (low[0], high[1])]
    sides = [wall(corners[side - 1], corners[side], bottom, top, paint) for side in range(4)]
    return [*sides, slab(low, high, top, paint, facing_up=True)]


class World:
    """Faces packed into arrays, with every texture's mipmaps in one atlas."""

    def __init__(self, faces: Sequence[Face]) -> None:
        self.corners = np.array([face.corner for face in faces], float)
        across, down = np.array([face.across for face in faces], float), np.array([face.down for face in faces], float)
        self.sizes = np.linalg.norm([across, down], axis=2).T
        normals = np.cross(across, down) / self.sizes.prod(axis=1, keepdims=True)
        # The rows take an offset from the corner to (fraction across, fraction down, metres behind the face).
        self.axes = np.stack([across / self.sizes[:, :1] ** 2, down / self.sizes[:, 1:] ** 2, normals], axis=1)
        self.texels_per_metre = (np.array([face.texture.shape[1] for face in faces]) / self.sizes[:, 0]).astype("f4")

        mipmaps = [level for face in faces for level in _mipmaps(face.texture)]
        starts = np.cumsum([0, *(level.size for level in mipmaps[:-1])])
        shapes = np.array([level.shape[::-1] for level in mipmaps])
        self.atlas = np.concatenate([level.ravel() for level in mipmaps])
        self.mipmaps = np.column_stack([starts, shapes]).astype(np.uint32)
        """Start in the atlas, width and height, for each face and level."""


def _mipmaps(texture: np.ndarray) -> list[np.ndarray]:
    """Each level has a border of one texel, so that interpolation needs no bounds check."""
    levels = [texture]
    while len(levels) < MIP_LEVELS:
        height, width = levels[-1].shape
        levels.append(cv2.resize(levels[-1], ((width + 1) // 2, (height + 1) // 2), interpolation=cv2.INTER_AREA))
    return [cv2.copyMakeBorder(level, 1, 1, 1, 1, cv2.BORDER_REPLICATE) for level in levels]
