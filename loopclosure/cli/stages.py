"""A user's own extractor or matcher, named on the command line. No file may name one, since importing runs code."""

import sys
from collections.abc import Callable
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

from loopclosure.errors import InputError


def imported_stages(**names: str | None) -> dict[str, Callable[..., Any]]:
    """The callables for those flags that were given, as keyword arguments of the detector."""
    return {stage: _imported(f"--{stage} {name}", name.strip()) for stage, name in names.items() if name is not None}


def _imported(flag: str, name: str) -> Callable[..., Any]:
    module, _, attribute = name.partition(":")
    if not module or not attribute or module.endswith(".py") or "/" in module:
        raise InputError(f"{flag} must be MODULE:NAME, such as my_features:extract for a function in my_features.py")
    if (folder := str(Path.cwd())) not in sys.path:
        sys.path.append(folder)  # Last, so that no file here stands in for an installed package.
    try:
        found = resolve_name(name)
    except Exception as error:
        raise InputError(f"{flag} cannot be imported: {type(error).__name__}: {error}") from error
    if not callable(found) or isinstance(found, type):
        raise InputError(f"{flag} must be a function or a callable object, not a {type(found).__name__}")
    return found
