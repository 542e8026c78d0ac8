"""Keyframes ready for the detector: from a recording, or from a map."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path
from typing import Any

from loopclosure.camera import load_calibration
from loopclosure.config import Config
from loopclosure.detector import LoopDetector
from loopclosure.errors import SourceError
from loopclosure.frontend.keyframes import Frames, PreparedKeyframe, draw_keyframes
from loopclosure.report import RunReport
from loopclosure.sources import open_source
from loopclosure.sources.attachments import NONE
from loopclosure.sources.findings import Findings
from loopclosure.store import MapStore, is_map


class RecordingFeed:
    vocabulary = None

    def __init__(self, path: Path, config: Config) -> None:
        self._source = open_source(path, config.source)
        self.findings: Findings = self._source
        self.camera, self.count = self._source.camera, self._source.count

    def close(self) -> None:
        self._source.close()

    def frames(self, detector: LoopDetector, threads: int, is_stopped: Callable[[], bool]) -> Frames:
        return draw_keyframes(self._source, detector, threads, is_stopped, RunReport.thumbnail)


class MapFeed:
    """A map's keyframes keep their ids as positions, unless it has several sessions; then they are counted."""

    def __init__(self, path: Path, config: Config) -> None:
        options = config.source
        for name in ("topic", "times", "depth", "right", "frontend", "start", "end"):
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
            hints: dict[str, Any] = {"covisible": covisible}
            if self._uses_odometry:
                hints.update(odometry_reset=stored.odometry_reset, odometry_covariance=stored.odometry_covariance)
            name = f"session {stored.session}, id {stored.id}"
            yield position, PreparedKeyframe(stored.observation, stored.stamp_ns, odometry, name, hints=hints)


def open_feed(path: Path, config: Config) -> RecordingFeed | MapFeed:
    return MapFeed(path, config) if is_map(path) else RecordingFeed(path, config)
