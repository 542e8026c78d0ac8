"""A flat vocabulary as a matrix with a centre per row, such as OpenCV's `BOWKMeansTrainer` gives."""

import io
import re

import numpy as np

from loopclosure.errors import VocabularyError
from loopclosure.vocabulary.contents import Contents
from loopclosure.vocabulary.formats.foreign import imported
from loopclosure.vocabulary.formats.npy import read_npy_header
from loopclosure.vocabulary.formats.numbers import as_integers, read_table

# `cv::FileStorage` writes the same fields as YAML, XML or JSON.
_FIELDS = re.compile(
    rb"rows\W{1,99}(\d{1,9})(?:</rows)?\W{1,99}cols\W{1,99}(\d{1,9})(?:</cols)?"
    rb"\W{1,99}dt\W{1,99}(\w{1,9})(?:</dt)?\W{1,99}data(?:>|\W{1,9}\[)"
)
_DATA = re.compile(rb"([^\]<]*)[\]<]")


def read_opencv(commented: bytearray) -> Contents:
    text = re.sub(rb"#[^\r\n]*", b"", commented)
    if (count := text.count(b"opencv-matrix")) > 1:
        raise VocabularyError(f"the file holds {count} matrices, and a vocabulary is a single one")
    if not (fields := _FIELDS.search(text)) or not (data := _DATA.match(text, fields.end())):
        raise VocabularyError("the matrix is cut short, or not written as plain numbers")
    rows, columns, kind = int(fields[1]), int(fields[2]), fields[3].decode()
    if kind not in ("f", "d", "u"):
        raise VocabularyError(f"the matrix has element type '{kind}', and must hold floats or bytes")
    values = read_table(data[1].translate(bytes.maketrans(b"\r\n,", b"   ")), row="matrix")
    if values.size != rows * columns:
        raise VocabularyError(f"the matrix declares {rows} x {columns} values and holds {values.size}")
    centres = as_integers(values, np.uint8, "descriptor values") if kind == "u" else values
    return _flat(centres.reshape(rows, columns), "OpenCV matrix")


def read_npy(data: bytearray) -> Contents:
    stream = io.BytesIO(data)
    read_npy_header(stream)
    return _flat(np.load(stream), "NumPy matrix")


def _flat(centres: np.ndarray, name: str) -> Contents:
    """A matrix has no weights, so all words weigh the same."""
    count = len(centres)
    return imported({"format": name}, centres, np.full(count, -1), np.arange(count), np.ones(count, np.float32))
