"""`Image` and `CompressedImage` messages, from rosbags, rclpy or rospy alike."""

import struct
import zlib
from types import SimpleNamespace
from typing import Any

import cv2
import numpy as np
import zstandard

from loopclosure.errors import SourceError
from loopclosure.sources.pixels import (
    MAX_MESSAGE_BYTES,
    USUAL_SCALE,
    DepthScale,
    check_image_size,
    decode_depth_picture,
    decode_picture,
    is_jpeg,
    to_metres,
)

# ROS names a Bayer pattern by its first row, OpenCV by the second row's second and third pixels.
_BAYER = {
    "rggb": cv2.COLOR_BayerBG2BGR,
    "bggr": cv2.COLOR_BayerRG2BGR,
    "gbrg": cv2.COLOR_BayerGR2BGR,
    "grbg": cv2.COLOR_BayerGB2BGR,
}
_PLANAR = ("nv12", "nv21", "nv24")
_LUMA_CHANNEL = {"yuv422": 1, "uyvy": 1, "yuv422_yuy2": 0, "yuyv": 0}
_TO_BGR = {"rgb": cv2.COLOR_RGB2BGR, "rgba": cv2.COLOR_RGBA2BGR, "bgra": cv2.COLOR_BGRA2BGR, "bgr": None}
# Encoding: sample type, samples a pixel, OpenCV's conversion to BGR.
_LAYOUTS: dict[str, tuple[str, int, int | None]] = {
    "32fc1": ("f4", 1, None),
    "64fc1": ("f8", 1, None),
    **dict.fromkeys(_PLANAR, ("u1", 1, None)),
    **dict.fromkeys(_LUMA_CHANNEL, ("u1", 2, None)),
    **{
        name.format(bits): (f"u{bits // 8}", channels, conversion)
        for bits in (8, 16)
        for name, channels, conversion in (
            ("mono{}", 1, None),
            ("{}uc1", 1, None),
            ("{}uc3", 3, None),
            ("{}uc4", 4, cv2.COLOR_BGRA2BGR),
            *((order + "{}", len(order), code) for order, code in _TO_BGR.items()),
            *((f"bayer_{pattern}{{}}", 1, code) for pattern, code in _BAYER.items()),
        )
    },
}
_JPEG_IN_IMAGE = ("jpeg", "mjpeg", "mjpg")  # Webcam drivers pass it through.
_PNG = b"\x89PNG"
_DEPTH_HEADER = struct.Struct("<iff")
_ZSTD = "zstd"
# Height, width, byte order, step and the length of the encoding's name, which follows.
_ZSTD_HEADER = struct.Struct("<IIBII")
_LONGEST_ENCODING = 64


class Converted(SimpleNamespace):
    """A message of another type, with the fields of the standard one."""


class EncodedPicture(Converted):
    """A picture whose coding ROS does not know. It has a `header` and a `format`."""

    def decode(self, colour: bool) -> np.ndarray:
        raise NotImplementedError


def stamp_of(message: Any) -> int:
    stamp = message.header.stamp
    return stamp.sec * 10**9 + stamp.nanosec if hasattr(stamp, "sec") else stamp.secs * 10**9 + stamp.nsecs


def frame_of(message: Any) -> str:
    return message.header.frame_id.lstrip("/")


def is_compressed(message: Any) -> bool:
    return hasattr(message, "format")


def encoding_of(message: Any) -> str:
    """In lower case. For a compressed image it is only what the publisher claims."""
    label = (message.format if is_compressed(message) else message.encoding).strip().lower()
    return f"{_zstd_encoding(message)}; {_ZSTD}" if label == _ZSTD else label


def decode_pixels(message: Any, colour: bool = False) -> np.ndarray:
    """Grey or BGR pixels of their own bit depth."""
    if isinstance(message, EncodedPicture):
        return message.decode(colour)
    message = _without_zstd(message)
    encoding = encoding_of(message)
    if not is_compressed(message) and encoding not in _JPEG_IN_IMAGE:
        return _to_bgr(_raw_samples(message, encoding), encoding)
    # "bayer_rggb8; jpeg compressed mono8" was converted before it was compressed, and is a mosaic no more.
    claimed, converted = encoding.partition(";")[0], encoding.partition("compressed")[2].strip()
    is_mosaic = claimed.startswith("bayer") and claimed in _LAYOUTS and converted in ("", claimed)
    pixels = decode_picture(bytes(message.data), colour or is_mosaic)
    return _to_bgr(pixels, claimed) if is_mosaic and pixels.ndim == 2 else pixels


