"""A bag's image and `CameraInfo` topics, known by their first messages."""

from __future__ import annotations

from collections.abc import Callable
from itertools import islice
from pathlib import Path
from typing import Any

from loopclosure.errors import SourceError
from loopclosure.sources import topics
from loopclosure.sources.attachments import NONE
from loopclosure.sources.bags.bag import Bag
from loopclosure.sources.messages import decode_pixels, encoding_of

_SAMPLES = 3
_LISTED_TOPICS = 100


class Catalogue:
    def __init__(self, bag: Bag) -> None:
        self._bag = bag
        self._images = bag.of_kind("Image", "CompressedImage")
        self._first: dict[str, Any] = {}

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
        errors = []
        for message in islice(self._bag.messages(topic), _SAMPLES):
            try:
                check(message)
                return None
            except SourceError as error:
                errors.append(error)
        return errors[0] if errors else SourceError("none of its messages is whole")

    def _pictures(self, depth: bool) -> dict[str, Any]:
        found = {topic: self.sample(topic) for topic in self._images if not topics.is_estimator_view(topic)}
        return {topic: one for topic, one in found.items() if one and topics.is_depth(topic, one) == depth}

    def camera(self, name: str | None) -> str:
        if name:
            if topic := topics.resolve(name, self._images):
                return topic
            raise SourceError(f"{self._bag.path} has no images on {name}; {self._listing(self._images)}")
        cameras = self._pictures(depth=False)
        if not cameras:
            damage = f" ({self._bag.damage})" if self._bag.damage else ""
            hint = "; if what seems depth is a camera, name it with --topic" if self._pictures(depth=True) else ""
            raise SourceError(f"{self._bag.path} has no camera images{damage}; {self._listing([])}{hint}")
        if len(cameras) > 1:
            faults = {topic: self.fault(topic, decode_pixels) for topic in cameras}
            cameras = {topic: one for topic, one in cameras.items() if not faults[topic]}
            if not cameras:
                causes = "; ".join(f"{topic}: {fault}" for topic, fault in faults.items())
                raise SourceError(f"{self._bag.path} has no readable image ({causes}); {self._listing([])}")
        try:
            return topics.choose_camera(cameras, {topic: self._bag.topics[topic].count for topic in cameras})
        except SourceError as error:
            raise SourceError(f"{self._bag.path}: {error}") from None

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
            if topic == camera:
                raise SourceError(f"--{role} {name} is the camera's own topic")
            if topic is None and not Path(name).is_dir():
                raise SourceError(f"--{role} {name} is neither a folder nor in the bag; {self._listing(self._images)}")
            return topic
        if role == "right":
            return topics.right_of(camera, self._images)
        depths = {topic: one for topic, one in self._pictures(depth=True).items() if topic != camera}
        registered = topics.registered_depths(camera, self.sample(camera), depths)
        if len(registered) == 1:
            return registered[0]
        if depths:
            why = "several fit the camera" if registered else "none is in the camera's frame"
            warn(f"no depth is used, since {why}; choose with --depth: {', '.join(registered or depths)}")
        return None

    def info(self, topic: str) -> tuple[str, Any] | None:
        """An image topic's `CameraInfo` topic and message."""
        infos = {name: message for name in self._bag.of_kind("CameraInfo") if (message := self.sample(name))}
        is_alone = len({topics.namespace(name) for name in self._pictures(depth=False)}) == 1
        name = topics.find_info(topic, self.sample(topic), infos, is_alone)
        return (name, infos[name]) if name else None
