"""The same world by night: pools of lamplight, their shadows and glare, and a noisy sensor."""

import cv2
import numpy as np

from loopclosure.synthetic.renderer import Rendering

_PITCH, _HEIGHT = 3.7, 2.7  # Metres. Lamps hang on a grid, each with its own brightness.
_AMBIENT = 0.04
_GLARE = 0.12
_SHOT_NOISE, _READ_NOISE = 0.55, 3.5  # Grey levels, at a gain that lifts the dim image.


def by_night(view: Rendering, bearings: np.ndarray, pose: np.ndarray, seed: int) -> np.ndarray:
    """The image under lamps that are fixed in the world, so that light and shadow stay on their surfaces."""
    points = (bearings[::2, ::2] * view.distance[::2, ::2, None]) @ pose[:3, :3].T.astype("f4") + pose[:3, 3].astype(
        "f4"
    )
    cell = np.rint(points[..., :2] / _PITCH)
    x, y = np.moveaxis(points[..., :2] - cell * _PITCH, 2, 0)
    drop = _HEIGHT - points[..., 2]
    power = 1.2 + np.sin(cell @ np.array([12.9898, 78.233], "f4"))
    # Each lamp shines down through a shade of its own, which lays hard shadows over whatever it lights.
    around, reach = np.arctan2(y, x), np.sqrt(x * x + y * y + drop * drop) + 0.1
    shade = np.sin(2 * around + 9 * power) + np.sin(3 * around + 23 * power + 4 * drop / reach)
    beam = np.clip(4 * drop / reach, 0, 1) * np.clip(4 + 6 * shade, 0.3, 1)
    light = _AMBIENT + power * beam / (1 + x * x + y * y + 0.4 * drop * drop)
    lit = view.image * cv2.resize(light.astype("f4"), view.image.shape[::-1]) / 255
    glare = cv2.resize(
        cv2.GaussianBlur(cv2.resize(lit, (40, 30), interpolation=cv2.INTER_AREA), (0, 0), 2), lit.shape[::-1]
    )
    exposed = 255 * np.minimum((lit + _GLARE * glare) * (0.3 / max(float(lit.mean()), 0.02)), 1) ** 0.8
    noise = np.random.default_rng(seed).standard_normal(lit.shape, np.float32)
    noisy = cv2.GaussianBlur(exposed, (0, 0), 1) + noise * np.sqrt(_READ_NOISE**2 + _SHOT_NOISE**2 * exposed)
    return noisy.clip(0, 255).astype(np.uint8)
