"""Reading ground truth files, which are recognised by content."""

import logging
import math
import zipfile
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from loopclosure.config.recording import QuaternionOrder
from loopclosure.errors import InputError
from loopclosure.sources.trajectory import PoseFile, poses_in
from loopclosure.tables import Table, read_table
from loopclosure.truth import Label, Truth

logger = logging.getLogger(__name__)

MAX_MATRIX_BYTES = 2**31
MAX_FRAMES = 10_000_000
_STAMP_TOLERANCE_NS = 100_000_000
_SAME_STAMP_NS = 1_000_000
_IMAGE_SUFFIXES = {".png", ".bmp", ".pgm", ".pbm", ".ppm", ".tif", ".tiff", ".jpg", ".jpeg"}


class Pairs(NamedTuple):
    """(n, 2) frame positions that show the same place, and that may. `frames` is 0 if the file does not tell."""

    same: np.ndarray
    doubtful: np.ndarray
    frames: int
    meaning: str


def read_truth(path: Path, one_based: bool = False, order: QuaternionOrder | None = None) -> Truth | Pairs | PoseFile:
    if not path.is_file():
        raise InputError(f"the truth must be a file, and {path} is {'a folder' if path.is_dir() else 'missing'}")
    with path.open("rb") as file:
        start = file.read(6)
    if start.startswith((b"PK\3\4", b"\x93NUMPY", b"MATLAB")):
        return _from_arrays(_read_arrays(path, start), path, one_based)
    if path.suffix.lower() in _IMAGE_SUFFIXES:
        return _from_image(path)
    return _from_table(read_table(path), one_based, order)


