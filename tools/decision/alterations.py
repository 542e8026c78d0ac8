"""What real robots do to their images. Each alteration makes a function of a frame's position and its image."""

from collections.abc import Callable, Sequence

import cv2
import numpy as np
from numpy.random import Generator

Alteration = Callable[[int, np.ndarray], np.ndarray]


def unchanged(_: int, image: np.ndarray) -> np.ndarray:
    return image


def mirrored(_: int, image: np.ndarray) -> np.ndarray:
    return cv2.flip(image, 1)


def compressed(_: int, image: np.ndarray) -> np.ndarray:
    return cv2.imdecode(cv2.imencode(".jpg", image, [cv2.IMWRITE_JPEG_QUALITY, 70])[1], cv2.IMREAD_GRAYSCALE)


def shifted(_: int, image: np.ndarray) -> np.ndarray:
    return cv2.warpAffine(image, np.array([[1, 0, 0.5], [0, 1, 0.5]]), image.shape[::-1], None, 1, cv2.BORDER_REPLICATE)


def moved(position: int, image: np.ndarray) -> np.ndarray:
    return np.roll(image, (position % 7 + 1) * image.shape[1] // 160, axis=1)


def darkened(position: int, image: np.ndarray) -> np.ndarray:
    noise = np.random.default_rng(position).standard_normal(image.shape, np.float32)
    return np.clip(0.35 * image + 1.5 * noise, 0, 255).astype(np.uint8)


def blurred(_: int, image: np.ndarray) -> np.ndarray:
    return cv2.GaussianBlur(image, (0, 0), image.shape[1] / 320)


def relit(position: int, image: np.ndarray) -> np.ndarray:
    """Light and dark swap, as windows and sky do by night, and only some parts are under lamps."""
    rng = np.random.default_rng(position)
    lamps = cv2.resize(rng.random((4, 5), np.float32) ** 2, image.shape[::-1], interpolation=cv2.INTER_CUBIC).clip(0.3)
    return np.clip((255 - image) * lamps + 2 * rng.standard_normal(image.shape, np.float32), 0, 255).astype(np.uint8)


def overlaid(image: np.ndarray, picture: np.ndarray, centre: Sequence[float], size: Sequence[float]) -> np.ndarray:
    """With a picture in front of the scene. `centre` and `size` are in shares of the image."""
    extent = np.array(image.shape[::-1])
    scaled = cv2.resize(picture, np.maximum(extent * size, 2).astype(int).tolist(), interpolation=cv2.INTER_AREA)
    move = np.column_stack([np.eye(2), extent * centre - np.array(scaled.shape[::-1]) / 2])
    return cv2.warpAffine(scaled, move, extent.tolist(), image.copy(), borderMode=cv2.BORDER_TRANSPARENT)


def with_traveller(picture: np.ndarray, rng: Generator) -> Alteration:
    """A part of the robot along the lower edge, or something that keeps ahead of it. Either sways and shakes."""
    is_body, sway, periods = rng.random() < 0.5, rng.uniform(0, 0.08), rng.uniform(2, 9, 3)
    size = np.array([1.1, rng.uniform(0.4, 0.6)] if is_body else [rng.uniform(0.25, 0.4)] * 2)
    shake = rng.uniform(0, 0.005)

    def alter(position: int, image: np.ndarray) -> np.ndarray:
        across, up, zoom = np.sin(position / periods)
        jolt = np.random.default_rng(position).normal(0, shake, 2)
        centre = np.array([0.5 + sway * across, (1.0 if is_body else 0.55) + sway * up / 5]) + jolt
        return overlaid(image, picture, centre, size * (1 + (0 if is_body else 0.15) * zoom))

    return alter


def with_dots(rng: Generator) -> Alteration:
    """A depth projector's pattern, or dirt on the lens. It slides a little along the rows with the scene's depth."""
    places, brightness = rng.random((rng.integers(1000, 4000), 2)), rng.uniform(250, 600) * rng.choice([1, 1, -0.6])

    def alter(position: int, image: np.ndarray) -> np.ndarray:
        (height, width), (tilt, roll, offset) = image.shape, np.sin(position / np.array([3.1, 4.7, 6.3]))
        slide = 0.01 * (tilt * places[:, 1] + roll * places[:, 0] + offset)
        dots = np.zeros((480, 640), np.float32)
        dots[(places[:, 1] * 480).astype(int), ((places[:, 0] + slide) * 640).astype(int) % 640] = brightness
        pattern = cv2.resize(cv2.GaussianBlur(dots, (0, 0), 1.2), (width, height), interpolation=cv2.INTER_AREA)
        return np.clip(0.7 * image + pattern, 0, 255).astype(np.uint8)

    return alter


def with_signs(
    pictures: Sequence[np.ndarray], passages: Sequence[tuple[range, int]], rng: Generator, moving: bool
) -> Alteration:
    """In each passage of frames, the picture with that index goes by, as a sign does that stands in two places.

    One that is not `moving` keeps its pixels, as a caption or a robot's arm does that comes and goes.
    """
    courses = [
        (rng.uniform(0.08, 0.36), rng.uniform(0.35, 0.5, 2), rng.uniform((0.1, -0.05), (0.3, 0.1))) for _ in pictures
    ]
    lags = rng.uniform(0, 0.1, len(passages))

    def alter(position: int, image: np.ndarray) -> np.ndarray:
        for (frames, index), lag in zip(passages, lags, strict=True):
            if position in frames:
                (area, start, way), along = (
                    courses[index],
                    (position - frames.start) / len(frames) + lag if moving else 0.5,
                )
                aspect = pictures[index].shape[1] / pictures[index].shape[0] * image.shape[0] / image.shape[1]
                size = np.sqrt([area * aspect, area / aspect]) * (0.8 + 0.4 * along)
                return overlaid(image, pictures[index], start + way * along, size)
        return image

    return alter
