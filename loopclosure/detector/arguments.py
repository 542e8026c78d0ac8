"""Checks of the plain arguments. Each returns a copy in the one form that the detector works with."""

import math
import operator
import os
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from loopclosure.camera import Camera, Rig, load_calibration
from loopclosure.camera.rigid import checked_pose
from loopclosure.errors import InputError
from loopclosure.poses.following import OdometryInput
from loopclosure.vocabulary import Vocabulary

CameraSource = Camera | Rig | str | os.PathLike[str] | None
VocabularySource = Vocabulary | str | os.PathLike[str] | None

INT64_MAX = 2**63 - 1
MAX_CANDIDATES = 1000
_FARTHEST = 1e12


class Context(NamedTuple):
    """What the frontend says of a frame, apart from its content."""

    id: int | None
    stamp_ns: int | None
    odometry: OdometryInput
    covisible: tuple[int, ...]
    candidates: tuple[int | tuple[int, int], ...] = ()


def checked_context(id: Any, stamp_ns: Any, odometry: tuple[Any, Any, Any], covisible: Any, candidates: Any) -> Context:
    """`odometry` is the pose, whether it was reset, and the step's covariance."""
    return Context(
        None if id is None else int64("id", id),
        None if stamp_ns is None else int64("stamp_ns", stamp_ns),
        _checked_odometry(*odometry),
        () if covisible is None else checked_ids("covisible", covisible),
        () if candidates is None else _checked_candidates(candidates),
    )


def _checked_odometry(pose: Any, reset: Any, covariance: Any) -> OdometryInput:
    if not isinstance(reset, bool | np.bool_):
        raise InputError(f"odometry_reset must be True or False, not {type(reset).__name__}")
    if pose is None and covariance is not None:
        raise InputError("odometry_covariance needs odometry")
    pose = None if pose is None else checked_placement(pose, "odometry")
    return OdometryInput(pose, bool(reset), None if covariance is None else _checked_covariance(covariance))


def _checked_covariance(given: Any) -> np.ndarray | None:
    """All zeros mean unknown, as in ROS."""
    try:
        matrix = np.array(given, float)
    except (TypeError, ValueError, OverflowError):
        raise InputError("odometry_covariance must be a 6x6 matrix of numbers") from None
    if matrix.shape != (6, 6) or not np.isfinite(matrix).all():
        raise InputError(
            "odometry_covariance must be a 6x6 matrix of finite numbers, in the order tx, ty, tz, rx, ry, rz"
        )
    sigmas = np.sqrt(np.abs(matrix.diagonal())) + 1e-100
    with np.errstate(over="ignore"):
        correlation = np.clip(matrix / np.outer(sigmas, sigmas), -2, 2)
    if np.abs(correlation - correlation.T).max() > 1e-4 or np.linalg.eigvalsh(correlation)[0] < -1e-6:
        raise InputError("odometry_covariance must be symmetric and positive semidefinite")
    return matrix / 2 + matrix.T / 2 if matrix.any() else None


def _checked_candidates(names: Any) -> tuple[int | tuple[int, int], ...]:
    if not isinstance(names, Iterable) or isinstance(names, str | bytes) or getattr(names, "ndim", 1) == 0:
        raise InputError(f"candidates must be a collection of ids or of (session, id), not {type(names).__name__}")
    checked: dict[int | tuple[int, int], None] = {}
    for count, name in enumerate(names):
        if count == MAX_CANDIDATES:
            raise InputError(f"candidates are limited to {MAX_CANDIDATES} for a keyframe, since each is verified")
        if isinstance(name, tuple | list | np.ndarray) and np.shape(np.array(name, object)) == (2,):
            checked[int64("a session of candidates", name[0]), int64("an id of candidates", name[1])] = None
        else:
            checked[int64("each of candidates", name)] = None
    return tuple(checked)


def checked_ids(name: str, ids: Any) -> tuple[int, ...]:
    if not isinstance(ids, Iterable) or isinstance(ids, bytes) or getattr(ids, "ndim", 1) != 1:
        raise InputError(f"{name} must be a flat collection of ids, not {type(ids).__name__}")
    return tuple(sorted({int64(f"each of {name}", id) for id in ids}))


def int64(name: str, value: Any) -> int:
    if isinstance(value, bool) or not isinstance(value, int | np.integer):
        raise InputError(f"{name} must be an integer, not {type(value).__name__}")
    if not -INT64_MAX - 1 <= (number := operator.index(value)) <= INT64_MAX:
        raise InputError(f"{name} must fit into 64 signed bits")
    return number


def checked_placement(pose: Any, name: str) -> np.ndarray:
    checked = checked_pose(pose, name)
    if math.hypot(*checked[:3, 3].tolist()) > _FARTHEST:
        raise InputError(f"{name} lies more than {_FARTHEST:g} metres from its origin")
    return checked


def checked_prior(near: Any, radius: Any) -> tuple[np.ndarray, float]:
    try:
        position, radius = np.array(near, float), float(radius)
    except (TypeError, ValueError, OverflowError):
        raise InputError("near must be three numbers, and radius one") from None
    if position.shape != (3,) or not np.isfinite(position).all():
        raise InputError("near must be a position of three finite numbers")
    if not radius > 0:
        raise InputError(f"radius must be positive, not {radius}")
    return position, radius


def checked_rig(camera: Any) -> Rig | None:
    if camera is None or isinstance(camera, Rig):
        return camera
    if isinstance(camera, Camera):
        return Rig([camera])
    if isinstance(camera, str | os.PathLike):
        return load_calibration(camera)
    raise InputError(f"camera must be a camera model, a Rig or a calibration file, not {type(camera).__name__}")


def checked_vocabulary(source: VocabularySource) -> Vocabulary | None:
    if isinstance(source, str | os.PathLike):
        return Vocabulary.load(source)
    if not isinstance(source, Vocabulary | None):
        raise InputError(f"vocabulary must be a Vocabulary or a file, not {type(source).__name__}")
    return source
