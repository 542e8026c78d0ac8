"""Reading and writing the tens of millions of numbers in a text vocabulary."""

import numpy as np

from loopclosure.errors import VocabularyError
from loopclosure.jit import inline, kernel

_NEWLINE, _RETURN, _TAB, _SPACE, _COMMA, _PLUS, _MINUS, _POINT, _ZERO, _NINE, _E = b"\n\r\t ,+-.09e"
_LOWER_CASE = 0x20
_NOT_A_NUMBER, _RAGGED = 1, 2
_BYTE_TEXT = np.array([b"%d " % value for value in range(256)], "S4")


def read_table(text: bytes | bytearray, start: int = 0, row: str = "line") -> np.ndarray:
    """The lines from `start` on as float32 rows of equal length. Blanks and commas separate; empty lines are skipped."""
    characters = np.require(np.frombuffer(text, np.uint8), requirements="W")[start:]
    values = np.empty(len(characters) // 2 + 1, np.float32)
    fault, position, count, columns = _scan(characters, values)
    if fault:
        place = f"{row} {text.count(_NEWLINE, 0, start + position) + 1}"
        if fault == _RAGGED:
            raise VocabularyError(f"{place} does not have {columns} numbers like the first; the file may be cut short")
        raise VocabularyError(f"{place} holds something that is not a finite number")
    if not count:
        raise VocabularyError("there are no numbers where they should be; the file may be cut short")
    return values[:count].reshape(-1, columns)


def as_integers(values: np.ndarray, dtype: type, what: str) -> np.ndarray:
    with np.errstate(invalid="ignore"):
        integers: np.ndarray = values.astype(dtype)
    if (integers != values).any():
        raise VocabularyError(f"{what} must be whole numbers that fit {np.dtype(dtype)}")
    return integers


def descriptor_texts(centres: np.ndarray) -> list[bytes]:
    """Each row as numbers, with a space after each."""
    if centres.dtype != np.uint8:
        template = b"%.8e " * centres.shape[1]
        return [template % tuple(centre.tolist()) for centre in centres]
    padded = np.column_stack([_BYTE_TEXT[centres], np.full(len(centres), b"\n")])
    return padded.tobytes().translate(None, b"\0").splitlines()


@kernel
def _scan(text: np.ndarray, values: np.ndarray) -> tuple[int, int, int, int]:
    """Returns the fault or 0, its position, the number of values and the number in the first line."""
    position = count = columns = line_start = 0
    while position <= len(text):
        character = _at(text, position)
        if character in (_NEWLINE, _RETURN):
            if count > line_start:
                if columns and count - line_start != columns:
                    return _RAGGED, position, count, columns
                columns, line_start = count - line_start, count
        elif not _is_separator(character):
            value, position = _number(text, position)
            values[count] = value
            if not (np.isfinite(values[count]) and _is_separator(_at(text, position))):
                return _NOT_A_NUMBER, position, count, columns
            count += 1
            if _at(text, position) != _SPACE:
                continue
        position += 1
    return 0, position, count, columns


@inline
def _at(text: np.ndarray, position: int) -> int:
    return np.int64(text[np.uint64(position)]) if position < len(text) else _NEWLINE  # type: ignore[return-value]


@inline
def _is_separator(character: int) -> bool:
    return character in (_SPACE, _NEWLINE, _RETURN, _TAB, _COMMA)


@inline
def _digits(text: np.ndarray, position: int, value: float) -> tuple[float, int]:
    while _ZERO <= _at(text, position) <= _NINE:
        value = 10 * value + (_at(text, position) - _ZERO)
        position += 1
    return value, position


@inline
def _sign(text: np.ndarray, position: int) -> tuple[int, int]:
    character = _at(text, position)
    return -1 if character == _MINUS else 1, position + (character in (_PLUS, _MINUS))


@inline
def _number(text: np.ndarray, position: int) -> tuple[float, int]:
    """The number at a position, or NaN, and where it ends."""
    sign, start = _sign(text, position)
    value, end = _digits(text, start, 0.0)
    digits, power = end - start, 0.0
    if _at(text, end) == _POINT:
        start = end + 1
        value, end = _digits(text, start, value)
        digits, power = digits + end - start, float(start - end)
    if _at(text, end) | _LOWER_CASE == _E:
        exponent_sign, start = _sign(text, end + 1)
        exponent, end = _digits(text, start, 0.0)
        digits, power = min(digits, end - start), power + exponent_sign * exponent
    if not digits:
        return np.nan, end
    return sign * (value * 10.0**power if power else value), end
