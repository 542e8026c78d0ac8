"""RTAB-Map's `RGBDImage`: an image with its depth, or for stereo the right image in the depth's place."""

from types import SimpleNamespace
from typing import Any

import numpy as np

from loopclosure.sources.messages import Converted, EncodedPicture, decode_rvl_picture, encoding_of, from_inverse_depth
from loopclosure.sources.pixels import decode_unchanged, is_jpeg

DEFINITION = (
    "std_msgs/Header header;sensor_msgs/CameraInfo rgb_camera_info;sensor_msgs/CameraInfo depth_camera_info;"
    "sensor_msgs/Image rgb;sensor_msgs/Image depth;"
    "sensor_msgs/CompressedImage rgb_compressed;sensor_msgs/CompressedImage depth_compressed;"
    "KeyPoint[] key_points;Point3f[] points;uint8[] descriptors;GlobalDescriptor global_descriptor"
    "|rtabmap_msgs/KeyPoint;Point2f pt;float32 size;float32 angle;float32 response;int32 octave;int32 class_id"
    "|rtabmap_msgs/Point2f;float32 x;float32 y"
    "|rtabmap_msgs/Point3f;float32 x;float32 y;float32 z"
    "|rtabmap_msgs/GlobalDescriptor;std_msgs/Header header;int32 type;uint8[] info;uint8[] data"
)
_RAW_FIELDS = ("width", "height", "encoding", "is_bigendian", "step", "data")
_RVL, _INVERSE = b"DEPTHRVL", b"DEPTHINV"


class _CompressedDepth(EncodedPicture):
    """A 16-bit PNG, a PNG whose four channels are a float's bytes, or RVL; the last two also of inverse depth."""

    def __init__(self, header: Any, data: Any) -> None:
        super().__init__(header=header, format="compressedDepth", data=data)

    def decode(self, colour: bool) -> np.ndarray:
        data = bytes(self.data)
        is_inverse = data.startswith(_INVERSE)
        body = data[16:] if is_inverse else data
        pixels = decode_rvl_picture(body[len(_RVL) :]) if body.startswith(_RVL) else decode_unchanged(body)
        if is_inverse:
            return from_inverse_depth(pixels, *np.frombuffer(data[8:16], "<f4"))
        return pixels.view("<f4")[:, :, 0] if pixels.shape[2:] == (4,) and pixels.dtype == np.uint8 else pixels


def _field(message: Any, name: str) -> Any:
    """Early releases spell `rgb_camera_info` as `rgbCameraInfo`."""
    first, *rest = name.split("_")
    return getattr(message, name if hasattr(message, name) else first + "".join(map(str.title, rest)), None)


def _picture(message: Any, name: str, frame: str = "") -> Converted | None:
    """With the whole message's stamp, so that its parts are paired again."""
    raw, packed = getattr(message, name), _field(message, f"{name}_compressed")
    part, fields = (raw, _RAW_FIELDS) if len(raw.data) else (packed, ("format", "data"))
    if part is None or not len(part.data):
        return None
    header = SimpleNamespace(
        stamp=message.header.stamp, frame_id=frame or part.header.frame_id or message.header.frame_id
    )
    return Converted(header=header, **{field: getattr(part, field) for field in fields})


def _is_right(picture: Converted) -> bool:
    if hasattr(picture, "format"):
        return is_jpeg(bytes(picture.data[:2]))
    return not encoding_of(picture).startswith(("16uc1", "32fc1", "mono16"))


def image(message: Any) -> Converted:
    """A message with features alone gives an empty image, which keeps its position."""
    empty = Converted(header=message.header, **{field: getattr(message.rgb, field) for field in _RAW_FIELDS})
    return _picture(message, "rgb", message.header.frame_id) or empty


def depth(message: Any) -> Converted | None:
    """RTAB-Map takes only registered depth, so it is in the camera's frame."""
    picture = _picture(message, "depth", message.header.frame_id)
    if picture is None or _is_right(picture):
        return None
    return _CompressedDepth(picture.header, picture.data) if hasattr(picture, "format") else picture


def right(message: Any) -> Converted | None:
    picture = _picture(message, "depth")
    return picture if picture and _is_right(picture) else None


def info(message: Any) -> Any:
    return _field(message, "rgb_camera_info")


def right_info(message: Any) -> Any:
    return _field(message, "depth_camera_info") if right(message) else None
