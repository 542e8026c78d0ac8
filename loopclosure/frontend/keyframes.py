"""The one loop that turns a source's frames into keyframes, for a recording and for live topics alike."""

from __future__ import annotations

from collections.abc import Callable, Generator
from contextlib import closing
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from loopclosure.config import Config
from loopclosure.detector import LoopDetector
from loopclosure.errors import InputError, SourceError
from loopclosure.frontend.overlap import Turn, overlapped
from loopclosure.frontend.parallax import ParallaxSelector
from loopclosure.selection import KeyframeSelector
from loopclosure.sources.covariance import SummedCovariance
from loopclosure.sources.frame import Packet
from loopclosure.sources.source import Source
from loopclosure.store import Observation

_COMPANIONS = ("depth", "right", "landmarks", "odometry")


@dataclass
class PreparedKeyframe:
    """A keyframe whose features are extracted.

    `hints` are further arguments of `add`. `lacks` names the companions that the source has, but not for this frame.
    """

    observation: Observation
    stamp_ns: int | None
    odometry: np.ndarray | None
    name: str = ""
    thumbnail: Any = None
    lacks: list[str] = field(default_factory=list)
    hints: dict[str, Any] = field(default_factory=dict)
    covariance: SummedCovariance | None = None

    def hand_to(self, step: Callable[..., Any], id: int, **more: Any) -> Any:
        """Call a detector's `add`, or anything that takes its arguments."""
        return step(self.observation, id, self.stamp_ns, odometry=self.odometry, **self.hints, **more)


Frames = Generator[tuple[int, PreparedKeyframe | None], None, None]
"""Each readable frame's position, and the keyframe if it is one."""


def draw_keyframes(
    source: Source,
    detector: LoopDetector,
    threads: int = 1,
    is_stopped: Callable[[], bool] = bool,
    thumbnail: Callable[[np.ndarray], Any] | None = None,
    on_refusal: Callable[[InputError], object] | None = None,
    is_wanted: Callable[[], bool] = bool,
) -> Frames:
    """Decode, select and prepare the frames in order. The source counts those that cannot be read.

    A frame that the detector refuses ends the loop with that error, unless `on_refusal` takes it.
    While `is_wanted`, a frame is a keyframe even if the view has not changed.
    """
    selector = _selector_for(source, detector.config)
    expected = [name for name in _COMPANIONS if name in source.streams]

    def prepare(packet: Packet, turn: Turn) -> PreparedKeyframe | None:
        if isinstance(selector, ParallaxSelector):
            with turn:
                if not selector.offer(packet) and not is_wanted():
                    return None
        frame = source.decode(packet)
        if isinstance(selector, KeyframeSelector):
            glance = selector.glance(frame.image)
            with turn:
                if not selector.decide(glance) and not is_wanted():
                    return None
        source.complete(frame, packet)
        observation = detector.prepare(frame.image, depth=frame.depth, right=frame.right, landmarks=frame.landmarks)
        lacks = [name for name in expected if getattr(frame, name) is None]
        picture = thumbnail(frame.image) if thumbnail else None
        return PreparedKeyframe(
            observation, frame.stamp_ns, frame.odometry, frame.name, picture, lacks, covariance=frame.covariance
        )

    def work(packet: Packet, turn: Turn) -> tuple[int, str, PreparedKeyframe | SourceError | InputError | None]:
        try:
            return packet.position, packet.name, prepare(packet, turn)
        except (SourceError, InputError) as error:
            return packet.position, packet.name, error

    earlier: SummedCovariance | None = None
    with closing(overlapped(source.packets(is_stopped), work, threads)) as outcomes:
        for position, name, outcome in outcomes:
            if isinstance(outcome, SourceError):
                source.skip(position, name, outcome)
            elif not isinstance(outcome, InputError):
                if outcome and outcome.odometry is not None:
                    if outcome.covariance and earlier:
                        outcome.hints["odometry_covariance"] = outcome.covariance.since(earlier, outcome.odometry)
                    earlier = outcome.covariance
                yield position, outcome
            elif on_refusal:
                on_refusal(outcome)
            else:
                raise outcome


def _selector_for(source: Source, config: Config) -> KeyframeSelector | ParallaxSelector | None:
    if source.names_keyframes or config.selection.every_frame:
        return None
    if source.camera and {"odometry", "landmarks"} <= source.streams:
        return ParallaxSelector(source.camera, source.size[0], config.selection.shift)
    return KeyframeSelector(config)
