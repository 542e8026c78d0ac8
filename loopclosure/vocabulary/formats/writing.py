"""Choosing the format of a new vocabulary file by its suffix."""

import gzip
from collections.abc import Callable
from pathlib import Path

import numpy as np

from loopclosure.errors import OutputError
from loopclosure.vocabulary.contents import Contents
from loopclosure.vocabulary.formats import dbow_yaml, fbow, native, orbslam

_WRITERS = {".txt": orbslam.write, ".yml": dbow_yaml.write, ".yaml": dbow_yaml.write, ".fbow": fbow.write}
# Other programs would expect a format of their own under these.
_MISLEADING = (".dbow3", ".dbow2", ".xml", ".json", ".npy", ".npz", ".csv", ".tar", ".tgz", ".zip")


def writer_for(path: Path) -> Callable[[Contents], bytes]:
    """The function that gives the file's bytes. Any suffix that names no other format means ours."""
    suffix = _suffix(path)
    if path.is_dir():
        raise OutputError(f"cannot write {path}: it is a folder")
    if suffix in _MISLEADING:
        raise OutputError(
            f"cannot write a vocabulary as {suffix}; use .lcvoc (ours), .txt (ORB-SLAM), "
            ".yml or .yml.gz (DBoW2, DBoW3) or .fbow"
        )
    write = _WRITERS.get(suffix, native.write)
    return (lambda contents: gzip.compress(write(contents), 3, mtime=0)) if path.suffix.lower() == ".gz" else write


def check_writable(path: Path, descriptors: np.ndarray, branches: int, levels: int) -> None:
    """Refuse before training what could not be saved after it."""
    writer_for(path)
    if _WRITERS.get(_suffix(path)) is orbslam.write:
        orbslam.check_fit(descriptors, branches, levels)


def _suffix(path: Path) -> str:
    return Path(path.name.lower().removesuffix(".gz")).suffix
