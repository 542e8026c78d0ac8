"""Camera models: pixels to unit bearings and back, in the optical frame (x right, y down, z forward)."""

from __future__ import annotations

import dataclasses
import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar

import numpy as np

from loopclosure.camera.distortion import Equidistant, RadialTangential, unified_points, unified_rays
from loopclosure.camera.rigid import checked_pose
from loopclosure.errors import CalibrationError, InputError


class Camera(ABC):
    """The interface of every model. `size` is (width, height); `body_T_camera` is the camera's pose on the robot."""

    model: ClassVar[str]
    size: tuple[int, int] | None
    body_T_camera: np.ndarray | None

    def __post_init__(self) -> None:
        if self.size is not None:
            size = finite_numbers(self.size, "the image size")
            if len(size) != 2 or min(size) < 1 or any(side % 1 for side in size):
                raise CalibrationError(f"the image size must be (width, height) in whole pixels, not {size}")
            self.__dict__["size"] = (int(size[0]), int(size[1]))
        if self.body_T_camera is not None:
            self.__dict__["body_T_camera"] = checked_pose(self.body_T_camera, "body_T_camera", CalibrationError)

    @property
    @abstractmethod
    def focal(self) -> float:
        """Pixels per radian at the image centre."""

    @abstractmethod
    def _rays(self, u: np.ndarray, v: np.ndarray) -> tuple[np.ndarray, ...]: ...

    @abstractmethod
    def _pixels(self, x: np.ndarray, y: np.ndarray, z: np.ndarray) -> tuple[np.ndarray, ...]: ...

    def bearings(self, points: Any) -> np.ndarray:
        """Unit vectors (n, 3) for pixels (n, 2)."""
        x, y, z = self._rays(*_columns(points, 2))
        return np.stack((x, y, z), 1) / np.sqrt(x * x + y * y + z * z)[:, None]

    def project(self, xyz: Any) -> np.ndarray:
        """Pixels (n, 2) for points (n, 3); NaN where the model cannot see the point."""
        with np.errstate(all="ignore"):
            return np.stack(self._pixels(*_columns(xyz, 3)), 1)

    def check_size(self, size: Sequence[int]) -> None:
        """Refuse images of another (width, height) than the calibration's."""
        if self.size not in (None, tuple(size)):
            assert self.size is not None
            raise CalibrationError(
                f"the calibration is for {self.size[0]}x{self.size[1]} images, but these are {size[0]}x{size[1]}"
            )

    def replace(self: Any, **changes: Any) -> Camera:
        return dataclasses.replace(self, **changes)

    def to_dict(self: Any) -> dict[str, Any]:
        """Plain data for JSON, which `camera_from_dict` reads."""
        values = {field.name: np.array(getattr(self, field.name)).tolist() for field in dataclasses.fields(self)}
        return {"model": self.model, **values}

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Camera) and self.to_dict() == other.to_dict()

    def __hash__(self) -> int:
        return hash((self.model, self.focal, self.size))


@dataclass(frozen=True, eq=False)
class _Central(Camera):
    """A model that maps rays to a plane, and that plane to pixels by focal lengths and a centre."""

    fx: float
    fy: float
    cx: float
    cy: float

    def __post_init__(self) -> None:
        super().__post_init__()
        fx, fy, cx, cy = finite_numbers((self.fx, self.fy, self.cx, self.cy), "fx, fy, cx and cy")
        if min(fx, fy) <= 0:
            raise CalibrationError(f"focal lengths must be positive, not {fx:g} and {fy:g}")
        self.__dict__.update(fx=fx, fy=fy, cx=cx, cy=cy)

    def _check_parameter(self, name: str, low: float, high: float = math.inf) -> None:
        (value,) = finite_numbers([getattr(self, name)], name)
        if not low <= value <= high:
            limits = f"at least {low:g}" if high == math.inf else f"between {low:g} and {high:g}"
            raise CalibrationError(f"{name} of the {self.model} model must be {limits}, but is {value:g}")
        self.__dict__[name] = value

    @property
    def focal(self) -> float:
        return math.sqrt(self.fx * self.fy)

    @abstractmethod
    def _from_plane(self, x: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, ...]: ...

    @abstractmethod
    def _to_plane(self, x: np.ndarray, y: np.ndarray, z: np.ndarray) -> tuple[np.ndarray, ...]: ...

    def _rays(self, u: np.ndarray, v: np.ndarray) -> tuple[np.ndarray, ...]:
        return self._from_plane((u - self.cx) / self.fx, (v - self.cy) / self.fy)

    def _pixels(self, x: np.ndarray, y: np.ndarray, z: np.ndarray) -> tuple[np.ndarray, ...]:
        x, y = self._to_plane(x, y, z)
        return self.fx * x + self.cx, self.fy * y + self.cy


