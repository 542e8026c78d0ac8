"""Lens distortion and its inverse, on the plane at unit distance."""

from collections.abc import Sequence

import numpy as np
from numpy.polynomial.polynomial import polyval

_NEWTON_STEPS = 8
_CONVERGED = 1e-9


class _RadialTable:
    """A radial mapping, up to where it folds back on itself. It starts Newton's method on the right branch."""

    def __init__(self, radii: np.ndarray, distorted: np.ndarray) -> None:
        rising = np.append(np.diff(distorted) > 0, False)
        end = int(rising.argmin()) + 1
        self.radii, self.distorted = radii[:end], distorted[:end]

    def invert(self, distorted: np.ndarray) -> np.ndarray:
        return np.interp(distorted, self.distorted, self.radii)


class RadialTangential:
    """OpenCV's k1, k2, p1, p2, k3, k4, k5, k6."""

    def __init__(self, coefficients: Sequence[float]) -> None:
        k1, k2, self._p1, self._p2, k3, k4, k5, k6 = (*coefficients, *[0.0] * (8 - len(coefficients)))
        self._above, self._below = (k1, k2, k3), (k4, k5, k6)
        self._is_identity = not any(coefficients)
        radii = np.tan(np.linspace(0, 1.55, 2048))
        with np.errstate(all="ignore"):
            self._table = _RadialTable(radii, radii * self._gain(radii**2)[0])

    def _gain(self, squared: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The radial factor, and its derivative by the squared radius."""
        gain, slope = _cubic(self._above, squared)
        if not any(self._below):
            return gain, slope
        below, below_slope = _cubic(self._below, squared)
        return gain / below, (slope * below - gain * below_slope) / below**2

    def _apply(self, x: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, ...]:
        squared = x * x + y * y
        gain, slope = self._gain(squared)
        common = gain + 2 * (self._p1 * y + self._p2 * x)
        return x * common + self._p2 * squared, y * common + self._p1 * squared, common, slope

    def distort(self, x: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, ...]:
        return self._apply(x, y)[:2]

    def undistort(self, u: np.ndarray, v: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """A point that nothing is distorted to, as in the corners of a poor calibration, gets the fold's radius."""
        if self._is_identity:
            return u, v
        radius = np.sqrt(u * u + v * v) + 1e-300
        stretch = self._table.invert(radius) / radius
        x, y = first_x, first_y = u * stretch, v * stretch
        with np.errstate(all="ignore"):
            for _ in range(_NEWTON_STEPS):
                at_u, at_v, common, slope = self._apply(x, y)
                miss_u, miss_v = at_u - u, at_v - v
                miss = np.abs(miss_u) + np.abs(miss_v)
                if miss.max(initial=0) < _CONVERGED:
                    return x, y
                xx = common + x * (2 * slope * x + 4 * self._p2)
                yy = common + y * (2 * slope * y + 4 * self._p1)
                xy = 2 * (slope * x * y + self._p1 * x + self._p2 * y)
                determinant = xx * yy - xy * xy
                x, y = x - (yy * miss_u - xy * miss_v) / determinant, y - (xx * miss_v - xy * miss_u) / determinant
            solved = (miss < 1e-5) & (np.hypot(x, y) < 1.1 * self._table.radii[-1])
        return np.where(solved, x, first_x), np.where(solved, y, first_y)


class Equidistant:
    """Kannala and Brandt's odd polynomial from the angle off the axis to the radius."""

    def __init__(self, coefficients: Sequence[float]) -> None:
        self._terms = np.array([1, *coefficients])
        self._slope_terms = self._terms * (2 * np.arange(len(self._terms)) + 1)
        angles = np.linspace(0, np.pi, 4096)
        self._table = _RadialTable(angles, self.radius(angles))

    def radius(self, angle: np.ndarray) -> np.ndarray:
        return angle * polyval(angle * angle, self._terms)

    def angle(self, radius: np.ndarray) -> np.ndarray:
        angle = self._table.invert(radius)
        step = (self.radius(angle) - radius) / np.maximum(polyval(angle * angle, self._slope_terms), 1e-3)
        return np.where(radius < self._table.distorted[-1], angle - step, angle)


def unified_points(
    x: np.ndarray, y: np.ndarray, z: np.ndarray, alpha: float, beta: float = 1
) -> tuple[np.ndarray, ...]:
    """The unified projection onto the plane; NaN behind the angle at which it folds back or runs to infinity."""
    distance = np.sqrt(beta * (x * x + y * y) + z * z)
    horizon = min(alpha, 1 - alpha) / max(alpha, 1 - alpha)
    ahead = np.where(z > -horizon * distance, alpha * distance + (1 - alpha) * z, np.nan)
    return x / ahead, y / ahead


def unified_rays(x: np.ndarray, y: np.ndarray, alpha: float, beta: float = 1) -> tuple[np.ndarray, ...]:
    """The inverse of `unified_points`. A point outside the image circle gets the ray of its rim."""
    squared = beta * (x * x + y * y)
    shrink = 1 / np.maximum((2 * alpha - 1) * squared, 1)
    squared = squared * shrink
    root = np.sqrt(np.maximum(1 - (2 * alpha - 1) * squared, 1e-24))
    return x * np.sqrt(shrink), y * np.sqrt(shrink), (1 - alpha**2 * squared) / (alpha * root + 1 - alpha)


def _cubic(terms: tuple[float, float, float], x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    a, b, c = terms
    return 1 + x * (a + x * (b + x * c)), a + x * (2 * b + x * (3 * c))
