"""Which topics belong together, judged by their names and first messages."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from loopclosure.errors import SourceError
from loopclosure.sources.messages import Converted, decode_depth, encoding_of, frame_of, is_compressed

# image_transport's plugins, the most faithful first.
_TRANSPORTS = ("compressedDepth", "zstd", "compressed", "ffmpeg", "foxglove", "h264", "h265")
_TRANSPORT = re.compile(f"/({'|'.join(_TRANSPORTS)})$")
_STEREO_WORDS = (
    *(("left", "right"), ("cam0", "cam1"), ("infra1", "infra2"), ("fisheye1", "fisheye2")),
    *(("Infrared_1", "Infrared_2"), ("Fisheye_1", "Fisheye_2")),
)
_DERIVED = {
    *("debug", "annotated", "overlay", "disparity", "segmentation", "mask", "confidence", "preview", "thumbnail"),
    *("passthrough", "amplitude", "intensity"),
}
_INFRARED = {"ir", "infra", "infrared"}
_THERMAL = {"thermal", "lwir", "flir", "boson", "lepton"}
_GREY = {"gray", "grey"}
# These tell a camera's streams apart, not two cameras.
_STREAM_WORDS = {"image", "raw", "rect", "color", "colour", "mono", "compressed", "video", *_GREY}
# A device's sensors. Of two such words in a name, the earlier one here counts.
_SENSORS = ("left", "right", "rgb", "stereo", "color")
# What VINS and OpenVINS draw of their own tracks.
_ESTIMATOR_VIEW = re.compile(r"(^|/)(image_track|feature_img|match_image|trackhist|loop_depth|loop_depth_colored)(/|$)")
_FULL_SHARE = 0.8
_LEAST_HOLES = 0.005

Samples = Mapping[str, Any]
"""Image topics, each with a message."""


def words(topic: str) -> set[str]:
    return set(re.findall(r"[a-z]+", topic.lower()))


def resolve(name: str, topics: Iterable[str]) -> str | None:
    """The topic that a user means, who may leave out the leading slash or the transport."""
    by_name = {topic.strip("/"): topic for topic in topics}
    spellings = (name.strip("/"), *(f"{name.strip('/')}/{transport}" for transport in _TRANSPORTS))
    return next((by_name[spelling] for spelling in spellings if spelling in by_name), None)


def namespace(topic: str) -> str:
    return _TRANSPORT.sub("", topic).rpartition("/")[0].strip("/")


def nearest(topic: str, others: Iterable[str]) -> list[str]:
    """Those of the `others` whose names have most in common with a topic's, as one robot's or one device's do."""
    shared = {other: _kinship(topic, other) for other in others}
    return [other for other, count in shared.items() if count == max(shared.values())]


def _kinship(first: str, second: str) -> int:
    return len(set(_name_parts(first)) & set(_name_parts(second)) - {"camera"})


def _name_parts(topic: str) -> list[str]:
    parts = re.findall(r"[a-z]+_?\d+|[a-z]+|\d+", _TRANSPORT.sub("", topic).lower())
    return [part for part in parts if part not in _STREAM_WORDS]


def is_estimator_view(topic: str) -> bool:
    return bool(_ESTIMATOR_VIEW.search(topic))


def is_rectified(topic: str) -> bool:
    return any(word.startswith("rect") for word in words(topic))


def is_registered(topic: str) -> bool:
    """Whether a depth topic's name says that it is in a camera's pixels."""
    return bool(words(topic) & {"aligned", "registered"})


def split_depths(samples: Samples) -> tuple[dict[str, Any], dict[str, Any]]:
    """The cameras, and the depth."""
    depths = {topic: one for topic, one in samples.items() if _is_depth(topic, one)}
    others = {topic: one for topic, one in samples.items() if topic not in depths}
    unsure = {topic: one for topic, one in others.items() if encoding_of(one).startswith("16uc1")}
    frames = {frame_of(one) for topic, one in others.items() if topic not in unsure}
    depths |= {topic: one for topic, one in unsure.items() if frames and _is_unnamed_depth(topic, one, frames)}
    return {topic: one for topic, one in others.items() if topic not in depths}, depths


