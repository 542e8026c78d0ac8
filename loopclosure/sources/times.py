"""When the frames of a folder or video were taken."""

import re
from collections.abc import Sequence
from decimal import Decimal
from pathlib import Path, PurePosixPath

import numpy as np

from loopclosure.errors import SourceError
from loopclosure.tables import Table, nanoseconds_per_unit, read_table

TIME_TITLES = ("timestamp", "stamp", "time", "times", "timestamps", "t", "ts", "seconds", "sec")
# Smaller whole numbers count frames; so do those padded with zeros.
_STAMP_NAME = re.compile(r"(\d{1,12}\.\d+|[1-9]\d{9,18})\.\w+")


def stamps_in_names(names: Sequence[str]) -> list[int] | None:
    """The times of files named as in TUM RGB-D (seconds) or EuRoC (nanoseconds)."""
    if not names or not all(map(_STAMP_NAME.fullmatch, names)):
        return None
    values = [Decimal(name.rpartition(".")[0]) for name in names]
    factor = nanoseconds_per_unit(max(values))
    return [round(value * factor) for value in values] if max(values) < 2**63 else None


def read_times(path: Path, names: Sequence[str] | None, count: int | None) -> list[int]:
    """A time for each frame: by file name if the table names the files, and else row by row."""
    table = read_table(path, SourceError)
    stamps = table.nanoseconds(_time_column(table))
    for column in range(table.width):
        if names and not table.is_numeric(column):
            by_stem = {stem_of(row[column]): stamp for row, stamp in zip(table.rows, stamps, strict=True)}
            missing = [name for name in names if stem_of(name) not in by_stem]
            if not missing:
                return [by_stem[stem_of(name)] for name in names]
            if len(missing) < len(names):
                raise SourceError(f"{path} has no time for {missing[0]}")
    if count not in (None, len(stamps)):
        raise SourceError(f"{path} has {len(stamps)} times, but there are {count} frames")
    return stamps


def stem_of(name: str) -> str:
    return PurePosixPath(name.replace("\\", "/")).stem


def _time_column(table: Table) -> int:
    numeric = [column for column in range(table.width) if table.is_numeric(column)]
    if (titled := table.column(*TIME_TITLES)) is not None and titled in numeric:
        return titled
    if len(numeric) == 1:
        return numeric[0]
    first, second = table.numbers(numeric[:2]).T
    # A frame counter and then the time, as in TUM monoVO. "0,5" with a decimal comma must not pass for that.
    if (
        (np.diff(first) == 1).all()
        and (np.diff(second) >= 0).all()
        and any("." in row[numeric[1]] for row in table.rows)
    ):
        return numeric[1]
    raise table.fail(0, "several columns could be the time; head one of them 'time', and use decimal points")


def nearest_within(stamps: Sequence[int], offered: Sequence[int], tolerance_ns: int) -> list[int | None]:
    """For each stamp, the index of the nearest offered one, if that is near enough."""
    order = np.argsort(offered, kind="stable")
    ordered, wanted = np.array(offered, np.int64)[order], np.array(stamps, np.int64)
    after = np.searchsorted(ordered, wanted).clip(max=len(ordered) - 1)
    before = (after - 1).clip(min=0)
    nearest = np.where(abs(ordered[after] - wanted) <= abs(ordered[before] - wanted), after, before)
    near = abs(ordered[nearest] - wanted) <= tolerance_ns
    return [int(index) if found else None for index, found in zip(order[nearest], near, strict=True)]
