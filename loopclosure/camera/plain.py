"""Pinhole calibrations of no tool in particular: bare numbers, or fx, fy, cx and cy by name."""

import re
from pathlib import Path

import numpy as np

from loopclosure.camera.calibration import Calibration
from loopclosure.camera.entries import Entries, from_matrix
from loopclosure.camera.models import Pinhole
from loopclosure.camera.rig import Rig
from loopclosure.errors import CalibrationError
from loopclosure.tables import parse_table

_BRACKETS = str.maketrans("[]", "  ")
_NUMBERS = re.compile(r'[\s,;"\[\]]*[-+.\d][-+.\deE\s,;"\[\]\N{MINUS SIGN}]*')
_NAMED_KEY = re.compile(r'(?m)^[^#%\n]*[\w"]:|^\s*[<{]')
_MATRIX_SHAPES = {9: (3, 3), 12: (3, 4), 16: (4, 4)}
_INTRINSICS = ("fx", "fy", "cx", "cy")


def is_bare(text: str) -> bool:
    """Whether the text ends in a line of numbers, and names no keys."""
    lines = [line.partition("#")[0] for line in text.splitlines()]
    last = next((line for line in reversed(lines) if line.strip(' \t,;"]\xa0\x1a')), "")
    return bool(_NUMBERS.fullmatch(last)) and not _NAMED_KEY.search(text)


def read_numbers(text: str, path: Path) -> Rig:
    """A 3x3 camera matrix, also padded to 3x4 or 4x4 or on one line; or a line `fx fy cx cy [k1 k2 p1 p2 [k3]]`."""
    table = parse_table(re.sub(r"\]\s*,", "]\n", text).translate(_BRACKETS), path, CalibrationError)
    values = table.numbers()
    if len(values) == 1 and values.size in (4, 8, 9, 12) and values[0, :4].all():
        named = [table.column(name) for name in _INTRINSICS]
        if table.header and named != [0, 1, 2, 3] and any(column is not None for column in named):
            raise CalibrationError("the columns must start with fx, fy, cx and cy, in that order")
        fx, fy, cx, cy, *distortion = values[0]
        return Rig([Pinhole(fx, fy, cx, cy, distortion)])
    shape = _MATRIX_SHAPES.get(values.size)
    if shape is None or values.shape not in (shape, (1, values.size)):
        rows, columns = values.shape
        raise CalibrationError(f"it holds {rows}x{columns} numbers; expected a 3x3 camera matrix, or fx fy cx cy")
    matrix = np.reshape(values, shape)
    if matrix[1, 0]:
        raise CalibrationError("this is no camera matrix: its second row does not start with 0")
    return Rig([from_matrix(matrix)])


def has_named_values(entries: Entries) -> bool:
    values = _values(entries)
    return "fx" in values and "model" not in values


def read_named_values(entries: Entries) -> Calibration:
    """At the top or, as in Replica's `cam_params.json`, under `camera`."""
    values = _values(entries)
    if "k4" in values:
        raise CalibrationError("with k4 the lens could be a fisheye or a pinhole; use a format that names the model")
    fx, fy, cx, cy = values.each(_INTRINSICS)
    key = values.first_of("distortion", "distortion_coefficients", "coeffs")
    distortion = values.numbers(key) if key in values else values.each(("k1", "k2", "p1", "p2", "k3"), 0)
    camera = Pinhole(fx, fy, cx, cy, distortion if any(distortion) else (), values.image_size())
    return Calibration(Rig([camera]), depth_scale=values.number("scale", 0) or None)


def _values(entries: Entries) -> Entries:
    return entries.section("camera") if "camera" in entries and "fx" not in entries else entries
