"""Text tables: read as people type and save them, and written so that text stays text."""

from __future__ import annotations

import csv
import os
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import datetime, timezone
from decimal import Decimal
from pathlib import Path

import numpy as np

from loopclosure.errors import InputError, LoopClosureError
from loopclosure.files import checked_path, replacing

MAX_TABLE_BYTES = 256 * 2**20

_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d{1,3})?")
_DECIMAL_COMMA = re.compile(r"[-+]?\d+,\d+([eE][-+]?\d{1,3})?")
_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2},\d{3}")
_DATE = re.compile(r"(\d{4}-\d\d-\d\d)[T ](\d\d:\d\d:\d\d)(\.\d+)?(Z|[-+]\d\d:\d\d)?")
_STARTS_AS_NUMBER = re.compile(r"[-+(\[]?\.?\d[\d.,:eETZ +-]*$")
# A spreadsheet's error value is a bad cell, not a comment.
_COMMENT = re.compile(r'[ \t"]*(%|#(?!N/A|[A-Z/0]+[!?]))')
_MISSING = re.compile(r"n[/.]?a\.?|[-+]?(nan|inf(inity)?)|n[ui]ll?|none|missing|[-?\u2013\u2014]+", re.IGNORECASE)
_UNIT = re.compile(r"(?<![a-z])(ns|nsecs?|nano|us|µs|usecs?|micro|ms|msecs?|milli|s|secs?)(seconds?)?(?![a-z])")
_NANOSECONDS_IN = {"n": 1, "u": 10**3, "µ": 10**3, "mic": 10**3, "m": 10**6, "s": 10**9}


def read_text(path: Path, error: type[LoopClosureError] = InputError, limit: int = MAX_TABLE_BYTES) -> str:
    try:
        with checked_path("the file", path).open(encoding="utf-8-sig") as file:
            if os.fstat(file.fileno()).st_size > limit:
                raise error(f"{path} is larger than the limit of {limit:,} bytes for such a file")
            return file.read(limit)
    except OSError as cause:
        raise error(f"cannot read {path}: {cause.strerror}") from None
    except UnicodeDecodeError:
        raise error(f"{path} is not UTF-8 text; if it is text, save it as UTF-8") from None


@dataclass(frozen=True)
class Table:
    """Rows of equal width. `header` has their lower-case names, if the file gives them."""

    path: Path
    header: tuple[str, ...]
    rows: list[list[str]]
    lines: list[int]
    error: type[LoopClosureError]
    delimiter: str | None = None  # None for white space.
    ends_with_delimiter: bool = False

    @property
    def width(self) -> int:
        return len(self.rows[0])

    def fail(self, row: int, why: str) -> LoopClosureError:
        return self.error(f"{self.path}, line {self.lines[row]}: {why}")

    def column(self, *names: str) -> int | None:
        """The first column with one of `names` as its header, or else as a word of its header."""
        for words in ([[title] for title in self.header], [re.findall(r"[a-z]+", title) for title in self.header]):
            for name in names:
                for index, title in enumerate(words):
                    if name in title:
                        return index
        return None

    def is_numeric(self, column: int) -> bool:
        """Whether the column starts with a number or a date."""
        return bool(_STARTS_AS_NUMBER.match(self.rows[0][column]))

    def numbers(self, columns: Sequence[int] | None = None) -> np.ndarray:
        """Finite float64 values, a row for each row."""
        chosen = range(self.width) if columns is None else columns
        values = np.array([self._digits(column) for column in chosen], float).T
        if not np.isfinite(values).all():
            raise self.fail(int(np.isfinite(values).all(1).argmin()), "a number is too large")
        return values

    def nanoseconds(self, column: int) -> list[int]:
        """Exact times from dates or numbers. Those are seconds, unless the header or their size says otherwise."""
        if _DATE.fullmatch(self.rows[0][column]):
            return [self._date(row, cells[column]) for row, cells in enumerate(self.rows)]
        values = [Decimal(cell) for cell in self._digits(column)]
        unit = _UNIT.search(self.header[column]) if self.header else None
        if unit:
            factor = next(factor for start, factor in _NANOSECONDS_IN.items() if unit[1].startswith(start))
        else:
            factor = nanoseconds_per_unit(max(map(abs, values)))
        times = [round(value * factor) for value in values]
        for row, time in enumerate(times):
            if abs(time) >= 2**63:
                raise self.fail(row, f"{self.rows[row][column]} is too large for a time")
        return times

    def _digits(self, column: int) -> list[str]:
        cells = [row[column] for row in self.rows]
        if all(map(_NUMBER.fullmatch, cells)):
            return cells
        with_comma = [cell for cell in cells if "," in cell]
        decimal_commas = not all(map(_THOUSANDS.fullmatch, with_comma)) and not any("." in cell for cell in cells)
        for row, cell in enumerate(cells):
            if decimal_commas and _DECIMAL_COMMA.fullmatch(cell):
                cells[row] = cell.replace(",", ".")
            elif not _NUMBER.fullmatch(cell):
                raise self.fail(row, f"expected a plain number such as 1234.5, not '{cell[:40]}'")
        return cells

    def _date(self, row: int, cell: str) -> int:
        try:
            if not (parts := _DATE.fullmatch(cell)):
                raise ValueError
            moment = datetime.fromisoformat(f"{parts[1]}T{parts[2]}{(parts[4] or 'Z').replace('Z', '+00:00')}")
            if not 1678 < moment.year < 2262:
                raise ValueError
        except ValueError:
            raise self.fail(row, f"expected a time such as 2011-09-26 13:02:25.5, not '{cell[:40]}'") from None
        return int(moment.astimezone(timezone.utc).timestamp()) * 10**9 + round(Decimal(parts[3] or 0) * 10**9)