def _is_depth(topic: str, message: Any) -> bool:
    encoding = encoding_of(message)
    if "compresseddepth" in encoding or "32fc1" in encoding or encoding.startswith("64fc1"):
        return True
    # A camera may be called "depth_camera", and an infrared image is 16UC1 too.
    named = "depth" in topic.lower() and not words(topic) & _INFRARED
    if "16uc1" in encoding or encoding.startswith("mono16"):
        return named
    return is_compressed(message) and "depth" in re.split("[/_]", topic.lower())[-4:] and _is_unlabelled(encoding)


def _is_unlabelled(encoding: str) -> bool:
    return ";" not in encoding and "jp" not in encoding


def _is_unnamed_depth(topic: str, message: Any, camera_frames: set[str]) -> bool:
    """16UC1 is ROS's encoding for depth, but some cameras use it. Depth shares a camera's frame, or has holes."""
    if words(topic) & (_INFRARED | _THERMAL):
        return False
    if "stereo" in words(topic) or frame_of(message) in camera_frames - {""}:
        return True
    try:
        return bool(np.mean(decode_depth(message) == 0) > _LEAST_HOLES)
    except SourceError:
        return False


def right_of(topic: str, topics: Iterable[str]) -> str | None:
    partners = {topic.replace(left, right) for left, right in _STEREO_WORDS if left in topic}
    partners |= {right.join(topic.rsplit(left, 1)) for left, right in _STEREO_WORDS if left in topic}
    topics = list(topics)
    same_transport = (other for other in topics if other in partners or other == f"{topic}/right")
    any_transport = (resolve(_TRANSPORT.sub("", partner), topics) for partner in sorted(partners))
    return next(same_transport, None) or next(filter(None, any_transport), None)


def choose_camera(samples: Samples, counts: Mapping[str, int] | None = None) -> str:
    """The one sensible camera among image topics, each with a message and, in a bag, their number."""
    rights = {right_of(topic, samples) for topic in samples}

    def is_copy(topic: str) -> bool:
        """RTAB-Map's and Foxglove's topics often repeat a driver's under another name."""
        frames = (frame_of(samples[other]) for other in candidates if not isinstance(samples[other], Converted))
        is_transport = any(_camera_name(other) == _camera_name(topic) for other in candidates if other != topic)
        return isinstance(samples[topic], Converted) and frame_of(samples[topic]) in frames and not is_transport

    def is_side_sensor(topic: str) -> bool:
        """An OAK's or a ZED's colour stream is its camera; the others are what it makes its depth from."""
        device, sensor = _sensor_of(topic)
        siblings = {_sensor_of(other)[1] for other in samples if _sensor_of(other)[0] == device}
        is_colour = any(_sensor_of(other) in ((device, "rgb"), (device, "color")) for other in candidates)
        return (sensor in ("left", "stereo") and is_colour) or (sensor == "stereo" and "left" in siblings)

    candidates = list(samples)
    unwanted: Sequence[Callable[[str], object]] = (
        lambda topic: words(topic) & _DERIVED,
        lambda topic: any(_camera_name(topic) == _camera_name(right) for right in rights if right),
        lambda topic: words(topic) & _INFRARED,
        is_copy,
        is_side_sensor,
    )
    for is_unwanted in unwanted:
        candidates = [topic for topic in candidates if not is_unwanted(topic)] or candidates
    if len({(_camera_name(topic), frame_of(samples[topic]) or namespace(topic)) for topic in candidates}) > 1:
        raise SourceError(f"there are several cameras; choose one with --topic: {', '.join(samples)}")
    if counts:  # A stream that is made on demand may have run for only a part of the recording.
        most = max(counts[topic] for topic in candidates)
        candidates = [topic for topic in candidates if counts[topic] >= _FULL_SHARE * most]
    # Of one camera's streams, the rectified one is what its depth is registered to.
    return min(
        candidates,
        key=lambda topic: (
            not is_rectified(topic),
            _lossiness(topic, samples[topic]),
            bool(words(topic) & _GREY),
            topic,
        ),
    )