def decode_depth(message: Any, scale: DepthScale = USUAL_SCALE) -> np.ndarray:
    """Metres, 0 where there is no measurement."""
    if isinstance(message, EncodedPicture):
        return to_metres(message.decode(colour=False), scale)
    message = _without_zstd(message)
    encoding = encoding_of(message)
    if not is_compressed(message):
        return to_metres(_raw_samples(message, encoding), scale)
    data = bytes(message.data)
    if data.startswith(_PNG) or is_jpeg(data):
        return to_metres(decode_depth_picture(data), scale)
    if len(data) < _DEPTH_HEADER.size + 8:
        raise SourceError("the compressed depth is cut short")
    _, numerator, offset = _DEPTH_HEADER.unpack_from(data)
    body = data[_DEPTH_HEADER.size :]
    pixels = decode_picture(body) if body.startswith(_PNG) else decode_rvl_picture(body)
    return to_metres(from_inverse_depth(pixels, numerator, offset) if encoding.startswith("32fc1") else pixels, scale)


def from_inverse_depth(pixels: np.ndarray, numerator: float, offset: float) -> np.ndarray:
    """Float depth is compressed as quantised inverse depth."""
    with np.errstate(all="ignore"):
        return np.where(pixels > 0, numerator / (pixels.astype(np.float32) - offset), 0)


def _zstd_encoding(message: Any) -> str:
    start = bytes(message.data[: _ZSTD_HEADER.size + _LONGEST_ENCODING])
    length = int.from_bytes(start[_ZSTD_HEADER.size - 4 : _ZSTD_HEADER.size], "little")
    return start[_ZSTD_HEADER.size :][:length].decode("latin-1").lower()


def _without_zstd(message: Any) -> Any:
    """The raw image in a message of image_transport's zstd plugin, whose first releases compress with gzip."""
    if not is_compressed(message) or message.format.strip().lower() != _ZSTD:
        return message
    data = bytes(message.data)
    try:
        height, width, is_bigendian, step, length = _ZSTD_HEADER.unpack_from(data)
        check_image_size(width, height)
        if not 0 < step * height <= MAX_MESSAGE_BYTES:
            raise SourceError(f"{height} rows of {step} bytes are none, or beyond the limit of {MAX_MESSAGE_BYTES:,}")
        body = data[_ZSTD_HEADER.size + length :]
        # One byte more reaches the checksum at the end.
        if body.startswith(zstandard.FRAME_HEADER):
            pixels = zstandard.ZstdDecompressor().stream_reader(body).read(step * height + 1)
        else:
            pixels = zlib.decompressobj(zlib.MAX_WBITS + 32).decompress(body, step * height + 1)
    except (struct.error, zlib.error, zstandard.ZstdError):
        raise SourceError("the zstd image is damaged or cut short") from None
    encoding = _zstd_encoding(message)
    return Converted(width=width, height=height, step=step, is_bigendian=is_bigendian, encoding=encoding, data=pixels)


def _raw_samples(message: Any, encoding: str) -> np.ndarray:
    if encoding not in _LAYOUTS:
        raise SourceError(f"the encoding '{encoding}' is not supported")
    kind, channels, _ = _LAYOUTS[encoding]
    sample = np.dtype((">" if message.is_bigendian else "<") + kind)
    width, height, step = int(message.width), int(message.height), int(message.step)
    check_image_size(width, height)
    data, pixel = np.frombuffer(message.data, np.uint8), channels * sample.itemsize
    if encoding in _PLANAR and len(data) == step * height and 2 * step >= 3 * width:
        step = step // 3 if encoding == "nv24" else step * 2 // 3  # Some drivers count the chroma into the step.
    if step < width * pixel:
        raise SourceError(f"a step of {step} bytes is too small for {width} pixels of {encoding}")
    if len(data) < step * (height - 1) + width * pixel:
        raise SourceError(f"{len(data)} bytes are too few for {height} rows of {step}")
    samples = np.ndarray((height, width, channels), sample, data, strides=(step, pixel, sample.itemsize))
    if channels < 3:
        samples = samples[:, :, _LUMA_CHANNEL.get(encoding, 0)]
    return np.require(samples, sample.newbyteorder("="), ("C", "A"))


def _to_bgr(samples: np.ndarray, encoding: str) -> np.ndarray:
    conversion = _LAYOUTS[encoding][2]
    try:
        return samples if conversion is None else cv2.cvtColor(samples, conversion)
    except cv2.error:
        raise SourceError(f"cannot convert {samples.shape[1]}x{samples.shape[0]} pixels of {encoding}") from None


def decode_rvl_picture(body: bytes) -> np.ndarray:
    from loopclosure.sources.rvl import decode_rvl

    width, height = struct.unpack_from("<II", body.ljust(8, b"\0"))
    check_image_size(width, height)
    pixels = np.zeros(width * height, np.uint16)
    if not decode_rvl(np.frombuffer(body, "<u4", len(body) // 4)[2:].astype(np.int64), pixels):
        raise SourceError("the compressed depth is neither a whole PNG nor whole RVL")
    return pixels.reshape(height, width)
