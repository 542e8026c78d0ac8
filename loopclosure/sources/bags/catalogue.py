"""A bag's image and `CameraInfo` topics, known by their first messages."""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Any

from loopclosure.errors import MissingExtraError, SourceError
from loopclosure.sources import topics
from loopclosure.sources.attachments import NONE
from loopclosure.sources.bags.bag import BagReader
from loopclosure.sources.bags.storage import Topic
from loopclosure.sources.message_types import IMAGE, INFO, REPUBLISH, looks_like_pictures, may_hold_pictures
from loopclosure.sources.messages import decode_pixels, encoding_of, frame_of
from loopclosure.sources.video_packets import VideoFrame

_SAMPLES = 3
_VIDEO_SAMPLES = 1000  # A recording may start long before a key frame.
_LISTED_TOPICS = 100


class Catalogue:
    def __init__(self, bag: BagReader) -> None:
        self._bag = bag
        self._images = bag.of_kind(IMAGE)
        self._first: dict[str, Any] = {}
        self._lacking_extra: MissingExtraError | None = None

    def samples(self, topic: str) -> list[Any]:
        return list(islice(self._bag.messages(topic), _SAMPLES))

    def sample(self, topic: str) -> Any:
        """The first message that names its encoding, as drivers may start with empty ones. None if none is whole."""
        if topic not in self._first:
            samples = self.samples(topic)
            named = (one for one in samples if topic in self._images and encoding_of(one))
            self._first[topic] = next(named, samples[0] if samples else None)
        return self._first[topic]

    def fault(self, topic: str, check: Callable[[Any], object]) -> SourceError | None:
        """What `check` raises, if it does for all of the first messages."""
        error = SourceError("none of its messages is whole")
        tries = _VIDEO_SAMPLES if isinstance(self.sample(topic), VideoFrame) else _SAMPLES
        for number, message in enumerate(islice(self._bag.messages(topic), tries)):
            try:
                check(message)
                return None
            except SourceError as cause:
                error = error if number else cause
        return error

    @cached_property
    def _pictures(self) -> tuple[dict[str, Any], dict[str, Any]]:
        """The cameras and the depth, each with a message."""
        found = {
            topic: self._sample_if_installed(topic) for topic in self._images if not topics.is_estimator_view(topic)
        }
        return topics.split_depths({topic: one for topic, one in found.items() if one})

    def _sample_if_installed(self, topic: str) -> Any:
        """A topic that needs an extra must not stop a run on another one."""
        try:
            return self.sample(topic)
        except MissingExtraError as error:
            self._lacking_extra = error
            return None

    def camera(self, name: str | None) -> str:
        if name:
            if topic := topics.resolve(name, self._images):
                return topic
            self._refuse_unread(name)
            raise SourceError(f"{self._bag.path} has no images on {name}; {self._listing(self._images)}")
        if not (cameras := self._pictures[0]):
            raise self._lacking_extra or SourceError(f"{self._bag.path} {self._why_no_camera()}")
        if len(cameras) > 1:
            faults = {topic: self._decoding_fault(topic) for topic in cameras}
            cameras = {topic: one for topic, one in cameras.items() if not faults[topic]}
            if not cameras:
                causes = "; ".join(f"{topic}: {fault}" for topic, fault in faults.items())
                raise SourceError(f"{self._bag.path} has no readable image ({causes}); {self._listing([])}")
        try:
            return topics.choose_camera(cameras, {topic: self._bag.topic_of(topic).count for topic in cameras})
        except SourceError as error:
            raise SourceError(f"{self._bag.path}: {error}") from None

    def _decoding_fault(self, topic: str) -> SourceError | None:
        try:
            return self.fault(topic, decode_pixels)
        except MissingExtraError:  # It is told if that topic is chosen.
            return None

    def _refuse_unread(self, name: str) -> None:
        unread = {topic.name: topic for topic in self._bag.unread()}
        if found := topics.resolve(name, unread):
            raise SourceError(f"{self._bag.path}: cannot read {_with_type(unread[found])} as images; {REPUBLISH}")

    def _why_no_camera(self) -> str:
        damage = f" ({self._bag.damage})" if self._bag.damage else ""
        unread = [one for one in self._bag.unread() if may_hold_pictures(one.type)]
        if likely := [one for one in unread if looks_like_pictures(one.type)] or unread:
            names = ", ".join(map(_with_type, likely[:_LISTED_TOPICS]))
            return (
                f"has no camera of a type that can be read{damage}. Not understood: {names}. For a camera, {REPUBLISH}"
            )
        if broken := [topic for topic in self._images if self.sample(topic) is None]:
            cause = next(self._bag.deliveries(broken[0])).message
            return f"has no readable image{damage}: {_with_type(self._bag.topic_of(broken[0]))}: {cause}"
        hint = "; if what seems depth is a camera, name it with --topic" if self._pictures[1] else ""
        return f"has no camera images{damage}; {self._listing([])}{hint}"

    def _listing(self, names: list[str]) -> str:
        if names:
            return f"its image topics are {', '.join(names)}"
        listed = [f"{one.name} ({one.kind}, {one.count})" for _, one in sorted(self._bag.topics.items())]
        more = f" and {len(listed) - _LISTED_TOPICS} more" if len(listed) > _LISTED_TOPICS else ""
        return f"its topics are {', '.join(listed[:_LISTED_TOPICS])}{more}" if listed else "it has no topics"

    def companion(self, role: str, name: str | None, camera: str, warn: Callable[[str], None]) -> str | None:
        """The "depth" or "right" topic that was named, or else found. None also if a folder was named."""
        if name == NONE:
            return None
        if name:
            topic = topics.resolve(name, self._images)
            topic = topics.resolve(f"{topic}/{role}", self._images) or topic  # One message may hold both.
            if topic == camera:
                raise SourceError(f"--{role} {name} is the camera's own topic")
            if topic is None and not Path(name).is_dir():
                self._refuse_unread(name)
                raise SourceError(f"--{role} {name} is neither a folder nor in the bag; {self._listing(self._images)}")
            return topic
        cameras, depths = self._pictures[0] | {camera: self.sample(camera)}, self._pictures[1]
        if role == "right":
            return next(filter(None, (topics.right_of(one, self._images) for one in self._twins(camera))), None)
        depths = {topic: one for topic, one in depths.items() if topic != camera}
        fitting = topics.depths_for(camera, cameras, depths)
        if len(fitting) == 1:
            return fitting[0]
        if depths:
            why = "several fit the camera" if fitting else "none seems to be the camera's"
            warn(f"no depth is used, since {why}; choose with --depth: {', '.join(fitting or depths)}")
        return None

    def _twins(self, camera: str) -> list[str]:
        """The topic, and those that repeat it: a ZED's "rgb" is its left camera."""
        frame, cameras = frame_of(self.sample(camera)), self._pictures[0]
        twin = camera.replace("rgb", "left")
        return [camera, twin] if frame and twin in cameras and frame_of(cameras[twin]) == frame else [camera]

    def infos_of_halves(self, topic: str, width: int) -> list[tuple[str, Any]]:
        """A left and a right `CameraInfo` of that width, near a topic by name; else an empty list."""
        infos = {name: one for name in self._bag.of_kind(INFO) if (one := self._sample_if_installed(name))}
        fitting = [name for name, one in infos.items() if one.width == width]
        lefts = topics.nearest(topic, [name for name in fitting if topics.right_of(name, fitting)])
        lefts = [name for name in lefts if "raw" not in topics.words(name) or not topics.is_rectified(topic)]
        return [(name, infos[name]) for name in (lefts[0], str(topics.right_of(lefts[0], fitting)))] if lefts else []

    def info(self, topic: str, is_depth: bool = False) -> tuple[str, Any] | None:
        """An image topic's `CameraInfo` topic and message."""
        infos = {name: one for name in self._bag.of_kind(INFO) if (one := self._sample_if_installed(name))}
        is_alone = not is_depth and len({topics.namespace(name) for name in self._pictures[0]}) == 1
        name = topics.find_info(topic, self.sample(topic), infos, is_alone)
        return (name, infos[name]) if name else None


def _with_type(topic: Topic) -> str:
    is_usual = topic.serialisation in ("ros1", "cdr")
    return f"{topic.name} ({topic.type or 'no type'}{'' if is_usual else f' as {topic.serialisation}'})"