def _lossiness(topic: str, message: Any) -> tuple[bool, bool, int]:
    transport = _TRANSPORT.search(topic)
    return is_compressed(message), isinstance(message, Converted), _TRANSPORTS.index(transport[1]) if transport else 0


def _sensor_of(topic: str) -> tuple[tuple[str, ...], str | None]:
    """The device's namespace, and which of its sensors a topic is."""
    parts = topic.strip("/").split("/")
    found = ((tuple(parts[:at]), one) for one in _SENSORS for at, part in enumerate(parts) if one in words(part))
    device, sensor = next(found, ((), None))
    # "image_color" is a stream of any sensor.
    return ((), None) if sensor == "color" and len(device) == len(parts) - 1 else (device, sensor)


def _camera_name(topic: str) -> tuple[str, ...]:
    """Equal for the streams that drivers, image_proc and image_transport make of one camera."""
    return tuple(_name_parts(topic))


def info_names(topic: str) -> list[str]:
    """Where an image topic's `CameraInfo` is by convention: below or beside it."""
    base = _TRANSPORT.sub("", topic)
    return list(dict.fromkeys(f"{place}/camera_info" for place in (topic, base, base.rpartition("/")[0])))


def find_info(topic: str, message: Any, infos: Samples, only_camera: bool) -> str | None:
    """The `CameraInfo` topic below or beside an image topic, else one of its frame, else a lone camera's only one."""
    if found := next(filter(None, (resolve(name, infos) for name in info_names(topic))), None):
        return found
    others = [name for name in infos if "depth" not in name.lower() or "depth" in topic.lower()]
    same_frame = [name for name in others if frame_of(infos[name]) == frame_of(message) != ""]
    # Both cameras of a stereo pair give the left one's frame.
    sided = [name for name in same_frame if words(name) & {"left", "right"} == words(topic) & {"left", "right"}]
    choices = nearest(topic, sided) or (others if only_camera else [])
    return choices[0] if len(choices) == 1 else None


def depths_for(topic: str, cameras: Samples, depths: Samples) -> list[str]:
    """The depth topics that may be a camera's, one transport of each: those in its frame, or else its device's."""
    if f"{topic}/depth" in depths and isinstance(cameras[topic], Converted):
        return [f"{topic}/depth"]
    frame = frame_of(cameras[topic])
    measured = [name for name in depths if not words(name) & _DERIVED]
    # Two robots' frames may have the same name.
    namesakes = [name for name in cameras if len(set(name.split("/")) ^ set(topic.split("/"))) <= 2]
    rivals = [name for name in namesakes if name.rpartition("/")[2] == topic.rpartition("/")[2]]
    found = [name for name in measured if frame_of(depths[name]) == frame and topic in nearest(name, rivals)]
    if not frame:  # Then only the names can tell.
        found = [name for name in found if len(measured) == 1 or is_registered(name)]
    if not found:
        rivals = [topic, *(name for name in cameras if not words(name) & (_INFRARED | _DERIVED))]
        found = [name for name in measured if topic in nearest(name, rivals)]
    for is_better in (
        lambda name: not isinstance(depths[name], Converted),
        nearest(topic, found).__contains__,
        is_registered,
        lambda name: is_rectified(name) == is_rectified(topic),
    ):
        found = list(filter(is_better, found)) or found
    streams: dict[tuple[str, ...], str] = {}
    for name in sorted(found, key=lambda name: (_lossiness(name, depths[name]), name)):
        streams.setdefault(_camera_name(name), name)
    return list(streams.values())
