"""Structure tokens: a grid of gradient histograms, which outlast changes of light and season that defeat corners.

A cell holds 8 unsigned orientations, which stay when light and dark swap, and 4 signed directions, which tell a trunk
from a gap. A token is the 3 x 3 cells round one cell, whitened.
"""

import math
from functools import cache

import cv2
import numpy as np

from loopclosure.features.image import thumbnail
from loopclosure.jit import float_kernel
from loopclosure.resources import VOCABULARIES

ROWS, COLUMNS = 16, 24
ORIENTATIONS, DIRECTIONS = 8, 4
CHANNELS = ORIENTATIONS + DIRECTIONS
TOKEN_GRID = ROWS - 2, COLUMNS - 2
PATCH_LENGTH, TOKEN_LENGTH = 9 * CHANNELS, 64
LIGHT_CELLS = 16
PROJECTION = VOCABULARIES / "structure.npy"

_CELL = 8  # Pixels.
_SIGMA = 0.8
_SURROUND = 25  # Pixels over which contrast is evened out.
_NOISE = 4.0  # A gradient, in grey levels, that is too faint to be raised to full contrast.
_LEVELS_PER_UNIT = 400  # The root of a cell's mean response is under 0.64.
_SIGNED_GAIN = 0.2  # So that directions keep to that range too.
_LOG_LIGHT = [math.log(level + 8) for level in range(256)]  # Noise in the dark is no change of light.
_ANGLES = 2 * np.pi * np.concatenate([np.arange(count) / count for count in (ORIENTATIONS, DIRECTIONS)])
_AXES = np.column_stack([np.cos(_ANGLES), np.sin(_ANGLES)]).astype(np.float32)


def structure_of(grey: np.ndarray, mask: np.ndarray | None = None) -> tuple[np.ndarray, np.ndarray]:
    """The cells, uint8[ROWS, COLUMNS, CHANNELS], of which only masked ones are zero; and the light."""
    small = cv2.GaussianBlur(thumbnail(grey, (COLUMNS * _CELL, ROWS * _CELL)).astype(np.float32), (5, 5), _SIGMA)
    dx, dy = cv2.Sobel(small, -1, 1, 0, ksize=1), cv2.Sobel(small, -1, 0, 1, ksize=1)
    magnitude = cv2.magnitude(dx, dy)
    cells = _pool(dx, dy, magnitude, cv2.blur(magnitude, (_SURROUND, _SURROUND)))
    if mask is not None:
        cells[masked_cells(mask, (ROWS, COLUMNS))] = 0
    return cells, light_of(small)


def light_of(grey: np.ndarray) -> np.ndarray:
    """uint8[LIGHT_CELLS]: the mean grey levels of a grid that is too coarse to be a picture."""
    return cv2.resize(grey, (4, 4), interpolation=cv2.INTER_AREA).astype(np.uint8).ravel()


def light_change(first: bytes, second: bytes) -> float:
    """How much the log ratios of two lights' cells differ, plus a share of their mean: exposure alone says little."""
    if not any(first) or not any(second):
        return math.nan
    ratios = [_LOG_LIGHT[a] - _LOG_LIGHT[b] for a, b in zip(first, second, strict=True)]
    exposure = sum(ratios) / len(ratios)
    return sum([abs(ratio - exposure) for ratio in ratios]) / len(ratios) + abs(exposure) / 4


def masked_cells(mask: np.ndarray, grid: tuple[int, int]) -> np.ndarray:
    """Which cells of a grid over the image are mostly masked."""
    return cv2.resize((mask != 0) * np.uint8(255), grid[::-1], interpolation=cv2.INTER_AREA) < 128


def structure_tokens(cells: np.ndarray) -> np.ndarray:
    """float32[*TOKEN_GRID, TOKEN_LENGTH], of unit length; zeros where a cell is masked."""
    return _project(patches_of(cells), _projection()).reshape(*TOKEN_GRID, TOKEN_LENGTH)


@cache
def _projection() -> np.ndarray:
    return np.ascontiguousarray(np.load(PROJECTION), np.float32)


