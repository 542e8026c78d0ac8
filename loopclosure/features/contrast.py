"""Giving a faint, hazy or unevenly lit image its features back.

Where texture is weak, the slope of the light decides a corner's angle and many of its bits, and it moves with the
lamp. Taking that slope out costs an ordinary image a little, so it follows from the image, and by degrees.
"""

import cv2
import numpy as np

from loopclosure.features.image import thumbnail

_FAINT, _ORDINARY = 0.08, 0.12  # Texture over brightness, which exposure does not change.
_SHRUNK, _TEXTURE_BOX, _LIGHT_BOX = 4, 7, 21  # Pixels: the last two of the shrunk image.
_USUAL_TEXTURE, _MOST_GAIN = 20.0, 3.0  # Grey levels.
_DENOISING = 1.0  # A Gaussian's sigma, in pixels.


def evened(grey: np.ndarray) -> tuple[np.ndarray, float]:
    """The image, unchanged unless it is faint, and the factor by which its contrast was raised."""
    small = thumbnail(grey, (max(grey.shape[1] // _SHRUNK, 1), max(grey.shape[0] // _SHRUNK, 1)))
    texture = cv2.norm(small, cv2.blur(small, (_TEXTURE_BOX, _TEXTURE_BOX))) / small.size**0.5
    brightness = cv2.mean(small)[0]
    share = min((_ORDINARY - texture / (brightness + 1)) / (_ORDINARY - _FAINT), 1.0)
    if share <= 0:
        return grey, 1.0
    gain = 1 + share * (min(max(_USUAL_TEXTURE / (texture + 1e-6), 1.0), _MOST_GAIN) - 1)
    light = cv2.resize(cv2.blur(small, (_LIGHT_BOX, _LIGHT_BOX)), grey.shape[::-1], interpolation=cv2.INTER_LINEAR)
    smooth = cv2.GaussianBlur(grey, (5, 5), _DENOISING * share)
    middle = brightness + share * (128 - brightness)
    return cv2.addWeighted(smooth, gain, light, -gain * share, middle - gain * (1 - share) * brightness), gain
