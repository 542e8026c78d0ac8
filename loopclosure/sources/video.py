"""Frames from a video file."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from itertools import count, islice
from pathlib import Path

import cv2
import numpy as np

from loopclosure.errors import SourceError
from loopclosure.sources.attachments import NONE
from loopclosure.sources.frame import Packet
from loopclosure.sources.pixels import check_image_size
from loopclosure.sources.source import Source

VIDEO_SUFFIXES = (
    *(".mp4", ".m4v", ".mov", ".avi", ".mkv", ".webm", ".mpg", ".mpeg", ".mts", ".m2ts", ".ts", ".wmv", ".flv"),
    *(".ogv", ".3gp", ".h264", ".h265", ".hevc", ".mjpeg", ".mjpg"),
)
# Containers without an index only estimate their number of frames.
_CLAIMED_SHARE = 0.98


class VideoSource(Source):
    def open(self) -> None:
        options = self.options
        if options.topic:
            raise SourceError(f"--topic is for bags, but {self.path} is a video")
        with self._capture() as capture:
            claimed, self._rate = int(capture.get(cv2.CAP_PROP_FRAME_COUNT)), capture.get(cv2.CAP_PROP_FPS)
        self.count = claimed if claimed > 0 else None
        self._measure(islice(self._packets(), 1))
        self.description.update(kind="video", images=f"{self.count or 'some'} of {self.size[0]}x{self.size[1]}")
        self.use("times", "the video's own")
        self._calibrate_from_file()
        if options.times:
            self._attached.attach_times(Path(options.times), self.count)
        if self._wants("depth", None):
            self._attached.attach_depth(Path(str(options.depth)), self.count, self._depth_scale())
        if self._wants("right", None):
            self._attached.attach_right(Path(str(options.right)), self.count)
        if options.odometry and options.odometry != NONE:
            self._attached.attach_odometry(Path(options.odometry), self.count)
        self._finish_opening()

    def duration(self) -> float | None:
        return super().duration() or ((self.count - 1) / self._rate if self.count and self._rate > 0 else None)

    @contextmanager
    def _capture(self) -> Iterator[cv2.VideoCapture]:
        # FFmpeg would take the start of a relative name such as "12:30.mp4" for a protocol.
        capture = cv2.VideoCapture(str(self.path.absolute()), cv2.CAP_FFMPEG)
        try:
            if not capture.isOpened():
                raise SourceError(f"{self.path} is not a video that OpenCV can decode, or was cut before its index")
            check_image_size(int(capture.get(cv2.CAP_PROP_FRAME_WIDTH)), int(capture.get(cv2.CAP_PROP_FRAME_HEIGHT)))
            yield capture
        finally:
            capture.release()

    def _packets(self) -> Iterator[Packet]:
        with self._capture() as capture:
            for position in count():
                found, pixels = capture.read()
                if not found:
                    break
                stamp_ns = round(capture.get(cv2.CAP_PROP_POS_MSEC) * 1e6)
                yield Packet(position, stamp_ns, self.path.name, partial(np.asarray, pixels))
        if self.count and 0 < position < _CLAIMED_SHARE * self.count - 1:
            self.mark_partial(f"{self.path} ends after {position} of its {self.count} frames")