@float_kernel
def _pool(dx: np.ndarray, dy: np.ndarray, magnitude: np.ndarray, surround: np.ndarray) -> np.ndarray:
    """Each pixel is shared between its two nearest orientations and directions, and its two nearest cells each way."""
    width = COLUMNS * _CELL
    sums, row = np.zeros((ROWS + 2, CHANNELS, width), np.float32), np.zeros((6, width), np.float32)
    along, across, floor, right, down = row[0], row[1], row[2], row[3], row[4]
    for y in range(ROWS * _CELL):
        us, vs, lengths, means = dx[y], dy[y], magnitude[y], surround[y]
        for x in range(width):  # Doubling the angle makes it unsigned.
            u, v, length = us[x], vs[x], lengths[x] + np.float32(1e-6)
            gain = np.float32(1) / ((means[x] + np.float32(_NOISE)) * length)
            along[x], across[x] = (u * u - v * v) * gain, np.float32(2) * u * v * gain
            floor[x] = length * length * gain * np.float32(0.5**0.5)
        for x in range(width):
            gain = np.float32(_SIGNED_GAIN) / (means[x] + np.float32(_NOISE))
            right[x], down[x] = us[x] * gain, vs[x] * gain
        above, share = (y + _CELL // 2) // _CELL, np.float32(((y + _CELL // 2) % _CELL + 0.5) / _CELL)
        for channel in range(CHANNELS):
            cos, sin, part = _AXES[channel, 0], _AXES[channel, 1], 3 * (channel >= ORIENTATIONS)
            first, second, least = row[part], row[part + 1], row[part + 2]
            upper, lower = sums[above, channel], sums[above + 1, channel]
            for x in range(width):
                response = max(first[x] * cos + second[x] * sin - least[x], np.float32(0))
                upper[x] += response * (np.float32(1) - share)
                lower[x] += response * share
    cells = np.empty((ROWS, COLUMNS, CHANNELS), np.uint8)
    padded, weights = np.zeros(width + _CELL, np.float32), np.empty(2 * _CELL, np.float32)
    for x in range(2 * _CELL):
        weights[x] = (_CELL - abs(x + 0.5 - _CELL)) / _CELL**3
    for y in range(ROWS):
        for channel in range(CHANNELS):
            for x in range(width):
                padded[x + _CELL // 2] = sums[y + 1, channel, x]
            for column in range(COLUMNS):
                total, window = np.float32(0), padded[column * _CELL :]
                for x in range(2 * _CELL):
                    total += weights[x] * window[x]
                cells[y, column, channel] = min(np.sqrt(total) * _LEVELS_PER_UNIT + 1, 255)
    return cells


@float_kernel
def patches_of(cells: np.ndarray) -> np.ndarray:
    """float32[tokens, PATCH_LENGTH + 1]: the unit vector of each 3 x 3 cells, then 1. Zeros if any is masked."""
    patches = np.zeros((TOKEN_GRID[0] * TOKEN_GRID[1], PATCH_LENGTH + 1), np.float32)
    flat = cells.ravel()
    for index in range(len(patches)):
        y, x = divmod(index, TOKEN_GRID[1])
        patch, energy, least = patches[index], np.float32(0), np.uint8(1)
        for line in range(3):
            values, out = flat[((y + line) * COLUMNS + x) * CHANNELS :], patch[line * 3 * CHANNELS :]
            for i in range(3 * CHANNELS):
                out[i], least = values[i], min(least, values[i])
                energy += out[i] * out[i]
        scale = np.float32(least) / np.sqrt(energy + np.float32(1e-6))
        for i in range(PATCH_LENGTH):
            patch[i] *= scale
        patch[PATCH_LENGTH] = least
    return patches


@float_kernel
def _project(patches: np.ndarray, projection: np.ndarray) -> np.ndarray:
    """Not BLAS, whose threads would make the last bit depend on their number."""
    tokens = np.zeros((len(patches), TOKEN_LENGTH), np.float32)
    for index in range(len(patches)):
        patch, token, energy = patches[index], tokens[index], np.float32(1e-12)
        for k in range(0, PATCH_LENGTH, 4):
            a, b, c, d = projection[k], projection[k + 1], projection[k + 2], projection[k + 3]
            p, q, r, s = patch[k], patch[k + 1], patch[k + 2], patch[k + 3]
            for i in range(TOKEN_LENGTH):
                token[i] += p * a[i] + q * b[i] + r * c[i] + s * d[i]
        offset, is_whole = projection[PATCH_LENGTH], patch[PATCH_LENGTH]
        for i in range(TOKEN_LENGTH):
            token[i] += is_whole * offset[i]
            energy += token[i] * token[i]
        scale = np.float32(1) / np.sqrt(energy)
        for i in range(TOKEN_LENGTH):
            token[i] *= scale
    return tokens
