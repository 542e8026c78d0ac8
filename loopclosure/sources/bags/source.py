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
from loopclosure.sources.bags.bag import BagReader, Delivery
from loopclosure.sources.bags.catalogue import Catalogue
from loopclosure.sources.bags.locate import bag_files, recording_name
from loopclosure.sources.bags.odometry import OdometryFinder, OdometryPlan
from loopclosure.sources.bags.transforms import RobotTransforms, robot_of
from loopclosure.sources.camera_info import Sensor, rig_from_topics
from loopclosure.sources.estimators.topics import estimator_among
from loopclosure.sources.frame import Loader, Packet
from loopclosure.sources.message_types import POSE_KINDS
from loopclosure.sources.messages import decode_depth, decode_pixels, frame_of, is_compressed, stamp_of
from loopclosure.sources.pairing import Companion, Nearest, Paired, Pairer, Shifted
from loopclosure.sources.pixels import USUAL_SCALE
from loopclosure.sources.realsense import depth_units_topic
from loopclosure.sources.source import Source
from loopclosure.sources.tf import TransformTree


class BagSource(Source):
    def __init__(self, path: Path, options: SourceConfig, colour: bool) -> None:
        super().__init__(path, options, colour)
        self.bag = BagReader(path)
        self._catalogue = Catalogue(self.bag)
        self._topic = self._frame = ""
        self._companions: dict[str, str] = {}
        self._odometry: OdometryPlan | None = None
        self._scale = USUAL_SCALE
        self._is_stamped = self._pairs_by_stamp = True

    def close(self) -> None:
        self.bag.close()

    def open(self) -> None:
        self._note_damage()
        self._topic = self._catalogue.camera(self.options.topic)
        self.count = self.bag.topic_of(self._topic).count
        self._measure(self._packets())
        self._frame = frame_of(self._catalogue.sample(self._topic))
        self._describe()
        if self.options.rectified is None:
            self.options = self.options.model_copy(update={"rectified": topics.is_rectified(self._topic) or None})
        right = self._catalogue.companion("right", self.options.right, self._topic, self.warn)
        depth = self._catalogue.companion("depth", self.options.depth, self._topic, self.warn)
        self._transforms = RobotTransforms(self.bag, [self.options.odometry or "", self._topic], self.options)
        self._calibrate_from_file(self._topic, right)
        if self.options.camera is None:
            self._calibrate_from_info(right)
        if self.options.times:
            self._attached.attach_times(Path(self.options.times), self.count)
        self._choose_depth(depth, has_pair=bool((right or self._is_split) and self.camera and len(self.camera) > 1))
        # Depth gives the same as a right image, and cheaper.
        if self.options.right or "depth" not in self.streams:
            self._choose_right(right)
        self._choose_odometry()
        self._choose_clock()
        self._finish_opening()

    def duration(self) -> float | None:
        return super().duration() or self.bag.duration(self._topic)

    def _note_damage(self) -> None:
        if self.bag.damage:
            self.mark_partial(self.bag.damage)

    def _describe(self) -> None:
        files, sample = self.bag.files, self._catalogue.sample(self._topic)
        serialisation = self.bag.topic_of(self._topic).serialisation
        generation = {"ros1": "ROS 1", "cdr": "ROS 2"}.get(serialisation, f"MCAP ({serialisation})")
        encoding = sample.format.strip() or "compressed" if is_compressed(sample) else sample.encoding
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

    def _calibrate_from_info(self, right: str | None) -> None:
        left, second = self._sensor(self._topic), self._sensor(right) if right else None
        width = self.size[0] if self._is_split else self.size[0] // 2
        may_split = (
            self.options.side_by_side is not False and not second and (left.info is None or left.info.width == width)
        )
        if (
            may_split
            and (pair := self._catalogue.infos_of_halves(self._topic, width))
            and pair[0][1].height == self.size[1]
        ):
            left, second = (Sensor(self._topic, frame_of(info), name, info) for name, info in pair)
            self._frame = left.frame or self._frame
        if left.info is not None:
            rig = rig_from_topics(left, second, lambda: self._transforms.tree, bool(self.options.rectified), self.warn)
            self._calibrate_from_topics(rig, left.info_topic)

    def _sensor(self, topic: str, is_depth: bool = False) -> Sensor:
        if (sample := self._catalogue.sample(topic)) is None:
            return Sensor(topic, "")
        return Sensor(topic, frame_of(sample), *self._catalogue.info(topic, is_depth) or ())

    def _choose_depth(self, topic: str | None, has_pair: bool) -> None:
        if not self._wants("depth", topic):
            return
        if topic is None:
            self._attached.attach_depth(Path(str(self.options.depth)), self.count, self._depth_scale())
            return
        self._scale = self._depth_scale(self._stated_depth_scale(topic))
        try:
            own, other = self._sensor(self._topic)._replace(frame=self._frame), self._sensor(topic, is_depth=True)
            self._register = self._find_registration(own, other, lambda: self._transforms.tree)
        except SourceError as error:
            advice = "" if self.options.depth else f"; if it is registered already, choose it with --depth: {topic}"
            self._do_without("depth", topic, SourceError(f"{error}{advice}"))
            return
        if self._register and has_pair and not self.options.depth:
            self._register = None  # The camera's own stereo partner serves better than another lens.
        elif self._can_use("depth", topic, lambda message: self._in_camera(decode_depth(message), self.size)):
            self.use("depth", topic + (", registered to the camera" if self._register else ""))

    def _stated_depth_scale(self, topic: str) -> float:
        units = depth_units_topic(topic)
        stated = self._catalogue.sample(units) if units and units in self.bag.of_kind("Float32") else None
        return float(f"{1 / stated.data:.6g}") if stated and 1e-6 <= stated.data <= 1 else USUAL_SCALE.integers

    def _choose_right(self, topic: str | None) -> None:
        if not self._wants("right", topic):
            return
        if topic is None:
            self._attached.attach_right(Path(str(self.options.right)), self.count, self._is_upright)
        elif self._can_use("right", topic, lambda message: self._check_size(1, decode_pixels(message))):
            self.use("right", topic)

    def _can_use(self, name: str, topic: str, check: Callable[[Any], object]) -> bool:
        if error := self._catalogue.fault(topic, check):
            self._do_without(name, topic, error)
            return False
        self._companions[name] = topic
        return True

    def _do_without(self, name: str, topic: str, error: SourceError) -> None:
        if getattr(self.options, name):
            raise SourceError(f"{topic}: {error}")
        self.warn(f"{topic} is not used: {error}")

    def _choose_odometry(self) -> None:
        name = self.options.odometry
        if name == NONE:
            return
        if not name and (estimator := estimator_among(self.bag.of_kind("Odometry"))):
            self.warn(f"the bag has an estimator's poses and landmarks; --frontend {estimator} would use them")
        has_mount = bool(self.camera and self.camera.body_T_camera is not None)
        finder = OdometryFinder(self.bag, self._transforms, self._frame, self.options, has_mount)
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
            for name, companion in (("odometry", odometry), ("covariance", odometry.covariance)):
                companions[name] = Shifted(companion, self.time_offset_ns)
            for topic in self._odometry.tf_topics:
                takers[topic] = partial(_push_transforms, odometry.tree, robot_of(topic))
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
            paired.companions.get("covariance"),
        )


def _push_stamped(stream: Nearest, message: Any, time_ns: int | None) -> None:
    stream.push(stamp_of(message) if time_ns is None else time_ns, message)


def _push_transforms(tree: TransformTree, robot: str, message: Any, time_ns: int | None) -> None:
    tree.push(message, stamp_ns=time_ns, robot=robot)


def _failing(error: SourceError) -> Loader:
    def load() -> np.ndarray:
        raise error

    return load
