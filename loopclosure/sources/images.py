"""Picture files."""

import os
import re
from pathlib import Path

import numpy as np
from natsort import natsorted, ns

from loopclosure.errors import SourceError
from loopclosure.sources.pixels import (
    MAX_MESSAGE_BYTES,
    USUAL_SCALE,
    DepthScale,
    decode_depth_picture,
    decode_picture,
    to_image,
    to_metres,
)
from loopclosure.sources.times import stamps_in_names

IMAGE_SUFFIXES = (".png", ".jpg", ".jpeg", ".pgm", ".ppm", ".pnm", ".bmp", ".tif", ".tiff", ".webp")
# Pictures that cameras write and that OpenCV cannot read.
_UNREAD = {
    **dict.fromkeys((".heic", ".heif", ".hif"), "HEIC"),
    **dict.fromkeys((".dng", ".cr2", ".cr3", ".nef", ".arw", ".raf", ".orf", ".rw2"), "camera raw"),
    **{".avif": "AVIF", ".jxl": "JPEG XL", ".exr": "OpenEXR", ".jp2": "JPEG 2000"},
}
# "frame_10.25" holds a time. "take1.10" holds two counters, since a time's last zero would have been dropped.
_WITH_DECIMAL = re.compile(r"[^.]*\d\.(0|\d*[1-9])(?!\d)[^.]*")
# A pipe with a picture's name must not stop the run.
_READING = os.O_RDONLY | getattr(os, "O_NONBLOCK", 0) | getattr(os, "O_BINARY", 0)


def list_images(folder: str | os.PathLike[str]) -> list[Path]:
    """The pictures directly in a folder, in natural order. Hidden files are left out."""
    folder = Path(folder)
    try:
        with os.scandir(folder) as entries:
            names = [entry.name for entry in entries if is_image(entry) and not entry.is_dir()]
    except OSError as error:
        raise SourceError(f"cannot read the folder {folder}: {error.strerror}") from None
    names.sort()
    # Natural order would put the time 10.5 before 10.25.
    if stamps := stamps_in_names(names):
        return [folder / name for _, name in sorted(zip(stamps, names, strict=True))]
    stems = {name: name.rpartition(".")[0].casefold() for name in names}
    numbers = ns.FLOAT | ns.NOEXP if all(map(_WITH_DECIMAL.fullmatch, stems.values())) else ns.INT
    return [folder / name for name in natsorted(names, key=stems.get, alg=numbers)]


def is_image(path: Path | os.DirEntry[str]) -> bool:
    return path.name.lower().endswith(IMAGE_SUFFIXES) and not path.name.startswith(".")


def unread_pictures(path: Path) -> str | None:
    """Advice on the pictures of other formats in a folder, or on such a file. A copy that can be read excuses one."""
    files = [file for file in (path.iterdir() if path.is_dir() else [path]) if not file.name.startswith(".")]
    copies = {file.stem for file in files if is_image(file)}
    kinds = [
        _UNREAD[file.suffix.lower()] for file in files if file.suffix.lower() in _UNREAD and file.stem not in copies
    ]
    if not kinds:
        return None
    names = " and ".join(sorted(set(kinds)))
    return f"{path}: {len(kinds)} {names} picture(s) cannot be read; convert them to JPEG or PNG"


def read_image(path: str | os.PathLike[str], colour: bool = False) -> np.ndarray:
    """An 8-bit grey image, or with `colour` a BGR one if the file has colour."""
    try:
        return to_image(read_pixels(Path(path), colour, upright=True), colour)
    except SourceError as error:
        raise SourceError(f"{path}: {error}") from None


def read_pixels(path: Path, colour: bool, upright: bool) -> np.ndarray:
    return decode_picture(_content(path), colour, upright)


def read_depth(path: Path, scale: DepthScale = USUAL_SCALE) -> np.ndarray:
    """Metres, from a picture with `scale` units per metre."""
    return to_metres(decode_depth_picture(_content(path)), scale)


def _content(path: Path) -> bytes:
    """In as few system calls as will do: each hands the interpreter to another thread, and must wait to get it back."""
    try:
        file = os.open(path, _READING)
        try:
            size, data = os.fstat(file).st_size, b""
            if size > MAX_MESSAGE_BYTES:
                raise SourceError(f"the file is beyond the limit of {MAX_MESSAGE_BYTES:,} bytes")
            while len(data) < size and (more := os.read(file, size - len(data))):
                data += more
            return data
        finally:
            os.close(file)
    except OSError as error:
        raise SourceError(error.strerror) from None
