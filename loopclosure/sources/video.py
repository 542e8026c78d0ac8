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
# These list their frames. Others only state a duration, which a variable frame rate turns into a wrong count.
_INDEXED = (".mp4", ".m4v", ".mov", ".3gp")
_CLAIMED_SHARE = 0.98
_MATROSKA, _SEGMENT = b"\x1a\x45\xdf\xa3", b"\x18\x53\x80\x67"


class VideoSource(Source):
    _is_upright = True

    def open(self) -> None:
        options = self.options
        if options.topic:
            raise SourceError(f"--topic is for bags, but {self.path} is a video")
        with self._capture() as capture:
            claimed, self._rate = int(capture.get(cv2.CAP_PROP_FRAME_COUNT)), capture.get(cv2.CAP_PROP_FPS)
        self.count = claimed if claimed > 0 else None
        self._seconds = (claimed - 1) / self._rate if claimed > 0 and self._rate > 0 else None
        if self.path.suffix.lower() not in _INDEXED:
            self._count_frames()
        self._measure(islice(self._packets(), 1))
        self.description.update(kind="video", images=f"{self.count or 'some'} of {self.size[0]}x{self.size[1]}")
        self.use("times", "the video's own")
        self._calibrate_from_file()
        if options.times:
            self._attached.attach_times(Path(options.times), self.count)
        if self._wants("depth", None):
            self._attached.attach_depth(Path(str(options.depth)), self.count, self._depth_scale())
        if self._wants("right", None):
            self._attached.attach_right(Path(str(options.right)), self.count, self._is_upright)
        if options.odometry and options.odometry != NONE:
            self._attached.attach_odometry(Path(options.odometry), self.count)
        self._finish_opening()

    def duration(self) -> float | None:
        return super().duration() or self._seconds

    def _count_frames(self) -> None:
        """Walk the file without decoding. The claimed count stands if the file ends before its stated duration."""
        frames, seconds = 0, 0.0
        with self._capture() as capture:
            capture.set(cv2.CAP_PROP_FORMAT, -1)
            while capture.grab():
                frames, seconds = frames + 1, max(seconds, capture.get(cv2.CAP_PROP_POS_MSEC) / 1e3)
        # The last frame lasts a while too, and sound may outlast the pictures.
        is_short = self._seconds and seconds * (1 + 3 / max(frames, 1)) < _CLAIMED_SHARE * self._seconds
        if frames and (not is_short or _is_whole_matroska(self.path)):
            self.count, self._seconds = frames, seconds

    @contextmanager
    def _capture(self) -> Iterator[cv2.VideoCapture]:
        # FFmpeg would take the start of a relative name such as "12:30.mp4" for a protocol.
        capture = cv2.VideoCapture(str(self.path.absolute()), cv2.CAP_FFMPEG)
        try:
            if not capture.isOpened():
                raise SourceError(f"{self.path} is not a video that OpenCV can decode, or was cut before its index")
            check_image_size(int(capture.get(cv2.CAP_PROP_FRAME_WIDTH)), int(capture.get(cv2.CAP_PROP_FRAME_HEIGHT)))
            capture.set(cv2.CAP_PROP_ORIENTATION_AUTO, int(self._is_upright))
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


def _is_whole_matroska(path: Path) -> bool:
    """Whether the file is as long as its header says. A size's leading zero bits count its further bytes."""
    with path.open("rb") as file:
        start = file.read(256)
    before, _, after = start.partition(_SEGMENT)
    if not start.startswith(_MATROSKA) or not after:
        return False
    width = 9 - after[0].bit_length()
    size = int.from_bytes(after[:width], "big") % 2 ** (7 * width)
    return len(before) + len(_SEGMENT) + width + size <= path.stat().st_size
