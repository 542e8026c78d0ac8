"""A photograph as another camera might have taken it.

Each class of a collection tends to come from one source, with its own sharpness, JPEG blocks and shape. A classifier
learns those before it learns the scenes, unless every class is shown with all of them.
"""

import cv2
import numpy as np

_ASPECTS = (0.9, 1.5)
_WIDTHS_KEPT = (0.8, 1.0)
_SIDES = (180, 256)  # Pixels: the root of the area.
_ROLL_DEGREES = 4
_SHARPENING = (-1.0, 1.5)  # -1 is a blur of one pixel.
_GAINS = (0.8, 1.3)
_GAMMAS = (0.6, 1.65)
_MOST_NOISE = 2.0  # Grey levels.


def through_another_camera(grey: np.ndarray, random: np.random.Generator) -> np.ndarray:
    view = _reframed(grey, random).astype(np.float32)
    view += random.uniform(*_SHARPENING) * (view - cv2.GaussianBlur(view, (0, 0), 1))
    exposed = np.clip(view * (random.uniform(*_GAINS) / 255), 0, 1) ** _log_uniform(random, _GAMMAS)
    noisy = 255 * exposed + random.normal(0, random.uniform(0, _MOST_NOISE), view.shape)
    return np.rint(noisy).clip(0, 255).astype(np.uint8)


def _reframed(grey: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """Most of the image, in another shape and size, slightly rolled, and mirrored half of the time."""
    size, aspect = np.array(grey.shape[::-1]), _log_uniform(random, _ASPECTS)
    kept = min(size[0], size[1] * aspect) * random.uniform(*_WIDTHS_KEPT) * np.array([1, 1 / aspect])
    centre = kept / 2 + random.random(2) * (size - kept)
    scale = random.uniform(*_SIDES) / kept.prod() ** 0.5
    warp = cv2.getRotationMatrix2D(centre.tolist(), random.uniform(-_ROLL_DEGREES, _ROLL_DEGREES), scale)
    warp[:, 2] += kept * scale / 2 - centre
    shape = (kept * scale).astype(int).tolist()
    view = cv2.warpAffine(grey, warp, shape, flags=cv2.INTER_CUBIC, borderMode=cv2.BORDER_REFLECT)
    return cv2.flip(view, 1) if random.random() < 0.5 else view


def _log_uniform(random: np.random.Generator, limits: tuple[float, float]) -> float:
    return float(np.exp(random.uniform(*np.log(limits))))
