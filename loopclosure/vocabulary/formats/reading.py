"""Recognising a vocabulary file by its content."""

import codecs
import gzip
import io
import mmap
import re
import tarfile
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import IO, Any

from loopclosure.errors import VocabularyError
from loopclosure.files import checked_path
from loopclosure.vocabulary.contents import Contents
from loopclosure.vocabulary.formats import dbow3, dbow_yaml, fbow, matrix, native, orbslam

MAX_IMPORT_BYTES = 2**30
_HEAD_BYTES = 4096
_GZIP = b"\x1f\x8b"
_SIGNATURES: tuple[tuple[bytes, Callable[[Any], Contents]], ...] = (
    (b"^" + re.escape(native.MAGIC), native.read),
    (b"^" + re.escape(fbow.MAGIC), fbow.read),
    (b"^" + re.escape(dbow3.MAGIC), dbow3.read),
    (b"^\x93NUMPY", matrix.read_npy),
    (rb"nodeId:", dbow_yaml.read),
    (rb"opencv-matrix", matrix.read_opencv),
    (orbslam.HEADER, orbslam.read),
)


def read_file(path: Path) -> Contents:
    if checked_path("the vocabulary", path).exists() and not path.is_file():
        raise VocabularyError("it is not a file")
    with path.open("rb") as file:
        head = file.read(_HEAD_BYTES)
        if head.startswith(native.MAGIC):
            # Copy-on-write makes the arrays writable like any others, so each kernel needs one signature.
            return native.read(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY))
        _check_size(path.stat().st_size)
        if not head.startswith(_GZIP):
            return _read_stream(file)
    try:
        with gzip.open(path) as unpacked:
            return _read_stream(_only_member(unpacked))  # type: ignore[arg-type]
    except (EOFError, zlib.error, gzip.BadGzipFile, tarfile.TarError) as error:
        raise VocabularyError(f"the archive is cut short or damaged ({error})") from error


def _only_member(stream: IO[bytes]) -> IO[bytes]:
    """ORB-SLAM's vocabulary comes as a tar file with one member."""
    if stream.read(tarfile.BLOCKSIZE)[257:262] != b"ustar":
        return stream
    stream.seek(0)
    archive = tarfile.TarFile(fileobj=stream)
    member = archive.next()
    if member is None or not member.isfile() or (file := archive.extractfile(member)) is None:
        raise VocabularyError("the archive does not start with a file; unpack it first")
    _check_size(member.size)
    return file


def _read_stream(stream: IO[bytes]) -> Contents:
    stream.seek(0)
    head = stream.read(_HEAD_BYTES).removeprefix(codecs.BOM_UTF8)
    read = _reader_for(head)
    data = bytearray(head)
    while chunk := stream.read(64 * io.DEFAULT_BUFFER_SIZE):
        data += chunk
        _check_size(len(data))
    return read(data)


def _reader_for(head: bytes) -> Callable[[Any], Contents]:
    for signature, read in _SIGNATURES:
        if re.search(signature, head):
            return read
    if not head.strip():
        raise VocabularyError("the file is empty")
    if head.startswith(b"version https://git-lfs"):
        raise VocabularyError("the file is only a Git LFS pointer; run 'git lfs pull'")
    raise VocabularyError(
        "the file is cut short or in no known format (loopclosure, DBoW2 or DBoW3 YAML, DBoW3 binary, "
        "ORB-SLAM text, FBoW, an OpenCV or NumPy matrix; text must be UTF-8)"
    )


def _check_size(size: int) -> None:
    if size > MAX_IMPORT_BYTES:
        raise VocabularyError(f"a file to import may hold at most {MAX_IMPORT_BYTES} bytes")
