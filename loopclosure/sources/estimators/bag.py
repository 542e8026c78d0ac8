"""A bag in which an estimator's topics say which frames count, and where they were."""

from collections.abc import Callable, Iterator
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from loopclosure.config.recording import SourceConfig
from loopclosure.errors import SourceError
from loopclosure.sources.attachments import NONE
from loopclosure.sources.bags.source import BagSource
from loopclosure.sources.estimators.estimates import SAMPLED_CLOUDS, Estimates
from loopclosure.sources.estimators.topics import find_estimator, wanted_topic
from loopclosure.sources.frame import Packet
from loopclosure.sources.named import NamedFrames, NamedStamp
from loopclosure.sources.track import LATEST_ARRIVAL_NS

_HISTORY = 8  # Frames. Both streams are read in step, so a name is never far from its frame.


class EstimatorBagSource(BagSource):
    """Frames and estimates are joined by stamp, so it does not matter how late the estimator was."""

    def __init__(self, path: Path, options: SourceConfig, colour: bool) -> None:
        if options.odometry not in (None, NONE):
            raise SourceError("--frontend gives the poses, so --odometry can only be none")
        # Landmarks already give what a right image would.
        super().__init__(path, options.model_copy(update={"odometry": NONE, "right": options.right or NONE}), colour)
        self._given = options

    def open(self) -> None:
        odometries = self.bag.of_kind("Odometry")
        if not (topics := find_estimator(self._given, odometries, self._catalogue.camera(self.options.topic))):
            listing = f"its Odometry topics are {', '.join(odometries)}" if odometries else "it has no Odometry topic"
            raise SourceError(f"{self.path} has no {wanted_topic(self._given)}; {listing}")
        self._survey = survey = Estimates(topics, self._given)
        self._recorded = [topic for topic, kind in survey.kinds.items() if topic in self.bag.of_kind(kind)]
        for topic in set(self._recorded) - {topics.pose}:
            for message in islice(self.bag.messages(topic), SAMPLED_CLOUDS if topic == topics.landmarks else 1):
                survey.push(topic, message)
        super().open()
        survey.stated_rig(self.size)
        survey.fall_back_on(self.camera.body_T_camera if self.camera else None)
        if self.camera and survey.mount is None:
            raise SourceError(f"{self.path} has no {topics.mount}; give a --camera FILE that has the camera's mount")
        survey.fall_back_on(np.eye(4))
        survey.equip(self, has_clouds=topics.landmarks in self._recorded)

    def _calibrate_from_info(self, *arguments: Any) -> None:
        topics = self._survey.topics
        if self.options.right == NONE and (rig := self._survey.stated_rig(self.size)):
            self._calibrate(rig, str(topics.intrinsics))
            return
        super()._calibrate_from_info(*arguments)
        if not self.camera and (rig := self._survey.fitted_rig(self.size)):
            self._calibrate(rig, topics.landmarks)

    def packets(self, is_stopped: Callable[[], bool] = bool) -> Iterator[Packet]:
        tolerance_ns = round(self.options.tolerance * 1e9)
        named, names = NamedFrames(tolerance_ns, _HISTORY), self._names()
        name, newest_ns, last_named_ns = next(names, None), None, 0
        for packet in super().packets(is_stopped):
            if (stamp_ns := packet.stamp_ns) is None:
                yield packet  # It is damaged, and will be counted.
                continue
            while self.options.start and newest_ns is None and name and name.stamp_ns < stamp_ns - tolerance_ns:
                name = next(names, None)
            if newest_ns is not None and stamp_ns < newest_ns - LATEST_ARRIVAL_NS:
                yield from named.flush()
                last_named_ns = 0
            newest_ns = stamp_ns
            yield from named.push(packet)
            # A name from after a clock reset waits for the frames to be reset too.
            while name and last_named_ns - LATEST_ARRIVAL_NS <= name.stamp_ns <= stamp_ns + tolerance_ns:
                yield from named.push(name)
                last_named_ns, name = name.stamp_ns, next(names, None)
        yield from named.flush()
        if newest_ns is not None and not is_stopped():
            is_whole = self.options.end is None
            self._account(named.matched, named.named + (bool(name) + sum(1 for _ in names) if is_whole else 0))

    def _account(self, matched: int, named: int) -> None:
        pose, camera = self._survey.topics.pose, self._topic
        if not matched:
            raise SourceError(f"no stamp of {pose} is that of an image on {camera}; is that the estimator's camera?")
        if matched < named:
            self.warn(f"{named - matched} of {named} poses on {pose} have no image on {camera} with their stamp")

    def _names(self) -> Iterator[NamedStamp]:
        estimates = self._survey.rewound()
        for delivery in self.bag.merged(set(self._recorded) - {estimates.topics.intrinsics}):
            if not isinstance(delivery.message, SourceError):
                estimates.push(delivery.topic, delivery.message)
                yield from (name for name in estimates.ready() if name.stamp_ns)
        yield from (name for name in estimates.ready(flush=True) if name.stamp_ns)
