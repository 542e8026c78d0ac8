"""Finding the frames to train on, sampling them within a memory budget and dividing them into shards."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from enum import Enum
from itertools import groupby
from pathlib import Path

import numpy as np
from natsort import natsorted

from loopclosure.config import Config
from loopclosure.config.recording import SourceConfig
from loopclosure.errors import InputError, SourceError
from loopclosure.sources import Source, open_source
from loopclosure.sources.attachments import NONE
from loopclosure.sources.bags.locate import METADATA, bag_files
from loopclosure.sources.images import is_image
from loopclosure.sources.video import VIDEO_SUFFIXES
from loopclosure.vocabulary.formats.npy import read_npy_header
from loopclosure.vocabulary.model import ROWS_PER_IMAGE

MAX_ROWS_OF_ONE_IMAGE = 5000
_LEAST_SHARD_FRAMES = 32
_SHARDS = 256
# Some video containers only guess their length.
_MAX_CLAIMED_FRAMES = 10_000_000


class Kind(Enum):
    IMAGE = "image"
    BAG = "bag"
    VIDEO = "video"
    DESCRIPTORS = "descriptors"


# Each shard of a bag must read past the earlier frames, and each shard of a video must also decode them.
_SHARDS_PER_RECORDING = {Kind.BAG: 16, Kind.VIDEO: 4}


@dataclass(frozen=True)
class InputFile:
    """`stamp` changes when the file does. `rows` is the most descriptors that one of its frames can have."""

    kind: Kind
    path: Path
    stamp: tuple[int, ...]
    frames: int
    rows: int


@dataclass(frozen=True)
class Shard:
    """Some positions in each of some files: the work of one task."""

    parts: tuple[tuple[InputFile, tuple[int, ...]], ...]


def find_files(source: Path, config: Config) -> list[InputFile]:
    """The source itself, or every picture, recording and `.npy` file anywhere in a folder."""
    if not source.exists():
        raise SourceError(f"{source} does not exist")
    paths = list(files_in(source))
    if not paths:
        raise SourceError(f"{source} holds no images, bags, videos or .npy files")
    return [_inspect(path, config) for path in paths]


def open_recording(path: Path, config: Config) -> Source:
    """A bag or a video, for its images alone."""
    topic = config.source.topic if _kind_of(path) is Kind.BAG else None
    return open_source(path, SourceConfig(topic=topic, camera=NONE, depth=NONE, right=NONE, odometry=NONE))


def open_descriptors(path: Path) -> np.ndarray:
    """A `.npy` file, mapped: (rows, length) or (images, rows, length)."""
    try:
        with path.open("rb") as file:
            read_npy_header(file)
        return np.load(path, mmap_mode="r")
    except (InputError, OSError) as error:
        raise SourceError(f"cannot read {path}: {error}") from None


def plan_shards(files: Sequence[InputFile], max_rows: int) -> list[Shard]:
    """Evenly spaced whole frames with at most `max_rows` descriptors in all.

    Whole frames keep the IDF unbiased, and the others need no decoding. The plan does not depend on the workers.
    """
    total = sum(file.frames * file.rows for file in files)
    kept: list[tuple[InputFile, int]] = []
    seen = used = 0
    for file in files:
        for position in range(file.frames):
            seen += file.rows
            if (used + file.rows) * total <= seen * max_rows:
                used += file.rows
                kept.append((file, position))
    shards = []
    for recording, run in groupby(kept, lambda frame: frame[0] if frame[0].kind in _SHARDS_PER_RECORDING else None):
        frames = list(run)
        most = _SHARDS_PER_RECORDING[recording.kind] if recording else _SHARDS
        size = max(_LEAST_SHARD_FRAMES, len(kept) // _SHARDS, math.ceil(len(frames) / most))
        for start in range(0, len(frames), size):
            by_file = groupby(frames[start : start + size], lambda frame: frame[0])
            shards.append(Shard(tuple((file, tuple(position for _, position in part)) for file, part in by_file)))
    return shards


def files_in(source: Path) -> Iterator[Path]:
    return _walk(source.absolute(), set())


def _walk(path: Path, visited: set[Path]) -> Iterator[Path]:
    bags = bag_files(path) if path.is_dir() else []
    if not path.is_dir() or (bags and (path / METADATA).exists()):
        yield path
    elif path.resolve() not in visited:  # A link may lead back up.
        visited.add(path.resolve())
        for child in natsorted(path.iterdir(), lambda child: (child.name.casefold(), child.name)):
            if child.name.startswith("."):
                continue
            if child.is_dir():
                if child.name.lower() != "depth":
                    yield from _walk(child, visited)
            elif child in bags or _kind_of(child) is not Kind.BAG:
                yield child


def _kind_of(path: Path) -> Kind:
    if path.is_dir():
        return Kind.BAG
    if is_image(path):
        return Kind.IMAGE
    if path.suffix.lower() == ".npy":
        return Kind.DESCRIPTORS
    return Kind.VIDEO if path.suffix.lower() in VIDEO_SUFFIXES else Kind.BAG


def _inspect(path: Path, config: Config) -> InputFile:
    members = sorted(path.iterdir()) if path.is_dir() else [path]
    statuses = [member.stat() for member in members if member.exists()]
    stamp = tuple(value for status in statuses for value in (status.st_size, status.st_mtime_ns))
    kind, frames, rows = _kind_of(path), 1, config.features.count
    if kind is Kind.DESCRIPTORS:
        shape = open_descriptors(path).shape
        rows = shape[-2]
        if len(shape) == 3:
            frames = shape[0]
        elif rows > MAX_ROWS_OF_ONE_IMAGE:
            frames, rows = math.ceil(rows / ROWS_PER_IMAGE), ROWS_PER_IMAGE
    elif kind is not Kind.IMAGE:
        with open_recording(path, config) as source:
            frames = source.count or 0
            if not 0 < frames <= _MAX_CLAIMED_FRAMES:
                frames = sum(1 for _ in source.packets())
    return InputFile(kind, path, stamp, frames, rows)
