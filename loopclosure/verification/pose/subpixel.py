"""Stereo matches to a fraction of a pixel. Corners sit on whole pixels, which is too coarse for a disparity."""

import math

import numpy as np

from loopclosure.jit import float_kernel, inline

_SIDE = 7
_WIDTH = _SIDE + 2  # A patch is read with a border, for slopes and for interpolation.
_FIRST, _COUNT = _WIDTH + 1, _SIDE * _WIDTH - 2  # The flat run that covers a patch's inside.
_ITERATIONS = 5
_SETTLED = 0.05
_FARTHEST = 3.0  # Samples.
_LEAST_CORRELATION = 0.85


@inline
def _read(image: np.ndarray, x: float, y: float, stride: int, patch: np.ndarray) -> bool:
    """The samples round the pixel (x, y). False if they leave the image."""
    reach = stride * (_WIDTH // 2)
    if not (reach <= x < image.shape[1] - reach and reach <= y < image.shape[0] - reach):
        return False
    for row in range(_WIDTH):
        line = image[np.uint64(int(y) - reach + row * stride)]
        for column in range(_WIDTH):
            patch[row * _WIDTH + column] = line[np.uint64(int(x) - reach + column * stride)]
    return True


@inline
def _centre(values: np.ndarray, inside: np.ndarray) -> None:
    total = np.float32(0)
    for at in range(_COUNT):
        total += values[at] * inside[at]
    for at in range(_COUNT):
        values[at] = (values[at] - total * np.float32(1 / _SIDE**2)) * inside[at]


@inline
def _dot(first: np.ndarray, second: np.ndarray) -> float:
    total = np.float32(0)
    for at in range(_COUNT):
        total += first[at] * second[at]
    return float(total)


@float_kernel
def align_patches(
    first: np.ndarray, second: np.ndarray, anchors: np.ndarray, points: np.ndarray, strides: np.ndarray
) -> np.ndarray:
    """Move `points` in the second image onto the patches round `anchors` in the first. Returns which ones moved.

    This is Lucas and Kanade's method, with a gain and an offset since two cameras expose differently.
    """
    moved = np.zeros(len(points), np.bool_)
    work = np.zeros((6, _WIDTH * _WIDTH), np.float32)
    patch, inside, grey, slope_x, slope_y, seen = work[0], work[1], work[2], work[3], work[4], work[5]
    for at in range(_COUNT):
        inside[at] = at % _WIDTH < _SIDE
    for index in range(len(points)):
        stride, anchor_x, anchor_y = strides[index], np.rint(anchors[index, 0]), np.rint(anchors[index, 1])
        if not _read(first, anchor_x, anchor_y, stride, patch):
            continue
        for at in range(_COUNT):
            grey[at] = patch[at + _FIRST]
            slope_x[at] = (patch[at + _FIRST + 1] - patch[at + _FIRST - 1]) * np.float32(0.5)
            slope_y[at] = (patch[at + _FIRST + _WIDTH] - patch[at + _FIRST - _WIDTH]) * np.float32(0.5)
        for values in (grey, slope_x, slope_y):
            _centre(values, inside)
        energy, grey_x, grey_y = _dot(grey, grey), _dot(grey, slope_x), _dot(grey, slope_y)
        xx, xy, yy = _dot(slope_x, slope_x), _dot(slope_x, slope_y), _dot(slope_y, slope_y)
        start_x = x = float(points[index, 0] + anchor_x - anchors[index, 0])
        start_y = y = float(points[index, 1] + anchor_y - anchors[index, 1])
        for _ in range(_ITERATIONS):
            if not _read(second, x, y, stride, patch):
                break
            right, down = np.float32((x - int(x)) / stride), np.float32((y - int(y)) / stride)
            for at in range(_COUNT):
                here, below = patch[at + _FIRST], patch[at + _FIRST + _WIDTH]
                here += right * (patch[at + _FIRST + 1] - here)
                below += right * (patch[at + _FIRST + _WIDTH + 1] - below)
                seen[at] = here + down * (below - here)
            _centre(seen, inside)
            gain = math.sqrt(energy / _dot(seen, seen))
            error_x, error_y = grey_x - gain * _dot(seen, slope_x), grey_y - gain * _dot(seen, slope_y)
            dx, dy = (
                (yy * error_x - xy * error_y) / (xx * yy - xy * xy),
                (xx * error_y - xy * error_x) / (xx * yy - xy * xy),
            )
            x, y = x + stride * dx, y + stride * dy
            if dx * dx + dy * dy < _SETTLED**2:
                is_near = (x - start_x) ** 2 + (y - start_y) ** 2 < (_FARTHEST * stride) ** 2
                if is_near and gain * _dot(seen, grey) > _LEAST_CORRELATION * energy:
                    points[index, 0] += x - start_x
                    points[index, 1] += y - start_y
                    moved[index] = True
                break
    return moved
