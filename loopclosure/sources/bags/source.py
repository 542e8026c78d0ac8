"""Frames from a bag."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np

from loopclosure.config.recording import SourceConfig
from loopclosure.errors import SourceError
from loopclosure.sources import topics
from loopclosure.sources.attachments import NONE
from loopclosure.sources.bags.bag import Bag, Delivery
from loopclosure.sources.bags.catalogue import Catalogue
from loopclosure.sources.bags.locate import bag_files, recording_name
from loopclosure.sources.bags.odometry import POSE_KINDS, OdometryFinder, OdometryPlan
from loopclosure.sources.camera_info import InfoTopic, rig_from_topics
from loopclosure.sources.frame import Loader, Packet
from loopclosure.sources.messages import decode_depth, decode_pixels, frame_of, stamp_of
from loopclosure.sources.pairing import Companion, Nearest, Paired, Pairer
from loopclosure.sources.pixels import USUAL_SCALE, fitted_depth
from loopclosure.sources.source import Source


class BagSource(Source):
    def __init__(self, path: Path, options: SourceConfig, colour: bool) -> None:
        super().__init__(path, options, colour)
        self.bag = Bag(path)
        self._catalogue = Catalogue(self.bag)
        self._topic = ""
        self._companions: dict[str, str] = {}
        self._odometry: OdometryPlan | None = None
        self._scale = USUAL_SCALE
        self._is_stamped = self._pairs_by_stamp = True

    def close(self) -> None:
        self.bag.close()

    def open(self) -> None:
        self._note_damage()
        self._topic = self._catalogue.camera(self.options.topic)
        self.count = self.bag.topics[self._topic].count
        self._measure(self._packets())
        self._describe()
        if self.options.rectified is None:
            self.options = self.options.model_copy(update={"rectified": topics.is_rectified(self._topic) or None})
        right = self._catalogue.companion("right", self.options.right, self._topic, self.warn)
        depth = self._catalogue.companion("depth", self.options.depth, self._topic, self.warn)
        finder = partial(OdometryFinder, self.bag, frame_of(self._catalogue.sample(self._topic)), self.options)
        self._calibrate_from_file(self._topic, right)
        if self.options.camera is None:
            self._calibrate_from_info(right, finder(False))
        if self.options.times:
            self._attached.attach_times(Path(self.options.times), self.count)
        self._choose_depth(depth)
        # Depth gives the same as a right image, and cheaper.
        if self.options.right or "depth" not in self.streams:
            self._choose_right(right)
        self._choose_odometry(finder(bool(self.camera and self.camera.body_T_camera is not None)))
        self._choose_clock()
        self._finish_opening()

    def duration(self) -> float | None:
        return super().duration() or self.bag.duration(self._topic)

    def _note_damage(self) -> None:
        if self.bag.damage:
            self.mark_partial(self.bag.damage)

    def _describe(self) -> None:
        files, sample = self.bag.files, self._catalogue.sample(self._topic)
        generation = "ROS 1" if self.bag.topics[self._topic].serialisation == "ros1" else "ROS 2"
        encoding = sample.format.strip() or "compressed" if hasattr(sample, "format") else sample.encoding
        self.description.update(
            kind=f"{generation} bag" + (f" in {len(files)} parts" if len(files) > 1 else ""),
            topic=self._topic,
            images=f"{self.count} of {self.size[0]}x{self.size[1]}, {encoding}",
        )
        self.use("times", "header stamps")
        if self.bag.path.is_file() and (name := recording_name(self.path)) != self.path.name:
            others = [
                file for file in bag_files(self.path.parent) if recording_name(file) == name and file != self.path
            ]
            if others:
                self.warn(f"{others[0].name} may be another part of this bag; to read all parts, name their folder")

    def _calibrate_from_info(self, right: str | None, finder: OdometryFinder) -> None:
        if left := self._info(self._topic):
            second = self._info(right) if right else None
            rig = rig_from_topics(left, second, lambda: finder.tree, bool(self.options.rectified))
            self._calibrate_from_topics(rig, left.topic)

    def _info(self, topic: str) -> InfoTopic | None:
        found = self._catalogue.info(topic)
        return InfoTopic(*found, frame_of(self._catalogue.sample(topic))) if found else None

    def _choose_depth(self, topic: str | None) -> None:
        if not self._wants("depth", topic):
            return
        self._scale = self._depth_scale()
        if topic is None:
            self._attached.attach_depth(Path(str(self.options.depth)), self.count, self._scale)
        elif self._can_use("depth", topic, lambda message: fitted_depth(decode_depth(message), self.size)):
            self.use("depth", topic)

    def _choose_right(self, topic: str | None) -> None:
        if not self._wants("right", topic):
            return
        if topic is None:
            self._attached.attach_right(Path(str(self.options.right)), self.count, self._is_upright)
        elif self._can_use("right", topic, lambda message: self._check_size(1, decode_pixels(message))):
            self.use("right", topic)

    def _can_use(self, name: str, topic: str, check: Callable[[Any], object]) -> bool:
        if error := self._catalogue.fault(topic, check):
            if getattr(self.options, name):
                raise SourceError(f"{topic}: {error}")
            self.warn(f"{topic} is not used: {error}")
            return False
        self._companions[name] = topic
        return True

    def _choose_odometry(self, finder: OdometryFinder) -> None:
        name = self.options.odometry
        if name == NONE:
            return
        self._odometry = finder.named(name) if name else finder.discover(self.warn)
        if self._odometry:
            self.use("odometry", self._odometry.description)
            if self._odometry.is_carried:
                self._drop_mount()
        elif name and Path(name).is_file():
            self._attached.attach_odometry(Path(name), self.count)
        elif name:
            choices = ", ".join([*self.bag.of_kind(*POSE_KINDS), "tf"])
            raise SourceError(f"--odometry {name} is neither a file nor one of: {choices}")

    def _choose_clock(self) -> None:
        used = [self._topic, *self._companions.values(), self._odometry and self._odometry.topic]
        unstamped = [topic for topic in used if topic and not any(map(stamp_of, self._catalogue.samples(topic)))]
        self._is_stamped, self._pairs_by_stamp = self._topic not in unstamped, not unstamped
        if unstamped:
            self.warn(f"the header stamps of {', '.join(unstamped)} are zero, so record time is used")
        if not self._is_stamped and not self.options.times:
            self.uses_record_time = True
            self.use("times", "record time")

    def _packets(self) -> Iterator[Packet]:
        nearest = {name: Nearest(round(self.options.tolerance * 1e9)) for name in self._companions}
        companions: dict[str, Companion] = dict(nearest)
        takers: dict[str, Callable[[Any, int | None], None]] = {
            self._companions[name]: partial(_push_stamped, stream) for name, stream in nearest.items()
        }
        if self._odometry:
            odometry = self._odometry.start()
            companions.update(odometry=odometry, drift=odometry.drift)
            for topic in self._odometry.tf_topics:
                takers[topic] = lambda message, time_ns: odometry.tree.push(message, stamp_ns=time_ns)
            if self._odometry.topic:
                takers[self._odometry.topic] = odometry.push
        pairer, positions, stamp_ns = Pairer(companions), count(), 0
        for delivery in self.bag.merged({self._topic, *takers}):
            is_lost = isinstance(delivery.message, SourceError)
            if delivery.topic == self._topic:
                if not is_lost:
                    stamp_ns = stamp_of(delivery.message) if self._pairs_by_stamp else delivery.time_ns
                pairer.push(stamp_ns, delivery)
            elif not is_lost:
                takers[delivery.topic](delivery.message, None if self._pairs_by_stamp else delivery.time_ns)
            yield from (self._packet(next(positions), paired) for paired in pairer.ready())
        yield from (self._packet(next(positions), paired) for paired in pairer.ready(flush=True))
        self._note_damage()

    def _packet(self, position: int, paired: Paired) -> Packet:
        delivery: Delivery = paired.image
        if isinstance(delivery.message, SourceError):
            self._note_damage()
            return Packet(position, None, self._topic, _failing(delivery.message))
        depth, right = paired.companions.get("depth"), paired.companions.get("right")
        return Packet(
            position,
            stamp_of(delivery.message) if self._is_stamped else delivery.time_ns,
            self._topic,
            partial(decode_pixels, delivery.message, self.colour),
            depth and partial(decode_depth, depth, self._scale),
            right and partial(decode_pixels, right),
            paired.companions.get("odometry"),
            paired.companions.get("drift"),
        )


def _push_stamped(stream: Nearest, message: Any, time_ns: int | None) -> None:
    stream.push(stamp_of(message) if time_ns is None else time_ns, message)


def _failing(error: SourceError) -> Loader:
    def load() -> np.ndarray:
        raise error

    return load
