"""Reading and writing the tens of millions of numbers in a text vocabulary."""

import numpy as np

from loopclosure.errors import VocabularyError
from loopclosure.jit import kernel

_NEWLINE, _RETURN, _TAB, _SPACE, _PLUS, _MINUS, _POINT, _ZERO, _NINE, _E = b"\n\r\t +-.09e"
_LOWER_CASE = 0x20
_NOT_A_NUMBER, _RAGGED = 1, 2
# The parts of a number, in order. A sign leads from a start to the part after it.
_START, _WHOLE, _FRACTION, _EXPONENT_START, _EXPONENT = range(5)
_BYTE_TEXT = np.array([b"%d " % value for value in range(256)], "S4")


def read_table(text: bytes | bytearray, start: int = 0, row: str = "line") -> np.ndarray:
    """The lines from `start` on as float32 rows of equal length. Empty lines are skipped."""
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
    count = columns = line_start = digits = decimals = 0
    part, sign, run, mantissa = _START, 1.0, 0.0, 0.0
    for position in range(len(text) + 1):
        character = np.int64(text[position]) if position < len(text) else _NEWLINE
        if _ZERO <= character <= _NINE:
            run = 10 * run + (character - _ZERO)
            digits += 1
            decimals += part == _FRACTION
        elif character == _SPACE or character in (_NEWLINE, _RETURN, _TAB):
            if digits or part != _START:
                value = sign * run
                if part >= _EXPONENT_START:
                    value = mantissa * 10.0 ** (value - decimals)
                elif decimals:
                    value /= 10.0**decimals
                if not (digits and np.isfinite(np.float32(value))):
                    return _NOT_A_NUMBER, position, count, columns
                values[count] = value
                count += 1
                part, sign, run, digits, decimals = _START, 1.0, 0.0, 0, 0
            if character in (_NEWLINE, _RETURN) and count > line_start:
                if columns and count - line_start != columns:
                    return _RAGGED, position, count, columns
                columns, line_start = count - line_start, count
        elif character in (_PLUS, _MINUS) and part in (_START, _EXPONENT_START) and not digits:
            part, sign = _WHOLE if part == _START else _EXPONENT, -1.0 if character == _MINUS else 1.0
        elif character == _POINT and part < _FRACTION:
            part = _FRACTION
        elif character | _LOWER_CASE == _E and part < _EXPONENT_START and digits:
            part, mantissa, sign, run, digits = _EXPONENT_START, sign * run, 1.0, 0.0, 0
        else:
            return _NOT_A_NUMBER, position, count, columns
    return 0, len(text), count, columns
