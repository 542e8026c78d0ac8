"""The errors that a user can cause."""

from collections.abc import Callable
from functools import wraps
from importlib import import_module
from types import FunctionType, ModuleType
from typing import Any, TypeVar, cast

Function = TypeVar("Function", bound=Callable[..., Any])
Class = TypeVar("Class", bound=type)


class LoopClosureError(Exception):
    """The base of every error that a user can cause. The message names the cause in one line."""


class InputError(LoopClosureError):
    """An argument has the wrong type, shape or value."""


class ConfigError(LoopClosureError):
    """A setting is unknown or out of range."""


class VocabularyError(LoopClosureError):
    """A vocabulary is missing, damaged or made for another descriptor."""


class SourceError(LoopClosureError):
    """A recording cannot be read."""


class CalibrationError(LoopClosureError):
    """A calibration cannot be read or does not fit the images."""


class MapError(LoopClosureError):
    """A map file cannot be opened or written."""


class ModelError(LoopClosureError):
    """A scene model or a network cannot be trained, found or read."""


class OutputError(LoopClosureError):
    """Results cannot be written where they were asked for."""


class MissingExtraError(LoopClosureError):
    """An optional dependency is not installed, or is broken."""


def import_extra(module: str, extra: str) -> ModuleType:
    """Import an optional dependency, or say how to install it."""
    try:
        return import_module(module)
    except (ImportError, AttributeError) as error:
        if not (isinstance(error, ModuleNotFoundError) and f"{module}.".startswith(f"{error.name}.")):
            raise MissingExtraError(f"{module} is installed, but cannot be imported: {error}") from error
        raise MissingExtraError(f'this needs {module}: pip install "loopclosure[{extra}]"') from error


def interruptible(function: Function) -> Function:
    """Let Ctrl-C, or whatever else a signal handler raises, come out as itself.

    If the handler runs while a Numba kernel hands back its result, Python wraps its exception in a SystemError.
    """

    @wraps(function)
    def unwrapping(*arguments: Any, **options: Any) -> Any:
        try:
            return function(*arguments, **options)
        except SystemError as error:
            cause: BaseException = error
            while isinstance(cause, SystemError) and cause.__cause__ is not None:
                cause = cause.__cause__
            if isinstance(cause, SystemError):
                raise
            raise cause from None

    return cast(Function, unwrapping)


def interruptible_methods(cls: Class) -> Class:
    """`interruptible` for the constructor and each public method."""
    for name, method in list(vars(cls).items()):
        if isinstance(method, FunctionType) and (name in ("__init__", "__len__") or not name.startswith("_")):
            setattr(cls, name, interruptible(method))
    return cls