def poses_of_frames(trajectory: PoseFile, keyframes: Mapping[int, int | None]) -> np.ndarray:
    """A pose per frame: the trajectory's rows as they are, or the nearest in time to each keyframe and NaN between."""
    stamped = {position: stamp for position, stamp in keyframes.items() if stamp is not None}
    if trajectory.stamps_ns is None or not stamped:
        return trajectory.poses
    positions, stamps = np.array(list(stamped)), np.array(list(stamped.values()))
    if positions.max() >= MAX_FRAMES:
        raise InputError(f"frame {positions.max()} is beyond the limit of {MAX_FRAMES:,} frames")
    times = trajectory.stamps_ns
    if positions.max() < len(times) and np.abs(times[positions] - stamps).max() <= _SAME_STAMP_NS:
        return trajectory.poses
    order = np.argsort(times, kind="stable")
    nearest = order[np.searchsorted(times[order][:-1] + np.diff(times[order]) // 2, stamps)]
    covered = np.abs(times[nearest] - stamps) <= _STAMP_TOLERANCE_NS
    if not covered.any():
        raise InputError(
            f"the trajectory runs from {times.min() / 1e9:.1f} to {times.max() / 1e9:.1f} s, "
            f"and has no pose near the keyframes, from {stamps.min() / 1e9:.1f} to {stamps.max() / 1e9:.1f} s"
        )
    if not covered.all():
        logger.warning("%d keyframes have no true pose within 0.1 s, and are not scored", (~covered).sum())
    poses = np.full((positions.max() + 1, 4, 4), np.nan)
    poses[positions[covered]] = trajectory.poses[nearest[covered]]
    return poses


def _read_arrays(path: Path, start: bytes) -> dict[str, Any]:
    from scipy import io, sparse

    def check(size: int) -> None:
        if size > MAX_MATRIX_BYTES:
            raise InputError(f"{path} unpacks to more than the limit of {MAX_MATRIX_BYTES:,} bytes; list its pairs")

    try:
        if start == b"\x93NUMPY":
            array = np.load(path, mmap_mode="r")
            check(array.nbytes)
            return {path.stem: array}
        if start == b"MATLAB":
            widths = {"double": 8, "single": 4}
            check(sum(math.prod(shape) * widths.get(kind, 1) for _, shape, kind in io.whosmat(path)))
            arrays = {name: value for name, value in io.loadmat(path).items() if not name.startswith("__")}
            return {name: (value != 0).toarray() if sparse.issparse(value) else value for name, value in arrays.items()}
        with np.load(path) as archive:
            check(sum(member.file_size for member in archive.zip.infolist()))
            return dict(archive)
    except NotImplementedError:
        raise InputError(f"{path} is in MATLAB's v7.3 format; save it with save(..., '-v7')") from None
    except (
        ValueError,
        TypeError,
        IndexError,
        EOFError,
        OSError,
        MemoryError,
        zipfile.BadZipFile,
        zlib.error,
        io.matlab.MatReadError,
    ) as error:
        raise InputError(f"{path} is damaged, or holds more than plain arrays: {error}") from None


def _from_arrays(arrays: dict[str, Any], path: Path, one_based: bool) -> Truth | Pairs:
    arrays = {
        name: array for name, array in arrays.items() if isinstance(array, np.ndarray) and array.dtype.kind in "biuf"
    }
    if "loop" in arrays and "label" in arrays:
        loop, label = arrays["loop"].ravel() != 0, arrays["label"]
        if label.shape != (len(loop), len(loop)) or not np.isin(label, list(Label)).all():
            raise InputError(f"{path}: 'label' must be a square matrix of 0 to 3, with a row for each entry of 'loop'")
        return Truth(loop, label.astype(np.uint8))
    tables = {name: array for name, array in arrays.items() if array.ndim == 2 and array.size > 1}
    square = {name: array for name, array in tables.items() if array.shape[0] == array.shape[1] > 2}
    chosen = square or {name: array for name, array in tables.items() if array.shape[1] == 2}
    if len(chosen) != 1:
        found = ", ".join(f"{name} {array.shape}" for name, array in arrays.items()) or "no numbers"
        raise InputError(f"{path} must hold one square matrix or one list of pairs, but holds {found}")
    (array,) = chosen.values()
    return _from_matrix(array, path) if square else _from_list(array, path, one_based)


def _from_table(table: Table, one_based: bool, order: QuaternionOrder | None) -> Pairs | PoseFile:
    named = [table.column("query"), table.column("match")]
    if table.width == 2:
        return _from_list(table.numbers(), table.path, one_based)
    if named[0] is not None and named[1] is not None and named[0] != named[1]:
        kept = table.column("accepted", "label", "loop")
        if kept is not None and kept not in named:
            raise InputError(f"{table.path} has a '{table.header[kept]}' column; list only the true pairs, without it")
        return _from_list(table.numbers([named[0], named[1]]), table.path, one_based)
    if len(table.rows) == table.width:
        values = table.numbers()
        if table.width not in (7, 8, 12, 16) or len(np.unique(values)) <= 2:
            return _from_matrix(values, table.path)
    if table.width < 7 or (table.width > 17 and not (table.header or order)):
        raise InputError(
            f"{table.path} has {len(table.rows)} rows of {table.width} columns, which is neither a list of pairs (2), "
            "a square matrix, nor a trajectory (7, 8, 12 or 16)"
        )
    return poses_in(table, order)


def _from_list(values: np.ndarray, path: Path, one_based: bool) -> Pairs:
    first = int(one_based)
    wrong = (values != np.round(values)) | (values < first) | (values >= MAX_FRAMES)
    if wrong.any():
        raise InputError(f"{path}: {values[wrong][0]:g} is not a frame position from {first} to {MAX_FRAMES:,}")
    pairs = values.astype(np.int64) - first
    return Pairs(pairs, pairs[:0], 0, f"a listed frame, counting from {first}")


def _from_matrix(values: np.ndarray, path: Path) -> Pairs:
    pairs = np.argwhere(values)
    marks = values[pairs[:, 0], pairs[:, 1]]
    if (marks != marks[:1]).any() or (marks < 0).any():
        raise InputError(
            f"{path} must be a matrix of 0 and 1, but has values from {values.min():g} to {values.max():g}"
        )
    return Pairs(pairs, pairs[:0], len(values), "a marked frame")


def _from_image(path: Path) -> Pairs:
    from loopclosure.sources.images import read_image

    image = read_image(path)
    if image.shape[0] != image.shape[1]:
        raise InputError(f"{path} must have a pixel for each pair of frames, but is {image.shape[1]}x{image.shape[0]}")
    inverted = np.median(image) > 127
    marks = 255 - image if inverted else image
    peak = max(int(marks.max()), 1)
    same = marks > 0.75 * peak
    doubtful = np.argwhere((marks > 0.25 * peak) & ~same)
    meaning = f"a {'dark' if inverted else 'bright'} pixel" + (", and unscored on a grey one" if len(doubtful) else "")
    return Pairs(np.argwhere(same), doubtful, len(image), meaning)
