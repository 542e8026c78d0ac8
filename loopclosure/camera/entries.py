"""The keys and values of a calibration file, whichever tool wrote it."""

from __future__ import annotations

import math
import re
from collections.abc import Iterable
from typing import Any

import numpy as np

from loopclosure.camera.models import Camera, Fisheye, Pinhole, finite_numbers
from loopclosure.camera.rigid import checked_pose
from loopclosure.errors import CalibrationError

_MAX_NUMBERS = 64
# RealSense projects with OpenCV's coefficients in all three of its Brown-Conrady models, whatever their names say.
_RADIAL_TANGENTIAL = (
    *("plumb_bob", "rational_polynomial", "radtan", "radial_tangential", "none"),
    *("brown_conrady", "modified_brown_conrady", "inverse_brown_conrady"),
)
_EQUIDISTANT = ("equidistant", "equi", "fisheye", "kannala_brandt", "kannala_brandt4", "kannalabrandt8")


class Entries:
    """A mapping with keys in any case, whose accessors name the key that is missing or wrong."""

    def __init__(self, values: Any, name: str = "") -> None:
        if not isinstance(values, dict):
            raise CalibrationError(f"{name or 'the file'} does not hold 'key: value' lines")
        self._values = {str(key).lower(): value for key, value in values.items()}
        self._prefix = f"{name}." if name else ""

    def __contains__(self, key: str) -> bool:
        return key.lower() in self._values

    def _value(self, key: str) -> Any:
        if key not in self:
            raise CalibrationError(f"{self._prefix}{key} is missing")
        return self._values[key.lower()]

    def first_of(self, *keys: str) -> str:
        """The first of several spellings that the file uses."""
        return next((key for key in keys if key in self), keys[0])

    def section(self, key: str) -> Entries:
        return Entries(self._value(key), self._prefix + key)

    def items(self, key: str) -> list[Entries]:
        """A list's items, each as entries that hold it under `key`."""
        if not isinstance(values := self._value(key), list) or not values:
            raise CalibrationError(f"{self._prefix}{key} must be a list with an item for each camera")
        return [Entries({key: value}) for value in values]

    def text(self, key: str, default: str | None = None, lower: bool = True) -> str:
        value = self._value(key) if key in self or default is None else default
        if not isinstance(value, str):
            raise CalibrationError(f"{self._prefix}{key} must be a name")
        return value.strip().lower() if lower else value

    def numbers(self, key: str, count: int | None = None) -> tuple[float, ...]:
        """From a number, a list, a list of rows or an OpenCV matrix."""
        value = self._value(key)
        if isinstance(value, dict):
            value = self.section(key)._value("data")
        cells = value.split() if isinstance(value, str) else value
        if isinstance(cells, list) and len(cells) <= _MAX_NUMBERS:
            cells = [cell for row in cells for cell in (row if isinstance(row, list) else [row])]
            if all(isinstance(cell, str) for cell in cells):
                numbers = finite_numbers(cells, self._prefix + key)
                if count not in (None, len(numbers)):
                    raise CalibrationError(f"{self._prefix}{key} must hold {count} numbers, not {len(numbers)}")
                return numbers
        raise CalibrationError(f"{self._prefix}{key} must be a number, a list of numbers or a small matrix")

    def number(self, key: str, default: float | None = None) -> float:
        return self.numbers(key, 1)[0] if key in self or default is None else default

    def each(self, keys: Iterable[str], default: float | None = None) -> list[float]:
        return [self.number(key, default) for key in keys]

    def matrix(self, key: str, *shape: int) -> np.ndarray:
        return np.reshape(self.numbers(key, math.prod(shape)), shape)

    def pose(self, key: str) -> np.ndarray:
        rows = 3 if len(self.numbers(key)) == 12 else 4
        return checked_pose(self.matrix(key, rows, 4), self._prefix + key, CalibrationError)

    def size(self, width: str, height: str) -> Any:
        return self.each((width, height)) if width in self or height in self else None

    def image_size(self) -> Any:
        """Under any of its usual names; None if the file states none."""
        if (pair := self.first_of("image_size", "imageSize")) in self:
            return self.numbers(pair, 2)
        return self.size(self.first_of("image_width", "width", "w"), self.first_of("image_height", "height", "h"))


def lens_model(name: str) -> Any:
    """The model for the name of a distortion."""
    spelling = re.sub("[ -]", "_", name)
    if spelling in _RADIAL_TANGENTIAL:
        return Pinhole
    if spelling in _EQUIDISTANT:
        return Fisheye
    raise unknown_model(name, (*_RADIAL_TANGENTIAL[:3], *_EQUIDISTANT[:1]))


def unknown_model(name: str, known: Iterable[str]) -> CalibrationError:
    return CalibrationError(f"the model '{name}' is not supported here; these are: {', '.join(known)}")


def from_matrix(matrix: np.ndarray, model: Any = Pinhole, distortion: Any = (), size: Any = None) -> Camera:
    """The camera of a 3x3 camera matrix or a 3x4 projection matrix."""
    if matrix[2, 0] or matrix[2, 1] or matrix[2, 2] != 1:
        raise CalibrationError("the last row of a camera matrix must be 0, 0, 1; is it transposed?")
    return model(matrix[0, 0], matrix[1, 1], matrix[0, 2], matrix[1, 2], distortion, size)


def parse_entries(text: str) -> Entries:
    """YAML, JSON or OpenCV's XML. Every scalar stays a string."""
    try:
        return Entries(_parse_xml(text) if text.lstrip().startswith("<") else _parse_yaml(text))
    except RecursionError:
        raise CalibrationError("nested too deeply") from None


def _parse_xml(text: str) -> Any:
    from xml.etree import ElementTree

    def content(element: ElementTree.Element) -> Any:
        return {child.tag: content(child) for child in element} or (element.text or "").strip().strip('"')

    if "<!ENTITY" in text:
        raise CalibrationError("it declares XML entities, which OpenCV never writes")
    try:
        return content(ElementTree.fromstring(text.strip().replace("\xa0", " ")))
    except ElementTree.ParseError as error:
        raise CalibrationError(f"not valid XML: {error}") from None


def _parse_yaml(text: str) -> Any:
    """Also as OpenCV bends it, and JSON, which is a part of it. Every tag is ignored."""
    import yaml

    class Loader(yaml.BaseLoader):
        def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
            values: dict[Any, Any] = {}
            for key, value in self.construct_pairs(node, deep=True):
                if not isinstance(key, str) or (key in values and not _same_text(values[key], value)):
                    raise CalibrationError(f"'{key if isinstance(key, str) else '?'}' is given twice")
                values[key] = value
            return values

    text = re.sub(r"(?m)^ *%YAML.*$", "", text.replace("\xa0", " ").expandtabs(4))
    text = re.sub(r"(?m)^( *[A-Za-z][\w.]*):(?=\S)", r"\1: ", text)
    try:
        return next((document for document in yaml.load_all(text, Loader) if document), None)
    except yaml.YAMLError as error:
        raise CalibrationError("not valid YAML or JSON: " + " ".join(str(error).split())) from None


def _same_text(first: Any, second: Any) -> bool:
    return isinstance(first, str) and first == second