def nanoseconds_per_unit(time: Decimal) -> int:
    """A time too large for seconds since 1970 is in milli-, micro- or nanoseconds."""
    return next((factor for factor in (10**9, 10**6, 10**3) if time * factor < 2**63), 1)


def read_table(path: str | os.PathLike[str], error: type[LoopClosureError] = InputError) -> Table:
    """Rows split at tabs, semicolons, commas or spaces. Comments, titles and empty rows and columns are dropped.

    The first row with a number starts the data. The line before it is the header, if it has a name for each column.
    """
    return parse_table(read_text(Path(path), error), Path(path), error)


def parse_table(text: str, path: Path, error: type[LoopClosureError]) -> Table:
    """`read_table` for the text of the file at `path`."""
    lines = text.replace("\N{MINUS SIGN}", "-").split("\n")
    content = {number: line for number, line in enumerate(lines, 1) if line.strip(' \t,;"\x1a\xa0')}
    data = {number: _uncommented(line) for number, line in content.items() if not _COMMENT.match(line)}
    delimiter = _delimiter(list(data.values()))
    try:
        split = {number: _cells(line, delimiter) for number, line in data.items()}
        first = _first_row(split, delimiter)
        if first is None:
            raise error(f"{path} has no rows of numbers")
        above = [line for number, line in content.items() if number < first]
        header = _cells(above[-1].strip(" ").lstrip("#% ").lower(), delimiter) if above else []
    except csv.Error as cause:
        raise error(f"{path} is not a table: {cause}") from None
    numbers = [number for number in split if number >= first]
    rows = [split[number] for number in numbers]
    width = max(map(len, rows))
    used = [column for column in range(width) if any(column < len(row) and row[column] for row in rows)]
    for number, row in zip(numbers, rows, strict=True):
        if len(row) != width and len(row) <= used[-1]:
            widest = numbers[[len(row) for row in rows].index(width)]
            raise error(f"{path}, line {number}: {len(row)} columns, but line {widest} has {width}")
    if len(used) < width:
        rows = [[row[column] for column in used] for row in rows]
    names = tuple(header[column] for column in used) if len(header) > used[-1] and not any(header[width:]) else ()
    return Table(path, names, rows, numbers, error, delimiter, used[-1] + 1 < width)


def _uncommented(line: str) -> str:
    return line if '"' in line else line.partition(" # ")[0].partition("\t#")[0]


def _delimiter(lines: list[str]) -> str | None:
    """Judged by a row from the middle, which is neither a title nor a total. None stands for any white space."""
    line = re.sub(r'"[^"]*"', "x", lines[len(lines) // 2]).strip(" ") if lines else ""
    if ";" in line:
        return ";"
    pieces = line.split()
    if "\t" in line and not all(map(_NUMBER.fullmatch, pieces)):
        return "\t"
    if "," in line and not (len(pieces) > 1 and all(_STARTS_AS_NUMBER.match(p) and p.count(",") < 2 for p in pieces)):
        return ","
    return "," if re.search(r",\s|\s,|,$", line) else None


def _cells(line: str, delimiter: str | None) -> list[str]:
    if delimiter is None:
        if '"' not in line:
            return re.findall(r"\d{4}-\d\d-\d\d \d\d:\S+|\S+", line) if ":" in line else line.split()
        line, delimiter = " ".join(line.split()), " "
    return [cell.strip() for cell in next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])]


def _first_row(split: dict[int, list[str]], delimiter: str | None) -> int | None:
    """The line where the data starts. A row with a bad cell counts, so that it is not dropped as a title."""
    first = next((number for number, cells in split.items() if _is_data(cells)), None)
    if first is None:
        return None
    width = len(split[first])
    for number in reversed([number for number in split if number < first]):
        filled = [cell for cell in split[number] if cell]
        words = [cell for cell in filled if not (_STARTS_AS_NUMBER.match(cell) or _MISSING.fullmatch(cell))]
        # Between spaces, "Survey 2024" has the shape of a row by chance.
        if len(split[number]) != width or (words and (delimiter is None or len(words) == len(filled))):
            break
        first = number
    return first


def _is_data(cells: list[str]) -> bool:
    """A title may hold a year or a run's number, but more words than numbers."""
    filled = [cell for cell in cells if cell]
    numeric = sum(bool(_STARTS_AS_NUMBER.match(cell)) for cell in filled)
    if not filled or filled[0].startswith("#") or _STARTS_AS_NUMBER.match(filled[0]):
        return bool(filled)
    return 2 * numeric > len(filled) or (numeric > 0 and "." in filled[0])


def write_csv(path: Path, header: Sequence[str], rows: Iterable[Iterable[object]]) -> None:
    """None is an empty cell. Text that a spreadsheet would run as a formula gets a leading apostrophe."""
    with replacing(path) as temporary, temporary.open("w", encoding="utf-8", errors="replace", newline="") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(header)
        writer.writerows(map(_cell, row) for row in rows)


def _cell(value: object) -> object:
    if isinstance(value, float | np.floating):
        return f"{value:.9g}"
    if isinstance(value, str):
        # The csv module quotes only the line terminator that it writes.
        return ("'" * value.startswith(("=", "+", "-", "@", "\t", "\r")) + str(value)).replace("\r", "\n")
    return value
