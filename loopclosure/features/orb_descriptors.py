"""The orientation and the 256 bits of an ORB feature, as OpenCV defines them, on flat images."""

import math
from typing import Any

import numpy as np
from llvmlite import ir

from loopclosure.features.orb_pattern import PATTERN_X, PATTERN_Y
from loopclosure.jit import inline, intrinsic, kernel, less_bits, load_bytes, numba, vector_call

_RADIUS = 15
_HALF_WIDTHS = (15, 15, 15, 15, 14, 14, 14, 13, 13, 12, 11, 10, 9, 8, 6, 3)


@intrinsic
def _moments(_typing: Any, pixels: Any, centre: Any, width: Any) -> Any:
    """The sums of x and of y times brightness over the round patch. LLVM does not vectorise this unaided."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        array, middle, stride = args
        narrow, wide = (ir.VectorType(ir.IntType(bits), 32) for bits in (16, 32))
        xs = range(-_RADIUS, 32 - _RADIUS)
        column_sums = y_sums = narrow([0] * 32)
        for y in range(-_RADIUS, _RADIUS + 1):
            start = builder.add(builder.add(middle, builder.mul(stride, stride.type(y))), stride.type(-_RADIUS))
            row = builder.zext(load_bytes(context, builder, signature.args[0], array, start, 32), narrow)
            row = builder.and_(row, narrow([255 * (abs(x) <= _HALF_WIDTHS[abs(y)]) for x in xs]))
            column_sums = builder.add(column_sums, row)
            y_sums = builder.add(y_sums, builder.mul(row, narrow([y] * 32)))
        sums = builder.mul(builder.zext(column_sums, wide), wide(list(xs))), builder.sext(y_sums, wide)
        totals = [vector_call(builder, "vector.reduce.add", part, result=wide.element) for part in sums]
        return context.make_tuple(builder, signature.return_type, totals)

    return numba.types.UniTuple(numba.int32, 2)(pixels, numba.int64, numba.int64), emit


@kernel
def orient(pixels: np.ndarray, width: int, corners: np.ndarray, angles: np.ndarray) -> None:
    """The direction of each patch's centre of brightness, in degrees from 0 to 360."""
    for index, place in enumerate(corners):
        x, y = _moments(pixels, (place >> 16) * width + (place & 0xFFFF), width)
        angle = math.degrees(math.atan2(np.float32(y), np.float32(x)))
        angles[index] = angle + 360 * (angle < 0)


@inline
def _smooth(source: np.ndarray, step: int, target: np.ndarray) -> None:
    """One direction of OpenCV's 7-tap Gaussian of sigma 2, in 16-bit arithmetic."""
    a, b, c, d = source, source[step:], source[2 * step :], source[3 * step :]
    e, f, g = source[4 * step :], source[5 * step :], source[6 * step :]
    out = target[3 * step :]
    for i in range(len(g)):
        outer = np.uint16(18 * np.uint16(a[i] + g[i])) + np.uint16(34 * np.uint16(b[i] + f[i]))
        inner = np.uint16(48 * np.uint16(c[i] + e[i])) + np.uint16(56 * d[i] + 128)
        out[i] = np.uint16(outer + inner) >> 8
    for i in range(3 * step):
        target[i], out[len(g) + i] = source[i], source[len(source) - 3 * step + i]


@kernel
def blur(pixels: np.ndarray, width: int, scratch: np.ndarray) -> None:
    """Blur into the start of `scratch`, which has twice the image's size."""
    between = scratch[len(pixels) : 2 * len(pixels)]
    _smooth(pixels, width, between)
    _smooth(between, 1, scratch)


@kernel
def describe(blurred: np.ndarray, width: int, corners: np.ndarray, angles: np.ndarray, out: np.ndarray) -> None:
    """Write each corner's descriptor as a row of four uint64."""
    offsets = np.empty(512, np.uint32)
    samples = np.empty(512, np.uint8)
    stride, reach = np.float32(width), 19 * width + 19
    last_angle = np.float32(-1)
    for index, place in enumerate(corners):
        if angles[index] != last_angle:
            last_angle = angles[index]
            cos, sin = math.cos(math.radians(last_angle)), math.sin(math.radians(last_angle))
            for i in range(512):
                x = np.rint(PATTERN_X[i] * np.float32(cos) - PATTERN_Y[i] * np.float32(sin))
                y = np.rint(PATTERN_X[i] * np.float32(sin) + PATTERN_Y[i] * np.float32(cos))
                offsets[i] = np.int32(y * stride + x + np.float32(reach))
        patch = blurred[(place >> 16) * width + (place & 0xFFFF) - reach :]
        for i in range(512):
            samples[i] = patch[offsets[i]]
        for word in range(4):
            out[index, word] = less_bits(samples, 64 * word, 256 + 64 * word)
