"""From messages, as they arrive on any thread, to a bounded queue of whole moments. Nothing is decoded here."""

import logging
import time
from collections import deque
from collections.abc import Callable
from functools import partial
from threading import Condition
from types import SimpleNamespace
from typing import Any

import numpy as np

from loopclosure.config import Config
from loopclosure.ros.odometry import LiveOdometry
from loopclosure.sources.estimators.estimates import Estimates
from loopclosure.sources.frame import Packet
from loopclosure.sources.messages import decode_depth, decode_pixels, frame_of, stamp_of
from loopclosure.sources.named import NamedFrames, NamedStamp
from loopclosure.sources.pairing import Companion, Nearest, Pairer, Shifted
from loopclosure.sources.pixels import DepthScale
from loopclosure.sources.tf import TransformTree, pose_of_message

logger = logging.getLogger(__name__)

_LEAST_PATIENCE = 10  # Frames for which one waits for its companions.
_IDLE_SECONDS = 1.0

OnMotion = Callable[[Any, np.ndarray], object]
"""Takes an odometry message or a transform, and its pose as a matrix."""


class Intake:
    """When the queue is full, its oldest frame is dropped and counted. `on_motion` gets each odometry pose at once."""

    def __init__(
        self, config: Config, topic: str, depth_scale: DepthScale, now_ns: Callable[[], int], on_motion: OnMotion
    ) -> None:
        self._on_motion = on_motion
        self._config, self._topic, self._depth_scale, self._now_ns = config, topic, depth_scale, now_ns
        self._tolerance_ns = round(config.source.tolerance * 1e9)
        self._changed = Condition()
        self._companions: dict[str, Companion] = {}
        self._patience = max(config.ros.queue, _LEAST_PATIENCE)
        self._pairer = Pairer(self._companions, self._patience)
        self._ready: deque[Packet] = deque(maxlen=config.ros.queue)
        self._last_arrival = time.monotonic()
        self._is_unstamped = False
        self._paired = 0
        is_named = config.ros.keyframes or config.source.frontend
        self.named = NamedFrames(self._tolerance_ns, config.ros.history) if is_named else None
        self.estimates: Estimates | None = None
        self._has_motion = False
        self.odometry: LiveOdometry | None = None
        self.tree = TransformTree(config.source)
        self.image_frames: dict[str, str] = {}
        self.received = self.dropped = self.newest_ns = 0
        self.unpaired: dict[str, int] = {}

    def companion(self, name: str) -> Callable[[Any], None]:
        """Pair each image with a depth or right image too. Returns the callback for those."""
        self._companions[name] = stream = Nearest(self._tolerance_ns, 3 * self._patience)
        return partial(self._receive, name, stream.push)

    def follow(self, odometry: LiveOdometry, time_offset_ns: int) -> None:
        self.odometry = odometry
        for name, companion in (("odometry", odometry), ("covariance", odometry.covariance)):
            self._companions[name] = Shifted(companion, time_offset_ns)

    def on_image(self, message: Any) -> None:
        self.received += 1
        self._last_arrival = time.monotonic()
        if self.odometry:
            self.odometry.image_frame = frame_of(message)
        self._receive("image", self._pairer.push, message)

    def on_odometry(self, message: Any) -> None:
        with self._changed:
            stamp_ns, self._has_motion = self._stamp(message), True
            if self.odometry:
                self.odometry.push(message, stamp_ns)
                self._advance()
        if (pose := pose_of_message(message)) is not None:
            self._on_motion(message, pose)

    def on_tf(self, message: Any, static: bool = False) -> None:
        with self._changed:
            self.tree.push(message, static)
            self._advance()
            motion = self.odometry.motion_in(message) if self.odometry else None
        if motion:
            self._on_motion(*motion)

    def on_keyframe(self, message: Any) -> None:
        with self._changed:
            self._name(
                [NamedStamp(stamp_of(message if hasattr(message, "header") else SimpleNamespace(header=message)))]
            )

    def on_estimate(self, topic: str, message: Any) -> None:
        with self._changed:
            assert self.estimates
            self.estimates.push(topic, message)
            self._advance()
        # Where only the keyframes' topics are published, their poses stand in for the odometry.
        is_motion = topic == self.estimates.topics.pose and not self._has_motion
        if is_motion and (pose := pose_of_message(message)) is not None:
            self._on_motion(message, pose)

    def frames_now(self) -> TransformTree:
        """A copy of tf that another thread may read."""
        with self._changed:
            return self.tree.rewound()

    def take(self, seconds: float, flush: bool = False) -> Packet | None:
        """The next frame, if one is whole within that time. `flush` stops waiting for companions."""
        with self._changed:
            self._advance(flush or time.monotonic() - self._last_arrival > _IDLE_SECONDS)
            return self._ready.popleft() if self._changed.wait_for(lambda: self._ready, seconds) else None

    def _receive(self, name: str, push: Callable[[int, Any], None], message: Any) -> None:
        with self._changed:
            self.image_frames[name] = frame_of(message)
            push(self._stamp(message), message)
            self._advance()

    def _stamp(self, message: Any) -> int:
        stamp_ns = stamp_of(message)
        if not stamp_ns and not self._is_unstamped:
            self._is_unstamped = True
            logger.warning("some header stamps are zero, so their time of arrival is used")
        self.newest_ns = stamp_ns or self._now_ns()
        return self.newest_ns

    def _advance(self, flush: bool = False) -> None:
        for stamp_ns, image, companions in self._pairer.ready(flush):
            for name in companions.keys() - {"covariance"}:
                self.unpaired[name] = self.unpaired.get(name, 0) + (companions[name] is None)
            depth, right = companions.get("depth"), companions.get("right")
            packet = Packet(
                self._paired,
                stamp_ns,
                self._topic,
                partial(decode_pixels, image, self._config.learned.enabled),
                depth and partial(decode_depth, depth, self._depth_scale),
                right and partial(decode_pixels, right),
                companions.get("odometry"),
                companions.get("covariance"),
            )
            self._paired += 1
            self._enqueue(self.named.push(packet) if self.named else [packet])
        if self.estimates:
            self._name(self.estimates.ready(flush))

    def _name(self, names: list[NamedStamp]) -> None:
        assert self.named
        for name in names:
            self._enqueue(self.named.push(name))

    def _enqueue(self, packets: list[Packet]) -> None:
        for packet in packets:
            self.dropped += len(self._ready) == self._ready.maxlen
            self._ready.append(packet)
            self._changed.notify()
