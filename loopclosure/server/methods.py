"""The protocol's methods: the detector's own, with their own argument names, and a few that need another form."""

import inspect
from collections.abc import Callable
from dataclasses import asdict
from typing import Any

import numpy as np

from loopclosure.detector import LoopDetector
from loopclosure.errors import InputError
from loopclosure.features import Features
from loopclosure.results import Loop
from loopclosure.server.codec import ProtocolError, with_arrays
from loopclosure.worker import Parameters, parameters_of

_AS_THEY_ARE = (
    *("add", "query", "localize", "flush", "remove", "extract", "features"),
    *("optimise", "trajectory", "name_place", "find_place", "backup"),
)
_FOLLOWING_ODOMETRY = ("add", "localize")
_FEATURES = inspect.signature(Features).parameters


class Methods:
    def __init__(self, detector: LoopDetector) -> None:
        self._detector = detector
        self._reset_failed = self._step_failed = False
        self._functions: dict[str, Callable[..., Any]] = {name: getattr(detector, name) for name in _AS_THEY_ARE}
        self._functions |= {own.__name__: own for own in (self.set_poses, self.places, self.status, self.close)}
        self._parameters = {name: parameters_of(function, detector) for name, function in self._functions.items()}

    def arguments(self) -> dict[str, list[str]]:
        """The names of each method's arguments."""
        return {name: list(parameters) for name, parameters in self._parameters.items()}

    def call(self, method: str, arguments: dict[str, Any]) -> Any:
        """An argument that is nil takes its default, as an empty optional does."""
        if method not in self._functions:
            raise ProtocolError(f"there is no method {method[:40]!r}, only {', '.join(self._functions)}")
        if method not in _FOLLOWING_ODOMETRY:
            return self._call(method, arguments)
        # A client that sends ahead learns too late that a keyframe was refused. Its reset of the odometry still holds,
        # and the next keyframe's covariance is that of a shorter step than the detector sees.
        arguments = dict(arguments)
        if self._reset_failed:
            arguments["odometry_reset"] = True
        if self._step_failed:
            arguments.pop("odometry_covariance", None)
        self._reset_failed, self._step_failed = arguments.get("odometry_reset") is True, True
        result = self._call(method, arguments)
        self._reset_failed = self._step_failed = False
        return result

    def _call(self, method: str, arguments: dict[str, Any]) -> Any:
        given = _bound(method, self._parameters[method], arguments)
        values = {name: _with_features(with_arrays(value, name), name) for name, value in given.items()}
        return self._functions[method](**values)

    def set_poses(self, ids: Any, poses: Any, session: int | None = None) -> None:
        """Two arrays, since a map's keys are text and a graph may be larger than any list."""
        ids = ids.tolist() if isinstance(ids, np.ndarray) else ids
        if not isinstance(ids, list | tuple) or not all(type(id) is int for id in ids) or len(set(ids)) < len(ids):
            raise InputError("ids must be different integers")
        if not isinstance(poses, np.ndarray | tuple) or len(poses) != len(ids):
            raise InputError(f"poses must hold a 4x4 matrix for each of the {len(ids)} ids")
        if not isinstance(session, int | None):
            raise InputError(f"session must be an integer, not {type(session).__name__}")
        names = ids if session is None else [(session, id) for id in ids]
        self._detector.set_poses(dict(zip(names, poses, strict=True)))

    def places(self) -> list[dict[str, Any]]:
        return [asdict(place) | {"keyframes": keyframes} for place, keyframes in self._detector.places().items()]

    def status(self) -> dict[str, Any]:
        detector = self._detector
        return {
            "keyframes": len(detector),
            "session": detector.session,
            "read_only": detector.read_only,
            "cameras": 0 if detector.rig is None else len(detector.rig),
            "correction": detector.correction,
            "diagnoses": detector.diagnoses,
        }

    def close(self) -> tuple[Loop, ...]:
        """The loops that were still held. The map is whole and free before the reply leaves."""
        loops = self._detector.flush()
        self._detector.close()
        return loops


def _bound(owner: str, parameters: Parameters, arguments: dict[str, Any]) -> dict[str, Any]:
    if unknown := sorted(arguments.keys() - parameters.keys()):
        raise InputError(f"{owner} has no argument {unknown[0][:40]!r}; it takes {', '.join(parameters) or 'none'}")
    required = [name for name, parameter in parameters.items() if parameter.default is parameter.empty]
    if missing := [name for name in required if name not in arguments]:
        raise InputError(f"{owner} needs the argument {missing[0]}")
    return {name: value for name, value in arguments.items() if value is not None or name in required}


def _with_features(value: Any, name: str) -> Any:
    """Any map in an argument that is no array stands for `Features`. Lists become tuples, as (session, id) must be."""
    if isinstance(value, list):
        return tuple(_with_features(item, name) for item in value)
    return Features(**_bound(f"a map given as {name}", _FEATURES, value)) if isinstance(value, dict) else value
