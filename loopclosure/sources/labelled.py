"""Images with class names: a folder per class, or a recording and a table of labelled times."""

from __future__ import annotations

import logging
import unicodedata
from bisect import bisect_right
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import numpy as np

from loopclosure.config.recording import SourceConfig
from loopclosure.errors import InputError, SourceError
from loopclosure.sources import open_source
from loopclosure.sources.images import list_images, read_image
from loopclosure.sources.source import Source
from loopclosure.tables import read_table

# Times from 1973 on are stamps; no recording is three years long.
_FIRST_STAMP_NS = 10**17

logger = logging.getLogger(__name__)


class Example(NamedTuple):
    """`stretch` numbers the table's rows in time, and is None for a folder."""

    position: int
    label: str
    stretch: int | None


class Labelled(NamedTuple):
    """`read` yields those of some examples that can be read, in order, and warns of the others."""

    classes: list[str]
    examples: list[Example]
    read: Callable[[Sequence[Example]], Iterator[tuple[Example, np.ndarray]]]


class _LabelledSpan(NamedTuple):
    start: int
    end: int
    label: str
    row: int


@contextmanager
def open_labelled(path: Path, table: Path | None = None, options: SourceConfig | None = None) -> Iterator[Labelled]:
    if table is None:
        yield _from_folders(path)
    else:
        with open_source(path, options) as source:
            yield _from_recording(source, table)


def open_unlabelled(folder: Path) -> Labelled:
    """The images in a folder and in its subfolders, as one class without a name."""
    files = list_images(folder) + [file for subfolder in class_folders(folder) for file in list_images(subfolder)]
    return Labelled([""], [Example(position, "", None) for position in range(len(files))], partial(_read_files, files))


def class_folders(folder: Path) -> list[Path]:
    return sorted(path for path in folder.iterdir() if path.is_dir() and not path.name.startswith((".", "__MACOSX")))


def _from_folders(folder: Path) -> Labelled:
    if not folder.exists():
        raise SourceError(f"{folder} does not exist")
    folders = class_folders(folder) if folder.is_dir() else []
    if not folders:
        problem = "is empty" if folder.is_dir() and not any(folder.iterdir()) else "has no subfolders"
        raise SourceError(f"{folder} {problem}: give a folder of images per class, or a recording with --labels TABLE")
    files = [file for subfolder in folders for file in list_images(subfolder)]
    if not files:
        raise SourceError(f"the class folders in {folder} hold no images")
    examples = [Example(position, file.parent.name, None) for position, file in enumerate(files)]
    return Labelled([subfolder.name for subfolder in folders], examples, partial(_read_files, files))


def _read_files(files: list[Path], examples: Sequence[Example]) -> Iterator[tuple[Example, np.ndarray]]:
    for example in examples:
        try:
            yield example, read_image(files[example.position])
        except SourceError as error:
            logger.warning("skipped %s", error)


def _from_recording(source: Source, path: Path) -> Labelled:
    stretches, in_frames = _read_stretches(path)
    starts = [stretch.start for stretch in stretches]
    in_frames = in_frames or "times" not in source.description
    origin = 0 if in_frames or starts[0] >= _FIRST_STAMP_NS else None
    examples, time = [], 0
    for packet in source.packets():
        stamp = packet.position * 10**9 if in_frames else packet.stamp_ns
        if stamp is None:
            continue
        origin = stamp if origin is None else origin
        time = stamp - origin
        index = bisect_right(starts, time) - 1
        if index >= 0 and time <= stretches[index].end:
            examples.append(Example(packet.position, stretches[index].label, index))
    extent = f"the recording ends at {'frame' if in_frames else 'second'} {time / 1e9:.15g}"
    if not examples:
        raise InputError(f"no frame of {source.path} lies in a stretch of {path}: {extent}")
    if unused := len(stretches) - len({example.stretch for example in examples}):
        logger.warning("%d of the %d rows of %s hold no frame: %s", unused, len(stretches), path, extent)
    return Labelled(sorted({stretch.label for stretch in stretches}), examples, partial(_read_frames, source))


def _read_frames(source: Source, examples: Sequence[Example]) -> Iterator[tuple[Example, np.ndarray]]:
    wanted = {example.position: example for example in examples}
    return ((wanted[frame.position], frame.image) for frame in source.fetch(wanted))


def _read_stretches(path: Path) -> tuple[list[_LabelledSpan], bool]:
    """The rows in order of time, and whether the header says that they count frames."""
    table = read_table(path)
    if any(title[:1].isdigit() for title in table.header):
        raise InputError(f"{path}: the row '{', '.join(table.header)[:60]}' is neither a header nor start, end, label")
    named = [table.column(*names) for names in (("start", "begin", "from"), ("end", "stop", "to"), ("label", "class"))]
    columns = [column for column in named if column is not None]
    if len(set(columns)) < 3:
        if table.width != 3:
            raise InputError(f"{path} needs the columns start, end and label, but has {table.width}")
        columns = [0, 1, 2]
    start, end, label = columns
    cells = zip(table.nanoseconds(start), table.nanoseconds(end), table.rows, strict=True)
    stretches = sorted(_LabelledSpan(first, last, row[label], index) for index, (first, last, row) in enumerate(cells))
    spellings: dict[str, str] = {}
    for stretch in stretches:
        if not stretch.label or min(stretch.label) < " ":
            raise table.fail(stretch.row, "the label is empty, or holds a control character")
        if stretch.end < stretch.start:
            raise table.fail(stretch.row, "the end is before the start")
        plain = " ".join(unicodedata.normalize("NFKC", stretch.label).casefold().rstrip(".").split())
        if (known := spellings.setdefault(plain, stretch.label)) != stretch.label:
            raise table.fail(stretch.row, f"'{stretch.label}' is also written '{known}'; use one spelling")
    for earlier, later in pairwise(stretches):
        if later.start < earlier.end:
            raise table.fail(later.row, f"this stretch overlaps the one on line {table.lines[earlier.row]}")
    return stretches, bool(table.header) and "frame" in table.header[start]
