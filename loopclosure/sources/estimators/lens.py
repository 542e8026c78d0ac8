"""The camera that an estimator works with, from what it publishes."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np

from loopclosure.camera import Camera, Fisheye, Omni, Pinhole
from loopclosure.camera.ros import camera_from_info
from loopclosure.errors import CalibrationError

_LEAST_CORNERS, _MOST_CORNERS = 60, 600
_LEAST_SPAN = 0.5  # Of the image's width and height.
_WIDEST = 10  # x/z, at 84 degrees.
_FITTING, _NEGLIGIBLE = 0.5, 0.005  # Pixels.
_FITTING_SHARE = 0.9  # VINS undistorts by a few iterations, which may not converge at the image's edge.
# Each model from fx, fy, cx, cy and its distortion values, and how many of those it has.
_MODELS: list[tuple[Callable[..., Camera], int]] = [
    (lambda fx, fy, cx, cy, *lens: Pinhole(fx, fy, cx, cy, lens), 5),
    (lambda fx, fy, cx, cy, *lens: Fisheye(fx, fy, cx, cy, lens), 4),
    # The mirror's xi trades off against k1 so closely that a search for both wanders.
    (lambda fx, fy, cx, cy, *lens: Omni(fx, fy, cx, cy, 1, lens), 4),
    (lambda fx, fy, cx, cy, *lens: Omni(fx, fy, cx, cy, 2, lens), 4),
]


def stated_camera(info: Any, size: tuple[int, int]) -> tuple[Camera | None, int]:
    """From OpenVINS's `CameraInfo`, and how many pixels of the image one of its own spans.

    It states no size, and with `downsample_cameras` it describes an image of half the width.
    """
    if (camera := camera_from_info(info)) is None:
        return None, 1
    values, middle = camera.to_dict(), np.divide(size, 2)
    centre = np.array([values["cx"], values["cy"]])
    zoom = 2 if np.linalg.norm(2 * centre - middle) < np.linalg.norm(centre - middle) else 1
    scaled = {name: zoom * values[name] for name in ("fx", "fy", "cx", "cy")}
    return camera.replace(**scaled, size=camera.size and tuple(zoom * side for side in camera.size)), zoom


def fitted_camera(corners: np.ndarray, size: tuple[int, int]) -> Camera | None:
    """VINS gives each corner as x/z, y/z and as a pixel u, v, which together are its calibration.

    None while the corners are too few or too close together, or if no model fits them.
    """
    is_sane = (corners >= (-_WIDEST, -_WIDEST, 0, 0)) & (corners <= (_WIDEST, _WIDEST, *size))
    corners = np.unique(corners[is_sane.all(axis=1)], axis=0)
    if len(corners) < _LEAST_CORNERS or (np.ptp(corners, axis=0) < (0.01, 0.01, *_LEAST_SPAN * np.array(size))).any():
        return None
    corners = corners[:: len(corners) // _MOST_CORNERS + 1]
    rays, pixels = np.column_stack([corners[:, :2], np.ones(len(corners))]), corners[:, 2:]
    best, least = None, np.inf
    for model, count in _MODELS:
        with suppress(CalibrationError, np.linalg.LinAlgError):
            camera = _fit(model, count, rays, pixels)
            gaps = np.fmin(np.linalg.norm(camera.project(rays) - pixels, axis=1), _FITTING)
            if np.mean(gaps < _FITTING) >= _FITTING_SHARE and gaps.mean() < least - _NEGLIGIBLE:
                best, least = camera, gaps.mean()
    return best and best.replace(size=size)


def _fit(model: Callable[..., Camera], count: int, rays: np.ndarray, pixels: np.ndarray) -> Camera:
    from scipy.optimize import least_squares

    def errors(values: np.ndarray, kept: np.ndarray) -> np.ndarray:
        return np.nan_to_num(model(*values).project(rays[kept]) - pixels[kept]).ravel()

    plane = model(1, 1, 0, 0).project(rays)
    (fx, cx), (fy, cy) = (np.polyfit(plane[:, axis], pixels[:, axis], 1) for axis in range(2))
    values, kept = [fx, fy, cx, cy, *[0.0] * count], np.arange(len(rays))
    for _ in range(3):
        values = least_squares(errors, values, x_scale="jac", max_nfev=50, args=(kept,)).x
        gaps = np.linalg.norm(model(*values).project(rays) - pixels, axis=1)
        kept = np.flatnonzero(~(gaps > max(_FITTING, 5 * np.median(gaps))))
    return model(*values)
