"""Procedural grey textures. Sizes are in metres, and the generator alone decides the content."""

from collections.abc import Callable
from itertools import pairwise

import cv2
import numpy as np
from numpy.random import Generator

TEXELS_PER_METRE = 128
_LETTERS = list("ABCDEFGHJKLMNPRSTUVWXYZ2345679&?#")

Painter = Callable[[Generator, float, float], np.ndarray]


def plaster(rng: Generator, width: float, height: float, tone: float = 190, contrast: float = 5) -> np.ndarray:
    """A nearly bare surface with soft mottling."""
    blots = rng.normal(tone, contrast, (int(height * 3) + 2, int(width * 3) + 2)).clip(0, 255).astype(np.uint8)
    return cv2.resize(blots, (_texels(width), _texels(height)), interpolation=cv2.INTER_CUBIC)


def mural(rng: Generator, width: float, height: float) -> np.ndarray:
    """Overlapping polygons, discs and words, large ones first, so that there are corners at every scale."""
    canvas = plaster(rng, width, height, rng.uniform(70, 200), 25)
    count = int(width * height * 34) + 8
    sizes = np.sort(np.minimum(0.045 / np.sqrt(rng.uniform(0.01, 1, count)), min(width, height) / 2))[::-1]
    centres = rng.uniform(0, 1, (count, 2)) * canvas.shape[::-1]
    corners = centres[:, None] + rng.uniform(-1.5, 1.5, (count, 4, 2)) * (sizes * TEXELS_PER_METRE)[:, None, None]
    for points, size, tone, kind in zip(
        corners.astype(np.int32), sizes, rng.uniform(15, 245, count), rng.integers(0, 8, count), strict=True
    ):
        if kind == 0:
            cv2.circle(canvas, points[0].tolist(), _texels(size * 0.7), tone, -1, cv2.LINE_AA)
        elif kind == 1:
            _write(rng, canvas, points[0].tolist(), size * 1.3, tone)
        elif kind == 2:
            cv2.rectangle(canvas, points[0].tolist(), points[1].tolist(), tone, -1)
        else:
            cv2.fillPoly(canvas, [points[: 3 + kind % 2]], tone, cv2.LINE_AA)
    return canvas


def gallery(rng: Generator, width: float, height: float) -> np.ndarray:
    """Columns of framed pictures on a pale wall."""
    canvas = plaster(rng, width, height, rng.uniform(185, 220))
    for left, right in _spans(rng, width, 0.6, 1.5, gap=0.14):
        for top, bottom in _spans(rng, height - 0.25, 0.6, 1.4, gap=0.14):
            paste(canvas, framed(mural(rng, right - left, bottom - top), rng.uniform(10, 90)), left, top)
    return canvas


def notices(rng: Generator, width: float, height: float) -> np.ndarray:
    """A dark board with overlapping sheets of text and sketches."""
    canvas = plaster(rng, width, height, rng.uniform(70, 120), 10)
    for _ in range(int(width * height * 4) + 1):
        across, down = rng.uniform(0.3, 0.7, 2)
        paste(canvas, _sheet(rng, across, down), rng.uniform(0, width), rng.uniform(0, height))
    return canvas


def shelves(rng: Generator, width: float, height: float) -> np.ndarray:
    """Bookcases that hold books, boxes and pictures."""
    canvas = plaster(rng, width, height, rng.uniform(110, 160))
    for left, right in _spans(rng, width, 0.9, 1.6, gap=0.06):
        for top, bottom in _spans(rng, height, 0.35, 0.65, gap=0.05):
            paste(canvas, plaster(rng, right - left, bottom - top, 35), left, top)
            for start, end in _spans(rng, right - left, 0.07, 0.4, gap=0.02):
                tall = (bottom - top) * rng.uniform(0.5, 0.97)
                item = (mural if end - start < 0.25 else _sheet)(rng, end - start, tall)
                paste(canvas, item, left + start, bottom - tall)
    return canvas


def carton(rng: Generator, width: float, height: float) -> np.ndarray:
    """The side of a box, with labels."""
    canvas = plaster(rng, width, height, rng.uniform(90, 180))
    for _ in range(int(width * height * 5) + 2):
        across, down = rng.uniform(0.2, 0.45, 2)
        left, top = rng.uniform(0, 1, 2) * np.maximum([width - across, height - down], 0)
        paste(canvas, _sheet(rng, across, down), left, top)
    return framed(canvas, 60, 0.015)


def framed(picture: np.ndarray, tone: float, border: float = 0.035) -> np.ndarray:
    cv2.rectangle(picture, (0, 0), (picture.shape[1] - 1, picture.shape[0] - 1), tone, _texels(2 * border))
    return picture


def paste(canvas: np.ndarray, picture: np.ndarray, left: float, top: float) -> None:
    """Whatever overhangs the right or bottom edge is cut off."""
    target = canvas[round(top * TEXELS_PER_METRE) :, round(left * TEXELS_PER_METRE) :]
    target = target[: picture.shape[0], : picture.shape[1]]
    target[:] = picture[: target.shape[0], : target.shape[1]]


def _sheet(rng: Generator, width: float, height: float) -> np.ndarray:
    if rng.random() < 0.45:
        return framed(mural(rng, width, height), 235, 0.015)
    canvas = plaster(rng, width, height, rng.uniform(170, 245))
    for top, bottom in _spans(rng, height, 0.07, 0.17, gap=0.03):
        _write(rng, canvas, [_texels(rng.uniform(0.01, 0.1)), _texels(bottom)], bottom - top, rng.uniform(10, 80))
    return canvas


def _write(rng: Generator, canvas: np.ndarray, origin: list[int], height: float, tone: float) -> None:
    word = "".join(_LETTERS[letter] for letter in rng.integers(0, len(_LETTERS), rng.integers(2, 6)))
    scale = height * TEXELS_PER_METRE / 24
    cv2.putText(canvas, word, origin, cv2.FONT_HERSHEY_DUPLEX, scale, tone, 1 + int(2 * scale), cv2.LINE_AA)


def _spans(rng: Generator, length: float, least: float, most: float, gap: float) -> list[tuple[float, float]]:
    """Intervals of random sizes that fill `length`, with a gap around each."""
    edges = np.cumsum([0, *rng.uniform(least, most, max(1, round(2 * length / (least + most + 2 * gap)))) + gap])
    edges *= (length - gap) / edges[-1]
    return [(start + gap, end) for start, end in pairwise(edges) if end > start + gap]


def _texels(metres: float) -> int:
    return max(2, round(metres * TEXELS_PER_METRE))
