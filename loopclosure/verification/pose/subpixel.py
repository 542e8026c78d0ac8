"""Stereo matches to a fraction of a pixel. Corners sit on whole pixels, which is too coarse for a disparity."""

import math

import numpy as np

from loopclosure.jit import float_kernel, inline

_SIDE = 8
_ITERATIONS = 5
_SETTLED = 0.05
_FARTHEST = 3.0  # Samples.
_LEAST_CORRELATION = 0.85


@inline
def _sample(image: np.ndarray, x: float, y: float, stride: float, patch: np.ndarray) -> bool:
    """Fill a square patch centred on (x, y), less its mean. False if it leaves the image."""
    side = len(patch)
    reach = stride * (side - 1) / 2
    if not (reach <= x < image.shape[1] - 1.01 - reach and reach <= y < image.shape[0] - 1.01 - reach):
        return False
    total = 0.0
    for row in range(side):
        v = y - reach + row * stride
        top, down = np.uint32(v), v - np.uint32(v)
        for column in range(side):
            u = x - reach + column * stride
            left, right = np.uint32(u), u - np.uint32(u)
            upper = image[top, left] * (1 - right) + image[top, left + np.uint32(1)] * right
            lower = (
                image[top + np.uint32(1), left] * (1 - right) + image[top + np.uint32(1), left + np.uint32(1)] * right
            )
            patch[row, column] = upper + (lower - upper) * down
            total += patch[row, column]
    for row in range(side):
        for column in range(side):
            patch[row, column] -= total / (side * side)
    return True


@float_kernel
def align_patches(
    first: np.ndarray, second: np.ndarray, anchors: np.ndarray, points: np.ndarray, strides: np.ndarray
) -> np.ndarray:
    """Move `points` in the second image onto the patches round `anchors` in the first. Returns which ones moved.

    This is Lucas and Kanade's method, with a gain and an offset since two cameras expose differently.
    """
    moved = np.zeros(len(points), np.bool_)
    bordered, patch = np.empty((_SIDE + 2, _SIDE + 2)), np.empty((_SIDE, _SIDE))
    template = np.empty((3, _SIDE * _SIDE))  # Grey values, and their slopes along x and y.
    for index in range(len(points)):
        stride = strides[index]
        if not _sample(first, anchors[index, 0], anchors[index, 1], stride, bordered):
            continue
        grey = slope_x = slope_y = 0.0
        for row in range(_SIDE):
            for column in range(_SIDE):
                at = row * _SIDE + column
                template[0, at] = bordered[row + 1, column + 1]
                template[1, at] = (bordered[row + 1, column + 2] - bordered[row + 1, column]) / 2
                template[2, at] = (bordered[row + 2, column + 1] - bordered[row, column + 1]) / 2
                grey, slope_x, slope_y = grey + template[0, at], slope_x + template[1, at], slope_y + template[2, at]
        energy = xx = xy = yy = grey_x = grey_y = 0.0
        for at in range(_SIDE * _SIDE):
            g = template[0, at] = template[0, at] - grey / _SIDE**2
            a = template[1, at] = template[1, at] - slope_x / _SIDE**2
            b = template[2, at] = template[2, at] - slope_y / _SIDE**2
            energy, xx, xy, yy, grey_x, grey_y = (
                energy + g * g,
                xx + a * a,
                xy + a * b,
                yy + b * b,
                grey_x + g * a,
                grey_y + g * b,
            )
        x, y = points[index, 0], points[index, 1]
        for _ in range(_ITERATIONS):
            if not _sample(second, x, y, stride, patch):
                break
            own = shared = along_x = along_y = 0.0
            for at in range(_SIDE * _SIDE):
                value = patch[at // _SIDE, at % _SIDE]
                own, shared = own + value * value, shared + value * template[0, at]
                along_x, along_y = along_x + value * template[1, at], along_y + value * template[2, at]
            gain = math.sqrt(energy / own)
            error_x, error_y = grey_x - gain * along_x, grey_y - gain * along_y
            dx, dy = (
                (yy * error_x - xy * error_y) / (xx * yy - xy * xy),
                (xx * error_y - xy * error_x) / (xx * yy - xy * xy),
            )
            x, y = x + stride * dx, y + stride * dy
            if dx * dx + dy * dy < _SETTLED**2:
                is_near = math.hypot(x - points[index, 0], y - points[index, 1]) < _FARTHEST * stride
                if is_near and gain * shared > _LEAST_CORRELATION * energy:
                    points[index, 0], points[index, 1], moved[index] = x, y, True
                break
    return moved
