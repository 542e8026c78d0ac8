"""Reading a shard's frames and taking their descriptors."""

import os
from collections.abc import Iterator
from contextlib import suppress

import numpy as np

from loopclosure.config import Config
from loopclosure.errors import InputError, SourceError
from loopclosure.features.extraction import extractor_for
from loopclosure.sources.images import read_image
from loopclosure.training.checkpoint import Arrays
from loopclosure.training.duplicates import THUMBNAIL_PIXELS, DuplicateFilter, thumbnail_of
from loopclosure.training.inputs import InputFile, Kind, Shard, open_descriptors, open_recording
from loopclosure.vocabulary.descriptors import KINDS, as_descriptors

_NO_THUMBNAIL = np.zeros(THUMBNAIL_PIXELS, np.uint8)


def read_images(file: InputFile, positions: tuple[int, ...], config: Config) -> Iterator[np.ndarray]:
    """The grey frames that can be read."""
    if file.kind is Kind.IMAGE:
        with suppress(SourceError):
            yield read_image(file.path)
    elif file.kind is not Kind.DESCRIPTORS:
        with open_recording(file.path, config) as source:
            yield from (frame.image for frame in source.fetch(positions))


def read_descriptors(file: InputFile, positions: tuple[int, ...], descriptor: str | None) -> Iterator[np.ndarray]:
    """Frames of a `.npy` file. Bytes are numbers, not bits, if the descriptor is a float one: COLMAP stores SIFT so."""
    array = open_descriptors(file.path)
    for position in positions:
        rows = array[position] if array.ndim == 3 else array[position * file.rows : (position + 1) * file.rows]
        if descriptor is not None and not KINDS[descriptor][0] and rows.dtype == np.uint8:
            rows = rows.astype(np.float32)
        try:
            yield as_descriptors(rows)
        except InputError as error:
            raise SourceError(f"cannot read {file.path}: {error}") from None


def extract_shard(shard: Shard, descriptor: str, config: Config, keep_duplicates: bool) -> Arrays:
    """The descriptors of a shard's usable frames, each frame's row count and thumbnail, and what was skipped."""
    extract = extractor_for(descriptor, config.features)
    seen = DuplicateFilter()
    frames: list[tuple[np.ndarray, np.ndarray]] = []
    duplicates = 0
    for file, positions in shard.parts:
        # Skipping it would make the result depend on which worker got the task.
        if not os.path.lexists(file.path):
            raise SourceError(f"a worker cannot find {file.path}; each needs the sources under the same path")
        if file.kind is Kind.DESCRIPTORS:
            frames += [(rows, _NO_THUMBNAIL) for rows in read_descriptors(file, positions, descriptor)]
        for image in read_images(file, positions, config):
            thumbnail = thumbnail_of(image)
            if keep_duplicates or seen.is_new(thumbnail):
                frames.append((extract(image).descriptors, thumbnail))
            else:
                duplicates += 1
    usable = [frame for frame in frames if len(frame[0])]
    return {
        "descriptors": np.concatenate([rows for rows, _ in usable] or [np.empty((0, 0), np.uint8)]),
        "sizes": np.array([len(rows) for rows, _ in usable], np.int64),
        "thumbnails": np.array([thumbnail for _, thumbnail in usable], np.uint8),
        "duplicates": np.array(duplicates),
        "featureless": np.array(len(frames) - len(usable)),
        "unreadable": np.array(sum(len(positions) for _, positions in shard.parts) - len(frames) - duplicates),
    }


def without_descriptors(extracted: Arrays) -> Arrays:
    return {name: array for name, array in extracted.items() if name != "descriptors"}
