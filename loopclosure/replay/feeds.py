"""Keyframes ready for the detector: from a recording, or from a map."""

from __future__ import annotations

from collections.abc import Callable, Generator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from loopclosure.camera import load_calibration
from loopclosure.config import Config
from loopclosure.detector import LoopDetector
from loopclosure.errors import SourceError
from loopclosure.replay.overlap import Turn, overlapped
from loopclosure.report import RunReport
from loopclosure.report.records import Thumbnail
from loopclosure.selection import KeyframeSelector
from loopclosure.sources import open_source
from loopclosure.sources.attachments import NONE
from loopclosure.sources.findings import Findings
from loopclosure.sources.frame import Packet
from loopclosure.store import MapStore, Observation, is_map

COMPANIONS = ("depth", "right", "odometry")


@dataclass
class Keyframe:
    """`lacks` names the companions that the recording has, but not for this frame."""

    observation: Observation
    stamp_ns: int | None
    odometry: np.ndarray | None
    name: str = ""
    thumbnail: Thumbnail | None = None
    lacks: list[str] = field(default_factory=list)
    hints: dict[str, Any] = field(default_factory=dict)


Frames = Generator[tuple[int, Keyframe | None], None, None]
"""Each readable frame's position, and the keyframe if it is one."""


class RecordingFeed:
    vocabulary = None

    def __init__(self, path: Path, config: Config) -> None:
        self._source = open_source(path, config.source)
        self.findings: Findings = self._source
        self.camera, self.count = self._source.camera, self._source.count

    def close(self) -> None:
        self._source.close()

    def frames(self, detector: LoopDetector, threads: int, is_stopped: Callable[[], bool]) -> Frames:
        source, selector = self._source, KeyframeSelector(detector.config)
        expected = [name for name in COMPANIONS if name in source.description]

        def work(packet: Packet, turn: Turn) -> tuple[int, str, Keyframe | SourceError | None]:
            try:
                frame = source.decode(packet)
            except SourceError as error:
                return packet.position, packet.name, error.with_traceback(None)
            glance = selector.glance(frame.image)
            with turn:
                if not selector.decide(glance):
                    return frame.position, frame.name, None
            source.complete(frame, packet)
            observation = detector.prepare(frame.image, depth=frame.depth, right=frame.right)
            lacks = [name for name in expected if getattr(frame, name) is None]
            thumbnail = RunReport.thumbnail(frame.image)
            return (
                frame.position,
                frame.name,
                Keyframe(observation, frame.stamp_ns, frame.odometry, frame.name, thumbnail, lacks),
            )

        outcomes = overlapped(source.packets(is_stopped), work, threads)
        try:
            for position, name, outcome in outcomes:
                if isinstance(outcome, SourceError):
                    source.skip(position, name, outcome)
                else:
                    yield position, outcome
        finally:
            outcomes.close()


class MapFeed:
    """A map's keyframes keep their ids as positions, unless it has several sessions; then they are counted."""

    def __init__(self, path: Path, config: Config) -> None:
        options = config.source
        for name in ("topic", "times", "depth", "right", "start", "end"):
            if getattr(options, name) is not None:
                raise SourceError(f"--{name} is for recordings, but {path} is a map")
        if options.odometry not in (None, NONE):
            raise SourceError(f"{path} is a map and keeps its own odometry; --odometry can only be none")
        self._uses_odometry = options.odometry != NONE
        self._store = MapStore(path, read_only=True)
        try:
            self.count, self._sessions = len(self._store), len(self._store.sessions())
            self.vocabulary = self._store.vocabulary()
            self.camera = None
            if options.camera != NONE:
                self.camera = (
                    load_calibration(options.camera, options.rectified) if options.camera else self._store.rig()
                )
        except BaseException:
            self.close()
            raise
        self.findings = Findings()
        self.findings.description.update(kind="map", keyframes=f"{self.count}, from {self._sessions} session(s)")

    def close(self) -> None:
        self._store.close()

    def frames(self, detector: LoopDetector, threads: int, is_stopped: Callable[[], bool]) -> Frames:
        positions: dict[tuple[int, int], int] = {}
        for number, stored in enumerate(self._store.playback()):
            if is_stopped():
                return
            position = positions[stored.session, stored.id] = stored.id if self._sessions == 1 else number
            covisible = [positions[stored.session, id] for id in stored.covisible if (stored.session, id) in positions]
            odometry = stored.odometry if self._uses_odometry else None
            hints = {"covisible": covisible, "odometry_reset": stored.odometry_reset and self._uses_odometry}
            name = f"session {stored.session}, id {stored.id}"
            yield position, Keyframe(stored.observation, stored.stamp_ns, odometry, name, hints=hints)


def open_feed(path: Path, config: Config) -> RecordingFeed | MapFeed:
    return MapFeed(path, config) if is_map(path) else RecordingFeed(path, config)
