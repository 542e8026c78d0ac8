"""Which topics belong together, judged by their names and first messages."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from loopclosure.errors import SourceError
from loopclosure.sources.messages import encoding_of, frame_of

_TRANSPORT = re.compile(r"/(compressed|compressedDepth)$")
_STEREO_WORDS = (("left", "right"), ("cam0", "cam1"), ("infra1", "infra2"), ("fisheye1", "fisheye2"))
_DERIVED = {"debug", "annotated", "overlay", "disparity", "segmentation", "mask", "confidence", "preview", "thumbnail"}
_INFRARED = {"ir", "infra", "infrared"}
# What VINS and OpenVINS draw of their own tracks.
_ESTIMATOR_VIEW = re.compile(r"(^|/)(image_track|feature_img|match_image|trackhist|loop_depth|loop_depth_colored)(/|$)")
_FULL_SHARE = 0.8


def words(topic: str) -> set[str]:
    return set(re.findall(r"[a-z]+", topic.lower()))


def resolve(name: str, topics: Iterable[str]) -> str | None:
    """The topic that a user means, who may leave out the leading slash or the transport."""
    by_name = {topic.strip("/"): topic for topic in topics}
    spellings = (name.strip("/") + transport for transport in ("", "/compressedDepth", "/compressed"))
    return next((by_name[spelling] for spelling in spellings if spelling in by_name), None)


def namespace(topic: str) -> str:
    return _TRANSPORT.sub("", topic).rpartition("/")[0].strip("/")


def is_estimator_view(topic: str) -> bool:
    return bool(_ESTIMATOR_VIEW.search(topic))


def is_rectified(topic: str) -> bool:
    return any(word.startswith("rect") for word in words(topic))


def is_depth(topic: str, message: Any) -> bool:
    encoding = encoding_of(message)
    if "compresseddepth" in encoding or encoding.startswith(("32fc1", "64fc1")):
        return True
    # A camera may be called "depth_camera", and an infrared image is 16UC1 too.
    named = "depth" in topic.lower() and not words(topic) & _INFRARED
    if encoding.startswith(("16uc1", "mono16")):
        return named
    return hasattr(message, "format") and "depth" in re.split("[/_]", topic.lower())[-4:] and _is_unlabelled(encoding)


def _is_unlabelled(encoding: str) -> bool:
    return ";" not in encoding and "jp" not in encoding


def right_of(topic: str, topics: Iterable[str]) -> str | None:
    partners = {topic.replace(left, right) for left, right in _STEREO_WORDS if left in topic}
    partners |= {right.join(topic.rsplit(left, 1)) for left, right in _STEREO_WORDS if left in topic}
    return next((other for other in topics if other in partners), None)


def choose_camera(samples: Mapping[str, Any], counts: Mapping[str, int] | None = None) -> str:
    """The one sensible camera among image topics, each with a message and, in a bag, their number."""
    candidates = list(samples)
    rights = {right_of(topic, candidates) for topic in candidates}
    for unwanted in (
        lambda topic: bool(words(topic) & _DERIVED),
        lambda topic: topic in rights,
        lambda topic: bool(words(topic) & _INFRARED),
    ):
        candidates = [topic for topic in candidates if not unwanted(topic)] or candidates
    if len({_camera_name(topic, samples[topic]) for topic in candidates}) > 1:
        raise SourceError(f"there are several cameras; choose one with --topic: {', '.join(samples)}")
    if counts:  # A stream that is made on demand may have run for only a part of the recording.
        most = max(counts[topic] for topic in candidates)
        candidates = [topic for topic in candidates if counts[topic] >= _FULL_SHARE * most]
    # Of one camera's streams, the rectified one is what its depth is registered to.
    return min(candidates, key=lambda topic: (not is_rectified(topic), hasattr(samples[topic], "format"), topic))


def _camera_name(topic: str, message: Any) -> tuple[str, str]:
    """Equal for the streams that image_proc and image_transport make of one camera."""
    base = _TRANSPORT.sub("", topic).strip("/")
    return re.sub(r"(_(raw|rect|color|mono))+$", "", base), frame_of(message)


def find_info(topic: str, message: Any, infos: Mapping[str, Any], only_camera: bool) -> str | None:
    """The `CameraInfo` topic beside or above an image topic, else one of its frame, else a lone camera's only one."""
    base = _TRANSPORT.sub("", topic).strip("/")
    parts = base.split("/")
    for depth in (len(parts), len(parts) - 1):
        if found := resolve("/".join([*parts[:depth], "camera_info"]), infos):
            return found
    others = [name for name in infos if "depth" not in name.lower() or "depth" in base.lower()]
    same_frame = [name for name in others if frame_of(infos[name]) == frame_of(message) != ""]
    # Both cameras of a stereo pair give the left one's frame.
    sided = [name for name in same_frame if words(name) & {"left", "right"} == words(topic) & {"left", "right"}]
    choices = sided or (others if only_camera else [])
    return choices[0] if len(choices) == 1 else None


def registered_depths(topic: str, message: Any, depths: Mapping[str, Any]) -> Sequence[str]:
    """The depth topics that look through the same lens as a camera, one transport of each."""
    frame = frame_of(message)
    found = [name for name in depths if frame_of(depths[name]) == frame]
    if not frame:  # Then only the names can tell.
        found = [name for name in found if len(depths) == 1 or words(name) & {"aligned", "registered"}]
    alike = [name for name in found if is_rectified(name) == is_rectified(topic)]
    streams: dict[str, str] = {}
    for name in sorted(alike or found, key=lambda name: (name.endswith("/compressed"), name)):
        streams.setdefault(_camera_name(name, depths[name])[0], name)
    return list(streams.values())