class _Distorted(_Central):
    """A model with a list of distortion coefficients."""

    _coefficient_counts: ClassVar[tuple[int, ...]]

    def __post_init__(self) -> None:
        super().__post_init__()
        distortion = finite_numbers(self.__dict__["distortion"], "the distortion")
        most = self._coefficient_counts[-1]
        if not any(distortion[most:]):
            distortion = distortion[:most]
        if len(distortion) not in self._coefficient_counts:
            counts = ", ".join(map(str, self._coefficient_counts))
            raise CalibrationError(f"the {self.model} model takes {counts} distortion values, not {len(distortion)}")
        self.__dict__["distortion"] = distortion


@dataclass(frozen=True, eq=False)
class Pinhole(_Distorted):
    """OpenCV's standard model. `distortion` is k1, k2[, p1, p2[, k3[, k4, k5, k6]]]."""

    distortion: Sequence[float] = ()
    size: tuple[int, int] | None = None
    body_T_camera: np.ndarray | None = None
    model = "pinhole"
    _coefficient_counts = (0, 2, 4, 5, 8)

    @cached_property
    def _lens(self) -> RadialTangential:
        return RadialTangential(self.distortion)

    def _from_plane(self, x: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, ...]:
        return *self._lens.undistort(x, y), np.ones_like(x)

    def _to_plane(self, x: np.ndarray, y: np.ndarray, z: np.ndarray) -> tuple[np.ndarray, ...]:
        ahead = np.where(z > 0, z, np.nan)
        return self._lens.distort(x / ahead, y / ahead)


@dataclass(frozen=True, eq=False)
class Fisheye(_Distorted):
    """The equidistant model of `cv2.fisheye`, also beyond 180 degrees. `distortion` is k1, k2, k3, k4."""

    distortion: Sequence[float] = ()
    size: tuple[int, int] | None = None
    body_T_camera: np.ndarray | None = None
    model = "fisheye"
    _coefficient_counts = (0, 4)

    @cached_property
    def _lens(self) -> Equidistant:
        return Equidistant(self.distortion)

    def _from_plane(self, x: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, ...]:
        radius = np.hypot(x, y) + 1e-300
        angle = self._lens.angle(radius)
        stretch = np.sin(angle) / radius
        return x * stretch, y * stretch, np.cos(angle)

    def _to_plane(self, x: np.ndarray, y: np.ndarray, z: np.ndarray) -> tuple[np.ndarray, ...]:
        off_axis = np.hypot(x, y)
        stretch = np.where((off_axis == 0) & (z > 0), 0, self._lens.radius(np.arctan2(off_axis, z)) / off_axis)
        return x * stretch, y * stretch


@dataclass(frozen=True, eq=False)
class Omni(_Distorted):
    """Mei's unified model, with mirror parameter `xi`. `distortion` is k1, k2, p1, p2."""

    xi: float
    distortion: Sequence[float] = ()
    size: tuple[int, int] | None = None
    body_T_camera: np.ndarray | None = None
    model = "omni"
    _coefficient_counts = (0, 4)

    def __post_init__(self) -> None:
        super().__post_init__()
        self._check_parameter("xi", 0)

    @cached_property
    def _lens(self) -> RadialTangential:
        return RadialTangential(self.distortion)

    @property
    def focal(self) -> float:
        return super().focal / (1 + self.xi)

    def _from_plane(self, x: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, ...]:
        x, y = self._lens.undistort(x, y)
        squared = x * x + y * y
        lift = (self.xi + np.sqrt(np.maximum(1 + (1 - self.xi**2) * squared, 0))) / (1 + squared)
        return lift * x, lift * y, lift - self.xi

    def _to_plane(self, x: np.ndarray, y: np.ndarray, z: np.ndarray) -> tuple[np.ndarray, ...]:
        distance = np.sqrt(x * x + y * y + z * z)
        horizon = self.xi if self.xi <= 1 else 1 / self.xi
        ahead = np.where(z > -horizon * distance, z + self.xi * distance, np.nan)
        return self._lens.distort(x / ahead, y / ahead)


