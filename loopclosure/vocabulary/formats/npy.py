"""Checking a `.npy` file of descriptors before NumPy allocates what it declares."""

import io
import math
from tokenize import TokenError
from typing import IO

import numpy as np

from loopclosure.errors import InputError


def read_npy_header(file: IO[bytes]) -> tuple[tuple[int, ...], np.dtype]:
    """The shape and type of a complete file of descriptors. Rewinds the file."""
    try:
        old = np.lib.format.read_magic(file) == (1, 0)
        shape, _, dtype = (np.lib.format.read_array_header_1_0 if old else np.lib.format.read_array_header_2_0)(file)
    except (ValueError, TypeError, SyntaxError, TokenError) as error:
        raise InputError("it is not a NumPy array file, or its header is damaged") from error
    if not (dtype == np.uint8 or dtype.kind == "f") or len(shape) not in (2, 3) or min(shape[1:]) < 1:
        raise InputError(f"it must hold uint8 or float descriptors, one per row, not {dtype} of shape {shape}")
    if not 0 <= math.prod(shape) * dtype.itemsize <= -file.tell() + file.seek(0, io.SEEK_END):
        raise InputError(f"it declares an array of shape {shape}, which it is too short to hold")
    file.seek(0)
    return shape, dtype
