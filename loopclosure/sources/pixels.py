"""From encoded pictures to 8-bit images and metric depth."""

import io
from typing import NamedTuple

import cv2
import numpy as np
from PIL import Image

from loopclosure.errors import SourceError
from loopclosure.sources.levels import Levels

MAX_PIXELS = 80_000_000
MAX_MESSAGE_BYTES = 2**29

_FORMATS = ("JPEG", "PNG", "PPM", "BMP", "TIFF", "WEBP")
_SATURATED = 65_535  # How Kinects and simulators mark what is out of range.


class DepthScale(NamedTuple):
    """Units per metre, of depth in whole numbers and of depth in floats."""

    integers: float = 1000.0
    floats: float = 1.0


USUAL_SCALE = DepthScale()


def check_image_size(width: int, height: int) -> None:
    if width * height > MAX_PIXELS:
        raise SourceError(f"a {width}x{height} image is beyond the limit of {MAX_PIXELS:,} pixels")
    if width < 1 or height < 1:
        raise SourceError(f"the image is empty ({width}x{height})")


def is_jpeg(data: bytes) -> bool:
    return data.startswith(b"\xff\xd8")


def decode_picture(data: bytes, colour: bool = False, upright: bool = False) -> np.ndarray:
    """Grey or BGR pixels of their own bit depth, as the sensor gave them or turned `upright` by the EXIF tag."""
    _check_picture(data)
    # A JPEG stores its luma as a plane of its own, so the colour planes need no decoding.
    channels = cv2.IMREAD_GRAYSCALE if is_jpeg(data) and not colour else cv2.IMREAD_ANYCOLOR
    return _decoded(data, channels | cv2.IMREAD_ANYDEPTH | (0 if upright else cv2.IMREAD_IGNORE_ORIENTATION))


def _check_picture(data: bytes) -> None:
    try:
        # OpenCV cannot tell a picture's size without allocating it.
        check_image_size(*Image.open(io.BytesIO(data), formats=_FORMATS).size)
    except (Image.DecompressionBombError, Image.DecompressionBombWarning):
        raise SourceError(f"the image is beyond the limit of {MAX_PIXELS:,} pixels") from None
    except (OSError, ValueError):
        if data[4:12] in (b"ftypheic", b"ftypheix", b"ftypmif1"):
            raise SourceError("it is a HEIC picture, whatever its name; convert it to JPEG") from None
        raise SourceError("not a whole JPEG, PNG, PNM, BMP, TIFF or WebP picture") from None
    if data.startswith(b"\x89PNG") and data.rfind(b"IEND") < 0:  # libpng would print its own error.
        raise SourceError("the picture is cut short")


def _decoded(data: bytes, flags: int) -> np.ndarray:
    try:
        pixels = cv2.imdecode(np.frombuffer(data, np.uint8), flags)
    except cv2.error:
        pixels = None
    if pixels is None:
        raise SourceError("the picture is damaged or cut short")
    return pixels


def decode_unchanged(data: bytes) -> np.ndarray:
    """With the fourth channel, if there is one."""
    _check_picture(data)
    return _decoded(data, cv2.IMREAD_UNCHANGED)


def to_image(pixels: np.ndarray, colour: bool = False, levels: Levels | None = None) -> np.ndarray:
    """A writable 8-bit image. `levels` are the camera's, if an earlier image has told them."""
    if pixels.dtype == np.uint16:
        pixels = (levels or Levels.of(pixels)).reduce(pixels)
    elif pixels.dtype != np.uint8:
        raise SourceError(f"a camera image must have 8 or 16 bits, not {pixels.dtype}")
    if pixels.ndim == 3 and not colour:
        return cv2.cvtColor(pixels, cv2.COLOR_BGR2GRAY)
    return np.require(pixels, requirements=("C", "W"))


def decode_depth_picture(data: bytes) -> np.ndarray:
    if is_jpeg(data):
        raise SourceError("the depth is JPEG, which keeps only 8 lossy bits; record it as PNG or compressedDepth")
    return decode_picture(data)


def to_metres(pixels: np.ndarray, scale: DepthScale = USUAL_SCALE) -> np.ndarray:
    """What is no measurement becomes 0."""
    if pixels.ndim != 2 or pixels.dtype.itemsize < 2:
        kind = "colour" if pixels.ndim == 3 else "8-bit"
        raise SourceError(f"depth must be one channel of 16-bit integers or floats, but this is {kind}")
    if pixels.dtype.kind == "f":
        return np.multiply(np.where((pixels > 0) & (pixels < 1e30), pixels, 0), 1 / scale.floats, dtype=np.float32)
    metres = np.multiply(pixels, 1 / scale.integers, dtype=np.float32)
    if pixels.max() == _SATURATED:
        metres[pixels == _SATURATED] = 0
    return metres


def fitted_depth(depth: np.ndarray, size: tuple[int, ...]) -> np.ndarray:
    """Depth at the image's (width, height). Cameras decimate registered depth, but keep its proportions."""
    height, width = depth.shape
    if (width, height) == size:
        return depth
    if abs(width * size[1] / (height * size[0]) - 1) > 0.01:
        raise SourceError(f"the depth is {width}x{height} but the image {size[0]}x{size[1]}, so it is not registered")
    return cv2.resize(depth, size, interpolation=cv2.INTER_NEAREST_EXACT)