@dataclass(frozen=True, eq=False)
class ExtendedUnified(_Central):
    """Khomutenko's extended unified model (EUCM). With `beta` 1 it is the unified model in Basalt's form."""

    alpha: float
    beta: float = 1.0
    size: tuple[int, int] | None = None
    body_T_camera: np.ndarray | None = None
    model = "extended_unified"

    def __post_init__(self) -> None:
        super().__post_init__()
        self._check_parameter("alpha", 0, 1)
        self._check_parameter("beta", 1e-6)

    def _from_plane(self, x: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, ...]:
        return unified_rays(x, y, self.alpha, self.beta)

    def _to_plane(self, x: np.ndarray, y: np.ndarray, z: np.ndarray) -> tuple[np.ndarray, ...]:
        return unified_points(x, y, z, self.alpha, self.beta)


@dataclass(frozen=True, eq=False)
class DoubleSphere(_Central):
    """Usenko's double-sphere model: the unified model, seen from `xi` behind the centre of the unit sphere."""

    xi: float
    alpha: float
    size: tuple[int, int] | None = None
    body_T_camera: np.ndarray | None = None
    model = "double_sphere"

    def __post_init__(self) -> None:
        super().__post_init__()
        self._check_parameter("xi", -0.999, 1)
        self._check_parameter("alpha", 0, 1)

    @property
    def focal(self) -> float:
        return super().focal / (1 + self.xi)

    def _from_plane(self, x: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, ...]:
        x, y, z = unified_rays(x, y, self.alpha)
        squared = x * x + y * y
        lift = (z * self.xi + np.sqrt(z * z + (1 - self.xi**2) * squared)) / (z * z + squared)
        return lift * x, lift * y, lift * z - self.xi

    def _to_plane(self, x: np.ndarray, y: np.ndarray, z: np.ndarray) -> tuple[np.ndarray, ...]:
        return unified_points(x, y, z + self.xi * np.sqrt(x * x + y * y + z * z), self.alpha)


@dataclass(frozen=True, eq=False)
class Equirectangular(Camera):
    """A full panorama: longitude across, latitude down, and forward in the middle."""

    size: tuple[int, int]
    body_T_camera: np.ndarray | None = None
    model = "equirectangular"

    def __post_init__(self) -> None:
        if self.size is None:
            raise CalibrationError("an equirectangular camera needs its image size")
        super().__post_init__()

    @property
    def focal(self) -> float:
        return self.size[0] / (2 * math.pi)

    def _rays(self, u: np.ndarray, v: np.ndarray) -> tuple[np.ndarray, ...]:
        longitude, latitude = (u / self.size[0] - 0.5) * (2 * np.pi), (v / self.size[1] - 0.5) * np.pi
        return np.cos(latitude) * np.sin(longitude), np.sin(latitude), np.cos(latitude) * np.cos(longitude)

    def _pixels(self, x: np.ndarray, y: np.ndarray, z: np.ndarray) -> tuple[np.ndarray, ...]:
        longitude, latitude = np.arctan2(x, z), np.arctan2(y, np.hypot(x, z))
        return self.size[0] * (0.5 + longitude / (2 * np.pi)), self.size[1] * (0.5 + latitude / np.pi)


def finite_numbers(values: Any, name: str) -> tuple[float, ...]:
    try:
        numbers = np.array(values, float).ravel()
    except (TypeError, ValueError) as error:
        raise CalibrationError(f"{name} must be numbers ({error})") from None
    if not np.isfinite(numbers).all():
        raise CalibrationError(f"{name} must be finite numbers")
    return tuple(numbers.tolist())


def _columns(values: Any, width: int) -> np.ndarray:
    try:
        array = np.asarray(values, float)
    except (TypeError, ValueError):
        raise InputError(f"expected an (n, {width}) array of numbers") from None
    if array.size and array.shape[-1:] != (width,):
        raise InputError(f"expected an array of shape (n, {width}), not {array.shape}")
    return np.ascontiguousarray(array.reshape(-1, width).T)
