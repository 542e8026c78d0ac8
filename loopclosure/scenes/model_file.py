"""The model file: a NumPy .npz of plain arrays, one of which is a JSON header."""

import json
import tokenize
import zipfile
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from loopclosure.errors import ModelError
from loopclosure.files import replacing

FORMAT = "loopclosure scene model"
VERSION = 2
MAX_BYTES = 2**31
_HEADER = "header"
# With these values, a model of version 1 answers as it always has.
_NEW_IN_2 = {"aspect": 0, "usual_familiarity": 0}
_DAMAGE = (
    *(zipfile.BadZipFile, zlib.error, EOFError, OSError, RuntimeError),
    *(KeyError, TypeError, ValueError, SyntaxError, tokenize.TokenError, MemoryError, OverflowError),
)


def write_model(path: Path, header: Mapping[str, Any], arrays: Mapping[str, np.ndarray]) -> None:
    """The bytes depend on neither the path nor the time."""
    text = json.dumps({"format": FORMAT, "version": VERSION, **header}, sort_keys=True)
    with replacing(path) as temporary, zipfile.ZipFile(temporary, "w") as archive:
        for name, array in {_HEADER: np.frombuffer(text.encode(), np.uint8), **arrays}.items():
            entry = zipfile.ZipInfo(f"{name}.npy")
            entry.compress_type = zipfile.ZIP_DEFLATED
            with archive.open(entry, "w") as member:
                np.lib.format.write_array(member, np.asarray(array), allow_pickle=False)


def read_model(path: Path) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    if not path.is_file():
        raise ModelError(f"there is no scene model file {path}")
    try:
        with zipfile.ZipFile(path) as archive:
            if f"{_HEADER}.npy" not in archive.namelist():
                raise ModelError(f"{path} is not a scene model")
            if sum(entry.file_size for entry in archive.infolist()) > MAX_BYTES:
                raise ModelError(f"{path} unpacks to more than the limit of {MAX_BYTES:,} bytes")
            header = json.loads(_read_array(archive, f"{_HEADER}.npy").tobytes())
            if header["format"] != FORMAT:
                raise ModelError(f"{path} is not a scene model")
            if header["version"] > VERSION:
                raise ModelError(f"{path} has format {header['version']}, newer than {VERSION}: update loopclosure")
            arrays = {name.removesuffix(".npy"): _read_array(archive, name) for name in archive.namelist()}
    except _DAMAGE as error:
        raise ModelError(f"{path} is damaged, or not a scene model: {error}") from error
    del arrays[_HEADER]
    if header["version"] == 1:
        arrays = {name: np.array(value, np.float32) for name, value in _NEW_IN_2.items()} | arrays
    return header, arrays


def _read_array(archive: zipfile.ZipFile, name: str) -> np.ndarray:
    with archive.open(name) as member:
        array = np.lib.format.read_array(member, allow_pickle=False)
        # The checksum is compared only at the member's end.
        if member.read(1) or not np.isfinite(array).all():
            raise ValueError(f"{name} does not hold finite numbers of its declared shape")
    return array
