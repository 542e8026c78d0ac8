"""From messages, as they arrive on any thread, to a bounded queue of whole moments. Nothing is decoded here."""

import logging
import time
from collections import deque
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from threading import Condition
from types import SimpleNamespace
from typing import Any

from loopclosure.config import Config
from loopclosure.ros.odometry import LiveOdometry
from loopclosure.sources.frame import Packet
from loopclosure.sources.messages import decode_depth, decode_pixels, frame_of, stamp_of
from loopclosure.sources.pairing import Companion, Nearest, Pairer
from loopclosure.sources.tf import TransformTree

logger = logging.getLogger(__name__)

_LEAST_PATIENCE = 10  # Frames for which one waits for its companions.
_IDLE_SECONDS = 1.0


class NamedKeyframes:
    """Joins a frontend's keyframe stamps to frames, whichever comes first."""

    def __init__(self, tolerance_ns: int, history: int) -> None:
        self._tolerance_ns = tolerance_ns
        self._frames: deque[Packet] = deque(maxlen=history)
        self._names: deque[int] = deque(maxlen=history)
        self._taken: deque[int] = deque(maxlen=history)
        self._named = self._matched = 0

    @property
    def unmatched(self) -> int:
        return self._named - self._matched - len(self._names)

    def push(self, item: Packet | int) -> list[Packet]:
        """Take a frame or a stamp. The frames that are now named carry the frontend's stamp."""
        if isinstance(item, Packet):
            self._frames.append(item)
        else:
            self._names.append(item)
            self._named += 1
        found = []
        # A name waits until the frames have caught up, since the next one may be nearer.
        for name in [name for name in self._names if self._frames and name <= (self._frames[-1].stamp_ns or 0)]:
            self._names.remove(name)
            offsets = [abs((frame.stamp_ns or 0) - name) for frame in self._frames]
            frame = self._frames[offsets.index(min(offsets))]
            if min(offsets) <= self._tolerance_ns and frame.position not in self._taken:
                self._taken.append(frame.position)
                found.append(replace(frame, stamp_ns=name))
        self._matched += len(found)
        return found


class Intake:
    """When the queue is full, its oldest frame is dropped and counted."""

    def __init__(self, config: Config, topic: str, depth_scale: float, now_ns: Callable[[], int]) -> None:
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
        self.named = NamedKeyframes(self._tolerance_ns, config.ros.history) if config.ros.keyframes else None
        self.odometry: LiveOdometry | None = None
        self.tree = TransformTree(config.source)
        self.image_frames: dict[str, str] = {}
        self.received = self.dropped = self.newest_ns = 0
        self.unpaired: dict[str, int] = {}

    def companion(self, name: str) -> Callable[[Any], None]:
        """Pair each image with a depth or right image too. Returns the callback for those."""
        self._companions[name] = stream = Nearest(self._tolerance_ns, 3 * self._patience)
        return partial(self._receive, name, stream.push)

    def follow(self, odometry: LiveOdometry) -> None:
        self._companions["odometry"] = self.odometry = odometry

    def on_image(self, message: Any) -> None:
        self.received += 1
        self._last_arrival = time.monotonic()
        if self.odometry:
            self.odometry.image_frame = frame_of(message)
        self._receive("image", self._pairer.push, message)

    def on_odometry(self, message: Any) -> None:
        with self._changed:
            assert self.odometry
            self.odometry.push(message, self._stamp(message))
            self._advance()

    def on_tf(self, message: Any, static: bool = False) -> None:
        with self._changed:
            self.tree.push(message, static)
            self._advance()

    def on_keyframe(self, message: Any) -> None:
        with self._changed:
            assert self.named
            self._enqueue(
                self.named.push(stamp_of(message if hasattr(message, "header") else SimpleNamespace(header=message)))
            )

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
            for name, companion in companions.items():
                self.unpaired[name] = self.unpaired.get(name, 0) + (companion is None)
            depth, right = companions.get("depth"), companions.get("right")
            packet = Packet(
                self._paired,
                stamp_ns,
                self._topic,
                partial(decode_pixels, image, self._config.learned.enabled),
                depth and partial(decode_depth, depth, self._depth_scale),
                right and partial(decode_pixels, right),
                companions.get("odometry"),
            )
            self._paired += 1
            self._enqueue(self.named.push(packet) if self.named else [packet])

    def _enqueue(self, packets: list[Packet]) -> None:
        for packet in packets:
            self.dropped += len(self._ready) == self._ready.maxlen
            self._ready.append(packet)
            self._changed.notify()
