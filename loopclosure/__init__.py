"""Visual loop closure for SLAM. Names load on first use, so importing the package is cheap."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from loopclosure.camera import Camera as Camera
    from loopclosure.camera import Rig as Rig
    from loopclosure.camera import load_calibration as load_calibration
    from loopclosure.config import Config as Config
    from loopclosure.detector import LoopDetector as LoopDetector
    from loopclosure.errors import LoopClosureError as LoopClosureError
    from loopclosure.features import Features as Features
    from loopclosure.results import Candidate as Candidate
    from loopclosure.results import Diagnosis as Diagnosis
    from loopclosure.results import Loop as Loop
    from loopclosure.results import MappedPlace as MappedPlace
    from loopclosure.results import Place as Place
    from loopclosure.results import PoseKind as PoseKind
    from loopclosure.results import Reason as Reason
    from loopclosure.results import Result as Result
    from loopclosure.results import Trajectory as Trajectory
    from loopclosure.scenes import SceneClassifier as SceneClassifier
    from loopclosure.selection import KeyframeSelector as KeyframeSelector
    from loopclosure.vocabulary import Vocabulary as Vocabulary
    from loopclosure.worker import BackgroundDetector as BackgroundDetector

_MODULE_OF = {
    "BackgroundDetector": "worker",
    "Camera": "camera",
    "Candidate": "results",
    "Config": "config",
    "Diagnosis": "results",
    "Features": "features",
    "KeyframeSelector": "selection",
    "Loop": "results",
    "LoopClosureError": "errors",
    "LoopDetector": "detector",
    "MappedPlace": "results",
    "Place": "results",
    "PoseKind": "results",
    "Reason": "results",
    "Result": "results",
    "Rig": "camera",
    "SceneClassifier": "scenes",
    "Trajectory": "results",
    "Vocabulary": "vocabulary",
    "load_calibration": "camera",
}
__all__ = list(_MODULE_OF)


def __getattr__(name: str) -> Any:
    if name not in _MODULE_OF:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    try:
        module = import_module(f"{__name__}.{_MODULE_OF[name]}")
    except AttributeError as error:  # Python would take it for a missing name, and hide it.
        raise ImportError(f"cannot load {name}, since one of its dependencies is broken: {error}") from error
    return getattr(module, name)


def __dir__() -> list[str]:
    return __all__
